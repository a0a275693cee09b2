"""Streams the rows of a log: JSON Lines, a JSON array or Parquet. `-` is standard input."""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import XtmlError, require
from xtml_grammar.limits import MAX_LINE_BYTES

_BOM = b"\xef\xbb\xbf"
_LINE_SUFFIXES = (".jsonl", ".ndjson")
_BUFFER_BYTES = _CHUNK_BYTES = 256_000
_PARQUET_BATCH_BYTES, _PARQUET_BATCH_ROWS = 2_000_000, 256
_BLANKS = re.compile(rb"[ \t\r\n]*")
_RECORD_FIELDS = frozenset(
    {"request", "output", "response", "custom_id", "messages", "choices", "stop_reason"}
)
# Tools, messages, choices and a reply's blocks come in arrays too, but are parts of one thing.
_PART_FIELDS = frozenset({"type", "name", "function", "role", "finish_reason"})
_VALUE_END = re.compile(r"trailing characters \(byte (\d+)\)")
_skip_value = msgspec.json.Decoder(msgspec.Raw).decode


class Row(NamedTuple):
    # The line, or the place in an array or a table, from 1.
    number: int
    # JSON text, or a table's row.
    entry: bytes | dict[str, Any]
    # About its bytes, and the share of the file that is read.
    size: int
    share: float


def _suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def is_json(path: str) -> bool:
    return _suffix(path) == ".json"


def is_log(path: str) -> bool:
    """Whether a file holds many records. The first element of a JSON array tells."""
    if not (is_json(path) and os.path.isfile(path)):
        return _suffix(path) in (*_LINE_SUFFIXES, ".parquet")
    with opened(path) as (_, content):
        try:
            _, entry = next(_ArrayReader(path, content).read())
            first = jsontext.parse(entry)
        except ValueError:
            return False
    if isinstance(first, dict) and _RECORD_FIELDS.isdisjoint(first):
        return _PART_FIELDS.isdisjoint(first)
    return isinstance(first, dict | None)


def is_lines(path: str) -> bool:
    return _suffix(path) in _LINE_SUFFIXES


@contextmanager
def opened(path: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file as stored, and its content."""
    try:
        with open(0 if path == "-" else path, "rb", _BUFFER_BYTES, closefd=path != "-") as stored:
            is_packed = path.lower().endswith(".gz")
            yield stored, gzip.GzipFile(fileobj=stored) if is_packed else stored  # type: ignore[misc]
    except UnicodeDecodeError as error:
        raise XtmlError(path, f"is not UTF-8 text; save it as UTF-8 ({error})") from None
    except (OSError, EOFError, zlib.error) as error:
        raise XtmlError(path, getattr(error, "strerror", None) or str(error)) from None


def read_rows(path: str, columns: tuple[str, ...] | None = None) -> Iterator[Row]:
    """`columns` are those of a Parquet file that are needed; by default, all."""
    with opened(path) as (stored, content):
        if _suffix(path) == ".parquet":
            yield from _parquet_rows(path, stored, columns)
            return
        size = os.fstat(stored.fileno()).st_size if stored.seekable() else 0
        share = 0.0
        start = b"" if is_lines(path) else content.peek(_CHUNK_BYTES)  # type: ignore[attr-defined]
        is_array = start.removeprefix(_BOM).lstrip().startswith(b"[")
        entries = _ArrayReader(path, content).read() if is_array else read_lines(content)
        for number, entry in entries:
            share = stored.tell() / size if size and number % 64 == 0 else share
            yield Row(number, entry, len(entry), share)


def read_lines(content: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number."""
    number = 0
    while line := content.readline(MAX_LINE_BYTES + 1):
        number += 1
        rest = line
        while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = content.readline(MAX_LINE_BYTES + 1)  # whoever reads the line refuses it
        line = line.removeprefix(_BOM)
        if line and not line.isspace():
            yield number, line


class _ArrayReader:
    """Cuts a JSON array into its elements' texts, and holds little more than one at a time."""

    def __init__(self, path: str, content: IO[bytes]) -> None:
        self._path, self._content = path, content
        self._buffer, self._start = content.read(_CHUNK_BYTES).removeprefix(_BOM), 0
        self._number = 0

    def read(self) -> Iterator[tuple[int, bytes]]:
        if self._take() != b"[":
            raise XtmlError(self._path, "is no JSON array")
        separator = b","
        while separator == b",":
            self._number += 1
            while (length := _value_length(memoryview(self._buffer)[self._start :])) is None:
                if not self._read_more():
                    raise XtmlError(self._path, f"record {self._number:,} is cut off or no JSON")
            yield self._number, self._buffer[self._start : self._start + length]
            self._start += length
            separator = self._take()
        if separator != b"]" or self._take():
            raise XtmlError(self._path, f"is cut off or no JSON after record {self._number:,}")

    def _take(self) -> bytes:
        """The next byte that is not blank, or nothing at the file's end."""
        while True:
            blanks = _BLANKS.match(self._buffer, self._start)
            self._start = blanks.end() if blanks else self._start
            if self._start < len(self._buffer):
                self._start += 1
                return self._buffer[self._start - 1 : self._start]
            if not self._read_more():
                return b""

    def _read_more(self) -> bool:
        rest = self._buffer[self._start :]
        if len(rest) > MAX_LINE_BYTES:
            limit = f"over the limit of {MAX_LINE_BYTES:,} bytes"
            raise XtmlError(self._path, f"record {self._number:,} is no JSON, or {limit}")
        more = self._content.read(max(_CHUNK_BYTES, len(rest)))
        self._buffer, self._start = rest + more, 0
        return bool(more)


def _value_length(data: memoryview) -> int | None:
    """The bytes of the JSON value that `data` begins with, if it is whole."""
    try:
        _skip_value(data)
    except (msgspec.DecodeError, RecursionError) as error:
        # msgspec skips a value fastest, but tells where it ends in this message alone.
        if found := _VALUE_END.search(str(error)):
            return int(found[1]) - 1
    try:
        # Python's decoder also takes NaN and half an emoji. In Latin-1, a byte is a character.
        text = str(data, "latin-1")
        end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip(" \t\r\n")))[1]
    except (ValueError, RecursionError):
        return None
    return end if end < len(text) or text.endswith("}") else None


def _parquet_rows(path: str, stored: IO[bytes], columns: tuple[str, ...] | None) -> Iterator[Row]:
    parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
    number = 0
    try:
        file = parquet.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
        names = [n for n in file.schema_arrow.names if columns is None or n in columns]
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            count = _PARQUET_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            count = max(1, min(count, _PARQUET_BATCH_ROWS))
            for batch in file.iter_batches(count, [index], names or None, use_threads=False):
                size = batch.nbytes // max(batch.num_rows, 1)
                for entry in batch.to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield Row(number, entry, size, number / file.metadata.num_rows)
    except (arrow.ArrowException, KeyError) as error:
        raise XtmlError(path, f"can't be read as Parquet: {error}") from None
