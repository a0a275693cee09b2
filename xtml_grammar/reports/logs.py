"""Goes through the records of one or more logs, each with its place and its request."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from xtml_grammar.errors import SetupError, XtmlError, brief
from xtml_grammar.reports.sources import Row, read_rows
from xtml_grammar.validator.batch import plain_cell
from xtml_grammar.validator.records import (
    COLUMNS,
    ID_FIELDS,
    Record,
    batch_request,
    read_fields,
    read_record,
)

_BATCH_BYTES, _BATCH_ROWS = 2_000_000, 2000


class Line(NamedTuple):
    number: int
    entry: Any
    # The fields that are needed of it.
    columns: tuple[str, ...]
    # Its line of a batch's input file, or why it has none.
    joined: bytes | XtmlError | None = None

    def read(self, request: Any, place: dict[str, Any]) -> tuple[list[Any], Record | XtmlError]:
        """The objects that hold its fields, and its record. Its ids are added to `place`."""
        holders: list[Any] = []
        try:
            if not isinstance(self.entry, (bytes, str, Mapping)):
                raise XtmlError("line", f"must be text or a record, not {brief(self.entry)}")
            holders.append(fields := read_fields(self.entry, self.columns))
            for name in ID_FIELDS:
                if fields.get(name) is not None:
                    place[name] = fields[name]
            if isinstance(self.joined, XtmlError):
                return holders, self.joined
            if self.joined:
                holders.append(asked := read_fields(self.joined, self.columns))
                request = batch_request(asked)
            holders.append(fields.get("request") or request)
            record = read_record(fields, request)
        except XtmlError as error:
            return holders, error
        return [*holders, *record], record


class Batch(NamedTuple):
    # The name of the log that the lines are from.
    log: str
    lines: list[Line]
    # The share of all logs that is read.
    share: float


class Logs:
    """`sources` maps each log's name to its path, or to its records."""

    def __init__(
        self, sources: Mapping[str, Any], requests: str | None = None, column: str | None = None
    ) -> None:
        self.sources = sources
        self._requests = requests
        self._columns = (*COLUMNS, column, column.split(".")[0]) if column else COLUMNS
        self.unanswered = 0
        # Why a file could not be read to its end. What was read of it still counts.
        self.read_error: XtmlError | None = None

    def batches(self) -> Iterator[Batch]:
        with ExitStack() as stack:
            inputs = None
            if self._requests:
                from xtml_grammar.reports.joining import BatchInput

                inputs = BatchInput(self._requests, stack)
            for done, (name, source) in enumerate(self.sources.items()):
                lines, size = [], 0
                for number, entry, entry_size, share in self._rows(name, source):
                    joined: bytes | XtmlError | None
                    try:
                        joined = inputs.find(entry) if inputs else None
                        size += entry_size + len(joined or b"")
                    except XtmlError as error:
                        joined, size = error, size + entry_size
                    lines.append(Line(number, entry, self._columns, joined))
                    if size >= _BATCH_BYTES or len(lines) == _BATCH_ROWS:
                        yield Batch(name, lines, (done + share) / len(self.sources))
                        lines, size = [], 0
                if lines:
                    yield Batch(name, lines, (done + 1) / len(self.sources))
            self.unanswered = inputs.count_unanswered() if inputs else 0

    def _rows(self, name: str, source: Any) -> Iterator[Row]:
        is_path = isinstance(source, str | os.PathLike)
        row = None
        try:
            for row in read_rows(os.fspath(source), self._columns) if is_path else _given(source):
                yield row
            if row is None:
                raise XtmlError(name, "has no lines")
        except XtmlError as error:
            self.read_error = self.read_error or error


def _given(records: Any) -> Iterator[Row]:
    if hasattr(records, "to_batches"):
        records = (row for batch in records.to_batches() for row in batch.to_pylist())
    elif hasattr(records, "itertuples"):
        names, rows = list(records.columns), records.itertuples(index=False, name=None)
        records = (dict(zip(names, map(plain_cell, row), strict=True)) for row in rows)
    elif not isinstance(records, Iterable):
        raise SetupError("log", f"must be a path or records, not {brief(records)}")
    for number, entry in enumerate(records, 1):
        if not isinstance(entry, str | bytes) or entry.strip():
            yield Row(number, entry, 0, 0.0)
