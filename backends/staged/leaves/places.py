"""A leaf as an automaton over bytes: its language, written in one alphabet.

A place is a state of the language, or the middle of a character, together with the part of a
marker that has begun. A leaf reads as many bytes as it can. If the next one does not fit and the
text is complete, the rest of the token is left to whatever follows the leaf.
"""

from __future__ import annotations

import threading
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
# Up to this many tokens, a loop in Python is faster than arrays.
_FEW_TOKENS = 120


class Place:
    __slots__ = ("accepting", "begun", "number", "places", "row", "state", "unfinished")

    def __init__(self, places: Places, state: Hashable, unfinished: _Unfinished, begun: bytes):
        self.places = places
        self.state = state
        self.unfinished = unfinished
        self.begun = begun
        self.number = len(places.all)
        self.accepting = not unfinished and places.automaton.row(state).accepting
        # The place after each byte, once it is known.
        self.row: list[Place | None] = []

    def follow(self, text: bytes) -> tuple[Place, int, int]:
        """The last place that `text` reaches, the bytes read, and the characters that they begin."""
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


class Outcomes(NamedTuple):
    """What `Place.follow` gives, for many tokens. A place is given by its number."""

    ids: Ids
    places: Ids
    taken: Ids
    widths: Ids


class Places:
    def __init__(self, automaton: Automaton, alphabet: Alphabet, lock: threading.RLock) -> None:
        """`lock` guards all that grows here and in the automaton, which threads share."""
        self.automaton = automaton
        self.alphabet = alphabet
        self.lock = lock
        self.all: list[Place] = []
        self._known: dict[tuple[Hashable, _Unfinished, bytes], Place] = {}
        # The rows again, as numbers, with -1 for no place.
        self._table = numpy.empty((0, 256), numpy.int32)
        self._in_table: set[int] = set()
        self._is_between = numpy.empty(0, numpy.intp)
        with lock:
            self.start = self.between(automaton.start)

    def between(self, state: Hashable) -> Place:
        return self._place(state, (), b"")

    def _place(self, state: Hashable, unfinished: _Unfinished, begun: bytes) -> Place:
        key = state, unfinished, begun
        if key not in self._known:
            self._known[key] = Place(self, *key)
            self.all.append(self._known[key])
        return self._known[key]

    def row_of(self, place: Place) -> list[Place | None]:
        with self.lock:
            row: list[Place | None] = [None] * 256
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

    def run(self, start: Place, ids: Ids) -> Outcomes:
        """Follow many tokens at once, a byte at a time. Those that can't begin are left out."""
        vocabulary = self.alphabet.vocabulary
        table = self._tabulated([start.number])
        ids = ids[table[start.number][vocabulary.text[vocabulary.offsets[ids]]] >= 0]
        offsets, lengths = vocabulary.offsets[ids], vocabulary.lengths[ids]
        places = numpy.full(len(ids), start.number, numpy.intp)
        taken, widths = numpy.zeros((2, len(ids)), numpy.intp)
        going, depth = numpy.arange(len(ids)), 0
        while len(going) > _FEW_TOKENS:
            here = places[going]
            table = self._tabulated(numpy.bincount(here).nonzero()[0].tolist())
            after = table[here, vocabulary.text[offsets[going] + depth]]
            fits = after >= 0
            going, depth = going[fits], depth + 1
            widths[going] += self._is_between[here[fits]]
            places[going], taken[going] = after[fits], depth
            going = going[lengths[going] > depth]
        if len(going):
            ends = [
                self.all[number].follow(vocabulary.tokens[token][depth:])
                for number, token in zip(places[going].tolist(), ids[going].tolist(), strict=True)
            ]
            places[going] = [place.number for place, _, _ in ends]
            taken[going] += [count for _, count, _ in ends]
            widths[going] += [width for _, _, width in ends]
        return Outcomes(ids, places, taken, widths)

    def accepting(self, numbers: Ids) -> numpy.ndarray:
        """Whether the text can end at each of these places."""
        present = numpy.bincount(numbers).astype(numpy.bool_)
        for number in present.nonzero()[0].tolist():
            present[number] = self.all[number].accepting
        return present[numbers]

    def _tabulated(self, numbers: list[int]) -> numpy.ndarray:
        """The table of rows, in which at least those of these places are filled in."""
        with self.lock:
            for number in set(numbers) - self._in_table:
                place = self.all[number]
                if number >= len(self._table):
                    self._table = numpy.resize(self._table, (2 * number + 4, 256))
                    self._is_between = numpy.resize(self._is_between, len(self._table))
                row = place.row or self.row_of(place)
                self._table[number] = [after.number if after else -1 for after in row]
                self._is_between[number] = not place.unfinished
                self._in_table.add(number)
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
