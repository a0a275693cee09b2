"""Requests that are built to stall a step or to fill the memory, each under a cap on memory."""

from __future__ import annotations

import gc
import resource
import time
from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any

import numpy

from benchmarks.harness import Table, fresh
from tests.data import k3_tokenizer
from tests.turns import (
    INTEGER,
    STRING,
    answer_request,
    call,
    dump,
    ids,
    members,
    tool_request,
    turn,
)
from xtml_grammar.backends import staged

type Job = tuple[dict[str, Any], list[Any]]

_MOST_GROWTH = 1_000_000_000
_ROW = members(["id", "name"], id=INTEGER, name=STRING)
_ROWS = [{"id": number, "name": f"row {number}"} for number in range(1200)]
_LIST = {"type": "array", "items": _ROW}


def _answer(schema: dict[str, Any], value: Any) -> Iterator[Job]:
    yield answer_request(schema), turn(response=dump(value))


def _call(parameters: dict[str, Any], arguments: dict[str, Any]) -> Iterator[Job]:
    yield tool_request(parameters), turn(call("f", arguments))


def _bounds() -> Iterator[Job]:
    for most in range(300, 440):
        text = STRING | {"pattern": r"^[\p{L}\p{N}\s]+$", "maxLength": most}
        yield from _call(members(a=text), {"a": ("naïve café 天气 42 " * 30)[:most]})


def _wide(make: Callable[[dict[str, Any], Any], Iterator[Job]]) -> Iterator[Job]:
    schema = members(
        **{f"o{n}": members(**{f"m{n}_{m}": STRING for m in range(10)}) for n in range(2000)}
    )
    return make(schema, {f"o{n}": {f"m{n}_3": "x", f"m{n}_7": "y"} for n in range(0, 2000, 40)})


def _recursive() -> Iterator[Job]:
    def link(n: int) -> dict[str, Any]:
        return members(name=STRING, next={"$ref": f"#/$defs/d{(n + 1) % 1500}"})

    value: dict[str, Any] = {"name": "last"}
    for _ in range(200):
        value = {"name": "x", "next": value}
    return _answer({"$defs": {f"d{n}": link(n) for n in range(1500)}, "$ref": "#/$defs/d0"}, value)


def _union() -> Iterator[Job]:
    branches = [
        members(["kind"], kind={"const": f"k{n}"}, **{f"v{n}": INTEGER}) for n in range(1000)
    ]
    items = [{"kind": f"k{n}", f"v{n}": n} for n in (7, 500, 999)]
    return _answer({"type": "array", "items": {"anyOf": branches}}, items)


_WORDS = STRING | {"pattern": r"^$|(^(?:\S+\s+){0,99}\S+$)", "maxLength": 5000}
_TWO_LISTS = [members(["rows"], rows=_LIST), members(["rows", "n"], rows=_LIST, n=INTEGER)]
CASES: dict[str, Callable[[], Iterator[Job]]] = {
    "a list of 1,200 small objects": lambda: _answer(_LIST, _ROWS),
    "the same with `uniqueItems`": lambda: _answer(_LIST | {"uniqueItems": True}, _ROWS),
    "the same as an argument under a root `anyOf`": lambda: _call(
        {"anyOf": _TWO_LISTS}, {"rows": _ROWS}
    ),
    "the same under `dependentRequired`": lambda: _call(
        members(rows=_LIST, n=INTEGER) | {"dependentRequired": {"n": ["rows"]}}, {"rows": _ROWS}
    ),
    "140 requests for letters and digits, with `maxLength` 300, 301, …": _bounds,
    "a pattern for up to 100 words, with `maxLength: 5000`": lambda: _call(
        members(a=_WORDS), {"a": " ".join(["some words, and"] * 33)}
    ),
    "an answer of 2,000 objects with 10 members each": lambda: _wide(_answer),
    "the same as a tool": lambda: _wide(_call),
    "1,500 recursive `$defs`": _recursive,
    "an `anyOf` of 1,000 objects": _union,
    "an `enum` of 50,000 strings": lambda: _call(
        members(a={"enum": [f"value {n}" for n in range(50_000)]}), {"a": "value 4711"}
    ),
    "3,000 undeclared arguments in one call": lambda: _call(
        {"type": "object"}, {f"key_{n}": n for n in range(3000)}
    ),
}


def resident_bytes(column: int = 1) -> int:
    """With column 0, the size of the address space."""
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[column]) * resource.getpagesize()


def measure(name: str) -> list[str]:
    tokenizer, mask = k3_tokenizer(), numpy.zeros((1, 5120), numpy.int32)
    jobs = [(request, ids(written, tokenizer)) for request, written in CASES[name]()]
    resource.setrlimit(resource.RLIMIT_AS, (resident_bytes(0) + _MOST_GROWTH,) * 2)
    gc.collect()
    # A full collection would visit all that the host has loaded, whoever happens to set it off.
    gc.freeze()
    before, starts, steps = resident_bytes(), [], []
    for request, tokens in jobs:
        began = time.perf_counter()
        matcher = staged.matcher(request, tokenizer)
        starts.append(time.perf_counter() - began)
        for token in tokens:
            began = time.perf_counter()
            matcher.fill_next_token_bitmask(mask)
            is_accepted = matcher.accept_token(token)
            steps.append(time.perf_counter() - began)
            assert is_accepted
    tenth = len(steps) // 10
    # The first tenth builds the tables, so the second shows what a token costs early on.
    early, late = mean(steps[tenth : 2 * tenth]), mean(steps[-tenth:])
    return [
        f"{max(starts) * 1e3:,.0f}",
        f"{max(steps) * 1e3:,.1f}",
        f"{early * 1e6:,.1f} / {late * 1e6:,.1f}" if len(steps) > 1000 else "–",
        f"{(resident_bytes() - before) / 1e6:,.0f}",
    ]


def bounded() -> list[Table]:
    staged.warm_up(k3_tokenizer())
    header = ["request", "start, ms", "slowest step, ms", "µs a token, early / late", "MB more"]
    return [[header, *([name, *(fresh(measure, name) or ["failed"] * 4)] for name in CASES)]]
