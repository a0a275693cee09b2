"""An array's items, with their count and the count of each `contains`.

Unique items of one enum are kept as bits, like an object's keys. All others are left to the vetoes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import override

from xtml_grammar import ir
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import distances
from xtml_grammar.relaxation import ADMITS, Loss

from ..leaves.automaton import PLENTY
from ..leaves.catalog import Leaves
from ..memory import ENTRY_BYTES
from ..states import (
    CROWDED,
    FEW_MAY_BE_VETOED,
    INNERMOST_UNIQUE,
    UNIQUE,
    Nonterminal,
    States,
    WalkState,
)
from ..vocabulary import Group, Part
from ..words import Branch, Word

type _Counts = tuple[int, ...]

_COUNTING_STEPS = 15_000
_UNCOUNTED = Loss("contains", "takes too many states to count", ADMITS, "too_many_states")
_MAY_RUN_OUT = Loss("uniqueItems", "the array might run out of items", ADMITS, "unsupported")


@dataclass(frozen=True)
class ArraySyntax:
    close: WalkState
    comma: WalkState
    quote: WalkState
    value: Callable[[ir.Node], WalkState]
    # An enum's strings, each with a number of its own.
    numbered: Callable[[ir.JsonEnum], Branch]
    # At least how many values a node has, up to PLENTY.
    variety: Callable[[ir.Node], int]


def _ways(item: ir.Node) -> list[tuple[int, ir.Node]]:
    """The values that an item may be, each with the `contains` that it counts for."""
    if not any(type(way) is ir.Counted for way in ir.options(item)):
        return [] if item is ir.NOTHING else [(0, item)]
    return [(way.hits, way.value) for way in ir.options(item) if isinstance(way, ir.Counted)]


class ArrayShape:
    def __init__(self, node: ir.JsonArray, syntax: ArraySyntax, leaves: Leaves) -> None:
        self.node = node
        self.syntax = syntax
        self.contains = node.contains
        self._memory = leaves.vocabulary.memory
        self._states: dict[tuple[int, _Counts, int], BetweenItems] = {}
        # No rule tells a later place from this one.
        self.horizon = node.most or max(node.least, len(node.prefix), 1)
        self._live: set[tuple[int, _Counts]] | None = None
        if len(node.contains) > 1 or (node.contains and node.prefix):
            try:
                self._live = self._live_places()
            except TooComplex:
                leaves.lose(node, _UNCOUNTED)
                self.contains = ()
        self.flags = 0
        self.constants: Branch | None = None
        if node.unique and self._may_run_out():
            leaves.lose(node, _MAY_RUN_OUT)
        elif node.unique and isinstance(node.rest, ir.JsonEnum) and not node.prefix:
            self.constants = syntax.numbered(node.rest)
        elif node.unique:
            items = dict.fromkeys((*node.prefix, node.rest))
            values = (one for item in items for _, way in _ways(item) for one in ir.options(way))
            is_crowded = any(syntax.variety(value) < PLENTY for value in values)
            self.flags = UNIQUE | INNERMOST_UNIQUE | (is_crowded and CROWDED)

    def _may_run_out(self) -> bool:
        """Whether earlier items could use up all that a required one may be."""
        node, variety = self.node, self.syntax.variety
        if not self.contains:
            # The items before this place are all that it can clash with.
            places = range(1, min(node.least, len(node.prefix) + 1))
            needs = [(node.item(n), n + 1 if n < len(node.prefix) else node.least) for n in places]
            needs += [(node.rest, node.least)] if not node.prefix and node.least > 1 else []
            return any(variety(item) < count for item, count in needs)
        hits = sum(count.least for count in self.contains)
        is_simple = len(self.contains) == 1 and not node.prefix
        most_needed = node.least + hits + len(node.prefix)
        return any(
            variety(value) < (most_needed if not is_simple else hits if counts else node.least)
            for item in {*node.prefix, node.rest}
            for counts, value in _ways(item)
        ) or (is_simple and all(variety(value) < node.least for _, value in _ways(node.rest)))

    def between(self, place: int, counts: _Counts, used: int = 0) -> BetweenItems:
        key = place, counts, used
        return self._states.get(key) or self._memory.keep(
            self._states, key, BetweenItems(self, *key), 2 * ENTRY_BYTES
        )

    def can_close(self, place: int, counts: _Counts) -> bool:
        is_counted = all(n >= c.least for n, c in zip(counts, self.contains, strict=True))
        return place >= self.node.least and is_counted

    def items(self, place: int, counts: _Counts) -> Iterator[tuple[ir.Node, int, _Counts]]:
        """Each value that may come next, with the place and the counts after it."""
        following = min(place + 1, self.horizon)
        for hits, value in () if place == self.node.most else _ways(self.node.item(place)):
            after = tuple(
                min(n + (hits >> bit & 1), c.least if c.most is None else c.most + 1)
                for bit, (n, c) in enumerate(zip(counts, self.contains, strict=True))
            )
            if all(
                c.most is None or n <= c.most for n, c in zip(after, self.contains, strict=True)
            ):
                yield value, following, after

    def can_finish(self, place: int, counts: _Counts) -> bool:
        if not self.contains:
            return True
        if self._live is not None:
            return (place, counts) in self._live
        # With one count and no prefix, every place is alike.
        node, (count,), ((least, most),) = self.node, counts, self.contains
        lacking = max(least - count, 0)
        if lacking > (math.inf if node.most is None else node.most - place):
            return False
        may_miss = any(not hits for hits, _ in _ways(node.rest))
        return most is None or may_miss or count + max(node.least - place, lacking) <= most

    def _live_places(self) -> set[tuple[int, _Counts]]:
        budget, found = Budget(_COUNTING_STEPS), [(0, (0,) * len(self.contains))]
        numbers, rows = {found[0]: 0}, []
        for place, counts in found:
            edges = []
            for _, *after in self.items(place, counts):
                key = (after[0], after[1])
                if numbers.setdefault(key, len(found)) == len(found):  # type: ignore[arg-type]
                    found.append(key)  # type: ignore[arg-type]
                edges.append((None, numbers[key]))  # type: ignore[index]
            budget.spend(3 + 3 * len(edges))
            rows.append((self.can_close(place, counts), edges))
        return {found[number] for number in distances(rows)}


class BetweenItems(Nonterminal):
    """Once `place` items stand. `used` has the constants among them, as bits."""

    __slots__ = ("counts", "flags", "place", "shape", "used")
    inherits = WalkState.inherits & ~INNERMOST_UNIQUE
    stage = "punctuation"

    def __init__(self, shape: ArrayShape, place: int, counts: _Counts, used: int) -> None:
        self._ways = None
        self.shape, self.place, self.counts, self.used = shape, place, counts, used
        self.flags = shape.flags

    @override
    def find_ways(self) -> Iterator[States]:
        shape, syntax = self.shape, self.shape.syntax
        comma = (syntax.comma,) if self.place else ()
        if shape.can_close(self.place, self.counts):
            yield (syntax.close,)
        if shape.constants is None:
            for value, place, counts in shape.items(self.place, self.counts):
                if shape.can_finish(place, counts):
                    yield *comma, syntax.value(value), shape.between(place, counts)
        elif self.place != shape.node.most and (available := shape.constants.bits & ~self.used):
            yield *comma, syntax.quote, Word(shape.constants, available, self)

    def after(self, number: int) -> States:
        place = min(self.place + 1, self.shape.horizon)
        return (self.shape.between(place, (), self.used | 1 << number),)

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        if self.shape.flags and not self.place:
            allowed.append(FEW_MAY_BE_VETOED)
        return Nonterminal.scan(self, group, allowed)
