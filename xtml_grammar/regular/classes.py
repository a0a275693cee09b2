"""The sets of characters that a pattern can name, and their case-insensitive forms."""

from __future__ import annotations

import contextlib
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from xtml_grammar import charset
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset

LINE_ENDS = charset.of("\n\r\u2028\u2029")
_SPACE = charset.union(
    LINE_ENDS, charset.of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff"), ((0x2000, 0x200A),)
)
# The characters that `str.isspace` knows.
PYTHON_SPACE = charset.union(
    charset.subtract(_SPACE, charset.of("\ufeff")), charset.of("\x1c\x1d\x1e\x1f\x85")
)
_ASCII_SPACE = charset.intersect(_SPACE, charset.ASCII)
_LETTER = charset.union(charset.LOWER, charset.UPPER)
_VISIBLE = charset.span("!", "~")
# No character beyond the first two planes has a case.
_CASED_PLANES_END = 0x20000

POSIX: dict[str, Charset] = {
    "alnum": charset.union(_LETTER, charset.DIGIT),
    "alpha": _LETTER,
    "ascii": charset.ASCII,
    "blank": charset.of(" \t"),
    "cntrl": charset.subtract(charset.ASCII, charset.span(" ", "~")),
    "digit": charset.DIGIT,
    "graph": _VISIBLE,
    "lower": charset.LOWER,
    "print": charset.span(" ", "~"),
    "punct": charset.subtract(_VISIBLE, charset.union(_LETTER, charset.DIGIT)),
    "space": _ASCII_SPACE,
    "upper": charset.UPPER,
    "word": charset.WORD,
    "xdigit": charset.union(charset.DIGIT, charset.of("abcdefABCDEF")),
}


@bounded(64)
def shorthand(letter: str, is_ascii: bool, is_unicode: bool) -> Charset:
    r"""`\d`, `\w`, `\s` and their capitals: as in ECMA-262, or under Python's flags a and u."""
    if letter.isupper():
        return charset.invert(shorthand(letter.lower(), is_ascii, is_unicode))
    if letter == "s":
        return _ASCII_SPACE if is_ascii else PYTHON_SPACE if is_unicode else _SPACE
    if not is_unicode:
        return charset.DIGIT if letter == "d" else charset.WORD
    return _matched(re.finditer(rf"\{letter}+", _all_characters()))


def _matched(runs: Iterable[Any]) -> Charset:
    return charset.intersect(tuple((run.start(), run.end() - 1) for run in runs), charset.ALL)


@bounded(1)
def _all_characters() -> str:
    """Every code point in order. Filling in UTF-32 by columns is many times faster than `chr`."""
    planes = (charset.LAST + 1) >> 16
    data = bytearray(4 * (charset.LAST + 1))
    data[0::4] = bytes(range(256)) * 256 * planes
    data[1::4] = b"".join(bytes([row]) * 256 for row in range(256)) * planes
    data[2::4] = b"".join(bytes([plane]) * 65536 for plane in range(planes))
    return data.decode("utf-32-le", "surrogatepass")


@bounded(256)
def unicode_property(name: str) -> Charset | None:
    """None if there is no such property."""
    import regex

    with contextlib.suppress(regex.error):
        return _matched(regex.finditer(rf"\p{{{name}}}+", _all_characters()))
    return None


def _has_case(text: str) -> bool:
    return text.lower() != text or text.upper() != text


@bounded(1)
def _case_table() -> tuple[list[int], list[Charset]]:
    """The code points that have a case, in order, and for each one all its cases."""
    # Most blocks of characters have no case at all, which one call shows for a whole block.
    blocks = (_all_characters()[n : n + 128] for n in range(0, _CASED_PLANES_END, 128))
    cased = [c for block in filter(_has_case, blocks) for c in block if _has_case(c)]
    capitals = [character.lower()[0].upper() for character in cased]
    groups: dict[str, str] = {}
    for character, capital in zip(cased, capitals, strict=True):
        groups[capital] = groups.get(capital, "") + character
    return list(map(ord, cased)), [charset.of(groups[capital]) for capital in capitals]


@bounded(1024)
def in_any_case(ranges: Charset, is_ascii: bool) -> Charset:
    """`ranges` and the other cases of its letters. With `is_ascii`, only A to Z have a case."""
    points, cases = _case_table()
    scope = charset.ASCII if is_ascii else charset.ALL
    others = {
        group
        for low, high in charset.intersect(ranges, scope)
        for group in cases[bisect_left(points, low) : bisect_right(points, high)]
    }
    return charset.union(ranges, charset.intersect(charset.union(*others), scope))
