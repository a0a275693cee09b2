"""Bounds how many edges a machine takes, with rules that grow as the bound's logarithm.

A *block* is a rule for exactly 1, 2, 4, ... edges from one state to another, made of two halves.
A path of at most 13 edges either ends short of 8, or takes a block of 8 and then at most 5 more:

    up_to_13 ::= up_to_7 | block_8 up_to_5
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.pipeline import COUNTING_STEPS

type Edges = list[tuple[ir.Node, int]]
# A length that no output reaches.
ENDLESS = 2**30
_RULE_STEPS = 25
_LONGEST_CHAIN = 32


class Counter:
    """`edges(state)` gives a state's edges, and `lead(state, count)` is put before each block."""

    def __init__(
        self,
        accepting: list[bool],
        edges: Callable[[int], Edges],
        lead: Callable[[int, int], ir.Node] = lambda *_: ir.EMPTY,
    ) -> None:
        self._accepting = accepting
        self._edges = edges
        self._lead = lead
        self._blocks = bounded(8192)(self._build_blocks)
        self.within = bounded(8192)(self._build_within)
        self.growing = bounded(8192)(self._build_growing)

    def _build_blocks(self, state: int, count: int) -> Edges:
        """The paths of `count` edges, by the state that they end in."""
        paths: dict[int, list[ir.Node]] = {}
        if count == 1:
            for label, target in self._edges(state):
                paths.setdefault(target, []).append(label)
        else:
            for head, middle in self._blocks(state, count // 2):
                for tail, target in self._blocks(middle, count // 2):
                    paths.setdefault(target, []).append(ir.sequence(head, tail))
        lead = self._lead(state, count)
        joined = [(ir.sequence(lead, ir.choice(*options)), end) for end, options in paths.items()]
        return [(_named(path) if count > 1 else path, end) for path, end in joined]

    def _build_within(self, state: int, least: int, most: int) -> ir.Node:
        """`least` to `most` edges, then the end."""
        if most == 0 or least > most:
            return ir.EMPTY if self._accepting[state] and not least else ir.NOTHING
        block = 1 << (most.bit_length() - 1)
        return self.around_block(state, least, most, block, self.within)

    def _build_growing(self, state: int, least: int, most: int, block: int = 8) -> ir.Node:
        """As `within`, with the small blocks first.

        A parser keeps one guess for each state that an open block may have in its middle, so it
        should open a large block only in a long text.
        """
        if most < 2 * block:
            return self.within(state, least, most)
        return self.around_block(state, least, most, block, partial(self.growing, block=2 * block))

    def around_block(
        self, state: int, least: int, most: int, block: int, rest: Callable[..., ir.Node]
    ) -> ir.Node:
        """End short of `block` edges, or take them and go on with `rest(state, least, most)`."""
        left = max(least - block, 0), most - block
        whole = (ir.sequence(path, rest(end, *left)) for path, end in self._blocks(state, block))
        return _named(ir.choice(self.within(state, least, block - 1), *whole))


def spend_on_counting(
    states: tuple[ir.State, ...], bounds: tuple[int, int | None], budget: Budget, copies: int = 1
) -> tuple[int, int]:
    """Pays for `copies` Counters in advance, and returns the bounds to count to."""
    least, most = bounds
    most = max(ENDLESS, 2 * least) if most is None else most
    # A state has a block of each size for each state that it reaches, with one path per middle.
    reached, steps = [{target for _, target in state.edges} for state in states], 0
    for power in range(most.bit_length()):
        paths = sum(len(reached[middle]) for ends in reached for middle in ends)
        rules = sum(map(len, reached)) + 2 * len(states)
        steps += (_RULE_STEPS * rules + 3 * paths) * (copies if power < 4 else 1)
        if steps > COUNTING_STEPS:
            raise TooComplex
        reached = [set().union(*(reached[middle] for middle in ends)) for ends in reached]
    budget.spend(steps)
    return least, most


def _named(node: ir.Node) -> ir.Node:
    return ir.rule("counted", node) if isinstance(node, ir.Choice | ir.Sequence) else node


def lower_repeat(node: ir.Repeat) -> ir.Node:
    """Rewrites a counted repeat without counts, which engines unroll or refuse.

    Before: `item{0,3}`. After: `(item)? | two (item)?`, with `two ::= item item`.
    """
    item = node.item
    if node.most is not None and node.most >= node.least + ENDLESS:
        return ir.repeat(item, node.least)
    if isinstance(item, ir.Chars) and max(node.least, node.most or 0) <= _LONGEST_CHAIN:
        # A short run of one class, such as digits, is a chain: engines have its masks ready.
        tail = ir.repeat(item) if node.most is None else ir.EMPTY
        for _ in range((node.most or node.least) - node.least):
            tail = ir.rule("run", ir.optional(ir.sequence(item, tail)))
        return ir.sequence(*[item] * node.least, tail)
    item = item if isinstance(item, ir.Rule) else ir.rule("item", item)
    counted = Counter([True], lambda _: [(item, 0)]).within(0, node.least, node.most or node.least)
    return ir.sequence(counted, ir.repeat(item) if node.most is None else ir.EMPTY)
