"""Lowers members in any order into a machine whose states are the subsets seen so far.

With `a` required and `b` optional, the states are {}, {a}, {b} and {a, b}, and those with `a`
accept. Subsets double with each member, so an emitter gives a *width*: the most members to track.
Past it, only the required ones are tracked, and the others are *loose*: they may repeat. If even
the required ones are too many, they keep schema order or sorted order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.pipeline import Lowered
from xtml_grammar.regular.automaton import explore
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss

REPEATS = Loss(
    "properties", "there are too many to track, so an optional one may repeat", ADMITS, "may_repeat"
)
DECLARED_ONLY = Loss(
    "additionalProperties", "undeclared keys take too many states", BLOCKS, "too_many_states"
)
_ORDERED = Loss(
    "required",
    "there are too many to track, so they keep schema or sorted order",
    BLOCKS,
    "fixed_order",
)
# Optional members are tracked only among this many, whatever the width.
_MOST_WITH_OPTIONAL = 6
_LOOSE = -1
_COUNTING_STEPS = 40_000


class _Signature(NamedTuple):
    """All that the machine's states depend on, so objects with one signature share them."""

    required: tuple[bool, ...]
    orders: tuple[tuple[int, ...], ...]
    has_loose: bool
    least: int
    most: int | None


class Tracking(NamedTuple):
    # The positions of the members that come at most once, required ones first.
    positions: list[int]
    # Any one of the others.
    loose: ir.Node
    losses: tuple[Loss, ...]


def any_one(members: list[ir.Member]) -> ir.Node:
    return ir.rule("member", ir.choice(*(ir.sequence(m.key, m.value) for m in members)))


def uncounted(least: int, most: int | None) -> tuple[Loss, ...]:
    """What is lost when the members are not counted."""
    keywords = ["minProperties"] * bool(least) + ["maxProperties"] * (most is not None)
    reason = "takes too many states to count"
    return tuple(Loss(keyword, reason, ADMITS, "too_many_states") for keyword in keywords)


def declared_only(node: ir.Members) -> ir.Members:
    """The members without undeclared keys, since telling those apart takes an automaton."""
    if len(node.members) == 1:
        return node
    kept = tuple(m._replace(key=ir.NOTHING) if m.repeats else m for m in node.members)
    return ir.Members(kept, node.separator, node.least, node.most, node.sorted_order)


def tracking(members: tuple[ir.Member, ...], width: int) -> Tracking:
    required = [i for i, member in enumerate(members) if member.required]
    optional = [i for i, member in enumerate(members) if not (member.required or member.repeats)]
    is_wide = len(required) + len(optional) > min(width, _MOST_WITH_OPTIONAL)
    loose = [member for member in members if member.repeats or (is_wide and not member.required)]
    losses = (REPEATS,) if is_wide and optional else ()
    return Tracking(required if is_wide else required + optional, any_one(loose), losses)


def lower_members(node: ir.Members, width: int) -> Lowered:
    """Before: `a` and `b` in any order. After: a machine for `a , b | b , a`.

    Its steps are the machine's states.
    """
    members, separator = node.members, node.separator
    positions, loose, losses = tracking(members, width)
    slots = {position: slot for slot, position in enumerate(positions)}
    further = ir.sequence(separator, loose)
    if not slots:
        more = ir.repeat(further, max(node.least - 1, 0), node.most and node.most - 1)
        some = ir.sequence(loose, more)
        return Lowered(some if node.least else ir.optional(some), losses)
    orders: tuple[tuple[int, ...], ...] = ()
    if len(slots) > width:
        losses += (_ORDERED,)
        by_key = tuple(slots[position] for position in node.sorted_order if position in slots)
        orders = tuple(dict.fromkeys((tuple(slots.values()), by_key)))
    required = tuple(members[position].required for position in positions)
    signature = _Signature(required, orders, loose is not ir.NOTHING, node.least, node.most)
    machine = _machine(signature)
    if machine is None:
        losses += uncounted(node.least, node.most)
        signature = signature._replace(least=0, most=None)
        machine = _machine(signature)
    assert machine
    moves, states = machine
    trailing = ir.EMPTY if signature.least or signature.most is not None else ir.repeat(further)
    # A member in a fixed order stands in two places at most, which is not worth a rule.
    pairs = [ir.sequence(*members[position][:2]) for position in positions]
    named = [pair if orders else ir.rule("member", pair) for pair in pairs] + [loose]
    labels = (
        ir.sequence(separator if later else ir.EMPTY, named[s], trailing) for s, later in moves
    )
    return Lowered(ir.Machine(tuple(labels), states) if states else ir.NOTHING, losses, len(states))


# The members seen (a subset, or a place in a fixed order), which order that is, and their count.
type _State = tuple[int, int, int]


@bounded(256)
def _machine(
    signature: _Signature,
) -> tuple[tuple[tuple[int, bool], ...], tuple[ir.State, ...]] | None:
    """Each label is a member's slot, and whether another member came before it."""
    required, orders, has_loose, least, most = signature
    is_counted = least > 0 or most is not None
    needed = sum(1 << slot for slot, is_required in enumerate(required) if is_required)

    def moves(seen: int, order: int) -> Iterator[tuple[int, int, int]]:
        if not orders:
            yield from ((s, seen | 1 << s, 0) for s in range(len(required)) if not seen >> s & 1)
        elif seen < len(required):
            for chosen in range(len(orders)) if seen == 0 else (order,):
                yield orders[chosen][seen], seen + 1, chosen

    def expand(state: _State) -> tuple[bool, list[tuple[tuple[int, bool], _State]]]:
        seen, order, count = state
        is_complete = seen == len(required) if orders else seen & needed == needed
        options = list(moves(seen, order))
        # Without a count, each label ends in a loop of loose members. A loose member then needs an
        # edge only at the start, which keeps the machine free of cycles.
        options += [(_LOOSE, seen, order)] if has_loose and (is_counted or not count) else []
        after = min(count + 1, most or max(least, 1))
        edges = [((slot, count > 0), (more, chosen, after)) for slot, more, chosen in options]
        return is_complete and count >= least, [] if count == most else edges

    try:
        return explore((0, 0, 0), expand, Budget(_COUNTING_STEPS if is_counted else 10**9))
    except TooComplex:
        return None
