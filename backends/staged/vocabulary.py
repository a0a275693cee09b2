"""A tokenizer's tokens, and the groups of them that a mask is worked out from.

A token may run through several pieces of a turn: `"},` ends a string, closes an object and goes on
to the next item. So each piece is asked about a group of tokens. It allows those that end inside
it, and hands what is left of the others to the next piece, as a smaller group. The first piece
gets the whole vocabulary. Equal groups are one object, so each piece can remember its answers.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy
from numpy.typing import NDArray

from xtml_grammar.tokenizer import Tokenizer

from .memory import ENTRY_BYTES, Memory

type Ids = NDArray[numpy.intp]
type Bits = NDArray[numpy.uint8]
# Some tokens that a mask allows: a bitmask, or a few ids.
type Part = bytes | tuple[int, ...]

# The text of a control token or of padding. It is not UTF-8, so no text can hold it.
NO_TEXT = b"\xff"
_MOST_LISTED = 64
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
# What JSON may have outside its strings, up to the next string or the end of a token.
OUTSIDE_STRINGS = re.compile(
    rb"(?:[][{}:,\s]|(?:[-+.\deE]*\d|true|false|null)(?=[]},\s]))*+"
    rb'(?:"|(?:[-+.\deE]*|t|tr|true?|fa?|fal|false?|nu?|null?)\Z)'
)
_CLOSES_SOMETHING = re.compile(rb'[",\]}]')
_ENCLOSED = re.compile(rb'(?="((?:[^"\\]|\\.)*)"|([-+.\deE]*\d)[,\]}\s])')
_AFTER_COMMA = re.compile(rb',\s*"(.)', re.DOTALL)


class Group:
    """What is left of some tokens. If `is_whole`, every token is in it from its start as well."""

    def __init__(
        self, vocabulary: Vocabulary, is_whole: bool, rests: Mapping[bytes, Sequence[int]]
    ):
        self.vocabulary = vocabulary
        self.is_whole = is_whole
        self.rests = rests
        self.longest = max(map(len, rests), default=0)
        self._unions: dict[Group, Group] = {}
        self._shortened: dict[bytes, Group] = {}

    @cached_property
    def beginnings(self) -> frozenset[bytes]:
        """Each text that a rest begins with, and goes on after."""
        return frozenset(rest[:end] for rest in self.rests for end in range(1, len(rest)))

    def after(self, text: bytes) -> Group:
        """What is left of the rests that go on after `text`, which is one of the `beginnings`."""
        found = self._shortened.get(text)
        if found is None:
            longer = (rest for rest in self.rests if rest.startswith(text) and rest != text)
            left = ((rest[len(text) :], token) for rest in longer for token in self.rests[rest])
            found = self.vocabulary.group(left)
            assert found
            self.vocabulary.memory.keep(self._shortened, text, found)
        return found

    def pairs(self) -> list[tuple[bytes, int]]:
        return [(rest, token) for rest, tokens in self.rests.items() for token in tokens]


def united(first: Group | None, second: Group | None) -> Group | None:
    if first is None or second is None or first is second:
        return first or second
    found = first._unions.get(second)
    if found is None:
        vocabulary = first.vocabulary
        both = vocabulary.group(first.pairs() + second.pairs(), first.is_whole or second.is_whole)
        assert both
        found = vocabulary.memory.keep(first._unions, second, both)
    return found


class Index:
    """Some tokens in the order of their texts, to find those that begin alike."""

    def __init__(self, tokens: list[bytes], ids: Iterable[int]) -> None:
        self._ids = sorted(ids, key=tokens.__getitem__)
        self._texts = [tokens[token] for token in self._ids]

    def has(self, beginning: bytes) -> bool:
        first = bisect_left(self._texts, beginning)
        return first < len(self._texts) and self._texts[first].startswith(beginning)

    def under(self, beginning: bytes) -> list[int]:
        first = bisect_left(self._texts, beginning)
        return self._ids[first : bisect_left(self._texts, beginning + NO_TEXT, first)]


class Vocabulary:
    """A tokenizer's tokens, for masks of `size` bits."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.size = size
        self.mask_bytes = (size + 31) // 32 * 4
        self.nothing = bytes(self.mask_bytes)
        self.memory = Memory()
        self.tokens = tokens = [text or NO_TEXT for text in tokenizer.tokens]
        tokens += [NO_TEXT] * (size - len(tokens))
        for token in tokenizer.control_ids:
            tokens[token] = NO_TEXT
        # Byte fallback gives some texts a second id.
        self.ids: dict[bytes, tuple[int, ...]] = {}
        for token, text in enumerate(tokens):
            if text is not NO_TEXT:
                self.ids[text] = (*self.ids.get(text, ()), token)

        self.lengths: Ids = numpy.fromiter(map(len, tokens), numpy.intp, size)
        self.offsets: Ids = self.lengths.cumsum() - self.lengths
        self.text: Bits = numpy.frombuffer(b"".join(tokens), numpy.uint8)
        self.first_bytes = self.text[self.offsets]
        self.short_lengths = self.lengths.astype(numpy.int16)
        self.longest = int(self.lengths.max())
        self.is_utf8 = numpy.fromiter(map(_is_utf8, tokens), numpy.bool_, size)
        # The characters that begin in each token.
        self.widths: Ids = self.lengths - self.count(_CONTINUATION_BYTES)
        self.distinct_widths: list[int] = numpy.unique(self.widths).tolist()

        self._groups: dict[tuple[bool, Hashable], Group] = {}
        self.outside_strings = [t for t, text in enumerate(tokens) if OUTSIDE_STRINGS.match(text)]
        closing = [token for token, text in enumerate(tokens) if _CLOSES_SOMETHING.search(text)]
        self.closing = Index(tokens, closing)
        self.with_comma = [token for token in closing if b"," in tokens[token]]
        # The strings and numbers that one token can both begin and end, and the bytes that a
        # token can write in the string after a comma.
        texts = [tokens[token] for token in closing]
        self.enclosed = {unescaped(a or b) for text in texts for a, b in _ENCLOSED.findall(text)}
        self.after_comma = {found[0] for text in texts for found in _AFTER_COMMA.findall(text)}
        self.everything = Index(tokens, range(size))
        self.whole = Group(self, True, {})
        # Only these tokens can go on after the end of a JSON word.
        self.crossing = self._as_group((tokens[t], t) for t in {*closing, *self.outside_strings})
        # Each byte as a token of its own, to ask a position which bytes may come next.
        self.single_bytes = self._as_group((bytes([byte]), byte) for byte in range(256))

    def count(self, characters: bytes) -> Ids:
        """How many of these bytes each token has."""
        is_wanted = numpy.zeros(256, numpy.intp)
        is_wanted[list(characters)] = 1
        return numpy.add.reduceat(is_wanted[self.text], self.offsets)

    def group(self, pairs: Iterable[tuple[bytes, int]], is_whole: bool = False) -> Group | None:
        """The group of these rests, each with its token. None stands for the empty group."""
        distinct = frozenset(pairs)
        if not distinct:
            return self.whole if is_whole else None
        key = is_whole, distinct
        return self._groups.get(key) or self.memory.keep(
            self._groups, key, self._as_group(distinct, is_whole), ENTRY_BYTES + 200 * len(distinct)
        )

    def group_at(self, ids: Ids, taken: Ids, is_whole: bool) -> Group | None:
        """The group of what is left of these tokens, after so many of their bytes."""
        key = is_whole, (self.offsets[ids] + taken).tobytes()
        found = self._groups.get(key)
        if found is None:
            pairs = zip(ids.tolist(), taken.tolist(), strict=True)
            found = self.group(((self.tokens[t][start:], t) for t, start in pairs), is_whole)
            if found:
                self.memory.keep(self._groups, key, found, ENTRY_BYTES + len(key[1]))
        return found

    def _as_group(self, pairs: Iterable[tuple[bytes, int]], is_whole: bool = False) -> Group:
        rests: dict[bytes, list[int]] = {}
        for rest, token in pairs:
            rests.setdefault(rest, []).append(token)
        return Group(self, is_whole, rests)

    def encode(self, text: bytes) -> list[int] | None:
        """Some tokens that spell `text`, if there are any."""
        found, start = [], 0
        while start < len(text):
            ends = range(min(len(text), start + 16), start, -1)
            end = next((end for end in ends if text[start:end] in self.ids), None)
            if end is None:
                return None
            found.append(self.ids[text[start:end]][0])
            start = end
        return found

    def bits(self, ids: Ids) -> Bits:
        flags = numpy.zeros(8 * self.mask_bytes, numpy.bool_)
        flags[ids] = True
        return numpy.packbits(flags, bitorder="little")

    def part(self, bits: Bits | None, ids: Ids) -> Part:
        """The tokens of both, listed if they are few."""
        if bits is None and len(ids) <= _MOST_LISTED:
            return tuple(sorted(ids.tolist()))
        if len(ids):
            bits = self.bits(ids) if bits is None else bits | self.bits(ids)
        assert bits is not None
        return bits.tobytes()


def ids_of(bits: Bits) -> Ids:
    return numpy.unpackbits(bits, bitorder="little").view(numpy.bool_).nonzero()[0]


def unescaped(text: bytes) -> bytes:
    with suppress(ValueError):
        text = json.loads(b'"%s"' % text).encode()
    return text


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text
