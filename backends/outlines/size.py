"""Measures an expression before it is written out.

The IR shares equal parts and a regex does not, so a few nodes can stand for gigabytes of text.
For example, `x ::= y y` has twice the cost and length of `y`, and is one level deeper.
"""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.regular.syntax import character_class

# The cost of a state that only a few tokens can pass.
_NARROW = 0.01
_MOST_COST = 1e18


class Size(NamedTuple):
    # Proportional to the entries of an index: for each state, the tokens that may pass it.
    cost: float
    # The characters of the regex, and the levels of its syntax tree.
    length: int
    depth: int


class Sizes:
    def __init__(self) -> None:
        self._known: dict[ir.Node, Size] = {}

    def of(self, node: ir.Node) -> Size:
        if node not in self._known:
            self._known[node] = self._measure(node)
        return self._known[node]

    def _measure(self, node: ir.Node) -> Size:
        if isinstance(node, ir.Literal):
            return Size(_NARROW * len(node.text), len(node.text), 1)
        if isinstance(node, ir.Chars):
            return Size(_class_cost(node.ranges), len(character_class(node.ranges)), 2)
        parts = [Size(0, 0, 0), *map(self.of, ir.children(node))]
        costs, lengths, depths = zip(*parts, strict=True)
        copies = min(node.most or node.least + 1, _MOST_COST) if isinstance(node, ir.Repeat) else 1
        levels = 1 if isinstance(node, ir.Sequence) else 2 + (ir.EMPTY in ir.children(node))
        return Size(
            min(sum(costs) * copies, _MOST_COST), sum(lengths) + levels, max(depths) + levels
        )


def _class_cost(ranges: Charset) -> float:
    """About half of a vocabulary is Latin words, most of them after a space."""
    letters = charset.size(charset.intersect(ranges, charset.LOWER)) / 26
    beyond_ascii = min(charset.size(charset.intersect(ranges, charset.NON_ASCII)) / 20_000, 1)
    return _NARROW + letters**2 * (6.5 if charset.contains(ranges, " ") else 2) + 6 * beyond_ascii
