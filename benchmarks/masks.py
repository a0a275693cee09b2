"""The first mask, a whole request and a token, by the number of tools and beside the peers."""

from __future__ import annotations

import random
from collections.abc import Callable
from statistics import mean, median
from typing import Any

from benchmarks.grammars import calling, label
from benchmarks.harness import SERVERS, Table
from benchmarks.timing import Job, Timing, time_jobs
from tests.data import ROOT, k3_tokenizer, real_tools
from tests.turns import call, ids, turn

SIZES = (1, 10, 50, 200)
_REQUESTS = 7
_MATCHERS = ("staged", "whole", "vllm", "vllm, dynamic", "sglang")
_THOUGHT = "Two of the 12 tests under `tests/` fail, so I should read their logs first. " * 12
_ARGUMENT = "the logs of the 2 failing tests"

Runs = dict[int, dict[str, list[Timing]]]


def _draw(size: int, seed: int) -> Job:
    """Real tools drawn at random, and a turn that calls one that needs only plain strings."""
    rng = random.Random(f"{size}/{seed}")
    pool = list(real_tools().items())
    pool += [
        (f"{name}_{copy}", _renamed(p, copy))
        for copy in range(size // len(pool))
        for name, p in pool
    ]
    while True:
        tools = dict(rng.sample(pool, size))
        for name, parameters in tools.items():
            needed = [
                key
                for key in parameters.get("properties", {})
                if key in parameters.get("required", ())
            ]
            kinds = [parameters["properties"][key] for key in needed]
            is_plain = all(
                k.get("type") == "string" and set(k) <= {"type", "description", "title"}
                for k in kinds
            )
            if needed and is_plain and len(needed) == len(parameters["required"]):
                made = call(name, dict.fromkeys(needed, _ARGUMENT))
                return calling(tools), ids(
                    turn(made, think=_THOUGHT, response="One moment."), k3_tokenizer()
                )


def _renamed(parameters: dict[str, Any], copy: int) -> dict[str, Any]:
    """Another tool of the same shape, so that copies share no rules."""
    properties = {f"{key}{copy}": value for key, value in parameters.get("properties", {}).items()}
    required = [f"{key}{copy}" for key in parameters.get("required", ())]
    return parameters | {"properties": properties, "required": required}


def _by_size(names: tuple[str, ...], sizes: tuple[int, ...], count: int) -> Runs:
    jobs = [_draw(size, seed) for size in sizes for seed in range(count)]
    runs = {name: time_jobs(name, jobs) for name in names}
    return {
        size: {e: list(filter(None, run[n * count : (n + 1) * count])) for e, run in runs.items()}
        for n, size in enumerate(sizes)
    }


def _medians(runs: Runs, figure: Callable[[Timing], float]) -> dict[int, dict[str, float]]:
    return {
        size: {name: median(map(figure, run)) * 1e3 for name, run in by_name.items()}
        for size, by_name in runs.items()
    }


def _compared(title: str, figures: dict[int, dict[str, float]]) -> Table:
    table: Table = [[title, *map(label, _MATCHERS), "staged to vLLM", "to the fastest peer"]]
    for size, row in figures.items():
        fastest = min(figure for name, figure in row.items() if name.startswith(SERVERS))
        cells = (f"{figure:,.{2 if figure < 10 else 0}f}" for figure in row.values())
        ratios = (f"{peer / row['staged']:,.1f}×" for peer in (row["vllm"], fastest))
        table.append([size, *cells, *ratios])
    return table


def first_mask() -> list[Table]:
    runs = _by_size(_MATCHERS, SIZES, _REQUESTS)
    firsts = _medians(runs, lambda timing: timing.first)
    _chart(firsts)
    prose = len(ids(turn(think=_THOUGHT, response="One moment."), k3_tokenizer()))
    tokens: Table = [["tools; µs a token: text / call's median, mean", *map(label, _MATCHERS)]]
    for size in SIZES:
        figures = (
            lambda timing: mean(timing.steps[:prose]),
            lambda timing: median(timing.steps[prose:]),
            lambda timing: mean(timing.steps[prose:]),
        )
        cells = (
            "{:.1f} / {:.1f}, {:.1f}".format(*(median(map(f, run)) * 1e6 for f in figures))
            for run in runs[size].values()
        )
        tokens.append([size, *cells])
    return [
        _compared("tools; first mask in ms", firsts),
        _compared("tools; whole request in ms", _medians(runs, lambda timing: timing.whole)),
        tokens,
    ]


def scale() -> list[Table]:
    sizes = (250, 1000, 4096)
    runs = _by_size(("staged",), sizes, 3)
    wholes = _by_size(("whole", "vllm"), sizes[:2], 1)
    table: Table = [["tools; ms", "staged, first mask", "staged, whole request", "whole", "vLLM"]]
    firsts, totals = (_medians(runs, f) for f in (lambda t: t.first, lambda t: t.whole))
    for size in sizes:
        others = [f"{run[0].first * 1e3:,.0f}" for run in wholes.get(size, {}).values()]
        own = (f"{figures[size]['staged']:,.1f}" for figures in (firsts, totals))
        table.append([size, *own, *(others or "––")])
    return [table]


def _chart(firsts: dict[int, dict[str, float]]) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure((6.5, 3.6), layout="tight")
    axes = figure.subplots()
    for engine, style in zip(_MATCHERS, ("o-", "o:", "s-", "s:", "^-"), strict=True):
        axes.loglog(SIZES, [firsts[s][engine] for s in SIZES], style, label=label(engine))
    axes.set(xlabel="tools in the request", ylabel="time to the first mask, ms")
    axes.set_xticks(SIZES, map(str, SIZES))
    axes.legend()
    figure.savefig(ROOT / "docs/first-mask.svg", metadata={"Date": None})
