"""Sets of Unicode scalar values, as sorted tuples of inclusive ranges that don't touch."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

from xtml_grammar.caching import bounded

Charset = tuple[tuple[int, int], ...]

LAST = 0x10FFFF
ALL: Charset = ((0, 0xD7FF), (0xE000, LAST))
ASCII: Charset = ((0, 0x7F),)


def of(characters: str) -> Charset:
    return merge((ord(character), ord(character)) for character in characters)


def span(first: str, last: str) -> Charset:
    return ((ord(first), ord(last)),)


def merge(ranges: Iterable[tuple[int, int]]) -> Charset:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def union(*sets: Charset) -> Charset:
    return merge(pair for ranges in sets for pair in ranges)


def intersect(left: Charset, right: Charset) -> Charset:
    common = []
    i = j = 0
    while i < len(left) and j < len(right):
        low, high = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if low <= high:
            common.append((low, high))
        if left[i][1] < right[j][1]:
            i += 1
        else:
            j += 1
    return tuple(common)


@bounded(1024)
def invert(ranges: Charset) -> Charset:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), LAST]
    return intersect(tuple((a, b) for a, b in zip(starts, ends, strict=True) if a <= b), ALL)


def subtract(left: Charset, right: Charset) -> Charset:
    return intersect(left, invert(right))


def contains(ranges: Charset, character: str) -> bool:
    index = bisect_right(ranges, (ord(character), LAST)) - 1
    return index >= 0 and ord(character) <= ranges[index][1]


@bounded(4096)
def covers(ranges: Charset, part: Charset) -> bool:
    return intersect(ranges, part) == part


def size(ranges: Charset) -> int:
    return sum(high - low + 1 for low, high in ranges)


DIGIT = span("0", "9")
LOWER = span("a", "z")
UPPER = span("A", "Z")
WORD = union(DIGIT, LOWER, UPPER, of("_"))
NON_ASCII = invert(ASCII)
