"""Validates the lines of a log. Batches are independent, so any executor can spread them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, XtmlError
from xtml_grammar.problem import Problems
from xtml_grammar.tokenizer.by_name import load
from xtml_grammar.validator.turn import validate, validate_transcript

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_OUTPUT_FIELDS = ("output", "response")


class Record(NamedTuple):
    request: Any
    output: Any


class Verdict(NamedTuple):
    problems: Problems
    # Why the line could not be checked at all.
    error: str | None = None

    @property
    def status(self) -> str:
        return "unusable" if self.error else "invalid" if self.problems else "valid"


def read_record(line: str | bytes, request: Any = None) -> Record:
    """One line of a log. `request` stands in where the line has none."""
    fields = jsontext.read_line(line, _record_fields)
    if not any(name in fields for name in _OUTPUT_FIELDS):
        raise XtmlError("line", "has neither `output` nor `response`")
    return as_record(fields, request)


def as_record(value: Any, request: Any) -> Record:
    """An output alone, or an object with an output and perhaps its request."""
    names = [name for name in _OUTPUT_FIELDS if name in value] if isinstance(value, dict) else []
    return (
        Record(value.get("request", request), value[names[0]]) if names else Record(request, value)
    )


def _record_fields(line: str | bytes) -> dict[str, Any]:
    raw = _members(line)
    fields = {name: msgspec.json.decode(raw[name]) for name in _OUTPUT_FIELDS if name in raw}
    return fields | {"request": _request(raw["request"])} if "request" in raw else fields


def _request(raw: msgspec.Raw) -> Any:
    try:
        fields = _members(raw)
    except msgspec.ValidationError:
        return msgspec.json.decode(raw)
    # Tools repeat from line to line. Left as bytes, they are found in a cache without being read.
    keeps = {"tools"} if bytes(memoryview(fields.get("tools", b""))[:1]) == b"[" else set()
    return {name: v if name in keeps else msgspec.json.decode(v) for name, v in fields.items()}


@dataclass(frozen=True)
class BatchValidator:
    """A picklable function from a batch of log lines to their verdicts, as Ray Data calls it.

    It holds names and paths, and each process loads the tokenizer and the format once.
    """

    request: Any = None
    tokenizer: str | None = None
    definition: str | None = None
    profile: str | None = None
    strict: bool | None = None
    transcripts: bool = False
    column: str = "text"

    def __call__(self, batch: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
        """Columns `status`, `codes`, `problems` (JSON text) and `error`, a row for each line."""
        lines = (line.removeprefix("\ufeff") for line in batch[self.column])
        verdicts = [self.check(line) for line in lines if line.strip()]
        return {
            "status": [verdict.status for verdict in verdicts],
            "codes": [" ".join(p.code for p in verdict.problems) for verdict in verdicts],
            "problems": [json.dumps([p._asdict() for p in v.problems]) for v in verdicts],
            "error": [verdict.error or "" for verdict in verdicts],
        }

    def check(self, line: str | bytes) -> Verdict:
        load(self.definition, self.profile, self.tokenizer)  # its errors are not the line's
        try:
            return Verdict(self.validate(read_record(line, self.request)))
        except XtmlError as error:
            return Verdict(Problems(), str(error))

    def validate(self, record: Record) -> Problems:
        format, tokenizer = load(self.definition, self.profile, self.tokenizer)
        shared: dict[str, Any] = {"tokenizer": tokenizer, "format": format, "strict": self.strict}
        if self.transcripts:
            return validate_transcript(record.output, **shared)
        if record.request is None:
            raise RequestError("request", "none is given for this output")
        return validate(record.output, record.request, **shared)
