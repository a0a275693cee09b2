"""Minimal deterministic automata of regular languages, and machines in general.

`explore` numbers the states that a function of moves reaches, and keeps those that can finish.
`determinize` explores a language's derivatives, then merges the states that no continuation tells
apart. For `ac|bc`, the states after `a` and after `b` merge, which leaves three.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from xtml_grammar import charset, ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.derivatives import Position, Stepper

# Whether a state accepts, and its edges as pairs of a label and the next state's number.
type Row[Label] = tuple[bool, list[tuple[Label, int]]]
type Expand[Key, Label] = Callable[[Key], tuple[bool, Iterable[tuple[Label, Key]]]]

_SEARCH_STEPS = 5000


class Determinized(NamedTuple):
    # A Machine over Chars, NOTHING for an empty language, or None if it takes too many steps.
    machine: ir.Node | None
    steps: int


def explore[Key: Hashable, Label: Hashable](
    start: Key, expand: Expand[Key, Label], budget: Budget
) -> tuple[tuple[Label, ...], tuple[ir.State, ...]]:
    """The labels and states that lie on a path from `start` to an accepting state."""
    rows = _reach(start, expand, budget)
    return _numbered(rows, sorted(distances(rows)))


def _reach[Key: Hashable, Label](
    start: Key, expand: Expand[Key, Label], budget: Budget
) -> list[Row[Label]]:
    keys, numbers = [start], {start: 0}
    rows: list[Row[Label]] = []
    for key in keys:
        accepting, edges = expand(key)
        row = []
        for label, target in edges:
            number = numbers.get(target)
            if number is None:
                number = numbers[target] = len(keys)
                keys.append(target)
            row.append((label, number))
        budget.spend(3 + len(row))
        rows.append((accepting, row))
    return rows


def _numbered[Label: Hashable](
    rows: list[Row[Label]], kept: Iterable[int]
) -> tuple[tuple[Label, ...], tuple[ir.State, ...]]:
    """The `kept` states, renumbered, and the labels of the edges between them."""
    numbers = {state: number for number, state in enumerate(kept)}
    labels: dict[Label, int] = {}
    states = []
    for state in numbers:
        accepting, row = rows[state]
        edges = [(labels.setdefault(on, len(labels)), numbers[t]) for on, t in row if t in numbers]
        states.append(ir.State(accepting, tuple(edges)))
    return tuple(labels), tuple(states)


def build_machine[Key: Hashable](
    start: Key, expand: Expand[Key, ir.Node], budget: Budget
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


def determinize(language: ir.Node) -> Determinized:
    return _determinize(language, limits.MAX_AUTOMATON_STEPS)


def machine_of(language: ir.Node, budget: Budget) -> ir.Node:
    """The minimal automaton, or NOTHING. A small `budget` gives up sooner than `determinize`."""
    machine, steps = _determinize(language, min(budget.steps, limits.MAX_AUTOMATON_STEPS))
    budget.spend_once(language, steps)
    if machine is None:
        raise TooComplex
    return machine


@bounded(512)
def _determinize(language: ir.Node, steps: int) -> Determinized:
    budget = Budget(steps)
    try:
        stepper = Stepper(language, budget)
        rows = _reach(stepper.start, stepper.advance, budget)
        live = distances(rows)
        if not live:
            return Determinized(ir.NOTHING, budget.spent)
        block = _equivalent_states(rows, live)
        representative = {block[state]: state for state in live}

        def expand(number: int) -> Row[int]:
            accepting, edges = rows[representative[number]]
            merged: dict[int, int] = {}
            for mask, target in edges:
                if target in live:
                    merged[block[target]] = merged.get(block[target], 0) | mask
            return accepting, sorted(zip(merged.values(), merged, strict=True))

        minimal = _reach(block[0], expand, budget)
        masks, states = _numbered(minimal, range(len(minimal)))
        budget.spend(len(masks) * len(stepper.atoms) // 16)
    except (TooComplex, RecursionError):
        return Determinized(None, steps)
    labels = tuple(ir.Chars(stepper.atoms.ranges(mask)) for mask in masks)
    return Determinized(ir.Machine(labels, states), budget.spent)


def _equivalent_states(rows: list[Row[int]], live: Iterable[int]) -> list[int]:
    """Each live state's block, by Hopcroft's refinement with all characters handled at once."""
    incoming: list[list[tuple[int, int]]] = [[] for _ in rows]
    for source, (_, edges) in enumerate(rows):
        for mask, target in edges:
            incoming[target].append((source, mask))
    block = [int(accepting) for accepting, _ in rows]
    members = [{state for state in live if block[state] == side} for side in (0, 1)]
    pending = [0, 1]
    while pending:
        leading_in: dict[int, int] = {}
        for target in members[pending.pop()]:
            for source, mask in incoming[target]:
                if len(members[block[source]]) > 1:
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


def shortest_string(language: ir.Node, budget: Budget, steps: int = _SEARCH_STEPS) -> str | None:
    """A shortest string of `language`, if `steps` find one. It builds no automaton."""
    search = Budget(steps)
    try:
        return _search(Stepper(language, search))
    except (TooComplex, RecursionError):
        return None
    finally:
        budget.spend(search.spent)


def _search(stepper: Stepper) -> str | None:
    # For each state, the state and the mask that first led to it.
    sources: dict[Position, tuple[Position, int]] = {}
    queue = [stepper.start]
    for state in queue:
        accepting, edges = stepper.advance(state)
        if accepting:
            masks = []
            while state != stepper.start:
                state, mask = sources[state]
                masks.append(mask)
            characters = {mask: _readable(stepper.atoms.ranges(mask)) for mask in set(masks)}
            return "".join(characters[mask] for mask in reversed(masks))
        for mask, after in edges:
            if after not in sources:
                sources[after] = state, mask
                queue.append(after)
    return None


def _readable(ranges: Charset) -> str:
    """Prefers a character from "0" on, since those before it include some that JSON escapes."""
    return chr((charset.intersect(ranges, ((ord("0"), charset.LAST),)) or ranges)[0][0])


def next_state(machine: ir.Machine, state: int, character: str) -> int | None:
    """Where a character leads in a machine that `determinize` built."""
    for number, target in machine.states[state].edges:
        label = machine.labels[number]
        if isinstance(label, ir.Chars) and charset.contains(label.ranges, character):
            return target
    return None


def started_at(machine: ir.Machine, start: int, budget: Budget) -> ir.Node:
    """The machine for what may follow one of its states."""

    def expand(state: int) -> tuple[bool, list[tuple[ir.Node, int]]]:
        accepting, edges = machine.states[state]
        return accepting, [(machine.labels[label], target) for label, target in edges]

    return build_machine(start, expand, budget)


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
