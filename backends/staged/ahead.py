"""Compiles in the gaps between a model's steps, so that no step has to wait long.

A tool's name is settled about ten tokens before its first key, and a key about six before its
value. A model takes milliseconds for each token, and meanwhile one thread compiles what is coming.
This only fills caches. Whoever needs a result waits for it, or does the work itself if the thread
has not begun, so a mask never depends on timing.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

# Work that is this far behind would not be ready in time anyway.
_MOST_WAITING = 256
# Python runs one thread at a time, so the worker first lets the step that woke it finish.
_REST_OF_A_STEP = 0.001


class _Worker:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1, "xtml-grammar")
        self.jobs: dict[Hashable, Future[None]] = {}
        self.lock = threading.Lock()

    def run(self, key: Hashable, work: Callable[[], object], delay: float) -> None:
        try:
            time.sleep(delay)
            work()  # if it fails, so will the one who needs the result
        finally:
            with self.lock:
                self.jobs.pop(key, None)


_worker = _Worker()
if hasattr(os, "register_at_fork"):  # a child inherits the jobs, but not the thread
    os.register_at_fork(after_in_child=_worker.__init__)  # type: ignore[misc]


def begin(key: Hashable, work: Callable[[], object]) -> None:
    """Have `work` done soon, unless work for `key` is under way already."""
    worker = _worker
    # A pool refuses work while the interpreter exits, or if no thread can be started.
    with worker.lock, suppress(RuntimeError):
        if key not in worker.jobs and len(worker.jobs) < _MOST_WAITING:
            delay = 0 if worker.jobs else _REST_OF_A_STEP
            worker.jobs[key] = worker.pool.submit(worker.run, key, work, delay)


def settle(key: Hashable) -> None:
    """Wait for the work for `key` if it is running, and call it off if it has not begun."""
    if job := _worker.jobs.get(key):
        if job.cancel():
            with _worker.lock:
                _worker.jobs.pop(key, None)
        else:
            wait([job])
