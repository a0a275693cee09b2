"""Arranges a plain expression so that xgrammar scans it quickly.

xgrammar scans each copy of a class in one `Regex` again, but equal rules only once. So a large
expression is cut into rules: `host(:port)?/path|host` scans `host` once. A token that runs past the
end of a rule has to be checked at every step, so a cut is made only where punctuation follows,
which few tokens run into.
"""

from __future__ import annotations

from itertools import pairwise

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.regular.measure import first_characters

from .cost import expression_scan_cost
from .nodes import Fused

# A part that takes fewer milliseconds than this to scan is not worth a rule.
_WORTH_MS = 0.2
_RUN_INTO = charset.union(charset.LOWER, charset.UPPER, charset.NON_ASCII)


def cut(node: ir.Node, follow: Charset) -> ir.Node | None:
    """`node` split into rules, given that a character of `follow` comes next.

    None if tokens would often run past its end into those characters.
    """
    if expression_scan_cost(node) < _WORTH_MS:
        return node
    match node:
        case ir.Choice(items):
            options = [option for item in items if (option := cut(item, follow))]
            if len(options) == len(items):
                return ir.choice(*options)
        case ir.Repeat(item, least, int(most)) if not isinstance(item, ir.Chars):
            again = () if most == 1 else first_characters(item)
            if inner := cut(item, charset.union(follow, again)):
                return ir.repeat(inner, least, most)
        case ir.Sequence(items):
            if pieces := _cut_sequence(items, follow):
                return pieces
    return _whole(node, follow)


def _cut_sequence(items: tuple[ir.Node, ...], follow: Charset) -> ir.Node | None:
    follows = [follow]
    for item in reversed(items[1:]):
        follows.append(first_characters(item, follows[-1]))
    pieces, start = [], 0
    for end, after in enumerate(reversed(follows), 1):
        run = items[start:end]
        piece = cut(run[0], after) if len(run) == 1 else _whole(ir.sequence(*run), after)
        if piece:
            pieces.append(piece)
            start = end
    return ir.sequence(*pieces) if start == len(items) else None


def _whole(node: ir.Node, follow: Charset) -> ir.Node | None:
    if charset.intersect(follow, _RUN_INTO):
        return None
    return Fused(node, ir.chars(follow))


def loops_first(node: ir.Node) -> ir.Node:
    """The same language, with a loop on as many states as possible: xgrammar scans those faster."""
    match node:
        case ir.Repeat(item, 1, None) if not any(type(n) is ir.Repeat for n in ir.walk(item)):
            return ir.sequence(ir.repeat(item), item)
        case ir.Repeat(item, least, most):
            return ir.repeat(loops_first(item), least, most)
        case ir.Choice(items):
            return ir.choice(*map(loops_first, items))
        case ir.Sequence(items):
            rewritten = list(map(loops_first, items))
            for position, (item, after) in enumerate(pairwise(items)):
                match item, after:
                    case ir.Chars(own), ir.Repeat(ir.Chars(more), 0, None):
                        if charset.covers(more, own):
                            rewritten[position] = ir.sequence(ir.repeat(item), item)
            return ir.sequence(*rewritten)
    return node
