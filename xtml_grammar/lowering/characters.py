"""Rules for single characters, which all automata share."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded

_BULK = charset.union(charset.of(" "), charset.NON_ASCII)
_COMMON = charset.union(_BULK, charset.LOWER, charset.UPPER)


@bounded(1024)
def character(spellings: ir.Node) -> ir.Node:
    """A shared rule for one character: quick to compile, but its masks are worked out late."""
    if spellings is ir.NOTHING:
        return spellings
    raw, *escapes = spellings.items if isinstance(spellings, ir.Choice) else (spellings,)
    parts = [spellings]
    if isinstance(raw, ir.Chars) and charset.size(raw.ranges) > charset.size(charset.ASCII):
        # Most tokens start with one of these, so wide classes share one scan of them.
        shared = _COMMON if charset.covers(raw.ranges, _COMMON) else _BULK
        rest = ir.choice(ir.chars(charset.subtract(raw.ranges, shared)), *escapes)
        parts = [ir.chars(charset.intersect(raw.ranges, shared)), rest]
    rules = (
        ir.Rule("character", part if isinstance(part, ir.Chars) else ir.Fused(part), None)
        for part in parts
        if part is not ir.NOTHING
    )
    # xgrammar would scan all that follows a rule with only one use, unless it ends another rule.
    return ir.Rule("character", ir.choice(*rules), None)
