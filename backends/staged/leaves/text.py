"""The state inside a string, a number or a mark of punctuation, and its masks.

The plain tokens that stay inside a leaf depend only on the state of its automaton. An engine is
asked for them once for each state, and every schema with that leaf shares the answer. The other
tokens are few, and are followed here. A length bound then takes out those that are too long.
"""

from __future__ import annotations

import math
import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned

from ..memory import ENTRY_BYTES
from ..states import State, Step
from ..vocabulary import Bits, Group, Ids, Part, Vocabulary, ids_of
from .alphabets import Alphabet
from .automaton import PLENTY, Automaton
from .places import Outcomes, Place, Places

# From some text of a language to an engine's mask after it. None if no engine can say.
type Masker = Callable[[str], Bits | None]
type Bounds = tuple[int, int | None]
_UNBOUNDED: Bounds = (0, None)


class _Scan(NamedTuple):
    allowed: list[Part]
    left: Group | None


class Leaf:
    """A language in one alphabet. Without a masker, its plain tokens are followed here too."""

    def __init__(
        self, language: ir.Node, alphabet: Alphabet, stage: str, masker: Masker | None = None
    ) -> None:
        self.automaton = Automaton(language)
        self.alphabet = alphabet
        self.vocabulary = alphabet.vocabulary
        self.stage = stage
        self.lock = threading.RLock()
        self._places = Places(self.automaton, alphabet, self.lock)
        self._masker = masker
        self._uncounted: dict[Place, Text] = {}
        self._plain: dict[Hashable, Bits | None] = {}
        self._others: dict[Place, Outcomes] = {}
        self._scans: dict[tuple[Place, Group, Bounds], _Scan] = {}
        self.start = self.at(self._places.start, *_UNBOUNDED)
        # If the text can end after any character, a bound only has to be compared with a width.
        row = self.automaton.row(self.automaton.start)
        self._is_uniform = row.accepting and all(t == self.automaton.start for _, t in row.edges)

    def bounded(self, least: int, most: int | None) -> Text:
        """The state at the start. Raises TooComplex if the automaton can't count that far."""
        with self.lock:
            self.automaton.prepare_lengths(least)
        return self.at(self._places.start, least, most)

    def at(self, place: Place, least: int, most: int | None) -> Text:
        if least or most is not None:
            return CountedText(self, place, least, most)
        return self._uncounted.get(place) or self._uncounted.setdefault(place, Text(self, place))

    def scan(self, place: Place, group: Group, least: int, most: int | None) -> _Scan:
        widths = self.vocabulary.distinct_widths
        if self._is_uniform and most is not None:
            # Bounds that no token tells apart share their masks.
            most = None if most >= widths[-1] else max(widths[bisect_right(widths, most) - 1], 0)
            least = min(least, widths[-1] + 1, math.inf if most is None else most + 1)  # type: ignore[assignment]
        key = place, group, (least, most)
        found = self._scans.get(key)
        if found is None:
            found = self._scan(*key)
            size = ENTRY_BYTES + sum(map(len, found.allowed))
            self.vocabulary.memory.keep(self._scans, key, found, size)
        return found

    def _scan(self, place: Place, group: Group, bounds: Bounds) -> _Scan:
        allowed: list[Part] = []
        inside: list[int] = []
        left: list[tuple[bytes, int]] = []
        if group.is_whole and group.rests:
            whole = self.scan(place, self.vocabulary.whole, *bounds)
            allowed += whole.allowed
            left += whole.left.pairs() if whole.left else []
        elif group.is_whole:
            allowed.append(self._scan_vocabulary(place, bounds, left))
        row, ends = place.row or self._places.row_of(place), self.alphabet.ends
        for rest, tokens in group.rests.items():
            if row[rest[0]] or (place.accepting and rest[0] in ends):
                end, taken, width = place.follow(rest)
                if taken == len(rest):
                    inside += tokens if self.goes_on(end, width, bounds) else ()
                elif rest[taken] in ends and _can_end(end, width, bounds):
                    left += [(rest[taken:], token) for token in tokens]
        allowed.append(tuple(sorted(inside)))
        is_whole = group.is_whole and _can_end(place, 0, bounds)
        return _Scan(list(filter(None, allowed)), self.vocabulary.group(left, is_whole))

    def goes_on(self, end: Place, width: int, bounds: Bounds) -> bool:
        """Whether the text can still be finished, after a token of `width` that led to `end`."""
        least, most = bounds
        if self._is_uniform or bounds == _UNBOUNDED:
            return most is None or width <= most
        return end.fits(max(least - width, 0), None if most is None else most - width)

    def _scan_vocabulary(self, place: Place, bounds: Bounds, left: list[tuple[bytes, int]]) -> Part:
        """The tokens that stay inside. What is left of those that go beyond is added to `left`."""
        vocabulary = self.vocabulary
        ids, ends, taken, widths = others = self._other_outcomes(place)
        is_inside = taken == vocabulary.lengths[ids]
        if self.alphabet.ends:
            stopped = zip(*(column[~is_inside].tolist() for column in others), strict=True)
            for token, number, count, width in stopped:
                text = vocabulary.tokens[token]
                if text[count] in self.alphabet.ends and _can_end(
                    self._places.all[number], width, bounds
                ):
                    left.append((text[count:], token))
        plain = None if place.unfinished else self._plain_tokens(place)
        inside = self._going_on(ids[is_inside], ends[is_inside], widths[is_inside], bounds)
        if plain is not None and bounds != _UNBOUNDED:
            # A token that leaves room for the longest ending that any state needs is safe.
            least, most = bounds
            slack, room = self.automaton.slack(least), math.inf if most is None else most
            is_tight = slack == math.inf or least + slack > room
            safe = _fitting(vocabulary, 0 if is_tight and not self._is_uniform else room - slack)
            if not self._is_uniform:
                doubtful = ids_of(plain & _fitting(vocabulary, room) & ~safe)
                ids, ends, _, widths = self._places.run(place, doubtful)
                inside = numpy.concatenate([inside, self._going_on(ids, ends, widths, bounds)])
            plain = plain & safe
        return vocabulary.part(plain, inside)

    def _going_on(self, ids: Ids, ends: Ids, widths: Ids, bounds: Bounds) -> Ids:
        if bounds == _UNBOUNDED:
            return ids
        base = self.vocabulary.longest + 1
        pairs, which = numpy.unique(ends * base + widths, return_inverse=True)
        places = self._places.all
        verdicts = [self.goes_on(places[n // base], n % base, bounds) for n in pairs.tolist()]
        return ids[numpy.array(verdicts, numpy.bool_)[which]]

    def _other_outcomes(self, place: Place) -> Outcomes:
        """Those of the tokens that are not plain. Inside a character, no token is plain."""
        found = self._others.get(place)
        if found is None:
            alphabet = self.alphabet
            ids = numpy.arange(self.vocabulary.size) if place.unfinished else alphabet.other_ids
            found = self._places.run(place, ids)
            self.vocabulary.memory.keep(self._others, place, found, 32 * len(found.ids) + 1000)
        return found

    def _plain_tokens(self, place: Place) -> Bits | None:
        state, alphabet, vocabulary = place.state, self.alphabet, self.vocabulary
        try:
            return self._plain[state]
        except KeyError:
            pass
        bits: Bits | None
        if not self.automaton.row(state).edges:
            return None
        if self.automaton.takes_anything(state):
            return alphabet.plain
        with self.lock:
            bits = self._masker(self.automaton.text_to(state)) if self._masker else None
        if bits is None:
            ids, _, taken, _ = self._places.run(place, alphabet.plain_ids)
            ids = ids[taken == vocabulary.lengths[ids]]
            bits = vocabulary.bits(ids) if len(ids) else None
        else:
            bits = bits & alphabet.plain
        return vocabulary.memory.keep(self._plain, state, bits, vocabulary.mask_bytes)


def _can_end(place: Place, width: int, bounds: Bounds) -> bool:
    least, most = bounds
    return place.accepting and least <= width and (most is None or width <= most)


def _fitting(vocabulary: Vocabulary, room: float) -> Bits:
    """The tokens in which no more than `room` characters begin."""
    return _narrowest(vocabulary, bisect_right(vocabulary.distinct_widths, room))


@owned(bounded(256))
def _narrowest(vocabulary: Vocabulary, count: int) -> Bits:
    widest = vocabulary.distinct_widths[count - 1] if count else -1
    return vocabulary.bits((vocabulary.widths <= widest).nonzero()[0])


class Text(State):
    """At some place of a leaf, with nothing left to count."""

    __slots__ = ("_scans", "is_finished", "leaf", "place", "stays")
    least = 0
    most: int | None = None

    def __init__(self, leaf: Leaf, place: Place) -> None:
        self.leaf = leaf
        self.place = place
        is_clear = not (place.unfinished or place.begun)
        is_free = is_clear and leaf.automaton.takes_anything(place.state)
        self.stays = leaf.alphabet.neutral if is_free else None
        self.is_finished = place.accepting and not leaf.automaton.row(place.state).edges
        self._scans: dict[Group, _Scan] = {}

    @property
    @override
    def stage(self) -> str:  # type: ignore[override]
        return self.leaf.stage

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        place, taken, _ = self.place.follow(text)
        if taken < len(text):
            return [((), text[taken:])] if place.accepting else ()
        after = self if place is self.place else self.leaf.at(place, 0, None)
        return [(() if after.is_finished else (after,), b"")]

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        found = self._scans.get(group)
        if found is None:
            found = self.leaf.scan(self.place, group, 0, None)
            self.leaf.vocabulary.memory.keep(self._scans, group, found)
        allowed += found.allowed
        return found.left

    def after(self, characters: str) -> Text | None:
        """The state after some characters, from the start of a text."""
        width, automaton = len(characters), self.leaf.automaton
        with self.leaf.lock:
            state = automaton.after(characters)
            place = None if state is None else self.place.places.between(state)
        if not place or not self.leaf.goes_on(place, width, (self.least, self.most)):
            return None
        most = None if self.most is None else self.most - width
        return self.leaf.at(place, max(self.least - width, 0), most)

    @property
    def is_complete(self) -> bool:
        return _can_end(self.place, 0, (self.least, self.most))

    def endings(self) -> int:
        """In how many ways the text can go on and end, up to PLENTY."""
        if self.place.unfinished:
            return PLENTY
        with self.leaf.lock:
            return self.leaf.automaton.count(self.place.state, self.least, self.most)


@dataclass(slots=True, unsafe_hash=True)
class CountedText(Text):
    """The same, with `least` to `most` characters still to come."""

    leaf: Leaf
    place: Place
    least: int
    most: int | None
    stays = None

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        leaf, least, most = self.leaf, self.least, self.most
        place, taken, width = self.place.follow(text)
        if taken < len(text):
            return [((), text[taken:])] if _can_end(place, width, (least, most)) else ()
        if not leaf.goes_on(place, width, (least, most)):
            return ()
        after = leaf.at(place, max(least - width, 0), None if most is None else most - width)
        return [((after,), b"")]

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        found = self.leaf.scan(self.place, group, self.least, self.most)
        allowed += found.allowed
        return found.left
