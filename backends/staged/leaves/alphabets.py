"""How characters are written as bytes: raw, in a JSON string, in an attribute, or between values.

Every way to write a character is a number in some notation. In UTF-8, `é` is the digits 3 and 41,
written as the bytes C3 and A9; as an escape it is four hexadecimal digits after `\\u`. So one
piece of code follows them all: each byte narrows the range of characters that may result.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy

from xtml_grammar import charset
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.format.lexemes import SHORT_ESCAPES

from ..vocabulary import OUTSIDE_STRINGS, Vocabulary


class Digit:
    """One place of a notation. `spellings[n]` has the bytes that stand for the digit n."""

    def __init__(self, spellings: Sequence[bytes], *later: Sequence[bytes]) -> None:
        self.spellings = spellings
        self.next = Digit(*later) if later else None
        # The characters that share a digit here.
        self.span: int = self.next.span * len(self.next.spellings) if self.next else 1


class Notation(NamedTuple):
    first: Digit
    characters: Charset
    # The code point that the number 0 stands for.
    offset: int = 0


def _bytes(first: int, count: int) -> list[bytes]:
    return [bytes([byte]) for byte in range(first, first + count)]


def _fixed(text: str) -> list[list[bytes]]:
    return [[bytes([byte])] for byte in text.encode()]


_HEX = [f"{digit:x}{digit:X}".encode() for digit in range(16)]
_TRAILING = _bytes(0x80, 64)
_BASIC, _ASTRAL = ((0, 0xFFFF),), ((0x10000, charset.LAST),)
_UTF8 = (
    Notation(Digit(_bytes(0, 128)), charset.ASCII),
    Notation(Digit(_bytes(0xC0, 32), _TRAILING), ((0x80, 0x7FF),)),
    Notation(Digit(_bytes(0xE0, 16), _TRAILING, _TRAILING), ((0x800, 0xFFFF),)),
    Notation(Digit(_bytes(0xF0, 5), _TRAILING, _TRAILING, _TRAILING), _ASTRAL),
)
_UNIT = Digit(*_fixed("\\u"), _HEX, _HEX, _HEX, _HEX)
_SURROGATE = (*_fixed("\\u"), [b"dD"])
_PAIR = Digit(*_SURROGATE, _HEX[8:12], _HEX, _HEX, *_SURROGATE, _HEX[12:], _HEX, _HEX)
_CONTROLS: Charset = ((0, 0x1F),)
# Engines differ on these characters, so they are never asked about a token that has one.
_RARE_CONTROLS = bytes(byte for byte in range(0x20) if byte not in b"\t\n\r")


class Alphabet:
    """A token is plain if it is whole characters, each written as itself, and can't finish a
    marker. Its text is then all that a leaf needs to know of it. About 2% of tokens are not."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        markers: Iterable[str],
        unwritten: Charset = (),
        escapes: Iterable[Notation] = (),
        sequel: bytes | None = None,
    ) -> None:
        """`unwritten` can't stand for itself. `sequel` is a pattern for how a token may go on
        after the text. Without one, the text ends only between tokens."""
        self.vocabulary = vocabulary
        self.markers = frozenset(marker.encode() for marker in markers)
        self.is_sequel = re.compile(sequel).match if sequel is not None else None
        raw = (n._replace(characters=charset.subtract(n.characters, unwritten)) for n in _UTF8)
        self.notations = (*raw, *escapes)
        special = [
            chr(code).encode()[0] for low, high in unwritten for code in range(low, high + 1)
        ]
        special += [marker[-1] for marker in self.markers]
        is_plain = vocabulary.is_utf8 & (vocabulary.count(bytes(special) + _RARE_CONTROLS) == 0)
        self.divide(is_plain, ~is_plain)
        begins_marker = vocabulary.count(bytes(marker[0] for marker in self.markers)) > 0
        # Every number of characters that a token can write. An escape is shorter than its bytes.
        others = range(
            int(vocabulary.widths[vocabulary.count(bytes(special)) > 0].max(initial=0)) + 1
        )
        self.widths = sorted({*vocabulary.distinct_widths, *others})
        # True for each token that changes nothing in free text.
        self.neutral = (is_plain & ~begins_marker).tobytes()

    def divide(self, is_plain: numpy.ndarray, is_other: numpy.ndarray) -> None:
        self.plain_ids = is_plain.nonzero()[0]
        self.plain = self.vocabulary.bits(self.plain_ids)
        self.other_ids = is_other.nonzero()[0]
        # True for each byte of the vocabulary's text at which a sequel begins.
        self.sequel_starts = numpy.zeros(len(self.vocabulary.text), numpy.bool_)
        for token in self.other_ids.tolist() if (is_sequel := self.is_sequel) else ():
            text, offset = self.vocabulary.tokens[token], int(self.vocabulary.offsets[token])
            for start in range(1, len(text)):
                if is_sequel and is_sequel(text, start):
                    self.sequel_starts[offset + start] = True

    def marker_steps(self, begun: bytes) -> dict[int, bytes | None]:
        """The bytes that go on with a marker or begin one. None is for a byte that finishes one."""
        steps: dict[int, bytes | None] = {}
        for start in range(len(begun), -1, -1):
            for marker in self.markers:
                if marker.startswith(begun[start:]):
                    longer = marker[: len(begun) - start + 1]
                    if steps.get(longer[-1], b"") is not None:
                        steps[longer[-1]] = None if longer == marker else longer
        return steps


def _escape(character: str, spelling: str) -> Notation:
    return Notation(Digit(*_fixed(spelling)), charset.of(character), ord(character))


def in_json(vocabulary: Vocabulary, markers: Sequence[str], is_free: bool) -> Alphabet:
    """Under a pattern, an ASCII character is an escape only where it may have to be one."""
    unwritten = charset.union(_CONTROLS, charset.of('"\\'))
    of_markers = charset.of("".join(marker[:2] + marker[-1] for marker in markers))
    escapable = charset.ALL if is_free else charset.union(unwritten, of_markers, charset.NON_ASCII)
    escapes = [
        Notation(_UNIT, charset.intersect(escapable, _BASIC)),
        Notation(_PAIR, _ASTRAL, 0x10000),
        *(_escape(character, f"\\{letter}") for character, letter in SHORT_ESCAPES.items()),
    ]
    return Alphabet(vocabulary, markers, unwritten, escapes, b'"' + OUTSIDE_STRINGS.pattern)


def in_attribute(vocabulary: Vocabulary, markers: Sequence[str], format: Format) -> Alphabet:
    escapes = dict(format.profile.attribute_escapes)
    unwritten = charset.of("".join(escapes) + format.quote[0])
    return Alphabet(vocabulary, markers, unwritten, map(_escape, escapes, escapes.values()))


def between_values(vocabulary: Vocabulary, sequel: bytes = OUTSIDE_STRINGS.pattern) -> Alphabet:
    """For JSON's numbers and punctuation. Only a token that is all numerals is plain."""
    alphabet = Alphabet(vocabulary, (), sequel=sequel)
    is_numeral = vocabulary.count(b"0123456789+-.eE") == vocabulary.lengths
    is_json = numpy.zeros(vocabulary.size, numpy.bool_)
    is_json[vocabulary.outside_strings] = True
    alphabet.divide(is_numeral, is_json & ~is_numeral)
    return alphabet
