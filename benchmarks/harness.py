"""Runs measurements in fresh processes, and in the servers' own virtual environments."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tests.data import ROOT

SERVERS = ("vllm", "sglang")
Table = list[Sequence[object]]
_ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "SGLANG_HOST_IP": "127.0.0.1"}
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median time of `action`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def each(function: Callable[[Any], Any], items: Sequence[Any], timeout: float) -> Iterator[Any]:
    """Map in a forked child. A crash or a time-out gives None, and a new child goes on."""
    done = 0
    while done < len(items):
        receiver, sender = multiprocessing.Pipe(duplex=False)

        def work(rest: Sequence[Any] = items[done:], sender: Any = sender) -> None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            for item in rest:
                sender.send(function(item))

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        sender.close()
        try:
            while done < len(items):
                done += 1
                if not receiver.poll(timeout):
                    raise EOFError
                yield receiver.recv()
        except EOFError:
            yield None
        finally:
            child.kill()
            child.join()


def fresh(function: Callable[[Any], Any], item: Any, timeout: float = 120) -> Any:
    """One call in a child of its own, so that no cache outlives it."""
    (result,) = each(function, [item], timeout)
    return result


def where_installed(function: Callable[..., Any], engine: str, *arguments: Any) -> Any:
    """`function(engine, ...)`, in the venv that `make test-servers` made if that is a server."""
    if engine not in SERVERS:
        return function(engine, *arguments)
    python = ROOT / f".venv-{engine}/bin/python"
    job = pickle.dumps((function, (engine, *arguments)))
    environment = os.environ | _ON_LOOPBACK | _QUIET
    done = subprocess.run(
        [python, "-m", __name__], input=job, capture_output=True, cwd=ROOT, env=environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-3000:])
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the servers log to standard output
    wanted, given = pickle.load(sys.stdin.buffer)
    pickle.dump(wanted(*given), results)
    results.close()
