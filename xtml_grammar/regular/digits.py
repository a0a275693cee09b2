"""Ranges of digit strings, as regular expressions. Numbers and \\u escapes are built on these.

A range is split at its first digit into a low edge, a free middle and a high edge: 17 to 42 is
`1[7-9]|[23][0-9]|4[0-2]`.
"""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded

_DIGITS = "0123456789abcdef"


@bounded(512)
def digit(low: int, high: int) -> ir.Node:
    digits = _DIGITS[low : high + 1] if low <= high else ""
    return ir.chars(charset.of(digits + digits.upper()))


def fixed_width(low: str, high: str, base: int = 10) -> ir.Node:
    """The strings from `low` to `high`, which are equally long."""
    if low == high:
        return ir.sequence(*(digit(int(d, base), int(d, base)) for d in low))
    first, last, width = int(low[0], base), int(high[0], base), len(low) - 1
    if first == last:
        return ir.sequence(digit(first, first), fixed_width(low[1:], high[1:], base))
    zeros, nines = "0" * width, _DIGITS[base - 1] * width
    edges = []
    if low[1:] != zeros:
        edges.append(ir.sequence(digit(first, first), fixed_width(low[1:], nines, base)))
        first += 1
    if high[1:] != nines:
        edges.append(ir.sequence(digit(last, last), fixed_width(zeros, high[1:], base)))
        last -= 1
    middle = ir.sequence(digit(first, last), ir.repeat(digit(0, base - 1), width, width))
    return ir.choice(middle, *edges)


def naturals(low: int, high: int) -> ir.Node:
    """The numbers from `low` to `high`, without leading zeros."""
    if low > high:
        return ir.NOTHING
    if low == 0 and high > 9:
        return ir.choice(digit(0, 0), naturals(1, high))
    shortest, longest = len(str(low)), len(str(high))
    if shortest == longest:
        return fixed_width(str(low), str(high))
    edges = []
    if low != 10 ** (shortest - 1):
        edges.append(fixed_width(str(low), "9" * shortest))
        shortest += 1
    return ir.choice(_up_to(str(high), shortest, 1), *edges)


def _up_to(high: str, shortest: int, first: int) -> ir.Node:
    """The runs of digits that are shorter than `high`, or as long and not above it.

    They have at least `shortest` digits, and their first digit is at least `first`.
    """
    if not high.strip("9"):
        rest = ir.repeat(digit(0, 9), max(shortest - 1, 0), len(high) - 1)
        some = ir.sequence(digit(first, 9), rest) if high else ir.NOTHING
    else:
        # Once a digit differs from `high`'s, the rest is a plain run, whose rule numbers share.
        top, needed = int(high[0]), max(shortest - 1, 0)
        some = ir.choice(
            ir.sequence(digit(first, top - 1), ir.repeat(digit(0, 9), needed, len(high) - 1)),
            ir.sequence(digit(top, top), _up_to(high[1:], needed, 0)),
            ir.sequence(digit(top + 1, 9), ir.repeat(digit(0, 9), needed, len(high) - 2)),
        )
    return some if shortest else ir.optional(some)


def fractions(low: str, high: str | None, room: int) -> ir.Node:
    """One to `room` digits after the point, worth `low` to `high`; None is no upper bound."""
    low = low.rstrip("0")
    if not room:
        return ir.NOTHING
    if not low and high is None:
        return ir.repeat(digit(0, 9), 1, room)
    if not low and high is not None and not high.rstrip("0"):
        return ir.repeat(digit(0, 0), 1, room)

    def then(first: int, last: int, low: str, high: str | None) -> ir.Node:
        if not low and high is None:
            return ir.sequence(digit(first, last), ir.repeat(digit(0, 9), 0, room - 1))
        more = fractions(low, high, room - 1)
        return ir.sequence(digit(first, last), more if low else ir.optional(more))

    first, last = int(low[:1] or 0), 9 if high is None else int(high[:1] or 0)
    high_rest = None if high is None else high[1:]
    if first == last:
        return then(first, first, low[1:], high_rest)
    return ir.choice(
        then(first, first, low[1:], None) if low[1:] else ir.NOTHING,
        then(first + bool(low[1:]), last - (high is not None), "", None),
        ir.NOTHING if high is None else then(last, last, "", high_rest),
    )
