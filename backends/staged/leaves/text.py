"""The state inside a string, a number or a mark of punctuation, and its masks.

The plain tokens that stay inside a leaf depend only on the state of its automaton. An engine is
asked for them once for each state, and every schema with that leaf shares the answer. The other
tokens are few, and are followed here. A length bound then takes out those that are too long.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned

from ..memory import ENTRY_BYTES
from ..states import Step, WalkState
from ..vocabulary import Bits, Group, Ids, Part, Vocabulary, ids_of, united
from .alphabets import Alphabet
from .automaton import PLENTY, Automaton
from .places import LeafPlace, Places, TokenEnds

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
        self.lock = self.automaton.lock
        self._places = Places(self.automaton, alphabet)
        self._masker = masker
        self._uncounted: dict[LeafPlace, InText] = {}
        self._plain: dict[Hashable, Bits | None] = {}
        self._others: dict[LeafPlace, TokenEnds] = {}
        self._scans: dict[tuple[LeafPlace, Group, Bounds], _Scan] = {}
        self.start = self.at(self._places.start, *_UNBOUNDED)
        # If the text can end after any character, a bound only has to be compared with a width.
        row = self.automaton.row(self.automaton.start)
        self._is_uniform = row.accepting and all(t == self.automaton.start for _, t in row.edges)

    def bounded(self, least: int, most: int | None) -> InText:
        """The state at the start. Raises TooComplex if the automaton can't count that far."""
        with self.lock:
            self.automaton.prepare_lengths(least)
        return self.at(self._places.start, least, most)

    def at(self, place: LeafPlace, least: int, most: int | None) -> InText:
        if least or most is not None:
            return InCountedText(self, place, least, most)
        return self._uncounted.get(place) or self._uncounted.setdefault(place, InText(self, place))

    def scan(self, place: LeafPlace, group: Group, least: int, most: int | None) -> _Scan:
        # Bounds that no token of the group tells apart share their answer.
        widest = self.vocabulary.distinct_widths[-1] if group.is_whole else group.longest
        if most is not None and most >= max(widest, least) + self.automaton.slack(least):
            most = None
        if self._is_uniform:
            least = min(least, widest + 1)
            if most is not None and not group.rests:
                most = self.alphabet.widths[bisect_right(self.alphabet.widths, most) - 1]
        key = place, group, (least, most)
        found = self._scans.get(key)
        if found is None:
            found = self._scan_rests(*key) if group.rests else self._scan_vocabulary(place, key[2])
            size = ENTRY_BYTES + sum(map(len, found.allowed))
            self.vocabulary.memory.keep(self._scans, key, found, size)
        return found

    def _scan_rests(self, place: LeafPlace, group: Group, bounds: Bounds) -> _Scan:
        inside: list[int] = []
        left: list[tuple[bytes, int]] = []
        row, is_sequel = place.row or self._places.row_of(place), self.alphabet.is_sequel
        can_end = _can_end(place, 0, bounds)
        for rest, tokens in group.rests.items():
            if row[rest[0]] or can_end:
                end, taken, width = place.follow(rest)
                if taken == len(rest):
                    inside += tokens if self.goes_on(end, width, bounds) else ()
                elif is_sequel and is_sequel(rest, taken) and _can_end(end, width, bounds):
                    left += [(rest[taken:], token) for token in tokens]
        found = _Scan([tuple(sorted(inside))] if inside else [], self.vocabulary.group(left))
        if not group.is_whole:
            return found
        whole = self.scan(place, self.vocabulary.whole, *bounds)
        return _Scan(whole.allowed + found.allowed, united(whole.left, found.left))

    def goes_on(self, end: LeafPlace, width: int, bounds: Bounds) -> bool:
        """Whether the text can still be finished, after a token of `width` that led to `end`."""
        least, most = bounds
        if self._is_uniform or bounds == _UNBOUNDED:
            return most is None or width <= most
        return end.fits(max(least - width, 0), None if most is None else most - width)

    def _scan_vocabulary(self, place: LeafPlace, bounds: Bounds) -> _Scan:
        vocabulary, (least, most) = self.vocabulary, bounds
        ids, ends, taken, widths = self._other_outcomes(place)
        is_inside = taken == vocabulary.lengths[ids]
        leaves = (
            ~is_inside & self.alphabet.sequel_starts[vocabulary.offsets[ids] + taken - is_inside]
        )
        leaves &= (widths >= least) & (most is None or widths <= most)
        leaves[leaves] = self._places.accepting(ends[leaves])
        left = vocabulary.group_at(ids[leaves], taken[leaves], _can_end(place, 0, bounds))

        plain = None if place.unfinished else self._plain_tokens(place)
        inside = self._going_on(ids[is_inside], ends[is_inside], widths[is_inside], bounds)
        if plain is not None and bounds != _UNBOUNDED:
            # A token is safe if it leaves room for the longest ending that any state needs.
            slack, room = self.automaton.slack(least), math.inf if most is None else most
            is_tight = slack == math.inf or least + slack > room
            safe = _fitting(vocabulary, 0 if is_tight and not self._is_uniform else room - slack)
            if not self._is_uniform:
                doubtful = ids_of(plain & _fitting(vocabulary, room) & ~safe)
                ids, ends, _, widths = self._places.run(place, doubtful, are_plain=True)
                inside = numpy.concatenate([inside, self._going_on(ids, ends, widths, bounds)])
            plain = plain & safe
        return _Scan(list(filter(None, [vocabulary.part(plain, inside)])), left)

    def _going_on(self, ids: Ids, ends: Ids, widths: Ids, bounds: Bounds) -> Ids:
        if self._is_uniform or bounds == _UNBOUNDED:
            return ids if bounds[1] is None else ids[widths <= bounds[1]]
        base = self.vocabulary.longest + 1
        pairs, which = numpy.unique(ends * base + widths, return_inverse=True)
        places = self._places.all
        verdicts = [self.goes_on(places[n // base], n % base, bounds) for n in pairs.tolist()]
        return ids[numpy.array(verdicts, numpy.bool_)[which]]

    def _other_outcomes(self, place: LeafPlace) -> TokenEnds:
        """Those of the tokens that are not plain. Inside a character, no token is plain."""
        found = self._others.get(place)
        if found is None:
            alphabet = self.alphabet
            ids = numpy.arange(self.vocabulary.size) if place.unfinished else alphabet.other_ids
            found = self._places.run(place, ids)
            self.vocabulary.memory.keep(self._others, place, found, 32 * len(found.ids) + 1000)
        return found

    def _plain_tokens(self, place: LeafPlace) -> Bits | None:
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
            ids, _, taken, _ = self._places.run(place, alphabet.plain_ids, are_plain=True)
            ids = ids[taken == vocabulary.lengths[ids]]
            bits = vocabulary.bits(ids) if len(ids) else None
        else:
            bits = bits & alphabet.plain
        return vocabulary.memory.keep(self._plain, state, bits, vocabulary.mask_bytes)


def _can_end(place: LeafPlace, width: int, bounds: Bounds) -> bool:
    least, most = bounds
    return place.accepting and least <= width and (most is None or width <= most)


def _fitting(vocabulary: Vocabulary, room: float) -> Bits:
    """The tokens in which no more than `room` characters begin."""
    return _narrowest(vocabulary, bisect_right(vocabulary.distinct_widths, room))


@owned(bounded(256))
def _narrowest(vocabulary: Vocabulary, count: int) -> Bits:
    widest = vocabulary.distinct_widths[count - 1] if count else -1
    return vocabulary.bits((vocabulary.widths <= widest).nonzero()[0])


class InText(WalkState):
    """At some place of a leaf, with nothing left to count."""

    __slots__ = ("_scans", "is_finished", "leaf", "place", "stays")
    least = 0
    most: int | None = None

    def __init__(self, leaf: Leaf, place: LeafPlace) -> None:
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

    def after(self, characters: str) -> InText | None:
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
class InCountedText(InText):
    """The same, with `least` to `most` characters still to come."""

    leaf: Leaf
    place: LeafPlace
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
