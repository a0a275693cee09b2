"""The digits of the numbers in a range, and of the multiples of a step.

These are exact decimal arithmetic; `numbers` allows for how clients round. A range is cut at its
first and last whole number, so 0.5 to 3 is `0.[5-9]…`, then `[12](.…)?`, then `3(.0+)?`.
"""

from __future__ import annotations

import math
from fractions import Fraction

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.lexemes import (
    BOUND_DIGITS,
    FRACTION_DIGITS,
    INTEGER_DIGITS,
    LARGEST_EXPONENT,
)
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import build_machine, machine_of
from xtml_grammar.regular.digits import digit, fractions, naturals
from xtml_grammar.schema.shapes import Rational

_LARGEST_INTEGER: int = 10**INTEGER_DIGITS - 1
_SCALE: int = 10**FRACTION_DIGITS
_POINT, _MINUS = ir.literal("."), ir.literal("-")
_DIGITS = ir.repeat(digit(0, 9))
_E = ir.choice(ir.literal("e"), ir.literal("E"))


def in_range(
    low: Rational | None, high: Rational | None, *, whole: bool = False, exponents: bool = False
) -> ir.Node:
    def magnitudes(least: Rational, most: Rational | None) -> ir.Node:
        if most is not None and least > most:
            return ir.NOTHING
        if whole:
            return _whole_numbers(math.ceil(least), _last_integer(least, most))
        scientific = _scientific(least, most) if exponents else ir.NOTHING
        return ir.choice(_decimals(least, most), scientific)

    positive = magnitudes(max(low or 0, 0), high)
    negative = magnitudes(max(-(high or 0), 0), None if low is None else -low)
    if low == 0:
        negative = ir.NOTHING if whole else ir.sequence(ir.literal("0.0"))
    if positive is negative:
        return ir.sequence(ir.optional(_MINUS), ir.rule("magnitude", positive))
    return ir.choice(positive, ir.sequence(_MINUS, negative))


def _whole_numbers(low: int, high: int) -> ir.Node:
    """Past the usual length they are flat blocks such as `34[0-2][0-9]{36}`, since `naturals`
    nests once for each digit, and llguidance refuses a deep expression."""
    blocks = [naturals(low, min(high, _LARGEST_INTEGER))]
    low = max(low, _LARGEST_INTEGER + 1)
    while low <= high:
        zeros = len(str(low)) - len(str(low).rstrip("0"))
        free = min(zeros, len(str(high + 1 - low)) - 1)
        head, first = divmod(low // 10**free, 10)
        longest = len(str(high + 1)) - 2
        if (head, first) == (0, 1) and free <= longest:
            blocks.append(ir.sequence(digit(1, 9), ir.repeat(digit(0, 9), free, longest)))
            low = 10 ** (longest + 1)
            continue
        count = min(10 - first, (high + 1 - low) // 10**free)
        start = ir.sequence(ir.literal(str(head or "")), digit(first, first + count - 1))
        blocks.append(ir.sequence(start, ir.repeat(digit(0, 9), free, free)))
        low += count * 10**free
    return ir.choice(*blocks)


def _last_integer(least: Rational, most: Rational | None) -> int:
    """Where a run of digits stops. A schema's own bounds widen the usual limit."""
    first = math.ceil(least)
    if most is not None and most <= least + _LARGEST_INTEGER:
        return math.floor(most)
    usual = max(_LARGEST_INTEGER, 10 ** (len(str(first)) + 1) - 1)
    last: int = min(usual if most is None else math.floor(most), 10**BOUND_DIGITS - 1)
    return max(last, first)


def _decimals(least: Rational, most: Rational | None) -> ir.Node:
    """Digits with an optional fraction, worth `least` to `most`."""
    first, low = divmod(math.ceil(least * _SCALE), _SCALE)
    unbounded = most is None or most > _LARGEST_INTEGER
    last, high = (
        (_LARGEST_INTEGER, 0) if unbounded else divmod(math.floor((most or 0) * _SCALE), _SCALE)
    )
    if (first, low) > (last, _SCALE if unbounded else high):
        return ir.NOTHING

    def numbers(start: int, stop: int, low: int, high: int | None) -> ir.Node:
        digits = (None if part is None else f"{part:0{FRACTION_DIGITS}}" for part in (low, high))
        low_digits, high_digits = digits
        fraction = ir.sequence(_POINT, fractions(low_digits or "", high_digits, FRACTION_DIGITS))
        tail = fraction if low else ir.rule("fraction", ir.optional(fraction))
        return ir.sequence(naturals(start, stop), tail)

    top = None if unbounded else high
    if first == last:
        return numbers(first, first, low, top)
    return ir.choice(
        numbers(first, first, low, None) if low else ir.NOTHING,
        numbers(first + bool(low), last - (not unbounded), 0, None),
        ir.NOTHING if unbounded else numbers(last, last, 0, top),
    )


def _scientific(least: Rational, most: Rational | None) -> ir.Node:
    """One digit before the point, and an exponent."""
    if most == 0:
        return ir.NOTHING
    first = max(_exponent(least), -LARGEST_EXPONENT - 1) if least else -LARGEST_EXPONENT - 1
    last = LARGEST_EXPONENT + 1 if most is None else min(_exponent(most), LARGEST_EXPONENT + 1)
    any_mantissa = ir.rule("mantissa", ir.sequence(digit(1, 9), _any_fraction()))
    inner = [ir.sequence(any_mantissa, _exponents(first + 1, last - 1))]
    for exponent in dict.fromkeys((first, last)):
        if abs(exponent) <= LARGEST_EXPONENT:
            unit = Fraction(10) ** exponent
            top = 10 - Fraction(1, _SCALE)
            low, high = (
                max(least / unit, Fraction(1)),
                top if most is None else min(most / unit, top),
            )
            mantissa = any_mantissa if low == 1 and high == top else _decimals(low, high)
            inner.append(ir.sequence(mantissa, _exponents(exponent, exponent)))
    if not least and most is None:
        any_digits = _decimals(0, None)
        inner.append(ir.sequence(any_digits, _exponents(-99, 99)))
    return ir.choice(*inner)


def _any_fraction() -> ir.Node:
    return ir.rule(
        "fraction", ir.optional(ir.sequence(_POINT, fractions("", None, FRACTION_DIGITS)))
    )


def _exponent(value: Rational) -> int:
    estimate = len(str(value.numerator)) - len(str(value.denominator))
    return estimate - (value < Fraction(10) ** estimate)


def _exponents(first: int, last: int) -> ir.Node:
    def digits(low: int, high: int) -> ir.Node:
        padded = ir.sequence(digit(0, 0), naturals(low, min(high, 9)))
        return ir.choice(naturals(low, high), padded)

    positive = ir.sequence(ir.optional(ir.literal("+")), digits(max(first, 0), last))
    negative = ir.sequence(_MINUS, digits(max(-last, 0), -first))
    return ir.rule("exponent", ir.sequence(_E, ir.choice(positive, negative)))


@bounded(64)
def multiples(step: Rational) -> ir.Node:
    """Plain decimals that `step` divides: a remainder is carried from digit to digit."""
    places = next((n for n in range(FRACTION_DIGITS) if (step * 10**n).denominator == 1), None)
    if places is None:
        raise TooComplex
    modulus = int(step * 10**places)
    if modulus % 10 == 0:
        digits = str(modulus).rstrip("0")
        zeros = ir.literal(str(modulus)[len(digits) :])
        leading = machine_of(
            ir.intersection(multiples(int(digits)), _DIGITS), Budget(MAX_AUTOMATON_STEPS)
        )
        whole = ir.choice(ir.sequence(leading, zeros), digit(0, 0))
        return ir.sequence(
            ir.optional(_MINUS), whole, ir.optional(ir.sequence(_POINT, ir.repeat(digit(0, 0))))
        )

    def expand(state: tuple[int, int]) -> tuple[bool, list[tuple[ir.Node, tuple[int, int]]]]:
        remainder, decimals = state  # `decimals` is -1 before the point
        accepting = remainder * 10 ** (places - max(decimals, 0)) % modulus == 0
        if decimals == places:
            return accepting, [(digit(0, 0), state)]
        after = decimals + (decimals >= 0)
        edges = [(digit(d, d), ((remainder * 10 + d) % modulus, after)) for d in range(10)]
        return accepting, edges + ([(_POINT, (remainder, 0))] if decimals < 0 else [])

    budget = Budget(MAX_AUTOMATON_STEPS)
    return ir.sequence(
        ir.optional(_MINUS), machine_of(build_machine((0, -1), expand, budget), budget)
    )
