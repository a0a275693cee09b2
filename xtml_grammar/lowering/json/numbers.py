"""The spellings of the numbers in a shape, as a regular expression.

A range is cut into pieces of digits: the integers from 5 to 23 are `[5-9]|1[0-9]|2[0-3]`. A client
reads a spelling with a point or an exponent as the nearest float, and any other as an exact
integer. Every spelling that is admitted fits the shape after that reading.
"""

from __future__ import annotations

import math
import re
import sys
from fractions import Fraction

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.lexemes import FRACTION_DIGITS, INTEGER_DIGITS
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.json.number_digits import in_range, multiples
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.digits import digit
from xtml_grammar.relaxation import ADMITS, Loss
from xtml_grammar.schema.claims import TOO_COMPLEX
from xtml_grammar.schema.shapes import EXACT_FLOATS, Rational

# With more digits and a point, reading a number as a float could change what divides it.
_SIGNIFICANT_DIGITS = 15
_MOST_STEP_STATES = 1500
_STEP_STEPS = 20_000
_PLAIN_INTEGER = ir.sequence(ir.optional(ir.literal("-")), ir.repeat(digit(0, 9)))
_POINT_ZERO = ir.literal(".0")
_POINT_ZEROS = ir.sequence(ir.literal("."), ir.repeat(digit(0, 0), 1, FRACTION_DIGITS))
_EXPONENT_PADDING = re.compile(r"(?<=e)\+|(?<=e-)0")
_LARGE_STEP = Loss("multipleOf", "needs too large an automaton", ADMITS, "too_many_states")


def number_language(node: ir.JsonNumber, budget: Budget) -> tuple[ir.Node, list[Loss]]:
    """The spellings of a node's numbers. What `budget` can't pay for is left out, and listed."""
    shape = node.shapes[0]
    if shape.constant is not None:
        return _constants(node.shapes), []
    is_whole = shape.step is not None and shape.step.denominator == 1
    no_steps = shape._replace(step=1 if is_whole else None, not_steps=())
    losses: list[Loss] = []
    for attempt in dict.fromkeys((shape, no_steps)):
        try:
            budget.raise_if_exhausted()
            return _spellings(attempt, budget), losses
        except TooComplex:
            losses += [_LARGE_STEP] if attempt != no_steps else []
    for side, bound, is_open in ("minimum", *shape[:2]), ("maximum", *shape[2:4]):
        keyword = f"exclusive{side.title()}" if is_open else side
        losses += [] if bound is None else [Loss(keyword, TOO_COMPLEX, ADMITS, "too_complex")]
    unbounded = ir.NumberShape(step=no_steps.step, typed_integer=shape.typed_integer)
    return _spellings(unbounded, Budget(MAX_AUTOMATON_STEPS)), losses


def has_number(node: ir.JsonNumber, budget: Budget) -> bool:
    """Whether some number of a range can be written. A short example nearly always shows that."""
    shape = node.shapes[0]
    ends = [end for end in _closed_bounds(shape) if end is not None]
    examples: list[Rational] = [0, *ends, *map(math.ceil, ends), *map(math.floor, ends)]
    examples.append(Fraction(sum(ends), 2))
    for example in examples:
        is_short = -(10**9) < example < 10**9 and 10**5 % example.denominator == 0
        if is_short and holds(shape, example):
            return True
    language = number_language(node, budget)[0]
    budget.raise_if_exhausted()
    return language is not ir.NOTHING


def holds(shape: ir.NumberShape, number: Rational) -> bool:
    low, low_open, high, high_open, step, not_steps, _ = shape
    return (
        (low is None or (low < number if low_open else low <= number))
        and (high is None or (number < high if high_open else number <= high))
        and not (step and number % step)
        and all(number % other for other in not_steps)
    )


def _spellings(shape: ir.NumberShape, budget: Budget) -> ir.Node:
    """Raises TooComplex for a step that takes too many states."""
    low, high = _closed_bounds(shape)
    if low is not None and high is not None and low > high:
        return ir.NOTHING
    if low is not None and low == high and not shape.not_steps:
        return _constants((shape._replace(low=low, high=high),))
    # What may follow a whole number's digits, or None if the numbers need not be whole.
    zeros: ir.Node | None = None
    if shape.step is not None and shape.step.denominator == 1:
        zeros = ir.NOTHING if shape.typed_integer else _POINT_ZEROS
    if shape.step in (None, 1) and not shape.not_steps:
        spellings = _reals(low, high) if zeros is None else _integers(low, high, zeros)
        budget.spend_once(spellings, 10 * _size(spellings))
        return spellings
    budget.spend_once((shape.step, shape.not_steps), _STEP_STEPS)
    parts = [in_range(low, high) if zeros is None else _integers(low, high, zeros)]
    parts += [multiples(shape.step)] if shape.step else []
    parts += [ir.complement(multiples(step)) for step in shape.not_steps]
    short = ir.repeat(ir.ANY_CHAR, 0, _SIGNIFICANT_DIGITS + 1)
    parts.append(ir.choice(short, _PLAIN_INTEGER))
    machine = machine_of(ir.intersection(*parts), budget)
    if isinstance(machine, ir.Machine) and len(machine.states) > _MOST_STEP_STATES:
        raise TooComplex
    return machine


def _constants(shapes: tuple[ir.NumberShape, ...]) -> ir.Node:
    """Any one of some shapes that each hold a single number."""
    small_integers, others = [], []
    for shape in shapes:
        value = shape.constant
        assert value is not None
        digits = ir.literal(str(value))
        if value.denominator != 1:
            others += [in_range(value, value), _as_float(float(value))]
        elif shape.typed_integer:
            others.append(digits)
        elif not _is_large(value):
            small_integers.append(digits)
        else:
            is_float = _has_float(value) and float(value) == value
            others += [digits, _as_float(float(value)) if is_float else ir.NOTHING]
    integers = ir.sequence(ir.choice(*small_integers), ir.optional(_POINT_ZERO))
    return ir.choice(integers, *others)


@bounded(1024)
def _size(node: ir.Node) -> int:
    return len(ir.walk(node))


def _closed_bounds(shape: ir.NumberShape) -> tuple[Rational | None, Rational | None]:
    def closed(bound: Rational | None, is_open: bool, inward: int) -> Rational | None:
        if bound is None:
            return None
        if shape.step:
            steps = Fraction(bound * inward) / shape.step
            return (math.floor(steps) + 1 if is_open else math.ceil(steps)) * shape.step * inward
        if is_open and -EXACT_FLOATS < bound < EXACT_FLOATS:
            # Clients round a number to a float, so the bound moves to the next float inside it.
            return Fraction(repr(math.nextafter(float(bound), inward * math.inf)))
        return bound + inward * is_open

    return closed(shape.low, shape.low_open, 1), closed(shape.high, shape.high_open, -1)


def _as_float(value: float) -> ir.Node:
    """The shortest spelling, as Python writes it (`1e+23`, `1e-07`) or without the padding."""
    return ir.choice(ir.literal(repr(value)), ir.literal(_EXPONENT_PADDING.sub("", repr(value))))


def _is_large(bound: Rational | None) -> bool:
    """Whether floats this large skip some integers."""
    return bound is not None and not -EXACT_FLOATS <= bound <= EXACT_FLOATS


def _has_float(value: Rational) -> bool:
    return -sys.float_info.max <= value <= sys.float_info.max


def _nearest_float_inward(bound: Rational, inward: int) -> Rational:
    """The last float within a large bound."""
    if not _has_float(bound):
        return bound
    nearest = float(bound)
    is_outside = (int(nearest) - bound) * inward < 0
    return int(math.nextafter(nearest, inward * math.inf) if is_outside else nearest)


@bounded(1024)
def _integers(low: Rational | None, high: Rational | None, zeros: ir.Node) -> ir.Node:
    digits = in_range(low, high, whole=True)
    if not (_is_large(low) or _is_large(high)):
        return ir.sequence(digits, ir.optional(zeros))
    # With a point, a large integer could be rounded past the bound.
    low = -EXACT_FLOATS if low is None else max(low, -EXACT_FLOATS)
    high = EXACT_FLOATS if high is None else min(high, EXACT_FLOATS)
    exact = in_range(low, high, whole=True) if low <= high else ir.NOTHING
    return ir.choice(digits, ir.sequence(exact, zeros))


@bounded(1024)
def _reals(low: Rational | None, high: Rational | None) -> ir.Node:
    """A large bound moves inward to a float. Only plain integers can lie in between."""
    first = _nearest_float_inward(low, 1) if low and _is_large(low) else low
    last = _nearest_float_inward(high, -1) if high and _is_large(high) else high
    is_wide = any(bound and abs(bound) >= 10**INTEGER_DIGITS for bound in (low, high))
    needs_integers = is_wide or (first, last) != (low, high)
    integers = in_range(low, high, whole=True) if needs_integers else ir.NOTHING
    if first is not None and last is not None and first > last:
        return integers
    # The shortest spelling of such a float may lie just outside it, as `1e+23` does.
    ends = [end for end in (first, last) if end and _is_large(end) and _has_float(end)]
    shortest = (_as_float(float(end)) for end in ends)
    return ir.choice(in_range(first, last, exponents=True), integers, *shortest)
