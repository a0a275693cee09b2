"""What a token of JSON costs once a server has seen the schema, beside the fastest engines."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import mean, median, quantiles
from typing import Any, NamedTuple

import jsonschema_rs
import numpy

from benchmarks.grammars import calling, label
from benchmarks.harness import Table, fresh, where_installed
from benchmarks.timing import starter
from tests.data import DATA, json_lines, k3_tokenizer
from tests.turns import STRING, answer_request, call, dump, end, ids, members, start

_SCHEMAS, _SEEN, _TIMED, _LONGEST = 60, 40, 8, 20_000
_WORDS = re.findall(
    r"\S+", "a the of report 2031 Lisbon café 東京 http://a.io/x `main` draft, notes."
)
_ANSWERS = ("staged", "staged, open", "staged, xgrammar", "staged, outlines", "xgrammar", "GLRMask")
_CALLS = ("staged", "staged, open", "staged, xgrammar", "staged, outlines", "vllm")


class Series(NamedTuple):
    """One request's turns. They begin alike, and only what follows `before` is timed."""

    request: dict[str, Any]
    before: list[int]
    outputs: list[list[int]]


def _altered(value: Any, rng: random.Random) -> Any:
    """A value of the same kind, with one change somewhere. It may be invalid."""
    if isinstance(value, dict | list) and value:
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed, roll = value.copy(), rng.random()
        if roll < 0.08:
            del changed[place]
        elif roll < 0.2 and isinstance(changed, list):
            changed.append(_altered(value[place], rng))
        else:
            changed[place] = _altered(value[place], rng)
        return changed
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return type(value)(round(value * rng.uniform(0, 2) + rng.randrange(3), 2))
    if isinstance(value, str) and rng.random() < 0.7:
        return " ".join(rng.choices(_WORDS, k=1 + rng.randrange(1 + len(value) // 4)))
    return (
        re.sub(r"\d", lambda _: rng.choice("0123456789"), value)
        if isinstance(value, str)
        else value
    )


def _series(as_call: bool) -> list[Series]:
    assert DATA
    rng, found, tokenizer = random.Random(0), [], k3_tokenizer()
    cases = json_lines(DATA / "schemas/maskbench.jsonl")
    for case in rng.sample(cases, len(cases)):
        schema, size = case["schema"], len(dump(case["valid"]))
        is_remote = re.search(r'"\$ref": "[^#]', dump(schema))
        if is_remote or not 2 < size < _LONGEST or (as_call and schema.get("type") != "object"):
            continue
        try:
            judge = jsonschema_rs.validator_for(schema, validate_formats=True, retriever=_no_fetch)
        except ValueError:
            continue
        values = []
        for _ in range(_SEEN + _TIMED):
            value = rng.choice(case["valid"])
            for _ in range(len(dump(value)) // 12):
                value = other if judge.is_valid(other := _altered(value, rng)) else value
            values.append(value)
        before = ["Hm.", *end("think"), *start("response")]
        if as_call:
            before += [*end("response"), *start("tools")]
        written = [call("f", value) if as_call else [dump(value)] for value in values]
        request = calling({"f": schema}) if as_call else answer_request(schema)
        found.append(Series(request, ids(before, tokenizer), [ids(w, tokenizer) for w in written]))
        if len(found) == _SCHEMAS:
            break
    return found


def _no_fetch(uri: str) -> Any:
    raise LookupError(uri)


class _OnGlrmask:
    """GLRMask has no K3 grammar, so it gets the bare schema and only the answer's tokens."""

    def __init__(self, request: dict[str, Any]) -> None:
        state = self._compiled(dump(request["response_format"]["json_schema"]["schema"])).start()
        self.accept_token, self.fill_next_token_bitmask = state.commit_token, state.fill_mask

    @staticmethod
    @cache
    def _compiled(schema: str) -> Any:
        import glrmask

        return glrmask.Grammar.from_json_schema(schema).compile(_OnGlrmask._vocabulary())

    @staticmethod
    @cache
    def _vocabulary() -> Any:
        import glrmask

        tokenizer = k3_tokenizer()
        ordinary = set(range(tokenizer.vocab_size)) - set(tokenizer.control_ids)
        return glrmask.Vocab.from_id_to_bytes({t: tokenizer.tokens[t] for t in ordinary})


def _follow(begin: Callable[[Any], Any], series: Series, output: list[int]) -> list[float] | None:
    matcher, mask, steps = begin(series.request), numpy.zeros((1, 5120), numpy.int32), []
    if begin is _OnGlrmask:
        mask = mask[0]
    elif not all(map(matcher.accept_token, series.before)):
        return None
    fill, accept = matcher.fill_next_token_bitmask, matcher.accept_token
    for token in output:
        began = time.perf_counter()
        fill(mask)
        is_accepted = accept(token)
        steps.append(time.perf_counter() - began)
        if not is_accepted:
            return None
    return steps


def _time_series(begin: Callable[[Any], Any], warm: Series, series: Series) -> Any:
    """The first request's seconds, and the steps of each later one; None where it is refused."""
    _follow(begin, warm, warm.outputs[0])
    began = time.process_time()
    runs = [_follow(begin, series, series.outputs[0])]
    first = time.process_time() - began
    return first, runs + [_follow(begin, series, output) for output in series.outputs[1:]]


def _time_all(server: str, name: str, all_series: list[Series]) -> list[Any]:
    begin = _OnGlrmask if name == "GLRMask" else starter(name)
    schema, value, tokenizer = members(first=STRING), {"first": "one"}, k3_tokenizer()
    if "tools" in all_series[0].request:
        request, written = calling({"f": schema}), call("f", value)
    else:
        request, written = answer_request(schema), [dump(value)]
    warm = Series(request, all_series[0].before, [ids(written, tokenizer)])
    _follow(begin, warm, warm.outputs[0])
    return [fresh(partial(_time_series, begin, warm), series, 20) for series in all_series]


def _table(kind: str, names: tuple[str, ...]) -> Table:
    all_series = _series(as_call=kind == "calls")
    results = [
        where_installed(_time_all, name.partition(", ")[0], name, all_series) for name in names
    ]
    # Only the turns that every matcher admits count.
    firsts: list[list[float]] = [[] for _ in names]
    steps: list[list[float]] = [[] for _ in names]
    for row in zip(*results, strict=True):
        if all(row) and all(runs[0] for _, runs in row):
            timed = [n for n in range(_SEEN, _SEEN + _TIMED) if all(runs[n] for _, runs in row)]
            for column, (first, runs) in enumerate(row):
                firsts[column].append(first * 1e3)
                steps[column] += (step * 1e6 for n in timed for step in runs[n])
    title = f"{kind}, {len(firsts[0])} schemas"
    table: Table = [[title, "µs a token, mean", "median", "99th percentile", "first request, ms"]]
    for name, first, times in zip(names, firsts, steps, strict=True):
        figures = (mean(times), median(times), quantiles(times, n=100)[-1], median(first))
        table.append([label(name), *(f"{figure:,.1f}" for figure in figures)])
    return table


def steady() -> list[Table]:
    return [_table("answers", _ANSWERS), _table("calls", _CALLS)]
