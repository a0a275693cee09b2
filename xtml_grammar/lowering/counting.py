"""Bounds the number of edges that a machine takes, with rules that grow as the bound's logarithm."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache

from xtml_grammar import ir
from xtml_grammar.limits import Budget

Edges = list[tuple[ir.Node, int]]
_RADIX = 4
_RULE_STEPS = 25
# Edges are told the room that is left up to this much; beyond it, just that there is this much.
HORIZON = 32
_RENEWAL = 16


class Counter:
    """`edges(state, room)` gives a state's edges when at least `room` more may follow them.

    `hint(state, room)` is put wherever a stretch starts. The last `horizon` edges are a plain chain.
    """

    def __init__(
        self,
        accepting: list[bool],
        edges: Callable[[int, int], Edges],
        hint: Callable[[int, int], ir.Node],
        horizon: int,
        budget: Budget,
        follow: ir.Node | None = None,
    ) -> None:
        self._accepting = accepting
        self._edges = cache(edges)
        self._hint = hint
        self._horizon = horizon
        self._budget = budget
        self._follow = follow
        self._exactly = cache(self._build_exactly)
        self._between = cache(self._build_between)

    def counted(self, least: int, most: int) -> ir.Node:
        return ir.sequence(self._hint(0, most), self._between(0, least, most, True))

    def _build_exactly(self, state: int, count: int) -> Edges:
        """The paths of `count` edges, by the state that they end in."""
        paths: dict[int, list[ir.Node]] = {}
        if count == 1:
            for label, target in self._edges(state, self._horizon):
                paths.setdefault(target, []).append(label)
        else:
            block = _largest_power(count - 1)
            for head, middle in self._exactly(state, block):
                for tail, target in self._exactly(middle, count - block):
                    paths.setdefault(target, []).append(ir.sequence(head, tail))
        self._budget.spend(sum(_RULE_STEPS + 3 * len(options) for options in paths.values()))
        hint = self._hint(state, self._horizon) if count == _RENEWAL else ir.EMPTY
        joined = [(ir.sequence(hint, ir.choice(*options)), end) for end, options in paths.items()]
        if count == 1 or count != _largest_power(count):
            return joined
        return [(ir.rule("block", path), end) for path, end in joined]

    def _build_between(self, state: int, least: int, most: int, is_last: bool) -> ir.Node:
        """`least` to `most` edges, then the end. Unless `is_last`, more would have been allowed."""
        self._budget.spend(_RULE_STEPS)
        stop = ir.EMPTY if self._accepting[state] and not least else ir.NOTHING
        if most == 0 or least > most:
            return stop
        reserved = self._horizon if is_last else 0
        is_near = is_last and most - reserved < (_RENEWAL if reserved else 0)
        if is_near:
            block, paths = 1, self._edges(state, most - 1)
        else:
            block = _largest_power(most - reserved)
            paths = self._exactly(state, block)
            stop = self._between(state, least, block - 1, False)
        options = [stop]
        for path, target in paths:
            left = most - block
            rest = self._between(target, max(least - block, 0), left, is_last)
            enters_chain = is_last and not is_near and left - reserved < _RENEWAL
            options.append(
                ir.sequence(path, self._hint(target, left) if enters_chain else ir.EMPTY, rest)
            )
        body = ir.choice(*options)
        return ir.rule("counted", body, self._follow) if is_near else body


def _largest_power(limit: int) -> int:
    return int(_RADIX ** ((limit.bit_length() - 1) // (_RADIX.bit_length() - 1)))


@lru_cache(1024)
def lower_repeat(node: ir.Repeat) -> ir.Node:
    """A counted repeat without counts. Engines unroll large ones, or refuse them."""
    item = node.item
    if isinstance(item, ir.Chars) and max(node.least, node.most or 0) <= HORIZON:
        # A chain of tail calls keeps the masks inside a run of digits static.
        tail = ir.repeat(item) if node.most is None else ir.EMPTY
        for _ in range((node.most or node.least) - node.least):
            tail = ir.rule("run", ir.optional(ir.sequence(item, tail)))
        return ir.sequence(*[item] * node.least, tail)
    item = ir.rule("item", item) if not isinstance(item, ir.Rule) else item
    counter = Counter([True], lambda *_: [(item, 0)], lambda *_: ir.EMPTY, 0, Budget(10**9))
    if node.most is None:
        return ir.sequence(counter.counted(node.least, node.least), ir.repeat(item))
    return counter.counted(node.least, node.most)
