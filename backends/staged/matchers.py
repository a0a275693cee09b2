"""The staged matcher's public methods, which are those of xgrammar's GrammarMatcher."""

from __future__ import annotations

from operator import index as as_index
from typing import Any, NamedTuple, Self, override

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.relaxation import Relaxation

from .bitmasks import Rows
from .leaves.text import InText
from .positions import ENDED, NO_MOVES, Mask, Position
from .program import Program
from .states import BUDGETED, HOLE, PRIVATE
from .tags import ThinkingBudget
from .tools import Tools

_MOST_FORCED = 4096


class _Past(NamedTuple):
    """Positions that forks share: the first `length` of the turn, of which these are the last."""

    positions: list[Position]
    length: int
    earlier: _Past | None


class StagedMatcher:
    """One turn in progress. Like xgrammar's, it serves one thread at a time; forks are apart."""

    __slots__ = ("_history", "_past", "_position", "_program", "_size", "_start", "_tools")

    def __init__(self, program: Program, start: Position, tools: Tools) -> None:
        self._program = program
        self._size = program.vocabulary.size
        self._start = start
        self._tools = tools
        self.reset()

    def reset(self) -> None:
        """Go back to the start of the turn."""
        self._position = self._start
        # The position before each token that was accepted since the last fork.
        self._history: list[Position] = []
        self._past = _Past([], 0, None)

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> bool:
        """Write the tokens that may come next into row `index`. As xgrammar does, return True."""
        rows = self._program.rows
        if rows.bitmask is not bitmask:
            rows = self._program.rows = Rows(bitmask, self._program.vocabulary.mask_bytes)
        row = rows[index]
        mask = self._position.mask or self._new_mask()
        row[:] = mask.bitmask
        if patch := mask.patch:
            for place, byte in patch.items():
                row[place] = byte
        return True

    def _new_mask(self) -> Mask:
        if self._position is ENDED:
            raise SetupError("matcher", "the turn has ended, so there is no next token")
        return self._program.vetoes.mask(self._filled())

    def _filled(self) -> Position:
        if self._position.flags & HOLE:
            self._position = self._tools.fill_hole(self._position)
        return self._position

    def accept_token(self, token_id: int) -> bool:
        """Move past a token. One that the mask does not allow is refused, and changes nothing."""
        token = token_id if type(token_id) is int else _whole_number("token_id", token_id)
        position = self._position
        after = position.moves.get(token)
        if after is None:
            if not 0 <= token < self._size:
                return False
            stays = position.stays
            after = position if stays and stays[token] else self._new_move(token)
            if after is None:
                return False
        self._history.append(position)
        self._position = after
        return True

    def _new_move(self, token: int) -> Position | None:
        position, vocabulary = self._filled(), self._program.vocabulary
        after = self._program.vetoes.advance(position, vocabulary.tokens[token], token)
        if after and position.moves is not NO_MOVES and not after.flags & PRIVATE:
            vocabulary.memory.keep(position.moves, token, after)
        return after

    @property
    def _length(self) -> int:
        return self._past.length + len(self._history)

    def rollback(self, num_tokens: int = 1) -> None:
        """Take back the last tokens, the stop token included."""
        count, history = _whole_number("num_tokens", num_tokens), self._history
        if not 0 <= count <= self._length:
            raise SetupError(
                "num_tokens", f"must be from 0 to the {self._length:,} accepted tokens"
            )
        if count > len(history):
            length, past = self._length - count, self._past
            while past.earlier and past.earlier.length > length:
                past = past.earlier
            self._position = past.positions[length - (past.earlier.length if past.earlier else 0)]
            self._past = past._replace(length=length)
            history.clear()
        elif count:
            self._position = history[-count]
            del history[-count:]

    def fork(self) -> Self:
        """An independent matcher in the same state, with the same history."""
        if self._history:
            self._past, self._history = _Past(self._history, self._length, self._past), []
        twin = type(self)(self._program, self._start, self._tools)
        twin._position, twin._past = self._position, self._past
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def is_terminated(self) -> bool:
        """Whether the stop token was accepted."""
        return self._position is ENDED

    def forced_tokens(self) -> list[int]:
        """The run of tokens that must come next. Nothing is accepted."""
        forced: list[int] = []
        try:
            while self._position is not ENDED and len(forced) < _MOST_FORCED:
                token = (self._position.mask or self._new_mask()).only
                if token is None or not self.accept_token(token):
                    break
                forced.append(token)
        finally:
            self.rollback(len(forced))
        return forced

    @property
    def stage(self) -> str:
        """The piece that gives the next mask, such as "tag", "text" or "value on llguidance"."""
        if self._position is ENDED:
            return "ended"
        stages = dict.fromkeys(reading.state.stage for reading in self._position.readings)
        return " or ".join(stage for stage in stages if stage != "tag") or "tag"

    @property
    def relaxations(self) -> list[Relaxation]:
        """Where the matcher departs from the request. This compiles every tool."""
        return self._tools.all_relaxations()

    @property
    def met_relaxations(self) -> list[Relaxation]:
        """Those of the answer, and of the tools and values reached so far. Nothing is compiled."""
        return self._tools.relaxations(list(self._tools.named))

    @property
    def vocab_size(self) -> int:
        return self._size

    @property
    def stop_token_ids(self) -> list[int]:
        return [self._program.stop_id]


class BudgetedMatcher(StagedMatcher):
    """Counts the tokens of the reasoning. In a position, that count would make each token new."""

    __slots__ = ("_began",)

    def __init__(self, program: Program, start: Position, tools: Tools) -> None:
        super().__init__(program, start, tools)
        self._began = 0

    @override
    def accept_token(self, token_id: int) -> bool:
        was_reasoning = self._position.flags & BUDGETED
        if not super().accept_token(token_id):
            return False
        position = self._position
        if position.flags & BUDGETED:
            self._began = self._began if was_reasoning else self._length
            for reading in position.readings:
                text, budget = reading.state, reading.then.state
                is_due = (
                    isinstance(budget, ThinkingBudget)
                    and self._length - self._began >= budget.tokens
                )
                if is_due and isinstance(text, InText):
                    # With room for no further character, it can still finish the one it is in.
                    ending = text.leaf.at(text.place, 0, 0)
                    self._position = self._program.graph.stack((ending,), reading.then.then)
        return True

    @override
    def fork(self) -> Self:
        twin = super().fork()
        twin._began = self._began
        return twin

    __copy__ = fork


def _whole_number(name: str, value: Any) -> int:
    try:
        return as_index(value)
    except TypeError:
        raise SetupError(name, f"must be a whole number, not {brief(value)}") from None
