"""An object's members in the order of its schema, as plain sequences.

The first required member settles where the commas go. With `a` and `c` optional, `a, b, c` becomes
`(a ",")? b ("," c)?`. Keys that the schema does not name come last.
"""

from __future__ import annotations

from collections.abc import Iterator

from xtml_grammar import ir
from xtml_grammar.limits import Budget
from xtml_grammar.regular.automaton import build_machine


def in_order(members: list[ir.Member], separator: ir.Node) -> ir.Node:
    slots = [(_written(member), member.required) for member in members if not member.repeats]
    if (other := _any_other(members)) is not ir.NOTHING:
        slots.append((ir.sequence(other, ir.repeat(ir.sequence(separator, other))), False))
    nodes = [node for node, _ in slots]
    later = [ir.repeat(ir.sequence(separator, node), int(required), 1) for node, required in slots]

    def at_least_one(start: int, end: int) -> ir.Node:
        """Halving keeps this small: the first member is in the left half, or else in the right."""
        if end - start == 1:
            return nodes[start]
        middle = (start + end) // 2
        from_left = ir.sequence(at_least_one(start, middle), *later[middle:end])
        return ir.choice(from_left, at_least_one(middle, end))

    first = next((n for n, (_, required) in enumerate(slots) if required), None)
    if first is None:
        return ir.optional(at_least_one(0, len(slots)))
    earlier = (ir.optional(ir.sequence(node, separator)) for node in nodes[:first])
    return ir.sequence(*earlier, nodes[first], *later[first + 1 :])


def counted_in_order(
    members: list[ir.Member], separator: ir.Node, least: int, most: int | None, budget: Budget
) -> ir.Node:
    """The same with `least` to `most` members. A state is the next position, and the count."""
    single = [member for member in members if not member.repeats]
    nodes, other = list(map(_written, single)), _any_other(members)
    last_required = max((n for n, member in enumerate(single) if member.required), default=-1)

    def choices(position: int) -> Iterator[tuple[ir.Node, int]]:
        for n in range(position, len(single)):
            yield nodes[n], n + 1
            if single[n].required:
                return
        yield other, len(single)

    def expand(state: tuple[int, int]) -> tuple[bool, list[tuple[ir.Node, tuple[int, int]]]]:
        position, count = state
        before = separator if count else ir.EMPTY
        counted = min(count + 1, most or max(least, 1))
        edges = [(ir.sequence(before, node), (after, counted)) for node, after in choices(position)]
        return position > last_required and count >= least, [] if count == most else edges

    return build_machine((0, 0), expand, budget)


def _written(member: ir.Member) -> ir.Node:
    return ir.rule("member", ir.sequence(member.key, member.value))


def _any_other(members: list[ir.Member]) -> ir.Node:
    return ir.choice(*(_written(member) for member in members if member.repeats))
