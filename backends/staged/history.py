"""A matcher's earlier positions, for a rollback of any depth in nearly no memory.

Only changes are kept, and most tokens of free text change nothing. In a script whose characters
span tokens, a few positions alternate without end, so old changes are packed and compressed.
"""

from __future__ import annotations

import zlib
from array import array
from itertools import accumulate
from operator import sub
from typing import NamedTuple

from .positions import Position

PACKED_TOGETHER = 512


class _Packed(NamedTuple):
    positions: tuple[Position, ...]
    # Each change's place in `positions`, then the tokens from one change to the next.
    numbers: bytes


class History:
    __slots__ = ("_packed", "recent")

    def __init__(self) -> None:
        # Each position that was left, with the number of tokens just after that.
        self.recent: list[tuple[int, Position]] = []
        self._packed: list[_Packed] = []

    def copy(self) -> History:
        copied = History()
        copied.recent, copied._packed = self.recent.copy(), self._packed.copy()
        return copied

    def pack(self) -> None:
        """Compress the oldest of the recent changes."""
        lengths, positions = zip(*self.recent[:PACKED_TOGETHER], strict=True)
        del self.recent[:PACKED_TOGETHER]
        places = {position: place for place, position in enumerate(dict.fromkeys(positions))}
        numbers = array(
            "I", [*map(places.__getitem__, positions), *map(sub, lengths, (0, *lengths))]
        )
        self._packed.append(_Packed(tuple(places), zlib.compress(numbers, 1)))

    def rewind(self, length: int, position: Position) -> Position:
        """From the current `position`, the one that held after `length` tokens."""
        while (self.recent or self._unpack()) and self.recent[-1][0] > length:
            position = self.recent.pop()[1]
        return position

    def _unpack(self) -> bool:
        if self._packed:
            positions, compressed = self._packed.pop()
            numbers = array("I", zlib.decompress(compressed))
            places, gaps = numbers[:PACKED_TOGETHER], numbers[PACKED_TOGETHER:]
            self.recent += zip(accumulate(gaps), map(positions.__getitem__, places), strict=True)
        return bool(self.recent)
