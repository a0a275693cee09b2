"""Facts about a regular expression that can be read off its structure, without an automaton.

For example, `a[0-9]{2,4}` is three to five characters long, and has five positions written out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset

_PLAIN = (ir.Literal, ir.Chars, ir.Sequence, ir.Choice, ir.Repeat)
_LARGEST_COUNT = 10**18


class Measure(NamedTuple):
    shortest: int
    longest: float
    # How often each character set occurs once counted repeats are written out.
    positions: dict[Charset, int]
    # How deeply its nodes nest.
    depth: int = 1

    @property
    def size(self) -> int:
        return sum(self.positions.values())

    def may_hold(self, characters: str) -> bool:
        return all(any(charset.contains(r, c) for r in self.positions) for c in characters)


@bounded(4096)
def measure(node: ir.Node) -> Measure | None:
    """None unless the language is plain: no anchors, lookaheads, machines or set operations."""
    if type(node) not in _PLAIN:
        return None
    if isinstance(node, ir.Chars):
        return Measure(1, 1, {node.ranges: 1})
    if isinstance(node, ir.Literal):
        counts = {charset.of(c): node.text.count(c) for c in dict.fromkeys(node.text)}
        return Measure(len(node.text), len(node.text), counts)
    children = ir.children(node)
    parts = [part for child in children if (part := measure(child))]
    if len(parts) < len(children):
        return None
    copies = 1
    if isinstance(node, ir.Repeat):
        copies = node.most or node.least + 1
        shortest = min(parts[0].shortest * node.least, _LARGEST_COUNT)
        longest = float(parts[0].longest) * (node.most or math.inf) if parts[0].longest else 0
    elif isinstance(node, ir.Choice):
        shortest = min((part.shortest for part in parts), default=0)
        longest = max((part.longest for part in parts), default=0)
    else:
        shortest, longest = sum(p.shortest for p in parts), sum(p.longest for p in parts)
    positions: dict[Charset, int] = {}
    for part in parts:
        for ranges, count in part.positions.items():
            positions[ranges] = min(positions.get(ranges, 0) + count * copies, _LARGEST_COUNT)
    return Measure(shortest, longest, positions, 1 + max((p.depth for p in parts), default=0))


@bounded(1024)
def first_characters(node: ir.Node, follow: Charset = ()) -> Charset:
    """At least the characters that can come first, where one of `follow` comes after `node`."""
    match node:
        case ir.Chars(ranges):
            return ranges
        case ir.Literal(text):
            return charset.of(text[0])
        case ir.Choice(items):
            return charset.union(*(first_characters(item, follow) for item in items))
        case ir.Repeat(item, least, _):
            return charset.union(first_characters(item, follow), () if least else follow)
        case ir.Sequence(items):
            for item in reversed(items):
                follow = first_characters(item, follow)
            return follow
        case ir.Machine(labels, (ir.State(accepting, edges), *_)):
            ways = (first_characters(labels[label], charset.ALL) for label, _ in edges)
            return charset.union(*ways, follow if accepting else ())
        case ir.Rule(_, body) | ir.Lexeme(body) | ir.Unit(body):
            return first_characters(body, follow)
    return charset.ALL


def shortest_example(expression: ir.Node) -> str:
    """A shortest string of a plain expression, if it has any. It is no longer than its size."""
    match expression:
        case ir.Literal(text):
            return text
        case ir.Chars(ranges):
            return chr(ranges[0][0])
        case ir.Repeat(item, least):
            return shortest_example(item) * least if least else ""
        case ir.Choice(items):
            return min(map(shortest_example, items), key=len, default="")
    return "".join(map(shortest_example, ir.children(expression)))
