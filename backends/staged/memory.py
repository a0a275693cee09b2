"""One bound for all that the walk remembers: positions, moves, masks, leaves and schemas.

Each of these is an entry in some dict. A look-up is a plain `dict.get`, which is what makes a step
cheap. Only storing goes through `Memory`, which drops the oldest entries when their sizes add up
to its capacity. Any entry can be worked out again, so a mask never depends on what is kept.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

CAPACITY = 64_000_000
# About what a small entry takes, with its place in the queue.
ENTRY_BYTES = 500


class Memory:
    def __init__(self) -> None:
        self._entries: deque[Any] = deque()
        self._room = CAPACITY
        self._lock = threading.Lock()

    def keep[Key, Value](
        self, table: dict[Key, Value], key: Key, value: Value, size: int = ENTRY_BYTES
    ) -> Value:
        """Store `value`, which takes about `size` bytes, and return it."""
        table[key] = value
        # Side by side, the three leave no object behind for the host's collector to visit.
        self._entries.extend((table, key, size))
        self._room -= size
        if self._room < 0:
            self._make_room()
        return value

    def _make_room(self) -> None:
        with self._lock:
            take = self._entries.popleft
            while self._room < 0 and len(self._entries) > 3:
                table, key, size = take(), take(), take()
                table.pop(key, None)
                self._room += size

    @contextmanager
    def lasting(self) -> Iterator[None]:
        """What is stored meanwhile is never dropped. This is for a fixed amount of work."""
        entries, room = self._entries, self._room
        self._entries, self._room = deque(), sys.maxsize
        try:
            yield
        finally:
            self._entries, self._room = entries, room

    def charge(self, size: int) -> None:
        """Something that is kept has grown. This brings its end, and that of all else, nearer."""
        self.keep({}, None, None, size)
