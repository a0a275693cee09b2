"""Turns a language's automaton into one over written characters, in which no marker begins."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.cost import scan_cost
from xtml_grammar.lowering.spelling import spell
from xtml_grammar.regular.automaton import explore
from xtml_grammar.relaxation import BLOCKS, Loss


class Move(NamedTuple):
    """One character: written raw, or through an escape. With `frees`, any text may follow it."""

    raw: Charset
    escapes: ir.Node
    frees: bool = False

    @property
    def cost(self) -> float:
        return 0 if self.frees else scan_cost(self.raw)


class Guarded(NamedTuple):
    """A language's automaton over written characters, which never lets a marker begin."""

    moves: tuple[Move, ...]
    states: tuple[ir.State, ...]
    losses: tuple[Loss, ...]

    @property
    def cost(self) -> float:
        costs = [move.cost for move in self.moves]
        return sum(costs[label] for state in self.states for label, _ in state.edges)


def opening_loss(role: str, format: Format) -> Loss:
    reason = f"a string that it constrains can't hold {format.markers.open[:2]} unescaped"
    return Loss(role, reason, BLOCKS)


def guard(
    machine: ir.Machine, encoding: ir.Encoding, format: Format, frees: bool, budget: Budget
) -> Guarded:
    """If `frees`, a state that accepts all further text is left for the shared free-text rule."""
    first, second = map(charset.of, format.markers.open[:2])
    classes = [label.ranges for label in machine.labels if isinstance(label, ir.Chars)]
    is_sink = [
        frees
        and accepting
        and [(classes[label], t) for label, t in edges] == [(charset.ALL, number)]
        for number, (accepting, edges) in enumerate(machine.states)
    ]
    losses: tuple[Loss, ...] = ()

    def takes_second(state: int) -> bool:
        return any(
            charset.covers(classes[label], second) for label, _ in machine.states[state].edges
        )

    def expand(key: tuple[int, bool]) -> tuple[bool, list[tuple[Move, tuple[int, bool]]]]:
        nonlocal losses
        state, opened = key
        if state < 0:
            return True, []
        edges = []
        for label, target in machine.states[state].edges:
            budget.spend(4 + len(classes[label]) // 4)
            raw, escapes = spell(classes[label], encoding, format)
            if opened and charset.covers(raw, second):
                raw = charset.subtract(raw, second)
                losses = (opening_loss("pattern", format),)
            if is_sink[target]:
                edges.append((Move(raw, escapes, True), (-1, False)))
                continue
            if charset.covers(raw, first) and takes_second(target):
                raw = charset.subtract(raw, first)
                edges.append((Move(first, ir.NOTHING), (target, True)))
            if raw or escapes is not ir.NOTHING:
                edges.append((Move(raw, escapes), (target, False)))
        return machine.states[state].accepting, edges

    moves, states = explore((0, False), expand, budget)
    return Guarded(moves, states, losses)
