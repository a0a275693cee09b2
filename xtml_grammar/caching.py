"""A thread-safe cache that is bounded by the weight of its entries, not by their number."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class WeightedCache(Generic[Value]):
    def __init__(self, capacity: int, weigh: Callable[[Value], int]) -> None:
        self._entries: LRUCache[Hashable, Value] = LRUCache(capacity, weigh)
        self._lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        with self._lock:
            value = self._entries.get(key)
        if value is None:
            value = build()  # outside the lock: one slow request must not hold up the others
            with self._lock:
                if self._entries.getsizeof(value) <= self._entries.maxsize:
                    self._entries[key] = value
        return value
