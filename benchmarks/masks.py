"""Time to the first mask and time per token on xgrammar, beside the peers."""

from __future__ import annotations

import json
import random
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import mean, median
from typing import Any, NamedTuple

import xgrammar

from benchmarks.grammars import NAMES, Builder, builder, calling, new_compiler
from benchmarks.harness import SERVERS, Table, fresh, where_installed
from tests.data import ROOT, k3_tokenizer, real_tools
from tests.turns import INTEGER, STRING, answer_request, call, dump, ids, members, turn

SIZES = (1, 10, 50, 200)
_REQUESTS = 9
_STRING_KEYWORD = re.compile(r'"(?:pattern|format|minLength|maxLength)": ["0-9]')
_ENGINES = ("ours", "ours-bare", *SERVERS)
_WARM_UP = calling({"first": members(name=STRING, count=INTEGER, list={"type": "array"})})
_THOUGHT = "Two of the 12 tests under `tests/` fail, so I should read their logs first. " * 12
_PROSE = 'It said "no" twice, so try again.\nIf a < b | c, print <b>both</b> of them. '

Job = tuple[dict[str, Any], list[int]]


class Timing(NamedTuple):
    first: float
    steps: list[float]
    compiled_bytes: int


def _time(build: Builder, dynamic: bool, job: Job) -> Timing:
    """One new request on a compiler that has served one other."""
    request, tokens = job
    compiler = new_compiler(dynamic)
    compiler.compile_structural_tag(build(_WARM_UP))
    mask = xgrammar.allocate_token_bitmask(1, k3_tokenizer().vocab_size)
    start = time.perf_counter()
    compiled = compiler.compile_structural_tag(build(request))
    matcher = xgrammar.GrammarMatcher(compiled)
    matcher.fill_next_token_bitmask(mask)
    marks = [time.perf_counter()]
    for token in tokens:
        matcher.fill_next_token_bitmask(mask)
        if not matcher.accept_token(token):
            raise ValueError("a valid turn was refused")
        marks.append(time.perf_counter())
    steps = [after - before for before, after in pairwise(marks)]
    return Timing(marks[0] - start, steps, compiled.memory_size_bytes)


def time_jobs(engine: str, jobs: list[Job], dynamic: bool = False) -> list[Timing | None]:
    build = builder(engine)
    return [fresh(partial(_time, build, dynamic), job) for job in jobs]


def _is_unconstrained(parameters: dict[str, Any]) -> bool:
    return "properties" in parameters and not _STRING_KEYWORD.search(json.dumps(parameters))


def _draw(size: int, seed: int, is_wanted: Callable[[Any], bool] | None) -> Job:
    """Real tools drawn at random, and a turn that calls one that needs only plain strings."""
    rng = random.Random(f"{size}/{seed}")
    pool = [(name, p) for name, p in real_tools().items() if not is_wanted or is_wanted(p)]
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
                made = call(name, dict.fromkeys(needed, "the logs of the 2 failing tests"))
                return calling(tools), ids(
                    turn(made, think=_THOUGHT, response="One moment."), k3_tokenizer()
                )


def _renamed(parameters: dict[str, Any], copy: int) -> dict[str, Any]:
    """Another tool of the same shape, so that copies share no rules."""
    properties = {f"{key}{copy}": value for key, value in parameters.get("properties", {}).items()}
    required = [f"{key}{copy}" for key in parameters.get("required", ())]
    return parameters | {"properties": properties, "required": required}


def _by_size(
    engines: tuple[str, ...],
    sizes: tuple[int, ...],
    count: int,
    dynamic: bool,
    is_wanted: Callable[[Any], bool] | None = None,
) -> Any:
    jobs = [_draw(size, seed, is_wanted) for size in sizes for seed in range(count)]
    runs = {engine: where_installed(time_jobs, engine, jobs, dynamic) for engine in engines}
    return {
        size: {e: list(filter(None, run[n * count : (n + 1) * count])) for e, run in runs.items()}
        for n, size in enumerate(sizes)
    }


def _header(engines: tuple[str, ...]) -> list[str]:
    return [NAMES.get(engine, engine) for engine in engines]


def _compared(label: object, figures: dict[str, float]) -> list[object]:
    fastest = min(figure for engine, figure in figures.items() if engine in SERVERS)
    return [label, *(f"{f:,.1f}" for f in figures.values()), f"{fastest / figures['ours']:.1f}×"]


def first_mask() -> list[Table]:
    runs = _by_size(_ENGINES, SIZES, _REQUESTS, False)
    firsts = {
        s: {e: median(t.first for t in run) * 1e3 for e, run in runs[s].items()} for s in SIZES
    }
    _chart(firsts)
    prose = len(ids(turn(think=_THOUGHT, response="One moment."), k3_tokenizer()))
    tokens: Table = [["tools; µs a token, text / call", *_header(_ENGINES)]]
    for size in SIZES:
        parts = (slice(prose), slice(prose, None))
        cells = (
            " / ".join(f"{median(mean(t.steps[part]) for t in run) * 1e6:.1f}" for part in parts)
            for run in runs[size].values()
        )
        tokens.append([size, *cells])
    header = ["tools; first mask in ms", *_header(_ENGINES), "sooner"]
    return [[header, *(_compared(size, firsts[size]) for size in SIZES)], tokens]


def plain_tools() -> list[Table]:
    engines = ("ours", "vllm")
    table: Table = [["plain tools; first mask in ms", *_header(engines), "sooner"]]
    for size, runs in _by_size(engines, SIZES, _REQUESTS, False, _is_unconstrained).items():
        firsts = {e: median(t.first for t in run) * 1e3 for e, run in runs.items()}
        table.append(_compared(size, firsts))
    return [table]


def dynamic() -> list[Table]:
    table: Table = [["tools; whole request in ms", *_header(_ENGINES), "less"]]
    for size, runs in _by_size(_ENGINES, SIZES, 5, True).items():
        wholes = {e: median(t.first + sum(t.steps) for t in run) * 1e3 for e, run in runs.items()}
        table.append(_compared(size, wholes))
    return [table]


def scale() -> list[Table]:
    table: Table = [["tools", "ours, ms", "vLLM, ms", "ours, MB", "vLLM, MB"]]
    for size, runs in _by_size(("ours", "vllm"), (250, 500, 1000), 1, False).items():
        times = [f"{run[0].first * 1e3:,.0f}" for run in runs.values()]
        table.append(
            [size, *times, *(f"{run[0].compiled_bytes / 1e6:.1f}" for run in runs.values())]
        )
    return [table]


def _string(**keywords: Any) -> dict[str, Any]:
    return {"type": "string", **keywords}


_ROW = members(["id", "note"], id=INTEGER, note=STRING, tags={"type": "array", "items": STRING})
_ROWS = [{"id": 4071, "note": _PROSE, "tags": ["red", "blue"]}] * 4
_VALUES = {
    "pattern": (_string(pattern=r"^[a-z][\w-]*(/[\w-]+)*\.py$"), "src/parser/stream_state.py"),
    "`date-time`": (_string(format="date-time"), "2027-01-02T12:30:00Z"),
    "`email`": (_string(format="email"), "ann.lee@mail.example.com"),
    "`uri`": (_string(format="uri"), "https://example.com/docs/getting-started?page=2#top"),
    "`hostname`": (_string(format="hostname"), "api.eu-west.example.com"),
    "pattern `[\\w-]{1,255}`": (
        _string(pattern=r"^[\w-]{1,255}$"),
        "quarterly_report-final-draft2",
    ),
    "nested JSON": ({"type": "array", "items": _ROW}, _ROWS),
    "response_format": ({"type": "array", "items": _ROW}, _ROWS),
    "`maxLength: 2000`, raw": (_string(maxLength=2000), _PROSE * 4),
    "`maxLength: 2000`, in JSON": (
        {"type": "array", "items": _string(maxLength=2000)},
        [_THOUGHT[:300]],
    ),
    "the same, with escapes": ({"type": "array", "items": _string(maxLength=2000)}, [_PROSE * 4]),
    "`maxLength: 150`, written to the end": (_string(maxLength=150), (_PROSE * 3)[:150]),
}


def _cell(timing: Timing | None, span: slice, spoilt: Timing | None) -> str:
    if timing is None or spoilt:
        return "not enforced" if timing else "–"
    steps = [step * 1e6 for step in timing.steps[span]]
    return f"{timing.first * 1e3:,.0f}; {mean(steps):,.0f} / {max(steps):,.0f}"


def _spoilt(value: Any, schema: dict[str, Any]) -> Any:
    """A value that breaks the keyword which is timed."""
    if schema["type"] == "array":
        return [_spoilt(value[0], schema["items"])]
    if schema["type"] == "object":
        return value | {"id": "text"}
    return " " + value + " and more" * (schema.get("maxLength", 0) // 9)


def values() -> list[Table]:
    tokenizer, jobs, spans = k3_tokenizer(), [], []
    for label, (schema, valid) in _VALUES.items():
        for value in (_spoilt(valid, schema), valid):
            written = value if isinstance(value, str) else dump(value)
            if label == "response_format":
                request, output = answer_request(schema), turn(response=written)
            else:
                # Closed, or the peers would take any value as an undeclared argument's.
                closed = members(["x"], x=schema) | {"additionalProperties": False}
                request, output = calling({"f": closed}), turn(call("f", {"x": value}))
            jobs.append((request, ids(output, tokenizer)))
        first = len(ids(output[: output.index(written)], tokenizer))
        spans.append(slice(first, first + len(tokenizer.encode(written))))
    engines = ("ours", "sglang", "xgrammar")
    table: Table = [["first mask ms; then µs a token, mean / worst", *_header(engines)]]
    runs = [where_installed(time_jobs, engine, jobs) for engine in engines]
    for row, (label, span) in enumerate(zip(_VALUES, spans, strict=True)):
        table.append([label, *(_cell(run[2 * row + 1], span, run[2 * row]) for run in runs)])
    return [table]


def _chart(firsts: dict[int, dict[str, float]]) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure((6.5, 3.6), layout="tight")
    axes = figure.subplots()
    for engine, style in zip(_ENGINES, ("o-", "o:", "s-", "^-"), strict=True):
        axes.loglog(
            SIZES, [firsts[s][engine] for s in SIZES], style, label=NAMES.get(engine, engine)
        )
    axes.set(xlabel="tools in the request", ylabel="time to the first mask, ms")
    axes.set_xticks(SIZES, map(str, SIZES))
    axes.legend()
    figure.savefig(ROOT / "docs/first-mask.svg", metadata={"Date": None})
