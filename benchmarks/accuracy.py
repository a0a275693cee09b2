"""How often each grammar is exact on MaskBench's schemas, on each engine."""

from __future__ import annotations

import json
import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from statistics import median, quantiles
from typing import Any

import xgrammar

from benchmarks.grammars import builder, calling, label, new_compiler, our_options
from benchmarks.harness import Table, each, where_installed
from tests.data import DATA, json_lines, k3_tokenizer
from tests.judging import is_excused
from tests.turns import answer_request, call, dump, ids, turn
from xtml_grammar import Tokenizer, compile_request

_SUBSET, _SMALL_SUBSET, _TIMEOUT = 600, 150, 10
_FAULTS = ("blocks shuffled", "admits invalid silently", "refused", "crash or over 10 s")
Acceptor = tuple[Callable[[list[str]], bool], set[str]]


@cache
def _cases(as_call: bool) -> list[dict[str, Any]]:
    assert DATA
    cases = json_lines(DATA / "schemas/maskbench.jsonl")
    return [case for case in cases if case["schema"].get("type") == "object" or not as_call]


def _on_xgrammar(name: str) -> Callable[[dict[str, Any]], Acceptor]:
    build, compiler, tokenizer = builder(name), new_compiler(dynamic=True), k3_tokenizer()

    def load(request: dict[str, Any]) -> Acceptor:
        compiler.clear_cache()
        compiled = compiler.compile_structural_tag(build(request))
        listed = (
            compile_request(request, **our_options(name)).relaxations if "whole" in name else []
        )
        return (
            lambda output: all(
                map(xgrammar.GrammarMatcher(compiled).accept_token, ids(output, tokenizer))
            ),
            {r.keyword for r in listed if r.effect == "admits_invalid"},
        )

    return load


def _staged(name: str) -> Callable[[dict[str, Any]], Acceptor]:
    from xtml_grammar.backends import staged

    staged.warm_up(**our_options(name))

    def load(request: dict[str, Any]) -> Acceptor:
        start = staged.matcher(request, **our_options(name))
        return (
            lambda output: all(map(start.fork().accept_token, ids(output, k3_tokenizer()))),
            {r.keyword for r in start.relaxations if r.effect == "admits_invalid"},
        )

    return load


def _on_other(name: str, engine: str) -> Callable[[dict[str, Any]], Acceptor]:
    from tests.engines import Judge

    # These two walk every token of a vocabulary for each state, so they get the small one.
    tokenizer = k3_tokenizer() if engine == "llguidance" else Tokenizer.builtin()
    options = our_options(name) | {"tokenizer": tokenizer}
    Judge({}, engine, **options).cursor()

    def load(request: dict[str, Any]) -> Acceptor:
        judge = Judge(request, engine, **options)
        judge.cursor()
        return (
            lambda output: all(map(judge.cursor().accept, ids(output, tokenizer))),
            judge.relaxed("admits_invalid"),
        )

    return load


def _reordered(value: Any, order: Callable[[list[Any]], list[Any]]) -> Any:
    return json.loads(json.dumps(value), object_pairs_hook=lambda pairs: dict(order(pairs)))


def _faults(load: Callable[[Any], Acceptor], as_call: bool, case: dict[str, Any]) -> list[str]:
    def output(value: Any, compact: bool = False) -> list[str]:
        return (
            turn(call("f", value, compact=compact))
            if as_call
            else turn(response=dump(value, compact))
        )

    schema, rng = case["schema"], random.Random(0)
    try:
        accepts, relaxed = load(calling({"f": schema}) if as_call else answer_request(schema))
    except Exception:
        return ["refused"]
    faults = []
    by_key = [_reordered(v, partial(sorted, key=lambda pair: pair[0])) for v in case["valid"]]
    if not all(
        accepts(output(v)) and accepts(output(s, True))
        for v, s in zip(case["valid"], by_key, strict=True)
    ):
        faults.append("blocks valid")
    if not all(
        accepts(output(_reordered(v, lambda p: rng.sample(p, len(p))))) for v in case["valid"]
    ):
        faults.append("blocks shuffled")
    admitted = [
        v for v in case["invalid"] if (isinstance(v, dict) or not as_call) and accepts(output(v))
    ]
    if admitted:
        is_listed = all(is_excused(schema, value, relaxed) for value in admitted)
        faults.append("admits invalid" if is_listed else "admits invalid silently")
    return faults


def score(name: str, engine: str, as_call: bool, limit: int | None) -> list[object]:
    if name.startswith("staged"):
        load = _staged(name)
    else:
        load = _on_xgrammar(name) if engine == "xgrammar" else _on_other(name, engine)
    cases, counts = _cases(as_call)[:limit], Counter[str]()
    for faults in each(partial(_faults, load, as_call), cases, _TIMEOUT):
        faults = [_FAULTS[-1]] if faults is None else faults
        counts.update(faults)
        counts["exact"] += set(faults) <= {"blocks shuffled"}
    shares = (f"{counts[column] / len(cases):.1%}" for column in ("exact", *_FAULTS))
    return [label(name), engine, f"{len(cases):,}", *shares]


def _table(as_call: bool) -> list[Table]:
    rows: list[tuple[str, str, int | None]] = [("whole-open", "xgrammar", None)]
    rows += [("staged-open", "llguidance", None), ("staged", "llguidance", None)]
    rows += [("whole-open", engine, _SUBSET) for engine in ("llguidance", "llamacpp")]
    rows += [("whole", "outlines", _SMALL_SUBSET)]
    rows += [
        (n, "xgrammar", _SUBSET) for n in ("xgrammar", "vllm", "sglang")[: 3 if as_call else 1]
    ]
    with ProcessPoolExecutor() as pool:
        jobs = [pool.submit(where_installed, score, n, e, as_call, limit) for n, e, limit in rows]
        return [[["grammar", "engine", "schemas", "exact", *_FAULTS], *(j.result() for j in jobs)]]


calls, answers = partial(_table, True), partial(_table, False)


def slowest() -> list[Table]:
    """Every schema as response_format, on one compiler, as a server would meet them."""
    table: Table = [
        [
            "first mask, ms",
            "median",
            "99th percentile",
            "mean of the slowest 1%",
            "slowest",
            "refused or over 10 s",
        ]
    ]
    for name in ("whole", "xgrammar"):
        build, compiler = builder(name), new_compiler()

        def compile_time(case: dict[str, Any], build: Any = build, compiler: Any = compiler) -> Any:
            start = time.perf_counter()
            try:
                compiler.compile_structural_tag(build(answer_request(case["schema"])))
            except Exception:
                return None
            return (time.perf_counter() - start) * 1e3

        results = list(each(compile_time, _cases(False)[:_SUBSET], _TIMEOUT))
        times = sorted(filter(None, results))
        tail = times[-len(times) // 100 :]
        figures = (median(times), quantiles(times, n=100)[-1], sum(tail) / len(tail), times[-1])
        table.append([name, *(f"{figure:,.0f}" for figure in figures), results.count(None)])
    return [table]
