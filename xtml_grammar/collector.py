"""Pauses Python's cycle collector while a grammar is built.

Building makes many objects that all survive. That sets off full collections, and in a process
that has imported torch, one of those takes longer than the grammar.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Whoever finds the collector running starts it again, so threads can overlap."""
    was_running = gc.isenabled()
    if was_running:
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
