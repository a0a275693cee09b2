"""Compiles an array shape into a JsonArray that some list fits, or into NOTHING."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import product

from xtml_grammar import ir
from xtml_grammar.compiler.record import Record
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.arrays import UNCOUNTED_CONTAINS, Tracker, with_fewer_rules
from xtml_grammar.lowering.json.ledger import Site
from xtml_grammar.schema.shapes import Array, Term, both

_MOST_CONTAINS = 3
_SEARCH_STEPS = 40_000


def array_node(
    shape: Array, site: Site, value_of: Callable[[Term], ir.Node], record: Record, budget: Budget
) -> ir.Node:
    if len(shape.contains) > _MOST_CONTAINS:
        record.lose(UNCOUNTED_CONTAINS, site)
        shape = shape._replace(contains=shape.contains[:_MOST_CONTAINS])
    fixed = max((len(shape.prefix), *(count.start for count in shape.contains)))
    items: list[ir.Node] = []
    most = shape.most
    for position in range(fixed + 1):
        item = ir.NOTHING if position == most else _item(shape, position, value_of, budget)
        items.append(item)
        if item is ir.NOTHING:
            most = position
            break
    if most is not None and most < shape.least:
        return ir.NOTHING
    contains = tuple(ir.Contains(count.least, count.most) for count in shape.contains)
    unique = shape.unique and most not in (0, 1)
    array = ir.JsonArray(tuple(items[:-1]), items[-1], shape.least, most, unique, contains)
    if unique and (contains or array.least > 1):
        # Uniqueness can be checked here only for a few constants. Other items are assumed to fit.
        with suppress(TooComplex):
            if not can_fill(array, budget):
                return ir.NOTHING
    while contains:
        try:
            if not can_fill(_repeatable(array), budget):
                return ir.NOTHING
            break
        except TooComplex:
            budget.raise_if_exhausted()
            record.lose(UNCOUNTED_CONTAINS, site)
            fewer = with_fewer_rules(_repeatable(array))
            contains = fewer.contains
            array = ir.JsonArray(fewer.prefix, fewer.rest, fewer.least, most, unique, contains)
    return record.mark(array, site)


def _repeatable(array: ir.JsonArray) -> ir.JsonArray:
    return with_fewer_rules(array) if array.unique else array


def _item(
    shape: Array, position: int, value_of: Callable[[Term], ir.Node], budget: Budget
) -> ir.Node:
    """The item at `position`. With `contains`, a Counted for each subset that it can match."""
    if not shape.contains:
        return value_of(shape.item(position))
    verdicts = (
        ((0, count.miss), (1 << i, count.match))
        for i, count in enumerate(shape.contains)
        if position >= count.start
    )
    ways = []
    for verdict in product(*verdicts):
        budget.spend(5)
        term = shape.item(position)
        for _, claims in verdict:
            term = both(term, claims)
        if (value := value_of(term)) is not ir.NOTHING:
            ways.append(ir.Counted(sum(bit for bit, _ in verdict), value))
    return ir.choice(*ways)


def can_fill(
    array: ir.JsonArray, budget: Budget, is_usable: Callable[[ir.Node], bool] = lambda _: True
) -> bool:
    """Whether some list of usable values fits. Raises TooComplex if the search is long."""
    tracker, search = Tracker(array), Budget(_SEARCH_STEPS)
    if array.unique and len(tracker.bits) < array.least:
        return False
    pending, seen = [tracker.start], {tracker.start}
    try:
        while pending and not tracker.can_end(pending[-1]):
            for value, state in tracker.moves(pending.pop()):
                search.spend(3)
                if state not in seen and is_usable(value):
                    seen.add(state)
                    pending.append(state)
    finally:
        budget.spend(search.spent)
    return bool(pending)
