"""Splits text or token ids into text and markers, however the input is cut into chunks."""

from __future__ import annotations

import codecs
from collections.abc import Iterable

from xtml_grammar.caching import bounded
from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Format, Markers
from xtml_grammar.tokenizer import Tokenizer, read_ids, read_tokenizer

Chunk = str | int | Iterable[int]


@bounded(16)
def marker_beginnings(markers: Markers) -> tuple[str, ...]:
    return tuple({marker[:end]: None for marker in markers for end in range(1, len(marker))})


class Lexer:
    """`split` returns text, a control token, text, …, text: control tokens are at odd places."""

    def __init__(self, format: Format, tokenizer: Tokenizer | str | None) -> None:
        self._format = format
        self._tokenizer = None if tokenizer is None else read_tokenizer(tokenizer, format)
        # Text that may be the beginning of a marker, or bytes that begin a character.
        self.held = ""
        self._bytes = b""
        # Whether some bytes were no UTF-8, and became U+FFFD.
        self.has_replaced = False

    def split(self, chunk: Chunk) -> list[str]:
        if not isinstance(chunk, str):
            return self._split_ids(chunk)
        markers = self._format.markers
        pieces = self._format.marker_pattern.split(self.flush_bytes() + self.held + chunk)
        last, self.held = pieces[-1], ""
        start = last.rfind(markers.open[0])
        if start >= 0 and last[start:] in marker_beginnings(markers):
            pieces[-1], self.held = last[:start], last[start:]
        return pieces

    def plain_text(self, chunk: Chunk) -> str:
        """The text of a chunk that is one ordinary id and spells whole characters, else empty."""
        token = chunk[0] if type(chunk) is list and len(chunk) == 1 else chunk
        tokenizer = self._tokenizer
        if type(token) is not int or not tokenizer or token < 0 or token in tokenizer.control_ids:
            return ""
        try:
            return tokenizer.tokens[token].decode()
        except (IndexError, UnicodeDecodeError):
            return ""

    @property
    def is_idle(self) -> bool:
        return not (self.held or self._bytes)

    def flush_bytes(self) -> str:
        rest, self._bytes = self._bytes, b""
        return rest.decode(errors="replace") if rest else ""

    def _split_ids(self, ids: int | Iterable[int]) -> list[str]:
        checked = read_ids(ids, "output")
        if self._tokenizer is None:
            raise SetupError("tokenizer", "is needed to parse token ids")
        tokens, control_ids = self._tokenizer.tokens, self._tokenizer.control_ids
        pieces, size = [], len(tokens)
        run = [self.held.encode(), self._bytes]
        self.held = ""
        for token in checked:
            spelled = tokens[token] if 0 <= token < size else None
            if spelled is None or token in control_ids:
                name = "\ufffd" if spelled is None else spelled.decode(errors="replace")
                pieces += [self._decode(b"".join(run), True), name]
                run = []
            else:
                run.append(spelled)
        pieces.append(self._decode(b"".join(run), False))
        return pieces

    def _decode(self, data: bytes, is_final: bool) -> str:
        try:
            text, used = codecs.utf_8_decode(data, "strict", is_final)
        except UnicodeDecodeError:
            text, used = codecs.utf_8_decode(data, "replace", is_final)
            self.has_replaced = True
        self._bytes = data[used:]
        return text
