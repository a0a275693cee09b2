"""The masks of free text, which depend on a vocabulary alone.

Free text is valid UTF-8 that spells no marker. Whether a token may come next depends only on the
text's phase: the bytes that a character still lacks, and the marker or escape that has begun.
After `a` the phase is clear, after `a<|` a marker has begun, and after the byte E4 two more bytes
must follow. Nearly every token is plain: it leads from the clear phase to the clear phase. Only
the others, about one in a hundred, are ever read byte by byte.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress, count, repeat
from typing import NamedTuple

from xtml_grammar.caching import bounded, owned
from xtml_grammar.tokenizer import Tokenizer

_CONTINUATION = range(0x80, 0xC0)
_CONTINUATION_BYTES = bytes(_CONTINUATION)
# The leading bytes of UTF-8, each with the bytes that follow it and the range of the first of them.
# The narrow ranges bar overlong forms, surrogates, and code points past U+10FFFF.
_LEADS = {
    **dict.fromkeys(range(0xC2, 0xE0), (1, _CONTINUATION)),
    **dict.fromkeys(range(0xE1, 0xF0), (2, _CONTINUATION)),
    **dict.fromkeys(range(0xF1, 0xF4), (3, _CONTINUATION)),
    0xE0: (2, range(0xA0, 0xC0)),
    0xED: (2, range(0x80, 0xA0)),
    0xF0: (3, range(0x90, 0xC0)),
    0xF4: (3, range(0x80, 0x90)),
}
_WIDEST_PLAIN = 255


class Vocabulary:
    """A tokenizer's ordinary tokens, for masks of `size` bits."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.size = size
        self.mask_bytes = (size + 31) // 32 * 4
        # Control tokens and padding are empty here, and no text can hold an empty token.
        self.tokens = tokenizer.tokens + [b""] * (size - tokenizer.vocab_size)
        for token in tokenizer.control_ids:
            self.tokens[token] = b""
        # The characters that begin in each token.
        self.widths = [len(text.translate(None, _CONTINUATION_BYTES)) for text in self.tokens]
        self.widest = max(self.widths)
        self._ids = dict(zip(self.tokens, range(size), strict=True))
        # Byte fallback gives some spellings a second id.
        self._twins: dict[bytes, list[int]] = {}
        for token, text in enumerate(self.tokens):
            if text and self._ids[text] != token:
                self._twins.setdefault(text, []).append(token)
        self._longest = max(map(len, self.tokens))

    def tokens_at(self, text: bytes, start: int) -> Iterator[tuple[int, int]]:
        """Each token that `text` has at `start`, with its size."""
        for end in range(start + 1, min(len(text), start + self._longest) + 1):
            if (token := self._ids.get(text[start:end])) is not None:
                for twin in (token, *self._twins.get(text[start:end], ())):
                    yield twin, end - start

    def matching(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with, and those that begin with it."""
        longer = compress(count(), map(bytes.startswith, self.tokens, repeat(text)))
        return [*(token for token, _ in self.tokens_at(text, 0)), *longer]

    def spell(self, ids: Iterable[int]) -> bytes:
        return b"".join(map(self.tokens.__getitem__, ids))

    def bits(self, ids: Iterable[int]) -> int:
        mask = bytearray(self.mask_bytes)
        for token in ids:
            mask[token >> 3] |= 1 << (token & 7)
        return int.from_bytes(mask, "little")

    def bitmask(self, bits: int) -> bytes:
        return bits.to_bytes(self.mask_bytes, "little")

    @cached_property
    def fitting(self) -> list[int]:
        """For each number of characters, the tokens in which no more than that begin."""
        by_width: list[list[int]] = [[] for _ in range(self.widest + 1)]
        for token, width in enumerate(self.widths):
            by_width[width].append(token)
        found = [0]
        for ids in by_width:
            found.append(found[-1] | self.bits(ids) if ids else found[-1])
        return found[1:]


class Phase(NamedTuple):
    # The bytes that the current character lacks, and the range of the next of them.
    lacking: int = 0
    next_byte: range = _CONTINUATION
    # What is written of a marker, and of an escape.
    marker: bytes = b""
    escape: bytes = b""

    @property
    def can_end(self) -> bool:
        return not (self.lacking or self.escape)


CLEAR = Phase()


class Alphabet:
    """Free text without `markers` or `quote`. `escapes` pairs characters with their spellings."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        markers: tuple[str, ...],
        escapes: tuple[tuple[str, str], ...],
        quote: str,
    ) -> None:
        self.vocabulary = vocabulary
        self._escapes = {escape.encode() for _, escape in escapes}
        # A character that has an escape is barred like a marker, unless an escape begins with it.
        self._barred = {word.encode() for word in (*markers, *dict(escapes), *quote)}
        self._barred_starts = _beginnings(self._barred)
        self._escape_starts = _beginnings(self._escapes)
        # Only a token with one of these bytes can begin or complete such a word.
        edges = {word[end] for word in self._barred for end in (0, -1)}
        edges |= {escape[0] for escape in self._escapes}
        has_edge = re.compile(
            b"[%s]" % re.escape(bytes(sorted(edges))) if edges else b"(?!)"
        ).search
        # For a plain token, its number of characters; for any other, zero.
        self.plain = bytes(
            width if width <= _WIDEST_PLAIN and not has_edge(text) and _is_utf8(text) else 0
            for text, width in zip(vocabulary.tokens, vocabulary.widths, strict=True)
        )
        self._others = [t for t, text in enumerate(vocabulary.tokens) if text and not self.plain[t]]
        plain_bits = vocabulary.bits(token for token, width in enumerate(self.plain) if width)
        self._clear_bits = plain_bits | self._bits(CLEAR, self._others)
        self._clear_bitmask = vocabulary.bitmask(self._clear_bits)

    @cached_property
    def near_bound(self) -> list[bytes]:
        """The clear phase's mask for each number of characters that are left."""
        fitting, bitmask = self.vocabulary.fitting, self.vocabulary.bitmask
        written = {bits: bitmask(self._clear_bits & bits) for bits in set(fitting)}
        return [written[bits] for bits in fitting]

    def prepare(self) -> None:
        """Work out the masks that ordinary text needs, so that no step of a turn waits for one."""
        phases = {self.after(CLEAR, token) for token in self._others}
        phases |= {Phase(escape=begun) for begun in self._escape_starts - self._escapes}
        for phase in filter(None, phases):
            self.bitmask(phase, None)

    def bitmask(self, phase: Phase, room: int | None) -> bytes:
        """The tokens that may follow, and in which at most `room` characters begin."""
        if room is None or room >= self.vocabulary.widest:
            return self._clear_bitmask if phase is CLEAR else _bitmask(self, phase, None)
        return self.near_bound[room] if phase is CLEAR else _bitmask(self, phase, room)

    def bits(self, phase: Phase) -> int:
        tokens = self.vocabulary.tokens
        # A token is judged as in the clear phase, unless its first byte has another effect here.
        differs = [self._step(phase, b) != self._step(CLEAR, b) for b in range(256)]
        if phase.can_end:
            suspects = [token for token in self._others if differs[tokens[token][0]]]
            return self._clear_bits & ~self.vocabulary.bits(suspects) | self._bits(phase, suspects)
        fits = [self._step(phase, byte) is not None for byte in range(256)]
        if not phase.escape:
            return self._bits(phase, [t for t in self._others if fits[tokens[t][0]]])
        rests = [e.removeprefix(phase.escape) for e in self._escapes if e.startswith(phase.escape)]
        return self._bits(phase, [t for rest in rests for t in self.vocabulary.matching(rest)])

    def _bits(self, phase: Phase, candidates: list[int]) -> int:
        return self.vocabulary.bits(token for token in candidates if self.after(phase, token))

    def after(self, phase: Phase, token: int) -> Phase | None:
        """The phase after a token, or None if it can't follow."""
        text = self.vocabulary.tokens[token]
        current = phase if text else None
        for byte in text:
            current = current and self._step(current, byte)
        return CLEAR if current == CLEAR else current

    def _step(self, phase: Phase, byte: int) -> Phase | None:
        if phase.lacking:
            if byte not in phase.next_byte:
                return None
            lacking, next_byte = phase.lacking - 1, _CONTINUATION
        elif byte < 0x80:
            lacking, next_byte = 0, _CONTINUATION
        elif byte in _LEADS:
            lacking, next_byte = _LEADS[byte]
        else:
            return None
        written = bytes((byte,))
        escape = phase.escape + written
        if escape in self._escape_starts:
            return Phase(lacking, next_byte, b"", b"" if escape in self._escapes else escape)
        if phase.escape:
            return None
        marker = phase.marker + written
        while marker and marker not in self._barred_starts:
            marker = marker[1:]
        if marker in self._barred or written in self._barred:
            return None
        return Phase(lacking, next_byte, marker)


@owned(bounded(128))
def _bitmask(alphabet: Alphabet, phase: Phase, room: int | None) -> bytes:
    vocabulary = alphabet.vocabulary
    if room is None:
        return vocabulary.bitmask(alphabet.bits(phase))
    unbounded = int.from_bytes(_bitmask(alphabet, phase, None), "little")
    return vocabulary.bitmask(unbounded & vocabulary.fitting[room])


def _beginnings(words: set[bytes]) -> set[bytes]:
    return {word[:end] for word in words for end in range(1, len(word) + 1)}


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text
