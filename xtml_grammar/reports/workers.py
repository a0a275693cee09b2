"""Maps a function over batches in other processes, in order and in constant memory."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

from xtml_grammar.errors import SetupError


def map_in_order[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], jobs: int
) -> Generator[Result, None, None]:
    """`jobs` of 0 means all cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jobs = jobs or cores or 1
    pool = None
    pending: deque[Future[Result]] = deque()
    try:
        for number, batch in enumerate(batches):
            if jobs == 1 or number == 0:  # a small log is done before a pool could start
                yield function(batch)
                continue
            pool = pool or ProcessPoolExecutor(jobs, initializer=_start_worker)
            pending.append(pool.submit(function, batch))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        reason = "a worker process was killed, perhaps for lack of memory; try fewer jobs"
        raise SetupError("jobs", reason) from None
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # Ctrl-C reaches every process. The parent alone answers it, and then ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
