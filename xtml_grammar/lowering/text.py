"""Lowers a Text into rules, in the cheapest form that enforces it.

Where it is affordable, each state carries its own character class, so its mask is ready at compile
time. Otherwise all states call shared one-character rules, which compile at once but leave every
longer token to be checked at each step. Hints then tell the engine which tokens need no check.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.cost import scan_cost
from xtml_grammar.lowering.counting import HORIZON, Counter, Edges
from xtml_grammar.lowering.free_text import any_free_text, free_text, into_free_text
from xtml_grammar.lowering.hints import Hints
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
_ENDLESS = 2**30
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


class Guarded(NamedTuple):
    """A language's automaton over written characters, which never lets a marker begin."""

    moves: tuple[Move, ...]
    states: tuple[ir.State, ...]
    losses: tuple[Loss, ...]


def is_free(text: ir.Text) -> bool:
    return text.language is ir.ANY_TEXT and text.least <= 1 and text.most is None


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
    language, least, most, encoding = text.language, text.least, text.most, text.encoding
    if is_free(text):
        return free_text(encoding, format).some if least else any_free_text(encoding, format), (), 0
    cost = expression_cost(text, format)
    if cost is not None:
        longest = max(
            (max(n.least, n.most or 0) for n in ir.walk(language) if type(n) is ir.Repeat),
            default=0,
        )
        if (
            cost <= (_EXPRESSION_MS if longest <= _SHORT_REPEAT else _COUNTED_MS)
            and longest <= _LONGEST_REPEAT
        ):
            body = ir.Fused(encode(language, encoding, format))
            return ir.Rule("pattern", body, after_text(encoding, format)), (), cost
    if most is None and least <= HORIZON:
        language, least = ir.intersection(language, ir.repeat(ir.ANY_CHAR, least)), 0
    is_counted = most is not None or least > 0
    machine = machine_of(language, budget)
    assert isinstance(machine, ir.Machine)
    guarded = guard(machine, encoding, format, not is_counted, budget)
    costs = [0 if move.frees else scan_cost(move.raw) for move in guarded.moves]
    cost = sum(costs[label] for state in guarded.states for label, _ in state.edges)
    most = max(_ENDLESS, 2 * least) if most is None else most
    if is_counted:
        is_static = most <= 8 + HORIZON and cost * most <= _COUNTED_MS
        cost *= most
    else:
        is_static = cost <= (_EXPRESSION_MS if len(guarded.states) <= 24 else _COUNTED_MS)
    rules = _Rules(guarded, encoding, format, is_static, most - least if is_counted else None)
    if is_counted:
        accepting = [state.accepting for state in guarded.states]
        counting = Budget(_COUNTING_STEPS)
        try:
            counter = Counter(accepting, rules.edges, rules.hint, HORIZON, counting, rules.follow)
            node = counter.counted(least, most)
        finally:
            budget.spent += counting.spent
    else:
        node = rules.machine(budget)
    if node is ir.NOTHING:
        raise TooComplex
    return node, guarded.losses, cost if is_static else sum(costs)


def expression_cost(text: ir.Text, format: Format) -> float | None:
    """The scanning that the text's own expression causes, if that alone enforces the text."""
    facts = measure(text.language)
    if not facts or facts.size > _MOST_POSITIONS or text.least or text.most is not None:
        return None
    loops = (measure(n.item) for n in ir.walk(text.language) if type(n) is ir.Repeat)
    # To llama.cpp, a loop that may consume nothing is left recursion.
    if facts.may_hold(format.markers.open[:2]) or any(loop and not loop.shortest for loop in loops):
        return None
    return sum(scan_cost(ranges) * count for ranges, count in facts.positions.items())


def guard(
    machine: ir.Machine, encoding: ir.Encoding, format: Format, frees: bool, budget: Budget
) -> Guarded:
    """If `frees`, a state that accepts all further text is left for the shared free-text rule."""
    opening = format.markers.open[:2]
    first, second = map(charset.of, opening)
    classes = [label.ranges for label in machine.labels if isinstance(label, ir.Chars)]
    is_sink = [
        frees
        and accepting
        and [(classes[label], t) for label, t in edges] == [(charset.ALL, number)]
        for number, (accepting, edges) in enumerate(machine.states)
    ]
    losses = {}

    def takes_second(state: int) -> bool:
        return any(
            charset.covers(classes[label], second) for label, _ in machine.states[state].edges
        )

    def expand(key: tuple[int, bool]) -> tuple[bool, list[tuple[Move, tuple[int, bool]]]]:
        state, opened = key
        if state < 0:
            return True, []
        edges = []
        for label, target in machine.states[state].edges:
            budget.spend(4 + len(classes[label]) // 4)
            raw, escapes = spell(classes[label], encoding, format, frees and is_sink[target])
            if opened and charset.covers(raw, second):
                raw = charset.subtract(raw, second)
                reason = f"a string that it constrains can't hold {opening} unescaped"
                role = (
                    "pattern"
                    if len(machine.states) > 1 or classes != [charset.ALL]
                    else "maxLength"
                )
                losses[Loss(role, reason, BLOCKS)] = None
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
    return Guarded(moves, states, tuple(losses))


class _Rules:
    """The labels for a guarded automaton's edges."""

    def __init__(
        self,
        guarded: Guarded,
        encoding: ir.Encoding,
        format: Format,
        is_static: bool,
        slack: int | None,
    ) -> None:
        self.follow = after_text(encoding, format)
        self._guarded = guarded
        self._encoding = encoding
        self._format = format
        self._is_static = is_static
        raws = [move.raw for move in guarded.moves]
        self._hints = None if is_static else Hints(raws, guarded.states, format, slack)

    def hint(self, state: int, room: int) -> ir.Node:
        return self._hints.at(state, room) if self._hints else ir.EMPTY

    def edges(self, state: int, room: int) -> Edges:
        edges = []
        for label, target in self._guarded.states[state].edges:
            raw, escapes, frees = self._guarded.moves[label]
            escape = ir.NOTHING if escapes is ir.NOTHING else ir.rule("escape", ir.Fused(escapes))
            if frees:
                onward = ir.sequence(escape, any_free_text(self._encoding, self._format))
                labels = [into_free_text(raw, self._encoding, self._format), onward]
            elif not self._hints:
                labels = [ir.chars(raw), escape]
            else:
                hinted = charset.intersect(raw, self._hints.covered)
                renewal = self.hint(target, room)
                renews = self._hints.outlasts(target, state)
                labels = [
                    ir.sequence(_character(ir.chars(hinted)), renewal if renews else ir.EMPTY),
                    ir.sequence(_character(Move(charset.subtract(raw, hinted), escapes)), renewal),
                ]
            edges += [(label, target) for label in labels if label is not ir.NOTHING]
        return edges

    def machine(self, budget: Budget) -> ir.Node:
        def expand(state: int) -> tuple[bool, Edges]:
            budget.spend(20)
            return self._guarded.states[state].accepting, self.edges(state, _ENDLESS)

        machine = ir.Rule("pattern", build_machine(0, expand, budget), self.follow)
        return ir.sequence(self.hint(0, _ENDLESS), machine)


def _character(spelled: ir.Node | Move) -> ir.Node:
    if isinstance(spelled, Move):
        spelled = ir.choice(ir.chars(spelled.raw), spelled.escapes)
    return spelled if spelled is ir.NOTHING else ir.rule("character", ir.Fused(spelled))
