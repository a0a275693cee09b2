"""What may stand between an element's tags: a regular language, which never holds a marker.

A body is one raw `ir.Text` for grammars, and that text's automaton for everything that checks a
string. So `"low" | "high"` can't mean one thing to a mask and another to the parser.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from xtml_grammar import ir, limits
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import determinize, started_at

# A longer run of one class, such as [a-z]{1,500}, becomes a length bound, which needs no states.
_SHORT_RUN = 8


@dataclass(frozen=True, eq=False)
class Body:
    language: ir.Node
    # As the definition's author wrote it, for messages.
    spelling: str

    @cached_property
    def text(self) -> ir.Text:
        return _as_text(self.language)

    @cached_property
    def non_empty(self) -> ir.Text:
        text = self.text
        return ir.Text(text.language, 1, text.most, text.encoding) if self.admits("") else text

    @cached_property
    def is_free(self) -> bool:
        """Whether any text will do, except perhaps the empty one."""
        return self.text.is_free

    @cached_property
    def is_anything(self) -> bool:
        return self.is_free and not self.text.least

    @cached_property
    def machine(self) -> ir.Machine:
        """The automaton of the text's language, without its length bounds."""
        machine = determinize(self.text.language).machine
        if not isinstance(machine, ir.Machine):
            raise TooComplex
        return machine

    @cached_property
    def moves(self) -> list[list[tuple[int, int, int]]]:
        """For each state, its sorted ranges of code points, each with the state that follows."""
        ranges = [label.ranges for label in self.machine.labels if isinstance(label, ir.Chars)]
        return [
            sorted((low, high, target) for label, target in edges for low, high in ranges[label])
            for _, edges in self.machine.states
        ]

    def admits(self, text: str) -> bool:
        least, most = self.text.least, self.text.most
        if len(text) < least or (most is not None and len(text) > most):
            return False
        if self.text.language is ir.ANY_TEXT:
            return True
        state = self._state_after(text)
        return state is not None and self.machine.states[state].accepting

    def begins_with(self, written: str) -> bool:
        most = self.text.most
        fits = self.text.language is ir.ANY_TEXT or self._state_after(written) is not None
        return fits and (most is None or len(written) <= most)

    def after(self, written: str) -> ir.Node:
        """What may follow `written`: a raw Text, EMPTY or NOTHING."""
        if not written or self.is_anything:
            return self.text
        if not self.begins_with(written):
            return ir.NOTHING
        text, language = self.text, self.text.language
        if language is not ir.ANY_TEXT and (state := self._state_after(written)):
            if not self.moves[state]:
                return ir.EMPTY
            language = started_at(self.machine, state, Budget(limits.MAX_REQUEST_STEPS))
        most = None if text.most is None else text.most - len(written)
        least = max(text.least - len(written), 0)
        return ir.EMPTY if most == 0 else ir.Text(language, least, most, text.encoding)

    def _state_after(self, text: str) -> int | None:
        state, moves = 0, self.moves
        for code in map(ord, text):
            found = bisect_right(moves[state], (code + 1,)) - 1
            if found < 0 or moves[state][found][1] < code:
                return None
            state = moves[state][found][2]
        return state


def _as_text(language: ir.Node) -> ir.Text:
    match language:
        case ir.Choice((ir.Repeat(item, 1, most), ir.EMPTY)):
            language = ir.repeat(item, 0, most)
    match language:
        case ir.Repeat(ir.Chars() as item, least, most):
            if item is ir.ANY_CHAR or max(least, most or 0) > _SHORT_RUN:
                return ir.Text(ir.repeat(item), least, most, ir.Encoding.RAW)
    return ir.Text(language, 0, None, ir.Encoding.RAW)
