"""The items of an array shape, between its brackets.

Most arrays are a head of fixed positions and a counted repeat. `uniqueItems` and `contains` need
memory, so they become a machine. For unique items of `"a"` and `"b"`, its states are the sets of
constants that were used: {}, {a}, {b} and {a, b}.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from xtml_grammar import ir
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import build_machine
from xtml_grammar.relaxation import ADMITS, Loss
from xtml_grammar.schema.shapes import Array, Constant, Number, String, Term, both, term_of

if TYPE_CHECKING:
    from xtml_grammar.compiler.values import Values

_MOST_UNIQUE_VALUES = 24
_MOST_CONTAINS = 3
_TRACKING_STEPS = 4000


class _Progress(NamedTuple):
    position: int
    # One bit for each constant that has appeared.
    used: int
    # For each `contains`, the items that matched it.
    counts: tuple[int, ...]


def array_items(shape: Array, values: Values, pointer: str) -> ir.Node:
    shape = _trimmed(shape, values)
    while shape.unique or shape.contains:
        try:
            machine = _tracked(shape, values, pointer)
            values.record.enforced.setdefault(machine, shape)
            return machine
        except TooComplex:
            values.budget.spend(_TRACKING_STEPS)
        if shape.unique:
            loss = Loss(
                "uniqueItems", "is enforced only over a few constants", ADMITS, "unsupported"
            )
            shape = shape._replace(unique=False)
        else:
            loss = Loss("contains", "takes too many states to count", ADMITS, "too_many_states")
            shape = shape._replace(contains=shape.contains[:-1])
        values.record.lose(loss, pointer, shape.origins)
    return _positional(shape, values, pointer)


def _trimmed(shape: Array, values: Values) -> Array:
    """End the array before the first item that nothing satisfies."""
    for position in range(len(shape.prefix) + 1):
        if position == shape.most or values.node(shape.item(position)) is ir.NOTHING:
            shape = shape._replace(prefix=shape.prefix[:position], most=position)
            break
    return shape._replace(unique=False) if shape.most in (0, 1) else shape


def _positional(shape: Array, values: Values, pointer: str) -> ir.Node:
    least, most = shape.least, shape.most
    if most is not None and most < least:
        return ir.NOTHING
    if most == 0:
        return ir.EMPTY
    head = [values.node(term) for term in shape.prefix or (shape.rest,)]
    left = None if most is None else most - len(head)
    item = (
        ir.NOTHING if left == 0 else ir.sequence(values.punctuation.comma, values.node(shape.rest))
    )
    tail = ir.repeat(item, max(least - len(head), 0), left)
    if isinstance(tail, ir.Repeat) and (tail.least or tail.most is not None):
        values.record.mark(tail, pointer, shape.origins)
    labels = [head[0], *(ir.sequence(values.punctuation.comma, item) for item in head[1:])]
    labels[-1] = ir.sequence(labels[-1], tail)
    if len(labels) == 1:
        return labels[0] if least else ir.optional(labels[0])

    def expand(position: int) -> tuple[bool, list[tuple[ir.Node, int]]]:
        if position == len(labels):
            return True, []
        return position >= least, [(labels[position], position + 1)]

    return build_machine(0, expand, values.budget)


def _tracked(shape: Array, values: Values, pointer: str) -> ir.Node:
    """A machine that remembers which constants were used, and how many items matched."""
    if len(shape.contains) > _MOST_CONTAINS:
        raise TooComplex
    picks: list[tuple[int, Term]] = [(0, ())]
    if shape.unique:
        places = range(len(shape.prefix) + (shape.most is None or shape.most > len(shape.prefix)))
        found = {repr(v): v for place in places for v in _constants(shape.item(place), values)}
        if len(found) > _MOST_UNIQUE_VALUES:
            raise TooComplex
        schemas = [values.normalizer.constant(value, pointer) for value in found.values()]
        picks = [(1 << n, term_of(schema)) for n, schema in enumerate(schemas)]
    starts = [count.start for count in shape.contains]
    horizon = shape.most or max(1, shape.least, len(shape.prefix), *starts)

    def edges(state: _Progress) -> Iterator[tuple[ir.Node, _Progress]]:
        position = state.position
        verdicts = [(False, True) if position >= c.start else (None,) for c in shape.contains]
        for (bit, term), matched in product(picks, product(*verdicts)):
            counts = []
            term = both(term, shape.item(position))
            for count, so_far, hit in zip(shape.contains, state.counts, matched, strict=True):
                term = term if hit is None else both(term, count.match if hit else count.miss)
                so_far += bool(hit)
                counts.append(min(so_far, count.least) if count.most is None else so_far)
            pairs = zip(shape.contains, counts, strict=True)
            if not state.used & bit and all(c.most is None or n <= c.most for c, n in pairs):
                label = ir.sequence(
                    values.punctuation.comma if position else ir.EMPTY, values.node(term)
                )
                yield label, _Progress(min(position + 1, horizon), state.used | bit, tuple(counts))

    def expand(state: _Progress) -> tuple[bool, list[tuple[ir.Node, _Progress]]]:
        pairs = zip(shape.contains, state.counts, strict=True)
        accepting = state.position >= shape.least and all(n >= c.least for c, n in pairs)
        values.budget.spend(5 * len(picks) * 2 ** len(shape.contains))
        return accepting, [] if state.position == shape.most else list(edges(state))

    return build_machine(_Progress(0, 0, (0,) * len(starts)), expand, Budget(_TRACKING_STEPS))


def _constants(term: Term, values: Values) -> Iterator[Any]:
    for shape in values.normalizer.form(term).shapes:
        if isinstance(shape, Constant):
            yield shape.value
        elif isinstance(shape, String) and shape.values is not None:
            yield from shape.values
        elif isinstance(shape, Number) and shape.low is not None and shape.high is not None:
            if shape.low == shape.high:
                yield int(shape.low) if shape.low.denominator == 1 else float(shape.low)
            elif shape.step == 1 and shape.high - shape.low <= _MOST_UNIQUE_VALUES:
                yield from range(math.ceil(shape.low), math.floor(shape.high) + 1)
            else:
                raise TooComplex
        else:
            raise TooComplex
