"""Lowers a Text into rules, in the cheapest form that enforces it.

Where it is affordable, each state carries its own character class, so its mask is ready at compile
time. Otherwise all states call shared one-character rules, which compile at once but leave every
longer token to be checked at each step. Hints then tell the engine which tokens need no check.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.cost import expression_scan_cost, scan_cost
from xtml_grammar.lowering.counting import (
    ENDLESS,
    HORIZON,
    RULE_STEPS,
    Counter,
    Edges,
    is_countable,
)
from xtml_grammar.lowering.free_text import at_least, character, free_text, into_free_text
from xtml_grammar.lowering.hints import Hints
from xtml_grammar.lowering.loops import without_pair
from xtml_grammar.lowering.pieces import expression_rules
from xtml_grammar.lowering.spelling import after_text, encode, spell
from xtml_grammar.regular import charset
from xtml_grammar.regular.automaton import build_machine, explore, machine_of
from xtml_grammar.regular.charset import Charset
from xtml_grammar.regular.measure import measure
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss

# Milliseconds of scanning that one text may cause: in all, and through counted repeats.
_EXPRESSION_MS, _COUNTED_MS = 150, 40
_SHORT_REPEAT, _LONGEST_REPEAT = 12, 128
_MOST_POSITIONS = 1000
_COUNTING_STEPS = 60_000
_RULES_PER_BIT = 12
# A millisecond in the engine counts as this many steps of the budget.
_STEPS_PER_MS = 100


class Lowered(NamedTuple):
    node: ir.Node
    losses: tuple[Loss, ...] = ()
    steps: int = 0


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


def loosenings(text: ir.Text) -> list[tuple[ir.Text, tuple[Loss, ...]]]:
    """`text`, then ever wider texts to try in its place. The last is free."""
    reason = "needs too large an automaton beside the string's other keywords"
    steps: list[tuple[ir.Text, tuple[Loss, ...]]] = [(text, ())]
    language, least = text.language, text.least
    for role in ("maxLength", "minLength", "pattern"):
        least = min(least, 1) if role == "minLength" else least
        language = ir.ANY_TEXT if role == "pattern" else language
        wider = ir.Text(language, least, None, text.encoding)
        if wider is not steps[-1][0]:
            steps.append((wider, (*steps[-1][1], Loss(role, reason, ADMITS))))
    return steps


@lru_cache(512)
def lower_text(text: ir.Text, format: Format) -> Lowered:
    spent = 0
    for attempt, losses in loosenings(text):
        budget = Budget(MAX_AUTOMATON_STEPS + _COUNTING_STEPS)
        try:
            node, more, milliseconds = _lower(attempt, format, budget)
        except TooComplex:
            spent += min(budget.spent, budget.steps)
            continue
        spent += budget.spent + int(milliseconds * _STEPS_PER_MS)
        return Lowered(node, losses + more, spent)
    raise AssertionError("free text always lowers")


def _lower(
    text: ir.Text, format: Format, budget: Budget
) -> tuple[ir.Node, tuple[Loss, ...], float]:
    """The rules, what they lose, and the milliseconds that xgrammar will scan for them."""
    encoding = text.encoding
    if text.is_free:
        free = free_text(encoding, format)
        return free.some if text.least else free.any, (), 0
    if text.language is ir.ANY_TEXT:
        return _lower_lengths(text, format, budget)
    if _is_expression(text) and (found := _expression(text, format)):
        return found
    guarded, bounds = _automaton(text, format, budget)
    if bounds and not is_countable(guarded.states, bounds[1], _COUNTING_STEPS):
        raise TooComplex
    limit = _EXPRESSION_MS if len(guarded.states) <= 2 * _SHORT_REPEAT else _COUNTED_MS
    is_static = not bounds and guarded.cost <= limit
    rules = _Rules(guarded, encoding, format, is_static, bounds and bounds[1] - bounds[0])
    node = rules.counted(*bounds, budget) if bounds else rules.machine(budget)
    if node is ir.NOTHING:
        raise TooComplex
    return node, guarded.losses, guarded.cost if is_static else sum(m.cost for m in guarded.moves)


def _lower_lengths(
    text: ir.Text, format: Format, budget: Budget
) -> tuple[ir.Node, tuple[Loss, ...], float]:
    """Text with bounds alone. All of these share their rules, and so the work."""
    least, most = text.least, text.most
    role = "minLength" if most is None else "maxLength"
    losses = () if most in (0, 1) else (_opening_loss(role, format),)
    if most is None and least <= _LONGEST_REPEAT:
        budget.spend(2 * RULE_STEPS * least)
        return at_least(least, text.encoding, format), losses, 0
    most = _upper_bound(text)
    budget.spend(_RULES_PER_BIT * RULE_STEPS * (least.bit_length() + most.bit_length()))
    return _any_text_counter(text.encoding, format).counted(least, most), losses, 0


@lru_cache(16)
def _any_text_counter(encoding: ir.Encoding, format: Format) -> Counter:
    unlimited = Budget(sys.maxsize)
    machine = machine_of(ir.ANY_TEXT, unlimited)
    assert isinstance(machine, ir.Machine)
    guarded = guard(machine, encoding, format, False, unlimited)
    return _Rules(guarded, encoding, format, False, ENDLESS).counter(unlimited)


def _upper_bound(text: ir.Text) -> int:
    return max(ENDLESS, 2 * text.least) if text.most is None else text.most


def _opening_loss(role: str, format: Format) -> Loss:
    reason = f"a string that it constrains can't hold {format.markers.open[:2]} unescaped"
    return Loss(role, reason, BLOCKS)


def _automaton(
    text: ir.Text, format: Format, budget: Budget
) -> tuple[Guarded, tuple[int, int] | None]:
    """The text's automaton, and the length bounds that were too dear to build into it."""

    def guarded(language: ir.Node, frees: bool) -> Guarded:
        machine = machine_of(language, budget)
        if not isinstance(machine, ir.Machine):
            raise TooComplex
        return guard(machine, text.encoding, format, frees, budget)

    least, most = text.least, text.most
    if most is not None or least > HORIZON:
        unbounded = guarded(text.language, False)
        if most is None or most > 2 * HORIZON or unbounded.cost * most > _COUNTED_MS:
            return unbounded, (least, _upper_bound(text))
    return guarded(ir.intersection(text.language, ir.repeat(ir.ANY_CHAR, least, most)), True), None


def _affordable_cost(language: ir.Node) -> float:
    counts = (max(n.least, n.most or 0) for n in ir.walk(language) if type(n) is ir.Repeat)
    longest = max(counts, default=0)
    return (
        -1
        if longest > _LONGEST_REPEAT
        else _COUNTED_MS
        if longest > _SHORT_REPEAT
        else _EXPRESSION_MS
    )


def _is_expression(text: ir.Text) -> bool:
    """Whether the text is a small, plain expression and no more."""
    facts = measure(text.language)
    if not facts or facts.size > _MOST_POSITIONS or text.least or text.most is not None:
        return False
    loops = (measure(n.item) for n in ir.walk(text.language) if type(n) is ir.Repeat)
    # To llama.cpp, a loop that may consume nothing is left recursion.
    return not any(loop and not loop.shortest for loop in loops)


def is_harmless_expression(text: ir.Text, format: Format) -> bool:
    """Whether the text's own expression enforces it, and can't begin a marker."""
    return _is_expression(text) and not _may_open(text.language, format)


def _may_open(language: ir.Node, format: Format) -> bool:
    facts = measure(language)
    return not facts or facts.may_hold(format.markers.open[:2])


def _expression(text: ir.Text, format: Format) -> tuple[ir.Node, tuple[Loss, ...], float] | None:
    language, cost = text.language, expression_scan_cost(text.language)
    if cost > _affordable_cost(language):
        return None
    if not _may_open(language, format):
        return expression_rules(text, format), (), cost
    items = language.items if isinstance(language, ir.Sequence) else (language,)
    if items[-1] is ir.ANY_TEXT and not _may_open(ir.sequence(*items[:-1]), format):
        return None  # an automaton ends in free text, which loses nothing
    spelled = encode(language, text.encoding, format)
    apart = without_pair(spelled, format.markers.open[:2])
    if apart is None:
        return None
    losses = () if apart is spelled else (_opening_loss("pattern", format),)
    return ir.Rule("pattern", ir.Fused(apart), after_text(text.encoding, format)), losses, cost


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
                losses = (_opening_loss("pattern", format),)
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


class _Rules:
    """Labels a guarded automaton's edges, with classes of their own or with shared rules."""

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

    def counted(self, least: int, most: int, budget: Budget) -> ir.Node:
        counting = Budget(_COUNTING_STEPS)
        try:
            return self.counter(counting).counted(least, most)
        finally:
            budget.spent += counting.spent

    def machine(self, budget: Budget) -> ir.Node:
        def expand(state: int) -> tuple[bool, Edges]:
            budget.spend(20)
            return self._states[state].accepting, self._edges(state, ENDLESS)

        machine = ir.Rule("pattern", build_machine(0, expand, budget), self._follow)
        return ir.sequence(self._hint(0, ENDLESS), machine)
