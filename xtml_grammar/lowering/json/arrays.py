"""The items of an array, between its brackets.

Most arrays are a head of fixed positions and a counted repeat. `uniqueItems` and `contains` need
memory, so they become a machine. For unique items of `"a"` and `"b"`, its states are the sets of
constants that were used: {}, {a}, {b} and {a, b}.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.ledger import Ledger
from xtml_grammar.lowering.json.numbers import holds
from xtml_grammar.regular.automaton import build_machine
from xtml_grammar.relaxation import ADMITS, Loss
from xtml_grammar.schema.shapes import Rational

UNCOUNTED_CONTAINS = Loss("contains", "takes too many states to count", ADMITS, "too_many_states")
_NOT_UNIQUE = Loss("uniqueItems", "is enforced only over a few constants", ADMITS, "unsupported")
_MOST_UNIQUE_VALUES = 24
_TRACKING_STEPS = 4000


class Progress(NamedTuple):
    position: int
    # One bit for each constant that has appeared.
    used: int
    # For each `contains`, the items that matched it.
    counts: tuple[int, ...]


class Tracker:
    """Remembers which constants were used, and how many items matched.

    Raises TooComplex for unique items that are more than a few constants.
    """

    def __init__(self, array: ir.JsonArray) -> None:
        self.start = Progress(0, 0, (0,) * len(array.contains))
        self.bits: dict[Hashable, int] = {}
        self._array = array
        self._horizon = array.most or max(1, array.least, len(array.prefix))
        self._picks = {
            item: list(self._ways(item)) for item in dict.fromkeys((*array.prefix, array.rest))
        }

    def _ways(self, item: ir.Node) -> Iterator[tuple[ir.Node, int, int]]:
        """Each value that an item may have, with its `hits` and its bit among the constants."""
        for way in ir.options(item) if self._array.contains or item is ir.NOTHING else (item,):
            hits, value = (way.hits, way.value) if isinstance(way, ir.Counted) else (0, way)
            if not self._array.unique:
                yield value, hits, 0
                continue
            for identity, constant in _constants(value):
                yield constant, hits, self.bits.setdefault(identity, 1 << len(self.bits))
                if len(self.bits) > _MOST_UNIQUE_VALUES:
                    raise TooComplex

    def can_end(self, state: Progress) -> bool:
        pairs = zip(self._array.contains, state.counts, strict=True)
        return state.position >= self._array.least and all(n >= c.least for c, n in pairs)

    def moves(self, state: Progress) -> Iterator[tuple[ir.Node, Progress]]:
        array, (position, used, counts) = self._array, state
        for value, hits, bit in self._picks[array.item(position)] if position != array.most else ():
            pairs = [(c, counts[i] + (hits >> i & 1)) for i, c in enumerate(array.contains)]
            if not used & bit and all(c.most is None or n <= c.most for c, n in pairs):
                after = tuple(min(n, c.least) if c.most is None else n for c, n in pairs)
                yield value, Progress(min(position + 1, self._horizon), used | bit, after)


def _constants(value: ir.Node) -> Iterator[tuple[Hashable, ir.Node]]:
    """Each of a few values as a node of its own, after a key that equal values share."""
    for option in ir.options(value):
        match option:
            case ir.JsonConstant():
                yield option, option
            case ir.JsonEnum(texts):
                yield from ((text, ir.JsonEnum((text,))) for text in texts)
            case ir.JsonNumber(shapes):
                for shape in shapes:
                    for number in _few_numbers(shape):
                        single = ir.NumberShape(
                            number, high=number, typed_integer=shape.typed_integer
                        )
                        yield number, ir.JsonNumber((single,))
            case _:
                raise TooComplex


def _few_numbers(shape: ir.NumberShape) -> list[Rational]:
    if shape.constant is not None:
        return [shape.constant]
    low, high = shape.low, shape.high
    if low is None or high is None or shape.step != 1 or high - low > _MOST_UNIQUE_VALUES:
        raise TooComplex
    return [n for n in range(math.ceil(low), math.floor(high) + 1) if holds(shape, n)]


def with_fewer_rules(array: ir.JsonArray) -> ir.JsonArray:
    """The array without `uniqueItems`, or else without its last `contains`."""
    if array.unique:
        return ir.JsonArray(
            array.prefix, array.rest, array.least, array.most, False, array.contains
        )
    *kept, dropped = array.contains
    bit = 1 << len(kept)

    def uncounted(item: ir.Node) -> ir.Node:
        ways = [way for way in ir.options(item) if isinstance(way, ir.Counted)]
        # Without a `most`, the uncounted ways already admit every item, so the rest can go.
        ways = [way for way in ways if dropped.most is not None or not way.hits & bit]
        return ir.choice(*(ir.Counted(w.hits & ~bit, w.value) if kept else w.value for w in ways))

    prefix = tuple(map(uncounted, array.prefix))
    return ir.JsonArray(prefix, uncounted(array.rest), array.least, array.most, False, tuple(kept))


def lower_items(
    array: ir.JsonArray, lower: Callable[[ir.Node], ir.Node], comma: ir.Node, ledger: Ledger
) -> ir.Node:
    sites = ledger.sites_of(array)
    while array.unique or array.contains:
        budget = Budget(0 if ledger.budget.is_exhausted else _TRACKING_STEPS)
        try:
            machine = _tracked(Tracker(array), lower, comma, budget)
            if machine is not ir.NOTHING:
                return machine
        except TooComplex:
            pass
        finally:
            ledger.budget.spent += budget.spent
        ledger.lose(sites, _NOT_UNIQUE if array.unique else UNCOUNTED_CONTAINS)
        array = with_fewer_rules(array)
    least, most = array.least, array.most
    if most == 0:
        return ir.EMPTY
    head = list(map(lower, array.prefix or (array.rest,)))
    left = None if most is None else most - len(head)
    item = ir.NOTHING if left == 0 else ir.sequence(comma, lower(array.rest))
    tail = ir.repeat(item, max(least - len(head), 0), left)
    if isinstance(tail, ir.Repeat) and (tail.least or tail.most is not None):
        ledger.mark(tail, sites)
    labels = [head[0], *(ir.sequence(comma, item) for item in head[1:])]
    labels[-1] = ir.sequence(labels[-1], tail)
    if len(labels) == 1:
        return labels[0] if least else ir.optional(labels[0])
    numbers = {label: n for n, label in enumerate(dict.fromkeys(labels))}
    line = (ir.State(n >= least, ((numbers[label], n + 1),)) for n, label in enumerate(labels))
    return ir.Machine(tuple(numbers), (*line, ir.State(True, ())))


def _tracked(
    tracker: Tracker, lower: Callable[[ir.Node], ir.Node], comma: ir.Node, budget: Budget
) -> ir.Node:
    def expand(state: Progress) -> tuple[bool, list[tuple[ir.Node, Progress]]]:
        before = comma if state.position else ir.EMPTY
        edges = [(ir.sequence(before, lower(value)), to) for value, to in tracker.moves(state)]
        return tracker.can_end(state), edges

    return build_machine(tracker.start, expand, budget)
