"""Streams the rows of a log: JSON Lines, a JSON array, CSV or Parquet. `-` is standard input."""

from __future__ import annotations

import csv
import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import XtmlError, brief, require
from xtml_grammar.limits import MAX_LINE_BYTES
from xtml_grammar.reports.json_array import ArrayReader
from xtml_grammar.request.apis import APIS

_BOM = b"\xef\xbb\xbf"
_LINE_SUFFIXES, _CSV_SUFFIXES = (".jsonl", ".ndjson"), (".csv", ".tsv")
_BUFFER_BYTES = 256_000
_PARQUET_BATCH_BYTES, _PARQUET_BATCH_ROWS = 2_000_000, 256
# How a file with an array of records begins, and the keys that lead to that array.
_HAR_START = rb'\{\s*"log"\s*:\s*\{\s*"(version|creator|browser|pages|entries|comment|_\w*)"'
_PAGING = rb'\s*"(meta|object|total\w*|page\w*)"\s*:(\s*\{[^{}]*\}\s*|[^{\[,]*),'
_PAGE_START = rb'\{(%b)*\s*"data"\s*:\s*\[\s*\{' % _PAGING
_ARRAYS = {rb"\[": (), _HAR_START: ("log", "entries"), _PAGE_START: ("data",)}
_RECORD_FIELDS = frozenset(
    {"request", "output", "response", "custom_id", "messages", "choices", "stop_reason"}
)
_KNOWN_COLUMNS = _RECORD_FIELDS | {"id", "status", "error", "tools", "tool_choice"}
# Tools, messages, choices and a reply's blocks come in arrays too, but are parts of one thing.
_PART_FIELDS = frozenset({"type", "name", "function", "role", "finish_reason"})

# From the names of a table's columns to those that are needed.
type Needed = Callable[[list[str]], list[str]]


class Line(msgspec.Struct):
    """One record of a log, as it is stored."""

    # Its line, or its place in an array or a table, from 1.
    number: int
    # JSON text, a table's row, or why the row can't be read.
    entry: bytes | dict[str, Any] | XtmlError
    # Roughly its size in bytes, and the share of the file that is read with it.
    size: int = 0
    share: float = 0.0
    # Its request in a batch's input file, or why it has none there.
    joined: bytes | XtmlError | None = None

    def as_text(self) -> bytes:
        """The row as JSON."""
        if isinstance(self.entry, XtmlError):
            raise self.entry
        return self.entry if isinstance(self.entry, bytes) else jsontext.freeze(self.entry, "line")


def _suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def is_json(path: str) -> bool:
    return _suffix(path) == ".json"


def is_log(path: str, has_own_fields: bool = False) -> bool:
    """Whether a file holds many records. Of a JSON array, the first element tells."""
    if not (is_json(path) and os.path.isfile(path)):
        return _suffix(path) in (*_LINE_SUFFIXES, *_CSV_SUFFIXES, ".parquet", ".har")
    with opened(path) as (_, content):
        if (keys := _array_keys(content)) != () or has_own_fields:
            return keys is not None
        try:
            first = jsontext.parse(next(ArrayReader(path, content).read(keys), b"0"))
        except ValueError:
            return False
    if not isinstance(first, dict):
        return first is None
    if _RECORD_FIELDS.isdisjoint(first):
        return _PART_FIELDS.isdisjoint(first)
    # The chunks of one stream have the fields of replies, but are one output.
    return first.get("choices") != [] and not any(api.is_chunk(first) for api in APIS.values())


def _array_keys(content: IO[bytes], is_named_lines: bool = False) -> tuple[str, ...] | None:
    start = content.peek(_BUFFER_BYTES).removeprefix(_BOM).lstrip()  # type: ignore[attr-defined]
    # A file that is named JSON Lines is an array only if its first line just opens one.
    if is_named_lines and not start.partition(b"\n")[0].rstrip().endswith((b"[", b"{")):
        return None
    return next((keys for opening, keys in _ARRAYS.items() if re.match(opening, start)), None)


@contextmanager
def opened(path: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file as it is stored, and its content, which differs if the file is gzipped."""
    try:
        with open(0 if path == "-" else path, "rb", _BUFFER_BYTES, closefd=path != "-") as stored:
            is_packed = path.lower().endswith(".gz")
            yield stored, gzip.GzipFile(fileobj=stored) if is_packed else stored  # type: ignore[misc]
    except UnicodeDecodeError as error:
        raise XtmlError(path, f"is not UTF-8 text; save it as UTF-8 ({error})") from None
    except (OSError, EOFError, zlib.error) as error:
        raise XtmlError(path, getattr(error, "strerror", None) or str(error)) from None


def read_rows(path: str, needed: Needed = list) -> Iterator[Line]:
    suffix = _suffix(path)
    with opened(path) as (stored, content):
        entries: Iterator[tuple[int, Any]]
        if suffix == ".parquet":
            yield from _parquet_rows(path, stored, needed)
            return
        if suffix in _CSV_SUFFIXES:
            entries = _csv_rows(path, content)
        elif (keys := _array_keys(content, suffix in _LINE_SUFFIXES)) is not None:
            entries = enumerate(ArrayReader(path, content).read(keys), 1)
        else:
            entries = _lines(content)
        total, share = os.fstat(stored.fileno()).st_size if stored.seekable() else 0, 0.0
        for number, entry in entries:
            share = stored.tell() / total if total and number % 64 == 0 else share
            size = len(entry) if isinstance(entry, bytes) else _size(entry)
            yield Line(number, entry, size, share)


def _size(row: dict[str, str | None] | XtmlError) -> int:
    return sum(len(cell or "") for cell in row.values()) if isinstance(row, dict) else 0


def _lines(content: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number."""
    number = 0
    while line := content.readline(MAX_LINE_BYTES + 1):
        number += 1
        rest = line
        while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = content.readline(MAX_LINE_BYTES + 1)  # Skip the rest of a line that is too long.
        line = line.removeprefix(_BOM)
        if line and not line.isspace():
            yield number, line


def _csv_rows(path: str, content: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """Each row that is not blank, numbered as in a spreadsheet. An empty cell is null."""
    names: list[str] = []
    with io.TextIOWrapper(content, "utf-8-sig", newline="") as text:
        for number, cells in _csv_cells(path, text):
            if not "".join(cells).strip():
                continue
            if not names:
                names = [cell.strip() for cell in cells]
                name, count = Counter(filter(None, names)).most_common(1)[0]
                if count > 1:
                    raise XtmlError(path, f"has {count} columns named {brief(name)}")
            elif any(cells[len(names) :]):
                reason = f"has {len(cells)} cells, but the first row names {len(names)} columns"
                yield number, XtmlError("line", reason)
            else:
                own = (cell.replace("\r\n", "\n") or None for cell in cells)
                row = dict.fromkeys(names) | dict(zip(names, own, strict=False))
                # People capitalise titles, so a column such as `Output` has both names.
                known = {n.lower(): row[n] for n in names if n.lower() in _KNOWN_COLUMNS}
                yield number, row | known | row


def _csv_cells(path: str, text: IO[str]) -> Iterator[tuple[int, list[str]]]:
    start = [text.readline()]
    while start[-1].isspace() or start[-1].startswith("sep="):  # Excel's hint is no row
        start[-1:] = ["\n", text.readline()]
    rows = csv.reader(chain(start, text), delimiter=max(",;\t", key=start[-1].count), strict=True)
    number = 0
    while True:
        # The limit on a cell is the whole process's, so it is raised only while a row is read.
        limit = csv.field_size_limit(MAX_LINE_BYTES)
        try:
            cells = next(rows, None)
        except csv.Error as error:
            raise XtmlError(path, f"row {number + 1:,} is cut off or no CSV: {error}") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield (number := number + 1), cells


def _parquet_rows(path: str, stored: IO[bytes], needed: Needed) -> Iterator[Line]:
    parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
    number = 0
    try:
        file = parquet.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
        names = needed(file.schema_arrow.names)
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            count = _PARQUET_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            count = max(1, min(count, _PARQUET_BATCH_ROWS))
            for batch in file.iter_batches(count, [index], names, use_threads=False):
                size = batch.nbytes // max(batch.num_rows, 1)
                for entry in batch.to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield Line(number, entry, size, number / file.metadata.num_rows)
    except (arrow.ArrowException, KeyError) as error:
        raise XtmlError(path, f"can't be read as Parquet: {error}") from None
