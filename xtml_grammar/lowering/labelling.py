"""Turns a guarded automaton into rules.

Where it is affordable, each state carries its own character class, so its mask is ready at compile
time. Otherwise all states call shared one-character rules, which compile at once but leave every
longer token to be checked at each step. Hints then tell the engine which tokens need no check.
"""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.characters import character
from xtml_grammar.lowering.counting import ENDLESS, Counter, Edges
from xtml_grammar.lowering.free_text import free_text
from xtml_grammar.lowering.guarding import Guarded, Move
from xtml_grammar.lowering.hints import Hints
from xtml_grammar.lowering.onward import into_free_text
from xtml_grammar.lowering.spelling import after_text
from xtml_grammar.regular.automaton import build_machine


class Labelling:
    def __init__(
        self,
        guarded: Guarded,
        encoding: ir.Encoding,
        format: Format,
        is_static: bool,
        slack: int | None,
    ) -> None:
        self._moves, self._states, _ = guarded
        self._follow = after_text(encoding, format)
        raws = [() if move.frees else move.raw for move in guarded.moves]
        self._hints = None if is_static else Hints(raws, guarded.states, format, slack)
        self._labels = [self._split(move, encoding, format) for move in guarded.moves]

    def _split(self, move: Move, encoding: ir.Encoding, format: Format) -> tuple[ir.Node, ir.Node]:
        """A move's usual characters, which a running hint outlives, and its others."""
        raw, escapes, frees = move
        if frees:
            onward = ir.sequence(character(escapes), free_text(encoding, format).any)
            return into_free_text(raw, encoding, format), onward
        if not self._hints:
            return ir.chars(raw), character(escapes)
        usual = charset.intersect(raw, self._hints.covered)
        others = ir.choice(ir.chars(charset.subtract(raw, usual)), escapes)
        return character(ir.chars(usual)), character(others)

    def _hint(self, state: int, room: int) -> ir.Node:
        return self._hints.at(state, room) if self._hints else ir.EMPTY

    def _edges(self, state: int, room: int) -> Edges:
        edges = []
        for label, target in self._states[state].edges:
            usual, others = self._labels[label]
            move = self._moves[label]
            if self._hints and usual is ir.NOTHING and not move.frees:
                led = self._hints.led(move.raw, target, room)
                others = ir.choice(led, character(move.escapes)) if led else others
            renewal = self._hint(target, room)
            if self._hints and self._hints.outlasts(target, state):
                usual = ir.sequence(usual, renewal)
            edges += [(usual, target), (ir.sequence(others, renewal), target)]
        return [edge for edge in edges if edge[0] is not ir.NOTHING]

    def counter(self, budget: Budget) -> Counter:
        accepting = [state.accepting for state in self._states]
        hint = self._hint if self._hints and self._hints.covered else None
        return Counter(accepting, self._edges, hint, budget)

    def machine(self, budget: Budget) -> ir.Node:
        def expand(state: int) -> tuple[bool, Edges]:
            budget.spend(20)
            return self._states[state].accepting, self._edges(state, ENDLESS)

        machine = ir.Rule("pattern", build_machine(0, expand, budget), self._follow)
        return ir.sequence(self._hint(0, ENDLESS), machine)
