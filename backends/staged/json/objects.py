"""An object's members, or a call's arguments: in any order, the required ones once, none twice.

A grammar needs a rule for each subset of the keys. Here the keys that are used are the bits of a
number, so any width is exact. That an undeclared key comes only once is left to the vetoes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, override

from xtml_grammar import ir

from ..leaves.automaton import PLENTY
from ..leaves.text import InText
from ..memory import ENTRY_BYTES
from ..states import (
    ANY_MAY_BE_VETOED,
    BEFORE_KEY,
    CROWDED,
    FEW_MAY_BE_VETOED,
    IN_OTHER_KEY,
    OTHER_KEYS,
    SHORT_KEY,
    Nonterminal,
    States,
)
from ..vocabulary import Group, Part, Vocabulary
from ..words import Branch, Spelling, Word
from . import tries


class ObjectSyntax(NamedTuple):
    """How one kind of object is written."""

    close: States
    # Before the first member, and before each later one.
    first: States
    separator: States
    # The quotes around a key. In a tag, they belong to the ids on either side.
    before_key: States
    after_other_key: States
    # A key's text as the vetoes read it, and its spellings up to the value's side of the quote.
    key_text: Callable[[str], bytes]
    spellings: Callable[[str], Iterable[Spelling]]
    other_key: Callable[[ir.JsonObject, ir.Node], InText]
    after_key: Callable[[ir.Node], States]


class Region(NamedTuple):
    """Undeclared keys of one language."""

    number: int
    start: InText
    # How many of them there are, up to PLENTY.
    room: int


class ObjectShape:
    def __init__(self, node: ir.JsonObject, syntax: ObjectSyntax, vocabulary: Vocabulary) -> None:
        self.node = node
        self.syntax = syntax
        self._vocabulary = vocabulary
        self._states: dict[tuple[int, int, int], BetweenMembers] = {}
        self._values: dict[int, States] = {}
        self.keys: dict[str, int] = {}
        self.regions: list[Region] = []
        self.required = self.writable = 0
        # Whether a declared key could leave a region's text with no way to go on.
        self.is_crowded = self.has_short_key = False
        for number, (key, value, is_required) in enumerate(node.properties):
            self.required |= is_required << number
            if isinstance(key, str):
                self.keys[key] = number
                self.writable |= (value is not ir.NOTHING) << number
            else:
                self._add_region(number, syntax.other_key(node, key))
        self.declared = self.writable & ((1 << len(self.keys)) - 1)
        self.least_room = min((region.room for region in self.regions), default=PLENTY)

    def _add_region(self, number: int, start: InText) -> None:
        room = start.endings()
        if start.leaf.automaton.language is not ir.ANY_TEXT or start.most is not None:
            ends = [end for key in self.keys if (end := start.after(key))]
            self.is_crowded |= any(end.endings() < PLENTY for end in ends)
            room -= sum(end.is_complete for end in ends) if room < PLENTY else 0
        self.has_short_key = not self._vocabulary.enclosed.isdisjoint(map(str.encode, self.keys))
        if room:
            self.regions.append(Region(number, start, room))
            self.writable |= 1 << number

    @cached_property
    def branch(self) -> Branch:
        spellings = self.syntax.spellings
        words = [(n, word) for key, n in self.keys.items() for word in spellings(key)]
        return Branch(words, self._vocabulary, "key")

    @cached_property
    def declared_keys(self) -> tries.Trie | None:
        found = None
        for key in self.keys:
            found = tries.with_word(found, self.syntax.key_text(key))
        return found

    def between(self, used: int = 0, count: int = 0, others: int = 0) -> BetweenMembers:
        key = used, count, others
        return self._states.get(key) or self._vocabulary.memory.keep(
            self._states, key, BetweenMembers(self, *key), 2 * ENTRY_BYTES
        )

    def after_key(self, number: int) -> States:
        if number not in self._values:
            self._values[number] = self.syntax.after_key(self.node.properties[number].value)
        return self._values[number]


class BetweenMembers(Nonterminal):
    """`used` has the properties that can't come again, as bits. `count` is that of all members, and
    `others` that of the undeclared ones; each stops growing where no bound depends on it."""

    __slots__ = ("count", "flags", "others", "shape", "used")
    stage = "punctuation"

    def __init__(self, shape: ObjectShape, used: int, count: int, others: int) -> None:
        self._ways = None
        self.shape, self.used, self.count, self.others = shape, used, count, others
        self.flags = 0
        if shape.regions:
            is_crowded = shape.is_crowded or others + 2 >= shape.least_room
            is_short = shape.has_short_key and SHORT_KEY
            self.flags = (others and OTHER_KEYS) | (is_crowded and CROWDED) | is_short

    @override
    def find_ways(self) -> Iterator[States]:
        shape, syntax = self.shape, self.shape.syntax
        if not shape.required & ~self.used and self.count >= shape.node.least:
            yield syntax.close
        if available := self._available():
            yield *(syntax.separator if self.count else syntax.first), Key(self, available)

    def _available(self) -> int:
        """The properties that may come next, as bits."""
        shape, node = self.shape, self.shape.node
        available, missing = shape.writable & ~self.used, shape.required & ~self.used
        # The last places under a maximum belong to the required members.
        if node.most is not None and self.count + missing.bit_count() >= node.most:
            available = missing
        if node.ordered:
            if due := missing & shape.declared:
                available &= 2 * (due & -due) - 1
            # A member may be skipped only while enough are left to reach the minimum.
            left = shape.declared & ~self.used
            for _ in range(0 if shape.regions else node.least - self.count - 1):
                last = 1 << left.bit_length() - 1
                left, available = left ^ last, available & ~last
        return available

    def after(self, number: int) -> States:
        """The value of a property, and then the members that are left."""
        shape, node, others = self.shape, self.shape.node, self.others
        used = self.used | (shape.declared | shape.required) & 1 << number
        if node.ordered:
            used |= shape.declared & (1 << number) - 1
        if number >= len(shape.keys):
            others = others + 1 if shape.least_room < PLENTY else 1
        count = min(self.count + 1, node.most or node.least or 1)
        return *shape.after_key(number), shape.between(used, count, others)


class Key(Nonterminal):
    """Before a key, which must be one of the `available` properties."""

    __slots__ = ("available", "flags", "members")
    stage = "key"

    def __init__(self, members: BetweenMembers, available: int) -> None:
        self._ways = None
        self.members, self.available = members, available
        # A key in a tag has no opening quote of its own, so the watch on it begins here.
        is_watched = members.shape.regions and not members.shape.syntax.before_key
        self.flags = members.flags | BEFORE_KEY | (OTHER_KEYS if is_watched else 0)

    @override
    def find_ways(self) -> Iterator[States]:
        members, available = self.members, self.available
        shape = members.shape
        if declared := available & shape.declared:
            yield *shape.syntax.before_key, Word(shape.branch, declared, members)
        for number, start, _ in shape.regions:
            if available >> number & 1:
                yield *shape.syntax.before_key, start, OtherKeyEnd(members, number)

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        if flags := self.members.flags & (CROWDED | SHORT_KEY):
            allowed.append(ANY_MAY_BE_VETOED if flags & CROWDED else FEW_MAY_BE_VETOED)
        return Nonterminal.scan(self, group, allowed)


class OtherKeyEnd(Nonterminal):
    """Below the text of an undeclared key."""

    __slots__ = ("flags", "members", "number")
    stage = "key"

    def __init__(self, members: BetweenMembers, number: int) -> None:
        self._ways = None
        self.members, self.number = members, number
        self.flags = members.flags | OTHER_KEYS | IN_OTHER_KEY

    @override
    def find_ways(self) -> Iterator[States]:
        yield *self.members.shape.syntax.after_other_key, *self.members.after(self.number)
