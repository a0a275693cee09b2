"""Times one turn under any of the matchers, in a fresh process that has served one other turn."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import xgrammar

from benchmarks.grammars import builder, calling, new_compiler
from benchmarks.harness import fresh, where_installed
from tests.data import k3_tokenizer
from tests.turns import INTEGER, STRING, call, end, ids, members, start, turn

Job = tuple[dict[str, Any], list[int]]
_STRINGS = {"type": "array", "items": STRING}
_WARM_UP = calling({"first": members(name=STRING, count=INTEGER, list=_STRINGS)})
_WARM_UP_TURN = turn(call("first", {"name": "x", "count": 1, "list": ["y"]}))


class Timing(NamedTuple):
    first: float
    steps: list[float]
    # The processor time of all threads.
    busy: float

    @property
    def whole(self) -> float:
        return max(self.first + sum(self.steps), self.busy)


def starter(name: str) -> Callable[[dict[str, Any]], Any]:
    """From a request to a matcher with the methods of xgrammar's.

    A name is "staged", "llguidance" or a grammar's. After a comma, it names the staged matcher's
    engine, says "open" for its undeclared keys, or "dynamic" for xgrammar's lazy masks.
    """
    kind, _, variant = name.partition(", ")
    if kind == "staged":
        from xtml_grammar.backends import staged

        options = {"undeclared_keys": "allow"} if variant == "open" else {"engine": variant or None}
        return partial(staged.matcher, tokenizer=k3_tokenizer(), **options)
    if kind == "llguidance":
        return _NativeJson
    build, compiler = builder(kind), new_compiler(dynamic=bool(variant))
    return lambda request: xgrammar.GrammarMatcher(compiler.compile_structural_tag(build(request)))


class _NativeJson:
    """llguidance's own `%json` and token slices, for a turn that answers or has one argument."""

    def __init__(self, request: dict[str, Any]) -> None:
        import llguidance

        from xtml_grammar.backends.llguidance import engine_tokenizer

        tokenizer = k3_tokenizer()
        if not hasattr(_NativeJson, "tokens"):
            ours = engine_tokenizer(tokenizer, tokenizer.marker_ids()[-1])
            _NativeJson.tokens = ours.with_slices(ours.json_slices())
        schema = request["response_format"]["json_schema"]["schema"]
        before, after = (
            " ".join(f"<[{token}]>" for token in ids(segments, tokenizer))
            for segments in (end("think") + start("response"), end("response") + end("message"))
        )
        lark = f"start: /(?s:.*)/ {before} answer {after}\nanswer: %json {json.dumps(schema)}"
        self._matcher = llguidance.LLMatcher(_NativeJson.tokens, lark, log_level=0)
        self.accept_token = self._matcher.consume_token

    def fill_next_token_bitmask(self, bitmask: Any) -> None:
        self._matcher.unsafe_compute_mask_ptr(bitmask.data_ptr(), 4 * bitmask.numel())


def time_turn(begin: Callable[[Any], Any], job: Job) -> Timing:
    request, tokens = job
    mask = xgrammar.allocate_token_bitmask(1, k3_tokenizer().vocab_size)
    busy, began = time.process_time(), time.perf_counter()
    matcher = begin(request)
    matcher.fill_next_token_bitmask(mask)
    first, marks = time.perf_counter() - began, []
    for token in tokens:
        marks.append(time.perf_counter())
        matcher.fill_next_token_bitmask(mask)
        is_accepted = matcher.accept_token(token)
        marks.append(time.perf_counter())
        if not is_accepted:
            raise ValueError("a valid turn was refused")
    steps = [after - before for before, after in pairwise(marks)][::2]
    return Timing(first, steps, time.process_time() - busy)


def warm_up(begin: Callable[[Any], Any]) -> None:
    if begin is not _NativeJson:
        time_turn(begin, (_WARM_UP, ids(_WARM_UP_TURN, k3_tokenizer())))


def _time_jobs(server: str, name: str, jobs: list[Job]) -> list[Timing | None]:
    begin = starter(name)
    if name.startswith("staged"):
        warm_up(begin)  # its tables are built once, and the forked processes inherit them

    def run(job: Job) -> Timing:
        warm_up(begin)
        return time_turn(begin, job)

    return [fresh(run, job) for job in jobs]


def time_jobs(name: str, jobs: list[Job]) -> list[Timing | None]:
    """None for a job that the matcher refuses."""
    return where_installed(_time_jobs, name.partition(", ")[0], name, jobs)
