"""Keeps the markers' first two characters apart in an expression, without an automaton.

An automaton needs a wide state after each first character, and every wide state costs a scan of
the vocabulary. Here a loop looks back instead: the second character needs another one before it.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from xtml_grammar import charset, ir


class _Edges(NamedTuple):
    may_be_empty: bool
    starts_with_second: bool
    ends_with_first: bool
    holds_pair: bool


def without_pair(expression: ir.Node, pair: str) -> ir.Node | None:
    """The strings of a plain expression that don't hold `pair`, if only its loops can hold it."""
    rewritten = _rewritten(expression, pair)
    return None if _edges(rewritten, pair).holds_pair else rewritten


def _rewritten(node: ir.Node, pair: str) -> ir.Node:
    match node:
        case ir.Sequence(items):
            return ir.sequence(*(_rewritten(item, pair) for item in items))
        case ir.Choice(items):
            return ir.choice(*(_rewritten(item, pair) for item in items))
        case ir.Repeat(item, least, most):
            raw, *escapes = item.items if isinstance(item, ir.Choice) else (item,)
            is_wide = isinstance(raw, ir.Chars) and charset.covers(raw.ranges, charset.of(pair))
            if is_wide and least <= 1 and most is None and _is_apart(escapes, pair):
                return _loop(raw, ir.choice(*escapes), least, pair)
            return ir.repeat(_rewritten(item, pair), least, most)
    return node


def _is_apart(escapes: list[ir.Node], pair: str) -> bool:
    return not any(_edges(ir.choice(*escapes), pair))


def _loop(raw: ir.Node, escapes: ir.Node, least: int, pair: str) -> ir.Node:
    assert isinstance(raw, ir.Chars)
    second = ir.literal(pair[1])
    unit = ir.choice(
        ir.chars(charset.subtract(raw.ranges, charset.of(pair[1]))),
        ir.sequence(ir.chars(charset.subtract(raw.ranges, charset.of(pair))), ir.repeat(second, 1)),
        ir.sequence(escapes, ir.repeat(second)),
    )
    loop = ir.sequence(ir.repeat(second), ir.repeat(unit))
    return ir.choice(ir.sequence(loop, unit), ir.repeat(second, 1)) if least else loop


def _edges(node: ir.Node, pair: str) -> _Edges:
    match node:
        case ir.Literal(text):
            return _Edges(False, text[0] == pair[1], text[-1] == pair[0], pair in text)
        case ir.Chars(ranges):
            first, second = (charset.contains(ranges, character) for character in pair)
            return _Edges(False, second, first, False)
        case ir.Choice(items):
            parts = [_edges(item, pair) for item in items]
            return _Edges(*(any(part[n] for part in parts) for n in range(len(_Edges._fields))))
        case ir.Sequence(items):
            empty = _Edges(True, False, False, False)
            return reduce(_joined, (_edges(item, pair) for item in items), empty)
        case ir.Repeat(item, least, _):
            once = _edges(item, pair)
            return _joined(once, once)._replace(may_be_empty=once.may_be_empty or not least)
    raise TypeError(f"{type(node).__name__} is not plain")


def _joined(left: _Edges, right: _Edges) -> _Edges:
    return _Edges(
        left.may_be_empty and right.may_be_empty,
        left.starts_with_second or (left.may_be_empty and right.starts_with_second),
        right.ends_with_first or (right.may_be_empty and left.ends_with_first),
        left.holds_pair or right.holds_pair or (left.ends_with_first and right.starts_with_second),
    )
