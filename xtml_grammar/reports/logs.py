"""Goes through the records of one or more logs, each with its place and its request."""

from __future__ import annotations

import os
import re
import reprlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import SetupError, XtmlError, brief
from xtml_grammar.reports.sources import Line, read_rows
from xtml_grammar.validator.batch import plain_cell
from xtml_grammar.validator.paths import decoded
from xtml_grammar.validator.records import ID_FIELDS, LogRecord, RecordReader, batch_request

_BATCH_BYTES, _BATCH_ROWS = 2_000_000, 2000


def read_line(
    line: Line, reader: RecordReader, request: Any, place: dict[str, Any], holders: list[Any]
) -> LogRecord:
    """Even if it fails, it adds the ids to `place`, and to `holders` where to look for a group."""
    holders.append(fields := reader.fields(line.entry))
    for name in ID_FIELDS:
        if (value := fields.get(name)) is not None:
            place[name] = value if type(value) is str else _shallow(value)
    if line.joined:
        if isinstance(line.joined, XtmlError):
            raise line.joined
        holders.append(asked := reader.fields(line.joined))
        request = decoded(batch_request(asked))
    holders.append(fields.get("request") or request)
    record = reader.record(fields, request)
    holders += (record.request, record.output)
    return record


def _shallow(value: Any) -> Any:
    """A deeply nested id is abridged, or writing it into a report would overflow the stack."""
    if isinstance(value, (list, dict)) and re.search(r"[\[{]\.\.\.", text := reprlib.repr(value)):
        return text
    return value


class Batch(NamedTuple):
    # The name of the log that the lines are from.
    log: str
    lines: list[Line]
    # The share of all logs that is read.
    share: float


class Logs:
    """`sources` maps each log's name to its path, or to its records."""

    def __init__(
        self, sources: Mapping[str, Any], reader: RecordReader, requests: str | None = None
    ) -> None:
        self.sources, self._reader, self._requests = sources, reader, requests
        # For each log, how many requests in a batch's input have no result in it.
        self.unanswered: dict[str, int] = {}
        # Why a file could not be read to its end. What was read of it still counts.
        self.read_error: XtmlError | None = None

    def batches(self) -> Iterator[Batch]:
        with ExitStack() as stack:
            inputs = None
            if self._requests:
                # Each request is read at another place, so a large buffer would be wasted.
                copy = stack.enter_context(tempfile.TemporaryFile(buffering=4096))
                inputs = _BatchInput(self._requests, copy)
            for done, (name, source) in enumerate(self.sources.items()):
                lines, size = [], 0
                for line in self._lines(name, source):
                    size += line.size
                    if inputs:
                        line.joined = inputs.find(line.entry)
                        size += len(line.joined) if isinstance(line.joined, bytes) else 0
                    lines.append(line)
                    if size >= _BATCH_BYTES or len(lines) == _BATCH_ROWS:
                        yield Batch(name, lines, (done + line.share) / len(self.sources))
                        lines, size = [], 0
                if lines:
                    yield Batch(name, lines, (done + 1) / len(self.sources))
                if inputs:
                    self.unanswered[name] = inputs.take_unanswered()

    def _lines(self, name: str, source: Any) -> Iterator[Line]:
        is_path = isinstance(source, str | os.PathLike)
        rows = read_rows(os.fspath(source), self._reader.needed) if is_path else _given(source)
        try:
            if (first := next(rows, None)) is None:
                raise XtmlError(name, "has no lines")
            yield first
            yield from rows
        except XtmlError as error:
            self.read_error = self.read_error or error


def _given(records: Any) -> Iterator[Line]:
    if hasattr(records, "to_batches"):
        records = (row for batch in records.to_batches() for row in batch.to_pylist())
    elif hasattr(records, "itertuples"):
        names, rows = list(records.columns), records.itertuples(index=False, name=None)
        records = (dict(zip(names, map(plain_cell, row), strict=True)) for row in rows)
    elif not isinstance(records, Iterable):
        raise SetupError("log", f"must be a path or records, not {brief(records)}")
    for number, entry in enumerate(records, 1):
        if not isinstance(entry, str | bytes) or entry.strip():
            yield Line(number, entry)


class _BatchInput:
    """Finds the request for each result of a provider's batch, since results come in any order.

    The requests are copied to a temporary file. Memory holds only each one's id and place.
    """

    def __init__(self, path: str, copy: IO[bytes]) -> None:
        self._path, self._copy = path, copy
        self._places: dict[str, tuple[int, int]] = {}
        self._answered: set[str] = set()
        end = 0
        for row in read_rows(path):
            try:
                if (key := _custom_id(row.entry)) in self._places:
                    raise XtmlError("line", "repeats a custom_id")
                size = copy.write(row.as_text())
            except XtmlError as error:
                raise XtmlError(path, f"line {row.number} {error.reason}") from None
            self._places[key], end = (end, size), end + size

    def find(self, result: Any) -> bytes | XtmlError:
        """The input line for a result, or why there is none."""
        try:
            key = _custom_id(result)
        except XtmlError as error:
            return error
        if key not in self._places:
            return XtmlError("custom_id", f"{key[:80]} is not in {brief(self._path)}")
        self._answered.add(key)
        start, size = self._places[key]
        self._copy.seek(start)
        return self._copy.read(size)

    def take_unanswered(self) -> int:
        """How many requests no result has asked for since the last call."""
        count, self._answered = len(self._places) - len(self._answered), set()
        return count


class _Keyed(msgspec.Struct):
    custom_id: Any = None


_decode_keyed = msgspec.json.Decoder(_Keyed).decode


def _custom_id(entry: Any) -> str:
    if isinstance(entry, str | bytes):
        try:
            entry = {"custom_id": _decode_keyed(entry).custom_id}
        except (ValueError, RecursionError):
            entry = jsontext.read_line(entry)
    found = entry.get("custom_id") if isinstance(entry, dict) else None
    if not isinstance(found, str | int | float):
        raise XtmlError("line", "has no custom_id, which joins a request and its result")
    return repr(found)
