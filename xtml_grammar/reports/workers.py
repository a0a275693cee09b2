"""Maps a function over batches in other processes, in order and in constant memory.

A worker is a plain child process that runs this module, and talks in pickles over its standard
input and output. `multiprocessing` would run the user's script again in each worker, and its
resource tracker prints warnings about leaked semaphores whenever a process is killed.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

from xtml_grammar.errors import SetupError


def map_in_order[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], jobs: int
) -> Generator[Result]:
    """`jobs` of 0 means all cores. `function` never returns None."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jobs = jobs or cores or 1
    workers: list[_WorkerProcess] = []
    pending: deque[tuple[Batch, Future[Result | None]]] = deque()

    def oldest_result() -> Result:
        # A batch that a worker could not unpickle or finish is done here, where a real error is
        # raised with its own traceback.
        batch, future = pending.popleft()
        return function(batch) if (result := future.result()) is None else result

    with ExitStack() as stack:
        for number, batch in enumerate(batches):
            if jobs == 1 or number == 0:  # a small log is done before a worker could start
                yield function(batch)
                continue
            if len(workers) < jobs:
                workers.append(stack.enter_context(closing(_WorkerProcess(function))))
            pending.append((batch, workers[(number - 1) % jobs].submit(batch)))
            if len(pending) > 2 * jobs:
                yield oldest_result()
        while pending:
            yield oldest_result()


class _WorkerProcess:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C then reaches the parent alone, which ends its workers.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        # The thread waits on the pipes, so that the parent can go on reading the log.
        self._thread = ThreadPoolExecutor(1)
        self.submit(function)

    def submit(self, value: Any) -> Future[Any]:
        return self._thread.submit(self._exchange, _pickled(value))

    def _exchange(self, data: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(data, self._process.stdin)
            self._process.stdin.flush()
            return _unpickled(pickle.load(self._process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            reason = "a worker process was killed, perhaps for lack of memory; try fewer jobs"
            raise SetupError("jobs", reason) from None

    def close(self) -> None:
        # Leaving the process's context closes its pipes, and waits for it.
        with suppress(OSError), self._process:
            self._process.kill()
            self._thread.shutdown(cancel_futures=True)


def _pickled(value: Any) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value)
    return b""


def _unpickled(data: bytes) -> Any:
    with suppress(Exception):
        return pickle.loads(data)
    return None


def _serve() -> None:
    """The first message is the function, and each later one is a batch. Each gets an answer."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    # The pipes break when the parent ends, however it ends.
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        function, result = _unpickled(pickle.load(sys.stdin.buffer)), None
        while True:
            pickle.dump(_pickled(result), answers)
            answers.flush()
            batch, result = _unpickled(pickle.load(sys.stdin.buffer)), None
            with suppress(Exception):
                result = function(batch)
    os._exit(0)


if __name__ == "__main__":
    _serve()
