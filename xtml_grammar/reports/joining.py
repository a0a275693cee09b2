"""Finds the request for each result of a provider's batch, by `custom_id`.

Results come in any order, so the input file is indexed first. The index is a temporary SQLite
database on disk, which keeps memory constant. It holds each line's place, not the line.
"""

from __future__ import annotations

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import IO, Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import XtmlError, brief
from xtml_grammar.reports.sources import is_lines, read_lines, read_rows


class _Keyed(msgspec.Struct):
    custom_id: Any = None


_decode_keyed = msgspec.json.Decoder(_Keyed).decode


def _key(entry: Any) -> str | None:
    """The `custom_id` as ASCII text, which SQLite can always store."""
    if isinstance(entry, str | bytes):
        try:
            entry = {"custom_id": _decode_keyed(entry).custom_id}
        except (ValueError, RecursionError):
            entry = jsontext.read_line(entry)
    found = entry.get("custom_id") if isinstance(entry, dict) else None
    return None if found is None else ascii(found)


class BatchInput:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        self._index = stack.enter_context(closing(sqlite3.connect("")))
        # Only a plain file can be read again at a place. Any other is copied as it is indexed.
        self._is_plain = os.path.isfile(path) and is_lines(path) and path[-3:].lower() != ".gz"
        self._file: IO[bytes] = stack.enter_context(
            open(path, "rb") if self._is_plain else tempfile.TemporaryFile()  # noqa: SIM115
        )
        self._number = 0
        self._index.executescript(
            "CREATE TABLE requests (id TEXT PRIMARY KEY, start, size) WITHOUT ROWID;"
            "CREATE TABLE answered (start INTEGER PRIMARY KEY)"
        )
        try:
            self._index.executemany("INSERT INTO requests VALUES (?, ?, ?)", self._places())
        except sqlite3.IntegrityError:
            raise XtmlError(path, f"line {self._number} repeats a custom_id") from None

    def _places(self) -> Iterator[tuple[str, int, int]]:
        for number, line in read_lines(self._file) if self._is_plain else self._copied():
            self._number = number
            try:
                key = _key(line)
            except XtmlError as error:
                raise XtmlError(self._path, f"line {self._number} {error.reason}") from None
            if key is None:
                raise XtmlError(self._path, f"line {self._number} has no custom_id")
            yield key, self._file.tell() - len(line), len(line)

    def _copied(self) -> Iterator[tuple[int, bytes]]:
        for number, entry, _, _ in read_rows(self._path):
            line = entry if isinstance(entry, bytes) else jsontext.freeze(entry, self._path)
            self._file.write(line)
            yield number, line

    def find(self, result: Any) -> bytes:
        """The input line for a result."""
        key = _key(result)
        if key is None:
            raise XtmlError("line", "has no custom_id, by which to find its request")
        query = "SELECT start, size FROM requests WHERE id = ?"
        if not (place := self._index.execute(query, (key,)).fetchone()):
            raise XtmlError("custom_id", f"{key[:80]} is not in {brief(self._path)}")
        self._index.execute("INSERT OR IGNORE INTO answered VALUES (?)", place[:1])
        self._file.seek(place[0])
        return self._file.read(place[1])

    def count_unanswered(self) -> int:
        """How many requests no result has asked for."""
        query = "SELECT (SELECT count(*) FROM requests) - (SELECT count(*) FROM answered)"
        (count,) = self._index.execute(query).fetchone()
        return int(count)
