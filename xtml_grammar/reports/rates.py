"""Rates with 95% confidence intervals.

Wilson's interval stays inside 0 to 1, and is not empty at either end: 10 of 10 gives 72% to 100%.
"""

from __future__ import annotations

from math import hypot, sqrt
from statistics import NormalDist
from typing import Any, NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


class Rate(NamedTuple):
    hits: int
    total: int

    @property
    def interval(self) -> Interval | None:
        hits, total = self
        if not total:
            return None
        centre = (hits + _Z**2 / 2) / (total + _Z**2)
        half = _Z * sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
        low, high = centre - half if hits else 0.0, centre + half if hits < total else 1.0
        return Interval(hits / total, low, high)

    def minus(self, other: Rate) -> Interval | None:
        """The difference of two independent rates, with Newcombe's interval."""
        one, two = self.interval, other.interval
        if not (one and two):
            return None
        value = one.value - two.value
        below = hypot(one.value - one.low, two.high - two.value)
        above = hypot(one.high - one.value, two.value - two.low)
        return Interval(value, value - below, value + above)

    def as_dict(self) -> dict[str, Any]:
        rate, low, high = self.interval or (None, None, None)
        return {"count": self.hits, "total": self.total, "rate": rate, "low": low, "high": high}


def paired_difference(gained: int, lost: int, pairs: int) -> Interval | None:
    """The difference of two rates on the same requests, with Bonett and Price's interval."""
    if not pairs:
        return None
    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    half = _Z * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    return Interval((gained - lost) / pairs, max(up - down - half, -1), min(up - down + half, 1))


def percent(share: float) -> str:
    """Never rounded to 0 or 100, which would claim "none" or "all"."""
    digits = 1
    while 0 < share < 1 and round(100 * share, digits) in (0, 100) and digits < 6:
        digits += 1
    return f"{100 * share:.{digits}f}"


def rate_text(rate: Rate) -> tuple[str, str, str]:
    """The rate, its interval and its counts, as tables show them."""
    if not (found := rate.interval):
        return "–", "", ""
    span = f"{percent(found.low)}–{percent(found.high)}"
    return f"{percent(found.value)}%", span, f"{rate.hits:,} of {rate.total:,}"


def difference_text(found: Interval) -> str:
    value, low, high = (f"{100 * share:+.1f}" for share in found)
    return f"{value} points ({low} to {high})"
