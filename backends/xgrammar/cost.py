"""Estimates how long xgrammar takes to work out a state's mask, which it does when it compiles.

It tries each token that starts in the state's class: `[0-9]` takes 0.06 ms, and `.` about 12.
"""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.regular.measure import measure

_PUNCTUATION = charset.subtract(charset.ASCII, charset.union(charset.WORD, charset.of(" ")))


@bounded(4096)
def scan_cost(ranges: Charset) -> float:
    """Milliseconds for xgrammar to scan those of K3's tokens that start in `ranges`."""

    def share(part: Charset) -> float:
        return charset.size(charset.intersect(ranges, part)) / charset.size(part)

    lower, upper = share(charset.LOWER), share(charset.UPPER)
    beyond_ascii = min(1.0, charset.size(charset.intersect(ranges, charset.NON_ASCII)) / 20_000)
    return (
        0.01
        + 1.2 * lower**2
        + upper**2 * (0.3 + 0.8 * lower)
        + 3.0 * share(charset.of(" ")) * lower**2
        + share(_PUNCTUATION) * (0.2 + 1.0 * lower)
        + 0.05 * share(charset.DIGIT) ** 2
        + 6.0 * beyond_ascii
        + 0.02 * max(len(ranges) - 8, 0)
    )


def expression_scan_cost(expression: ir.Node) -> float:
    """The same for all the states of a plain expression."""
    facts = measure(expression)
    assert facts
    return sum(scan_cost(ranges) * count for ranges, count in facts.positions.items())
