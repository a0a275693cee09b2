"""Finds how long a run of one character class is sure to be allowed in an automaton's states."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.lowering.cost import scan_cost
from xtml_grammar.lowering.counting import ENDLESS
from xtml_grammar.regular.automaton import distances

# Classes that start fewer tokens than this cost are checked quickly enough without a hint.
_WORTH_MS = 0.25
# Longer hints are rounded down, so that they share their rules.
_EXACT_UP_TO = 15
# The length of the hint after a separator. Few words are longer.
_LED = 16


class Hints:
    """`slack` is the width of the text's length bounds, or None where there are none."""

    def __init__(
        self,
        classes: list[Charset],
        states: tuple[ir.State, ...],
        format: Format,
        slack: int | None,
    ) -> None:
        uses = [0.0] * len(classes)
        for state in states:
            for label, _ in state.edges:
                uses[label] += scan_cost(classes[label])
        heaviest = classes[uses.index(max(uses))] if uses else ()
        self._ranges = charset.subtract(heaviest, charset.of(format.markers.open[:2]))
        self.covered: Charset = ()
        self._is_unbounded = slack is None
        self._runs = [0] * len(states)
        self._to_finish = 0 if slack is None else max(distances(states).values())
        in_ascii = charset.intersect(self._ranges, charset.ASCII)
        if scan_cost(self._ranges) < _WORTH_MS or not in_ascii or (slack or 0) < self._to_finish:
            return
        self.covered = hinted_and_last(self._ranges)[0]
        self._runs = _longest_runs(self._ranges, classes, states)
        if slack is not None:
            # Only a run that can go on for ever is sure to reach the lower bound.
            self._runs = [run if run == ENDLESS else 0 for run in self._runs]

    def at(self, state: int, room: int) -> ir.Node:
        count = min(self._runs[state], room - self._to_finish)
        if count == ENDLESS and self._is_unbounded:
            # It must end where the next one is given, or they would pile up.
            return ir.Hint(self.covered, None)
        if count > _EXACT_UP_TO:
            count -= count % 8
        return ir.Hint(self._ranges, count - 1) if count > 2 else ir.EMPTY

    def led(self, separators: Charset, target: int, room: int) -> ir.Node | None:
        """One of `separators` with a hint in the same rule, which so covers tokens like `.com`."""
        is_narrow = scan_cost(separators) < _WORTH_MS and charset.subtract(separators, charset.WORD)
        if not is_narrow or min(self._runs[target], room - self._to_finish) < _LED:
            return None
        return ir.rule("led", ir.sequence(ir.Chars(separators), ir.Hint(self._ranges, _LED - 1)))

    def outlasts(self, state: int, previous: int) -> bool:
        """Whether a hint in `state` would reach further than one given a character earlier."""
        return self._runs[previous] <= self._runs[state] and self._runs[previous] != ENDLESS


def hinted_and_last(ranges: Charset) -> tuple[Charset, str]:
    """A hint is a run of the first, closed by the second: an ASCII character, rare if possible."""
    by_rarity = (charset.of("\x7f"), charset.DIGIT, charset.UPPER, charset.ASCII)
    last = next(
        chr(found[-1][1]) for part in by_rarity if (found := charset.intersect(ranges, part))
    )
    return charset.subtract(ranges, charset.of(last)), last


def _longest_runs(
    ranges: Charset, classes: list[Charset], states: tuple[ir.State, ...]
) -> list[int]:
    """For each state, the fewest characters of `ranges` after which another may be refused."""
    touches = [bool(charset.intersect(ranges, own)) for own in classes]
    totals: dict[tuple[int, ...], bool] = {}
    rows = []
    for _, edges in states:
        labels = tuple(label for label, _ in edges)
        if labels not in totals:
            totals[labels] = charset.covers(charset.union(*(classes[n] for n in labels)), ranges)
        is_total = totals[labels]
        rows.append((not is_total, [edge for edge in edges if touches[edge[0]]]))
    found = distances(rows)
    return [found.get(state, ENDLESS) for state in range(len(states))]
