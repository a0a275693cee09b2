"""The cost of a mask inside each kind of value, on each engine."""

from __future__ import annotations

from statistics import mean, median
from typing import Any

from benchmarks.grammars import calling, label
from benchmarks.harness import Table
from benchmarks.timing import Timing, time_jobs
from tests.data import k3_tokenizer
from tests.turns import INTEGER, STRING, answer_request, call, dump, ids, members, turn

_PROSE = 'It said "no" twice, so try again.\nIf a < b | c, print <b>both</b> of them. '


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
    "a number from 1 to 100": ({"type": "integer", "minimum": 1, "maximum": 100}, 25),
    "response_format": ({"type": "array", "items": _ROW}, _ROWS),
    "a free raw string": (STRING, _PROSE * 4),
    "`maxLength: 2000`, raw": (_string(maxLength=2000), _PROSE * 4),
    "`maxLength: 2000`, in JSON": (
        {"type": "array", "items": _string(maxLength=2000)},
        [_PROSE.replace('"', "").replace("\n", " ") * 4],
    ),
    "the same, with escapes": ({"type": "array", "items": _string(maxLength=2000)}, [_PROSE * 4]),
    "`maxLength: 150`, written to the end": (_string(maxLength=150), (_PROSE * 3)[:150]),
}


def _cell(timing: Timing | None, span: slice, spoilt: Timing | None) -> str:
    if timing is None or spoilt:
        return "not enforced" if timing else "–"
    steps = [step * 1e6 for step in timing.steps[span]]
    return f"{timing.whole * 1e3:,.1f}; {mean(steps):,.0f} / {max(steps):,.0f}"


def _spoilt(value: Any, schema: dict[str, Any]) -> Any:
    """A value that breaks the keyword which is timed."""
    if schema["type"] == "array":
        return [_spoilt(value[0], schema["items"])]
    if schema["type"] == "integer" or schema is STRING:
        return [value]
    if schema["type"] == "object":
        return value | {"id": "text"}
    return " " + value + " and more" * (schema.get("maxLength", 0) // 9)


def values() -> list[Table]:
    tokenizer, jobs, spans = k3_tokenizer(), [], []
    for kind, (schema, valid) in _VALUES.items():
        for value in (_spoilt(valid, schema), valid):
            written = value if isinstance(value, str) else dump(value)
            if kind == "response_format":
                request, output = answer_request(schema), turn(response=written)
            else:
                # Closed, or the peers would take any value as an undeclared argument's.
                closed = members(["x"], x=schema) | {"additionalProperties": False}
                request, output = calling({"f": closed}), turn(call("f", {"x": value}))
            jobs.append((request, ids(output, tokenizer)))
        first = len(ids(output[: output.index(written)], tokenizer))
        spans.append(slice(first, first + len(tokenizer.encode(written))))
    engines = (
        "staged, llguidance",
        "staged, xgrammar",
        "staged, outlines",
        "whole",
        "sglang",
        "xgrammar",
    )
    table: Table = [["whole request in ms; then µs a token, mean / worst", *map(label, engines)]]
    runs = [time_jobs(engine, jobs) for engine in engines]
    for row, (kind, span) in enumerate(zip(_VALUES, spans, strict=True)):
        table.append([kind, *(_cell(run[2 * row + 1], span, run[2 * row]) for run in runs)])
    return [table, _bounded_json()]


def _bounded_json() -> Table:
    """An answer is the one place where llguidance's own converter can be compared."""
    names = ("staged", "llguidance")
    table: Table = [["a string in a JSON answer; µs a token", "staged", "llguidance's `%json`"]]
    for bound in (300, 2000):
        request = answer_request(members(["note"], note=_string(maxLength=bound)))
        job = request, ids(turn(response=dump({"note": (_PROSE * 4)[:280]})), k3_tokenizer())
        runs = (filter(None, time_jobs(name, [job] * 5)) for name in names)
        figures = (median(mean(timing.steps[14:-9]) for timing in run) for run in runs)
        table.append([f"`maxLength: {bound}`", *(f"{figure * 1e6:,.0f}" for figure in figures)])
    return table
