"""Bounds how many edges a machine takes, with rules that grow as the bound's logarithm."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from xtml_grammar import ir
from xtml_grammar.limits import Budget

Edges = list[tuple[ir.Node, int]]
# Few tokens are longer than this.
HORIZON = 32
# A length that no output reaches.
ENDLESS = 2**30
# A block is built for one of these: the least number of edges that may still follow it.
# The first outlasts K3's longest token, of 256 characters, until the next hint.
_ROOMS = (272, HORIZON, 16, 8, 4, 0)
# A hint is given anew after this many edges: far from the bound, and near it.
_RENEWAL, _NEAR_RENEWAL = 16, 4
RULE_STEPS = 25
_MOST_REMEMBERED = 8192


class Counter:
    """`edges(state, room)` gives a state's edges where at least `room` more may follow them.

    `hint(state, room)` is put at the start, and then again before it can run out.
    """

    def __init__(
        self,
        accepting: list[bool],
        edges: Callable[[int, int], Edges],
        hint: Callable[[int, int], ir.Node] | None,
        budget: Budget,
    ) -> None:
        self._accepting = accepting
        self._edges = edges
        self._hint = hint
        self._budget = budget
        remembered = lru_cache(_MOST_REMEMBERED)
        self._exactly = remembered(self._build_exactly)
        self._within = remembered(self._build_within)
        self._up_to_bound = remembered(self._build_up_to_bound)

    def counted(self, least: int, most: int) -> ir.Node:
        if not self._hint:
            return self._within(0, least, most, 0)
        return ir.sequence(self._hint(0, most), self._up_to_bound(0, least, most))

    def _build_exactly(self, state: int, count: int, room: int) -> Edges:
        """The paths of `count` edges, by the state that they end in."""
        paths: dict[int, list[ir.Node]] = {}
        if count == 1:
            for label, target in self._edges(state, room):
                paths.setdefault(target, []).append(label)
        else:
            block = _largest_power(count - 1)
            for head, middle in self._exactly(state, block, room):
                for tail, target in self._exactly(middle, count - block, room):
                    paths.setdefault(target, []).append(ir.sequence(head, tail))
        self._budget.spend(sum(RULE_STEPS + 3 * len(options) for options in paths.values()))
        hint = self._hint(state, room) if self._hint and count == _RENEWAL else ir.EMPTY
        joined = [(ir.sequence(hint, ir.choice(*options)), end) for end, options in paths.items()]
        return [(_named(path) if count > 1 else path, end) for path, end in joined]

    def _build_within(self, state: int, least: int, most: int, room: int) -> ir.Node:
        """`least` to `most` edges, then the end."""
        if most == 0 or least > most:
            return ir.EMPTY if self._accepting[state] and not least else ir.NOTHING
        block = _largest_power(most)

        def rest(target: int) -> ir.Node:
            return self._within(target, max(least - block, 0), most - block, room)

        return self._either_side(state, least, block, room, rest)

    def _build_up_to_bound(self, state: int, least: int, most: int) -> ir.Node:
        """As `_within`, with blocks that know how much room follows them, and so give hints."""
        if most < _NEAR_RENEWAL:
            return self._within(state, least, most, 0)
        # The odd part goes first, so that different bounds soon share their rules.
        room = next(room for room in _ROOMS if most > room)
        block = (most - room) & -(most - room)
        block = block if room >= HORIZON else min(block, _NEAR_RENEWAL)
        left = most - block

        def rest(target: int) -> ir.Node:
            hint = self._hint(target, left) if self._hint and left <= HORIZON else ir.EMPTY
            return ir.sequence(hint, self._up_to_bound(target, max(least - block, 0), left))

        return self._either_side(state, least, block, room, rest)

    def _either_side(
        self, state: int, least: int, block: int, room: int, rest: Callable[[int], ir.Node]
    ) -> ir.Node:
        """End short of `block` edges, or take them all and go on."""
        self._budget.spend(RULE_STEPS)
        short = self._within(state, least, block - 1, room)
        paths = self._exactly(state, block, room)
        return _named(ir.choice(short, *(ir.sequence(path, rest(end)) for path, end in paths)))


def is_countable(states: tuple[ir.State, ...], most: int, steps: int) -> bool:
    """False where a Counter would surely need far more: it has a rule for each pair of states."""
    reached = [{target for _, target in state.edges} for state in states]
    for _ in range(most.bit_length() - 2):
        reached = [set().union(*(reached[middle] for middle in ends)) for ends in reached]
        if sum(map(len, reached)) * RULE_STEPS > 2 * steps:
            return False
    return True


def _named(node: ir.Node) -> ir.Node:
    return ir.rule("counted", node) if isinstance(node, ir.Choice | ir.Sequence) else node


def _largest_power(limit: int) -> int:
    return 1 << limit.bit_length() - 1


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
    item = item if isinstance(item, ir.Rule) else ir.rule("item", item)
    counter = Counter([True], lambda *_: [(item, 0)], None, Budget(10**9))
    if node.most is None:
        return ir.sequence(counter.counted(node.least, node.least), ir.repeat(item))
    return counter.counted(node.least, node.most)
