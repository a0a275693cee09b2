"""Positions: whole stacks of states, each with its mask and its moves.

A position is a state on top of another position, so depth costs nothing. After a union there are
several readings of the text so far, and the position has one option for each. Equal positions are
one object. So a mask or a move that was worked out before, in any request, is a look-up.

A position never changes, apart from what it remembers. Rollback and fork only keep old ones.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy

from .memory import ENTRY_BYTES
from .states import PRIVATE, Run, States, WalkState
from .vocabulary import Group, Part, Vocabulary

# Up to this many ids, setting their bits in each row is cheaper than a bitmask of their own.
_MOST_PATCHED = 32
_MOST_TRIES = 3000
# One step puts no more states on the stack than this. Those further down were merged before.
_MERGED_LEVELS = 5
# The moves of every position that remembers none.
NO_MOVES: dict[object, Position] = {}


@dataclass(slots=True)
class Mask:
    bitmask: bytes
    # The bytes to write over a copy of the bitmask, by their index.
    patch: dict[int, int]

    def among(self, tokens: Iterable[int]) -> list[int]:
        """Those that it allows."""
        bitmask, patch = self.bitmask, self.patch
        return [t for t in tokens if patch.get(t >> 3, bitmask[t >> 3]) >> (t & 7) & 1]

    @property
    def only(self) -> int | None:
        """The token that is allowed, if there is just one."""
        bitmask = numpy.frombuffer(self.bitmask, numpy.uint8).copy()
        for index, byte in self.patch.items():
            bitmask[index] = byte
        if numpy.count_nonzero(bitmask) != 1:
            return None
        index = int(bitmask.argmax())
        byte = int(bitmask[index])
        return 8 * index + byte.bit_length() - 1 if byte.bit_count() == 1 else None

    def without(self, tokens: Iterable[int]) -> Mask:
        patch = self.patch.copy()
        for token in tokens:
            byte = patch.get(token >> 3, self.bitmask[token >> 3])
            if byte >> (token & 7) & 1:
                patch[token >> 3] = byte & ~(1 << (token & 7))
        return Mask(self.bitmask, patch)


class Position:
    __slots__ = ("flags", "mask", "moves", "options", "state", "stays", "then")

    def __init__(self, state: WalkState, then: Position, flags: int) -> None:
        self.state = state
        self.then = then
        self.flags = flags
        self.options: tuple[Position, ...] = ()
        self.stays = state.stays
        self.mask: Mask | None = None
        # The position after each token. `Graph.step` has keys of its own here.
        self.moves: dict[object, Position] = NO_MOVES if flags & PRIVATE else {}

    @property
    def readings(self) -> tuple[Position, ...]:
        return self.options or (self,)


_NO_STATE = WalkState()
# The empty stack, after the stop token.
ENDED = Position(_NO_STATE, None, PRIVATE)  # type: ignore[arg-type]


class Graph:
    """Makes the positions and the masks of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.keep = vocabulary.memory.keep
        self._positions: dict[Any, Position] = {}
        self._masks: dict[tuple[Part, ...], Mask] = {}

    def stack(self, states: States, then: Position) -> Position:
        """`states` on top of `then`. The first of them reads next."""
        positions = self._positions
        for state in reversed(states):
            key = state, then
            found = positions.get(key) if state.recurs else None
            if found is None:
                flags = then.flags & state.inherits | state.flags
                found = Position(state, then, flags)
                if type(state) is Run:
                    self._link(found, state)
                elif state.recurs and not flags & PRIVATE:
                    self.keep(positions, key, found)
            then = found
        return then

    def _link(self, position: Position, run: Run) -> None:
        """A run leaves no choice, so all its masks and moves are made at once."""
        then, flags = position.then, position.flags
        self.keep(self._positions, (run, then), position, ENTRY_BYTES * len(run.tokens))
        while True:
            position.mask = self._masks.get((run.allowed,)) or self.mask_of([run.allowed])
            if not run.after:
                return
            after = position.moves[run.tokens[0]] = Position(run.after[0], then, flags)
            position, run = after, run.after[0]

    def either(self, positions: list[Position], levels: int = _MERGED_LEVELS) -> Position | None:
        """Readings with the same state on top share it, or nested unions would multiply them."""
        if len(positions) < 2:
            return positions[0] if positions else None
        alike: dict[WalkState, dict[Position, None]] = {}
        for position in positions:
            for reading in position.readings:
                alike.setdefault(reading.state, {})[reading] = None
        merged: list[Position] = []
        for state, readings in alike.items():
            if levels and len(readings) > 1:
                below = self.either([reading.then for reading in readings], levels - 1)
                assert below
                merged.append(self.stack((state,), below))
            else:
                merged += readings
        return self._union(merged)

    def _union(self, readings: list[Position]) -> Position:
        key = frozenset(readings)
        if len(key) == 1:
            return readings[0]
        found = self._positions.get(key)
        if found is None:
            flags = 0
            for reading in key:
                flags |= reading.flags
            found = Position(_NO_STATE, ENDED, flags)
            found.options = tuple(dict.fromkeys(readings))
            if all(reading.stays is readings[0].stays for reading in key):
                found.stays = readings[0].stays
            if not flags & PRIVATE:
                self.keep(self._positions, key, found, ENTRY_BYTES + 100 * len(key))
        return found

    def step(self, position: Position, text: bytes, token: int | None) -> Position | None:
        """Like `read`, but remembered. The result may hold what a veto forbids."""
        key = text if token is None else (token,)
        found = position.moves.get(key)
        if found is None:
            stays = position.stays
            if stays and token is not None and stays[token]:
                return position
            found = self.read(position, text, token)[0]
            if found and position.moves is not NO_MOVES and not found.flags & PRIVATE:
                self.keep(position.moves, key, found)
        return found

    def read(self, start: Position, text: bytes, token: int | None) -> tuple[Position | None, int]:
        """The position after some text, and the flags of each state that the text has passed."""
        found, passed, tries = [], 0, 0
        pending: list[tuple[States, Position, bytes]] = [((), start, text)]
        while pending:
            above, below, rest = pending.pop()
            tries += rest is not text
            if tries > _MOST_TRIES:
                return self._read_bytes(start, text)
            if above:
                state, above = above[0], above[1:]
                passed |= state.flags
            elif below.options:
                pending += [((), option, rest) for option in below.options]
                continue
            else:
                state, below = below.state, below.then
            for states, left in state.read(rest, token if rest is text else None):
                if left:
                    pending.append((states + above, below, left))
                else:
                    found.append(self.stack(states + above, below))
        return found[0] if len(found) == 1 else self.either(found), passed

    def _read_bytes(self, start: Position, text: bytes) -> tuple[Position | None, int]:
        """In `[[[[`, nested unions multiply the readings. Here they are merged after each byte."""
        position: Position | None = start
        passed = 0
        for index in range(len(text)):
            if position:
                position, flags = self.read(position, text[index : index + 1], None)
                passed |= flags | (position.flags if position else 0)
        return position, passed

    def scan(self, position: Position, group: Group) -> list[Part]:
        """The tokens of a group that a position allows."""
        allowed: list[Part] = []
        pending = [(position, group)]
        # Readings meet again further down the stack, and what is below need be asked only once.
        seen: set[tuple[Position, Group]] = set()
        while pending:
            position, rest = pending.pop()
            left: Group | None = rest
            while left and not position.options:
                left = position.state.scan(left, allowed)
                position = position.then
            if left and (position, left) not in seen:
                seen.add((position, left))
                pending += [(option, left) for option in position.options]
        return allowed

    def mask_of(self, allowed: list[Part]) -> Mask:
        key = tuple(allowed)
        found = self._masks.get(key)
        if found is not None:
            return found
        bitmasks = list({part: None for part in allowed if part and isinstance(part, bytes)})
        ids = [token for part in set(allowed) if isinstance(part, tuple) for token in part]
        bitmask, size = bitmasks[0] if bitmasks else self.vocabulary.nothing, ENTRY_BYTES
        if len(bitmasks) > 1 or len(ids) > _MOST_PATCHED:
            written = bytearray(bitmask)
            for other in bitmasks[1:]:
                numpy.frombuffer(written, numpy.uint8)[:] |= numpy.frombuffer(other, numpy.uint8)
            for token in ids:
                written[token >> 3] |= 1 << (token & 7)
            bitmask, ids, size = bytes(written), [], size + len(written) + 8 * len(ids)
        patch: dict[int, int] = {}
        for token in ids:
            patch[token >> 3] = patch.get(token >> 3, bitmask[token >> 3]) | 1 << (token & 7)
        return self.keep(self._masks, key, Mask(bitmask, patch), size)
