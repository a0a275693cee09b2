"""A leaf as an automaton over bytes: its language, written in one alphabet.

A place is a state of the language, or the middle of a character, together with the part of a
marker that has begun. A leaf reads as many bytes as it can. If the next one does not fit and the
text is complete, the rest of the token is left to whatever follows the leaf.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy

from xtml_grammar import charset

from ..vocabulary import Ids
from .alphabets import Alphabet, Digit
from .automaton import Automaton

# Ranges of numbers in some notation, each with the state of the language that it leads to.
type _Ranges = tuple[tuple[int, int, Hashable], ...]
# The notations that an unfinished character may be in, each at its next digit.
type _Unfinished = tuple[tuple[Digit, _Ranges], ...]

_ROW_BYTES = 6000
_UNKNOWN = -2
# Up to this many tokens, a loop in Python is faster than arrays.
_FEW_TOKENS = 120


class LeafPlace:
    __slots__ = ("begun", "number", "places", "row", "state", "unfinished")

    def __init__(self, places: Places, state: Hashable, unfinished: _Unfinished, begun: bytes):
        self.places = places
        self.state = state
        self.unfinished = unfinished
        self.begun = begun
        self.number = len(places.all)
        # The place after each byte, once it is known.
        self.row: list[LeafPlace | None] = []

    @property
    def accepting(self) -> bool:
        """Whether the text may end here. Finding out builds the state's edges, so it is put off."""
        return not self.unfinished and self.places.automaton.row(self.state).accepting

    def follow(self, text: bytes) -> tuple[LeafPlace, int, int]:
        """The last place that `text` reaches, the bytes read, and the characters begun."""
        place, taken, width = self, 0, 0
        for byte in text:
            after = (place.row or place.places.row_of(place))[byte]
            if after is None:
                break
            taken += 1
            width += not place.unfinished
            place = after
        return place, taken, width

    def fits(self, least: int, most: int | None) -> bool:
        """Whether the text can end after `least` to `most` further characters."""
        fits = self.places.automaton.fits
        if not self.unfinished:
            return fits(self.state, least, most)
        return any(fits(state, least, most) for _, rs in self.unfinished for _, _, state in rs)


class TokenEnds(NamedTuple):
    """For many tokens, the number of the last place that each reaches, and the bytes read."""

    ids: Ids
    places: Ids
    taken: Ids
    # The characters that it begins on the way.
    widths: Ids


class Places:
    def __init__(self, automaton: Automaton, alphabet: Alphabet) -> None:
        self.automaton = automaton
        self.alphabet = alphabet
        self.lock = automaton.lock
        self.all: list[LeafPlace] = []
        self._known: dict[tuple[Hashable, _Unfinished, bytes], LeafPlace] = {}
        # The rows again, end to end. A place stands as the index of its row, and -1 for none.
        self._table = numpy.empty(0, numpy.int32)
        self._is_between = numpy.empty(0, numpy.bool_)
        self.start = self.between(automaton.start)

    def between(self, state: Hashable) -> LeafPlace:
        return self._place(state, (), b"")

    def _place(self, state: Hashable, unfinished: _Unfinished, begun: bytes) -> LeafPlace:
        key = state, unfinished, begun
        if key not in self._known:
            self._known[key] = LeafPlace(self, *key)
            self.all.append(self._known[key])
        return self._known[key]

    def row_of(self, place: LeafPlace) -> list[LeafPlace | None]:
        with self.lock:
            row: list[LeafPlace | None] = [None] * 256
            narrowed: dict[int, list[tuple[Digit, _Ranges]]] = {}
            for digit, ranges in place.unfinished or self._notations(place.state):
                if digit.next is None:
                    for low, high, state in ranges:
                        after = self.between(state)
                        for byte in b"".join(digit.spellings[low : high + 1]):
                            row[byte] = after
                    continue
                for value, left in _by_digit(ranges, digit.span).items():
                    for byte in set(digit.spellings[value]):
                        narrowed.setdefault(byte, []).append((digit.next, tuple(left)))
            for byte, unfinished in narrowed.items():
                row[byte] = self._place(None, tuple(unfinished), b"")
            for byte, begun in self.alphabet.marker_steps(place.begun).items():
                if found := row[byte]:
                    row[byte] = self._place(found.state, found.unfinished, begun) if begun else None
            place.row = row
        self.alphabet.vocabulary.memory.charge(_ROW_BYTES)
        return row

    def _notations(self, state: Hashable) -> _Unfinished:
        edges, found = self.automaton.row(state).edges, []
        for digit, characters, offset in self.alphabet.notations:
            ranges = tuple(
                (low - offset, high - offset, after)
                for allowed, after in edges
                if allowed[0][0] <= characters[-1][1] and characters[0][0] <= allowed[-1][1]
                for low, high in charset.intersect(allowed, characters)
            )
            found += [(digit, ranges)] if ranges else []
        return tuple(found)

    def run(self, start: LeafPlace, ids: Ids, are_plain: bool = False) -> TokenEnds:
        """Follow many tokens at once, a byte at a time. Those that can't begin are left out."""
        vocabulary = self.alphabet.vocabulary
        first = start.number << 8
        table = self._filled([start.number])
        ids = ids[table[first : first + 256].take(vocabulary.first_bytes.take(ids)) >= 0]
        # With the longest first, the tokens that go on are always at the front.
        ids = ids[numpy.argsort(-vocabulary.short_lengths.take(ids), kind="stable")]
        taken = vocabulary.lengths.take(ids)
        ends = numpy.zeros(len(ids), numpy.intp)
        widths = vocabulary.widths.take(ids) if are_plain else ends.copy()
        going, places = numpy.arange(len(ids)), numpy.full(len(ids), first, numpy.int32)
        cursors, left, depth = vocabulary.offsets.take(ids), -taken, 0
        while len(going) > _FEW_TOKENS:
            steps = places + vocabulary.text[depth:].take(cursors)
            after = table.take(steps)
            if after.min() == _UNKNOWN:
                table = self._filled(numpy.unique(places[after == _UNKNOWN] >> 8).tolist())
                after = table.take(steps)
            if not are_plain:
                widths[going] += self._is_between.take(places >> 8) & (after >= 0)
            if (stops := after < 0).any():
                ends[going[stops]], taken[going[stops]] = places[stops], depth
                going, after, cursors, left = (a[~stops] for a in (going, after, cursors, left))
            depth += 1
            count = left.searchsorted(-depth)
            ends[going[count:]] = after[count:]
            going, places, cursors, left = (a[:count] for a in (going, after, cursors, left))
        ends >>= 8
        for index, number in zip(going.tolist(), (places >> 8).tolist(), strict=True):
            end, count, width = self.all[number].follow(vocabulary.tokens[ids[index]][depth:])
            ends[index], taken[index] = end.number, depth + count
            widths[index] += 0 if are_plain else width
        return TokenEnds(ids, ends, taken, widths)

    def accepting(self, numbers: Ids) -> numpy.ndarray:
        """Whether the text can end at each of these places."""
        present = numpy.bincount(numbers).astype(numpy.bool_)
        for number in present.nonzero()[0].tolist():
            present[number] = self.all[number].accepting
        return present[numbers]

    def _filled(self, numbers: list[int]) -> numpy.ndarray:
        """The table of rows, in which at least those of these places are filled in."""
        with self.lock:
            for number in numbers:
                place = self.all[number]
                row = [to.number << 8 if to else -1 for to in place.row or self.row_of(place)]
                if (missing := 256 * len(self.all) - len(self._table)) > 0:
                    more = numpy.full(2 * missing + len(self._table), _UNKNOWN, numpy.int32)
                    self._table = numpy.concatenate([self._table, more])
                    self._is_between = numpy.resize(self._is_between, len(self._table) >> 8)
                self._is_between[number] = not place.unfinished
                self._table[number << 8 : number + 1 << 8] = row
            return self._table


def _by_digit(ranges: _Ranges, span: int) -> dict[int, list[tuple[int, int, Hashable]]]:
    """Split ranges by their leading digit, and take that digit off."""
    found: dict[int, list[tuple[int, int, Hashable]]] = {}
    for low, high, state in ranges:
        for value in range(low // span, high // span + 1):
            first = value * span
            piece = max(low - first, 0), min(high - first, span - 1), state
            found.setdefault(value, []).append(piece)
    return found
