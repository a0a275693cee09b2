"""Minimal deterministic automata of regular languages, and machines in general.

`explore` numbers the states that a function of moves reaches, and keeps those that can finish.
`determinize` explores a language's derivatives, then merges the states that no continuation tells
apart. For `ac|bc`, the states after `a` and after `b` merge, which leaves three.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.derivatives import Stepper


class Automaton(NamedTuple):
    # A Machine over Chars, NOTHING for an empty language, or None if it takes too many steps.
    machine: ir.Node | None
    steps: int


def explore[Key: Hashable, Label: Hashable](
    start: Key, expand: Callable[[Key], tuple[bool, Iterable[tuple[Label, Key]]]], budget: Budget
) -> tuple[tuple[Label, ...], tuple[ir.State, ...]]:
    """The labels and states that lie on a path from `start` to an accepting state."""
    keys, numbers = [start], {start: 0}
    rows: list[tuple[bool, list[tuple[Label, int]]]] = []
    for key in keys:
        accepting, edges = expand(key)
        row = []
        for label, target in edges:
            if numbers.setdefault(target, len(keys)) == len(keys):
                keys.append(target)
            row.append((label, numbers[target]))
        budget.spend(3 + len(row))
        rows.append((accepting, row))
    live = {state: n for n, state in enumerate(sorted(distances(rows)))}
    labels: dict[Label, int] = {}
    states = []
    for state in live:
        accepting, row = rows[state]
        kept = ((labels.setdefault(label, len(labels)), live[t]) for label, t in row if t in live)
        states.append(ir.State(accepting, tuple(kept)))
    return tuple(labels), tuple(states)


def build_machine[Key: Hashable](
    start: Key, expand: Callable[[Key], tuple[bool, Iterable[tuple[ir.Node, Key]]]], budget: Budget
) -> ir.Node:
    def possible(key: Key) -> tuple[bool, list[tuple[ir.Node, Key]]]:
        accepting, edges = expand(key)
        return accepting, [edge for edge in edges if edge[0] is not ir.NOTHING]

    labels, states = explore(start, possible, budget)
    return ir.Machine(labels, states) if states else ir.NOTHING


def distances(states: Sequence[tuple[bool, Sequence[tuple[object, int]]]]) -> dict[int, int]:
    """The fewest edges to an accepting state, for each state that can reach one."""
    sources: list[list[int]] = [[] for _ in states]
    for state, (_, edges) in enumerate(states):
        for _, target in edges:
            sources[target].append(state)
    queue = [state for state, (accepting, _) in enumerate(states) if accepting]
    found = dict.fromkeys(queue, 0)
    for state in queue:
        for source in sources[state]:
            if source not in found:
                found[source] = found[state] + 1
                queue.append(source)
    return found


@bounded(512)
def determinize(language: ir.Node) -> Automaton:
    budget = Budget(limits.MAX_AUTOMATON_STEPS)
    try:
        stepper = Stepper(language, budget)
        masks, states = explore(stepper.start, stepper.advance, budget)
        if not states:
            return Automaton(ir.NOTHING, budget.spent)
        block = _equivalent_states(masks, states)
        representative = {block[state]: state for state in range(len(states))}

        def expand(number: int) -> tuple[bool, list[tuple[int, int]]]:
            accepting, edges = states[representative[number]]
            merged: dict[int, int] = {}
            for label, target in edges:
                merged[block[target]] = merged.get(block[target], 0) | masks[label]
            return accepting, sorted((mask, target) for target, mask in merged.items())

        merged_masks, minimal = explore(block[0], expand, budget)
        budget.spend(len(merged_masks) * len(stepper.atoms) // 16)
    except (TooComplex, RecursionError):
        return Automaton(None, budget.steps)
    labels = tuple(ir.Chars(stepper.atoms.ranges(mask)) for mask in merged_masks)
    return Automaton(ir.Machine(labels, minimal), budget.spent)


def machine_of(language: ir.Node, budget: Budget) -> ir.Node:
    """The minimal automaton, or NOTHING."""
    machine, steps = determinize(language)
    budget.spend_once(language, steps)
    if machine is None:
        raise TooComplex
    return machine


def _equivalent_states(masks: tuple[int, ...], states: tuple[ir.State, ...]) -> list[int]:
    """Hopcroft's refinement, with all of a block's incoming characters handled at once."""
    incoming: list[list[tuple[int, int]]] = [[] for _ in states]
    for source, (_, edges) in enumerate(states):
        for label, target in edges:
            incoming[target].append((source, masks[label]))
    block = [int(state.accepting) for state in states]
    members = [{s for s, number in enumerate(block) if number == side} for side in (0, 1)]
    pending = [0, 1]
    while pending:
        leading_in: dict[int, int] = {}
        for target in members[pending.pop()]:
            for source, mask in incoming[target]:
                leading_in[source] = leading_in.get(source, 0) | mask
        groups: dict[tuple[int, int], set[int]] = {}
        for source, mask in leading_in.items():
            groups.setdefault((block[source], mask), set()).add(source)
        for group in groups.values():
            number = block[next(iter(group))]
            if len(group) < len(members[number]):
                members[number] -= group
                if len(group) > len(members[number]):
                    group, members[number] = members[number], group
                for state in group:
                    block[state] = len(members)
                pending.append(len(members))
                members.append(group)
    return block


def has_length(machine: ir.Machine, least: int, most: int | None, budget: Budget) -> bool:
    """Whether the machine accepts some string of `least` to `most` edges."""
    current = frozenset([0])
    seen: dict[frozenset[int], int] = {}
    length = 0
    while length < least:
        if current in seen:  # the sets repeat from here on, so skip all whole cycles
            length = least - (least - length) % (length - seen[current])
            seen = {}
            continue
        seen[current] = length
        budget.spend(2 + len(current))
        current = frozenset(t for state in current for _, t in machine.states[state].edges)
        length += 1
    remaining = distances(machine.states)
    return any(most is None or least + remaining[state] <= most for state in current)
