"""The staged matcher's public methods, which are those of xgrammar's GrammarMatcher."""

from __future__ import annotations

import copy
from operator import index as as_index
from typing import Any

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.relaxation import Relaxation

from .bitmasks import Rows
from .history import PACKED_TOGETHER, History
from .positions import ENDED, Walk
from .turn import Turn

_MOST_RECENT = 2 * PACKED_TOGETHER
_MOST_FORCED = 4096


class Matcher:
    """One turn in progress. Like xgrammar's, it serves one thread at a time; forks are apart."""

    __slots__ = ("_history", "_position", "_program", "_size", "_turn", "_walk")

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._program = turn.program
        self._size = turn.program.vocabulary.size
        self.reset()

    def reset(self) -> None:
        """Go back to the start of the turn."""
        self._walk = Walk(self._turn)
        self._history = History()
        self._position = self._turn.root.enter(None, self._walk)

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> bool:
        """Write the tokens that may come next into row `index`. As xgrammar does, return True."""
        position, program = self._position, self._program
        rows = program.rows
        if rows.bitmask is not bitmask:
            rows = program.rows = Rows(bitmask, len(program.nothing))
        row = rows[index]
        ids = position.ids
        if ids is not None:
            row[:] = position.bitmask or program.nothing
        elif position is ENDED:
            raise SetupError("matcher", "the turn has ended, so there is no next token")
        else:
            allowed, ids = position.allowed(self._walk)
            row[:] = allowed or program.nothing
        for token in ids:
            row[token >> 3] |= 1 << (token & 7)
        return True

    def accept_token(self, token_id: int) -> bool:
        """Move past a token. One that the mask does not allow is refused, and changes nothing."""
        token = token_id if type(token_id) is int else _whole_number("token_id", token_id)
        if not 0 <= token < self._size:
            return False
        position, walk = self._position, self._walk
        walk.length += 1
        stays = position.stays
        if stays and stays[token]:
            return True
        after = position.advance(token, walk)
        if after is None:
            walk.length -= 1
            return False
        if after is not position:
            self._position = after
            recent = self._history.recent
            recent.append((walk.length, position))
            if len(recent) > _MOST_RECENT:
                self._history.pack()
        return True

    def rollback(self, num_tokens: int = 1) -> None:
        """Take back the last tokens, the stop token included."""
        count, walk = _whole_number("num_tokens", num_tokens), self._walk
        if not 0 <= count <= walk.length:
            raise SetupError("num_tokens", f"must be from 0 to the {walk.length:,} accepted tokens")
        walk.length -= count
        self._position = self._history.rewind(walk.length, self._position)

    def fork(self) -> Matcher:
        """An independent matcher in the same state, with the same history."""
        forked = copy.copy(self)
        forked._history = self._history.copy()
        walk = forked._walk = Walk(self._turn)
        walk.length, walk.entered = self._walk.length, self._walk.entered.copy()
        walk.began = self._walk.began
        walk.losses = self._walk.losses.copy()
        walk.sessions = {value: session.copy() for value, session in self._walk.sessions.items()}
        return forked

    def is_terminated(self) -> bool:
        """Whether the stop token was accepted."""
        return self._position is ENDED

    def forced_tokens(self) -> list[int]:
        """The run of tokens that must come next. Nothing is accepted."""
        forced: list[int] = []
        while self._position is not ENDED and len(forced) < _MOST_FORCED:
            bitmask, ids = self._position.allowed(self._walk)
            bits = int.from_bytes(bitmask or b"", "little")
            choices = {*ids, bits.bit_length() - 1} if bits else set(ids)
            if len(choices) != 1 or bits.bit_count() > 1 or not self.accept_token(min(choices)):
                break
            forced += choices
        self.rollback(len(forced))
        return forced

    @property
    def stage(self) -> str:
        """The piece that gives the next mask, such as "tag", "text" or "value on llguidance"."""
        return self._position.stage

    @property
    def relaxations(self) -> list[Relaxation]:
        """Where the matcher departs from the request. This compiles every tool."""
        return self._turn.all_relaxations(self._walk.losses)

    @property
    def met_relaxations(self) -> list[Relaxation]:
        """Those of the answer, and of the tools and values reached so far. Nothing is compiled."""
        return self._turn.relaxations(self._walk.entered, self._walk.losses)

    @property
    def vocab_size(self) -> int:
        return self._size

    @property
    def stop_token_ids(self) -> list[int]:
        return [self._program.stop_id]


def _whole_number(name: str, value: Any) -> int:
    try:
        return as_index(value)
    except TypeError:
        raise SetupError(name, f"must be a whole number, not {brief(value)}") from None
