"""Many requests at once, through vLLM's and SGLang's own code, beside their stock K3 parsers.

A server's front end and its scheduler are two processes, so they are measured one after the other.
First every request goes through the HTTP app, up to the message for the engine. Then those messages
go to the scheduler, and a stand-in model writes each turn under the real masks.

The stock path would compile new tool sets for minutes. It gets them all, but only the first
`SAMPLE` are waited for. Its median wait is half of what all would take at that rate, and its steps
run on copies of those few. Repeated requests share `SAMPLE` tool sets that were seen before.

To measure or profile one side, in a server's environment:

    .venv-vllm/bin/python -m cProfile -s tottime -m benchmarks.serving vllm xtml --requests 64
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import importlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.harness import SERVERS, Table, where_installed
from benchmarks.serving_load import Job, job, job_number
from tests.servers.checkpoint import write_checkpoint
from tests.turns import ids

TOOLS = 50
SAMPLE = 8
STOCK, OURS = "kimi_k3", "xtml"
# A scheduler takes in what has arrived since its last step, and then waits for the GPU.
_ARRIVALS_PER_STEP, _GPU_SECONDS = 16, 0.001
_FIGURES = {
    "alone": "one request, from HTTP until it can be scheduled, ms",
    "front_end": "of that in the front end, ms",
    "wait": "all at once, median wait in the engine, ms",
    "step": "masks and accepted tokens, mean of a step, ms",
    "scheduler_stall": "longest stall of the scheduler, ms",
    "loop_stall": "longest stall of the event loop, ms",
    "memory": "resident memory afterwards, MB",
}


class Admission(NamedTuple):
    # By the position of each message whose request became ready.
    waits: dict[int, float]
    stall: float
    seconds_per_grammar: float


def serving(requests: int = 256, distinct: int = 20_000) -> list[Table]:
    """`requests` run at once. Memory is followed over `distinct` requests."""
    tables: list[Table] = []
    for name in SERVERS:
        stock, ours = (where_installed(measure, name, side, requests) for side in (STOCK, OURS))
        table: Table = [(name, "new: stock", "new: ours", "repeated: stock", "repeated: ours")]
        for figure, label in _FIGURES.items():
            values = (side[kind][figure] for kind in ("new", "repeated") for side in (stock, ours))
            table.append((label, *(f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in values)))
        tables.append(table)
    with ThreadPoolExecutor() as pool:
        sizes = list(pool.map(lambda name: where_installed(memory, name, distinct), SERVERS))
    rows = [
        (name, *(f"{mb:,.0f}" for mb in row.values()))
        for name, row in zip(SERVERS, sizes, strict=True)
    ]
    return [*tables, [("MB after distinct requests", *(f"{n:,}" for n in sizes[0])), *rows]]


def measure(name: str, parser: str, requests: int) -> dict[str, dict[str, float]]:
    sample = min(SAMPLE, requests)
    with _server(name, parser) as server:
        jobs = [job(number, TOOLS) for number in range(requests + sample + 1)]
        turns = [ids(turn, server.model.tokenizer) for _, turn in jobs]
        server.model.plan(lambda _, prompt_end: turns[job_number(prompt_end)])
        *burst, warm_up = jobs[sample:]
        _alone(server, [warm_up])
        # Both servers exempt what they built at start-up from the collector.
        gc.collect()
        gc.freeze()

        new = _alone(server, jobs[:sample])
        messages, new["loop_stall"] = _through_front_end(server, burst)
        awaited = sample if parser == STOCK else requests
        admission = _admit(server.core, messages, awaited)
        new["wait"] = 1000 * median(admission.waits.values())
        if awaited < requests:
            new["wait"] = 1000 * admission.seconds_per_grammar * requests / 2
            _run_steps(server)
            compiled = [messages[position] for position in admission.waits]
            _admit(server.core, _copies(compiled, requests), requests)
        new |= _finish(server, admission)

        repeated = _alone(server, jobs[:sample])
        messages, repeated["loop_stall"] = _through_front_end(server, jobs[:sample] * 4)
        admission = _admit(server.core, _copies(messages, requests), requests)
        repeated["wait"] = 1000 * median(admission.waits.values())
        return {"new": new, "repeated": repeated | _finish(server, admission)}


def memory(name: str, distinct: int) -> dict[int, float]:
    """Our side only. Each request has eight new tools, and calls one.

    For speed it skips HTTP and the steps: the server's grammar manager gets the ticket directly.
    """
    import numpy as np

    from xtml_grammar.backends.servers.service import Opening, read_chat, service_for
    from xtml_grammar.backends.servers.tickets import Sampling

    sizes = {}
    with _server(name, OURS) as server:
        service = service_for(server.core.tokenizer, None)
        mask = np.zeros((1, -(-service.tokenizer.vocab_size // 32)), np.int32)
        for number in range(1, distinct + 1):
            body, turn = job(number, 8, sentences=0)
            ticket = service.ticket(read_chat(body), Opening(True, None), Sampling())
            server.core.walk(ticket, ids(turn, service.tokenizer), mask)
            if number % max(distinct // 4, 1) == 0:
                sizes[number] = _resident_megabytes()
    return sizes


@contextmanager
def _server(name: str, parser: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            VLLM_HOST_IP="127.0.0.1",
            VLLM_NO_USAGE_STATS="1",
            SGLANG_HOST_IP="127.0.0.1",
            HF_HUB_OFFLINE="1",
            HF_MODULES_CACHE=f"{folder}/modules",
        )
        harness = importlib.import_module(f"tests.servers.{name}_harness")
        # Otherwise the threads of torch would compete with those of the server for a few cores.
        harness.torch.set_num_threads(1)
        yield harness.Server(write_checkpoint(Path(folder)), harness.FLAGS.replace(OURS, parser))


def _copies(items: list[Any], count: int) -> list[Any]:
    return [items[at % len(items)] for at in range(count)]


def _resident_megabytes() -> float:
    import psutil

    return psutil.Process().memory_info().rss / 1e6


def _alone(server: Any, jobs: list[Job]) -> dict[str, float]:
    front_end, whole = [], []
    for one in jobs:
        (message,), seconds = server.portal.call(_post, server, [one])
        admission = _admit(server.core, [message], 1)
        front_end.append(seconds)
        whole.append(seconds + admission.waits[0])
        _run_steps(server)
    return {"alone": 1000 * median(whole), "front_end": 1000 * median(front_end)}


def _through_front_end(server: Any, jobs: list[Job]) -> tuple[list[Any], float]:
    """The messages for the engine, and the longest time in ms that one callback held the loop."""
    longest, run = 0.0, asyncio.Handle._run

    def timed_run(handle: Any) -> None:
        nonlocal longest
        start = time.perf_counter()
        run(handle)
        # The client shares this loop, and its own work is no stall of the server's.
        if handle._context.get(server.is_serving, False):
            longest = max(longest, time.perf_counter() - start)

    with patch.object(asyncio.Handle, "_run", timed_run):
        messages, _ = server.portal.call(_post, server, jobs)
    return messages, 1000 * longest


async def _post(server: Any, jobs: list[Job]) -> tuple[list[Any], float]:
    contents = [json.dumps(body).encode() for body, _ in jobs]
    messages = server.held = []
    start = time.perf_counter()
    tasks = [asyncio.ensure_future(server.post_bytes(content)) for content in contents]
    while len(messages) < len(jobs):
        if refused := next((task for task in tasks if task.done()), None):
            raise RuntimeError(f"a request was refused: {refused.result().text}")
        await asyncio.sleep(0.0005 * len(jobs) ** 0.5)
    seconds = time.perf_counter() - start
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return messages, seconds


def _admit(core: Any, messages: list[Any], awaited: int) -> Admission:
    """Run the scheduler's side until `awaited` requests can be scheduled, and abort the others."""
    # A real scheduler has its own process, so it does not collect the front end's garbage.
    gc.collect()
    arriving = list(enumerate(messages))[::-1]
    waiting: dict[int, tuple[Any, float]] = {}
    waits: dict[int, float] = {}
    stall = 0.0
    start = last = time.perf_counter()
    while arriving or len(waits) < awaited:
        for _ in range(min(_ARRIVALS_PER_STEP, len(arriving))):
            position, message = arriving.pop()
            arrival = time.perf_counter()
            waiting[position] = core.add(message, f"{position} at {arrival}"), arrival
        core.admit()
        for position, (request, arrival) in list(waiting.items()):
            if core.is_ready(request):
                waits[position] = time.perf_counter() - arrival
                del waiting[position]
        time.sleep(_GPU_SECONDS / 10 if len(messages) == 1 else _GPU_SECONDS)
        now = time.perf_counter()
        stall, last = max(stall, now - last - _GPU_SECONDS), now
    finished = len(waits) + core.drop([request for request, _ in waiting.values()])
    return Admission(waits, stall, (time.perf_counter() - start) / finished)


def _run_steps(server: Any) -> list[float]:
    seconds = []
    while server.core.is_busy:
        server.core.step()
        seconds.append(server.core.grammar_seconds)
        time.sleep(_GPU_SECONDS)
    if any(writer.was_barred for writer in server.model.writers):
        raise RuntimeError("a valid turn was refused")
    if not any(writer.was_masked for writer in server.model.writers):
        raise RuntimeError("the requests ran without a grammar")
    server.model.writers.clear()
    return seconds


def _finish(server: Any, admission: Admission) -> dict[str, float]:
    steps = _run_steps(server)
    stall = max(admission.stall, *steps)
    return {
        "step": 1000 * mean(steps),
        "scheduler_stall": 1000 * stall,
        "memory": _resident_megabytes(),
    }


if __name__ == "__main__":
    command = argparse.ArgumentParser(description="Measures one side on one server.")
    command.add_argument("server", choices=SERVERS)
    command.add_argument("parser", choices=(STOCK, OURS))
    command.add_argument("--requests", type=int, default=256)
    given = command.parse_args()
    print(json.dumps(measure(given.server, given.parser, given.requests), indent=1))
