"""Cuts a JSON array into the texts of its elements, and holds little more than one at a time.

Python's decoder says where each element ends. Streaming parsers, such as ijson, are several times
slower, and refuse the NaN that Python writes into logs.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO

import msgspec

from xtml_grammar.errors import XtmlError
from xtml_grammar.limits import MAX_LINE_BYTES

_CHUNK_BYTES = 256_000
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
_FIRST_KEY = re.compile(r'\s*\{\s*"\w+"')
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_read_value = json.JSONDecoder(parse_int=len, strict=False).raw_decode


class ArrayReader:
    def __init__(self, path: str, content: IO[bytes]) -> None:
        self._path, self._content = path, content
        # In Latin-1 a byte is a character, so an element goes back to the bytes that it was.
        self._text = content.read(_CHUNK_BYTES).removeprefix(b"\xef\xbb\xbf").decode("latin-1")
        self._at = self._count = 0
        self._has_guessed = False

    def read(self, keys: tuple[str, ...]) -> Iterator[bytes]:
        """`keys` lead from the file's outermost object to the array."""
        yield from self._elements(keys)
        if self._peek():
            raise self._fault()

    def _elements(self, keys: tuple[str, ...]) -> Iterator[bytes]:
        opening, closing = "{}" if keys else "[]"
        self._take(opening)
        while self._peek() != closing:
            if not keys:
                records = self._buffered_records() or [self._value()]
                yield from records
                self._count += len(records)
                if len(records) > 1 and len(self._text) - self._at < _CHUNK_BYTES:
                    self._read_more()  # Then the shortcut also takes the record that was cut.
            else:
                key = self._value()
                self._take(":")
                if key == f'"{keys[0]}"'.encode():
                    yield from self._elements(keys[1:])
                else:
                    self._value()
            if self._take("," + closing) == closing:
                return
        self._take(closing)

    def _buffered_records(self) -> list[bytes]:
        """All the buffer's whole records at once, which is several times as fast as one by one.

        If the next record begins with `{"id"`, the last whole one likely ends at the last `,{"id"`.
        If that guess is wrong, the text up to there is no JSON, and the list is empty.
        """
        # The first record follows no comma, so the blanks before it are not those of the others.
        if self._has_guessed or not self._count:
            return []
        if not (start := _FIRST_KEY.match(self._text, self._at)):
            return []
        self._has_guessed, end = True, self._text.rfind("," + start[0], self._at)
        try:
            records = _split(f"[{self._text[self._at : max(end, 0)]}]".encode("latin-1"))
        except (ValueError, RecursionError):
            return []
        self._at = max(end, self._at)
        return list(map(bytes, records))

    def _value(self) -> bytes:
        has_more = True
        while True:
            start = self._next_sign()
            try:
                end = _read_value(self._text, start)[1]
                # A number near the end of the buffer may go on, as `1e+` does.
                if end + 2 < len(self._text) or not has_more:
                    self._at = end
                    return self._text[start:end].encode("latin-1")
            except RecursionError:
                raise self._fault("record {next:,} is nested too deeply") from None
            except ValueError:
                pass
            if not has_more:
                raise self._fault("record {next:,} is cut off or no JSON")
            has_more = self._read_more()

    def _take(self, expected: str) -> str:
        if not (sign := self._peek()) or sign not in expected:
            raise self._fault()
        self._at = self._next_sign() + 1
        return sign

    def _peek(self) -> str:
        start = self._next_sign()
        return self._text[start : start + 1]

    def _next_sign(self) -> int:
        """The place of the next character that is not blank, or the file's end."""
        while not (found := _NOT_BLANK.search(self._text, self._at)):
            if not self._read_more():
                return len(self._text)
        return found.start()

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) > MAX_LINE_BYTES:
            raise self._fault(f"record {{next:,}} is no JSON, or over {MAX_LINE_BYTES:,} bytes")
        more = self._content.read(max(_CHUNK_BYTES, len(rest)))
        self._text, self._at = rest + more.decode("latin-1"), 0
        self._has_guessed = False
        return bool(more)

    def _fault(self, reason: str = "is cut off or no JSON after record {last:,}") -> XtmlError:
        return XtmlError(self._path, reason.format(last=self._count, next=self._count + 1))
