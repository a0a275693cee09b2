"""What laziness could cost the staged matcher: slow steps, memory, and indexes of outlines."""

from __future__ import annotations

import random
from functools import partial
from statistics import median, quantiles
from typing import Any

from benchmarks.bounded import resident_bytes
from benchmarks.grammars import calling, label
from benchmarks.harness import Table, fresh
from benchmarks.timing import Job, starter, time_jobs, time_turn, warm_up
from tests.data import k3_tokenizer, real_tools
from tests.turns import call, chat, ids, turn
from xtml_grammar import compile_request, parse, validate
from xtml_grammar.backends import staged
from xtml_grammar.backends.sampling import Sampler

_REASONING_TOKENS = 200_000
_SCRIPTS = {
    "English": "Two of the 12 tests under `tests/` fail, so I should read their logs first. ",
    "Korean": "열두 개의 시험 가운데 둘이 실패했으므로 먼저 그 기록부터 꼼꼼히 훑어봐야겠다. ",
}


def _call_of(name: str) -> Job:
    """The longest of a few random calls of a tool, with its values tokenized as a model would."""
    tokenizer = k3_tokenizer()
    request = calling({name: real_tools()[name]}) | {"parallel_tool_calls": False}
    sampler = Sampler(compile_request(request, tokenizer=tokenizer), tokenizer, "staged")
    turns = [parse(sampler.sample(seed), request, tokenizer=tokenizer) for seed in range(4)]
    values = max((made.calls[0].values for made in turns), key=len)
    written = ids(turn(call(name, values, compact=True), think=""), tokenizer)
    if validate(written, request, tokenizer=tokenizer):
        raise ValueError("a value changed when it was written again")
    return request, written


def _calls(names: list[str]) -> list[Job]:
    """Each is drawn in a process of its own, so that nothing is compiled in this one."""
    staged.warm_up(k3_tokenizer())
    return list(filter(None, (fresh(_call_of, name) for name in names)))


def stalls() -> list[Table]:
    jobs, begin = _calls(list(real_tools())), starter("staged")

    def worst_step(job: Job) -> float:
        warm_up(begin)
        return max(time_turn(begin, job).steps)

    worst = list(filter(None, (fresh(worst_step, job) for job in jobs)))
    peer = median(timing.first for timing in time_jobs("vllm", jobs[::12]) if timing)
    figures = (median(worst), quantiles(worst, n=100)[-1], max(worst), peer)
    header = ["worst step of a call, ms", "median", "99th percentile", "slowest"]
    row = [f"{len(worst)} tools", *(f"{figure * 1e3:.1f}" for figure in figures)]
    return [[[*header, "vLLM's first mask for one tool"], row]]


def memory() -> list[Table]:
    def growth(name: str, sentence: str) -> str:
        matcher = starter(name)(chat())
        tokens = k3_tokenizer().encode(sentence)
        tokens *= _REASONING_TOKENS // len(tokens)
        before = resident_bytes()
        assert all(map(matcher.accept_token, tokens))
        return f"{(resident_bytes() - before) / 1e6:.1f}"

    table: Table = [[f"growth over {_REASONING_TOKENS:,} tokens of reasoning, MB", *_SCRIPTS]]
    for name in ("staged", "whole"):
        cells = (fresh(partial(growth, name), sentence) for sentence in _SCRIPTS.values())
        table.append([label(name), *cells])
    return [table]


def on_outlines() -> list[Table]:
    rng = random.Random(0)
    drawn = _calls(rng.sample(sorted(real_tools()), 15))
    table: Table = [["tools on outlines; ms", "first mask", "whole request, median", "slowest"]]
    for size in (1, 200):
        jobs: list[Any] = []
        for request, written in drawn:
            others = calling(dict(rng.sample(sorted(real_tools().items()), size - 1)))["tools"]
            others = [tool for tool in others if tool not in request["tools"]]
            jobs.append((request | {"tools": request["tools"] + others}, written))
        timings = list(filter(None, time_jobs("staged, outlines", jobs)))
        wholes = [timing.whole for timing in timings]
        figures = (median(timing.first for timing in timings), median(wholes), max(wholes))
        table.append([size, *(f"{figure * 1e3:,.1f}" for figure in figures)])
    return [table]
