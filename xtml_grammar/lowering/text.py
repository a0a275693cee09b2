"""Lowers a Text into rules, in the cheapest form that enforces it."""

from __future__ import annotations

import sys
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.cost import expression_scan_cost
from xtml_grammar.lowering.counting import (
    ENDLESS,
    HORIZON,
    RULE_STEPS,
    Counter,
    is_countable,
)
from xtml_grammar.lowering.free_text import free_text
from xtml_grammar.lowering.guarding import Guarded, guard, opening_loss
from xtml_grammar.lowering.labelling import Labelling
from xtml_grammar.lowering.loops import without_pair
from xtml_grammar.lowering.onward import at_least
from xtml_grammar.lowering.pieces import expression_rules
from xtml_grammar.lowering.spelling import after_text, encode
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.measure import measure
from xtml_grammar.relaxation import ADMITS, Loss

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


@bounded(512)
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
    rules = Labelling(guarded, encoding, format, is_static, bounds and bounds[1] - bounds[0])
    node = _counted(rules, *bounds, budget) if bounds else rules.machine(budget)
    if node is ir.NOTHING:
        raise TooComplex
    return node, guarded.losses, guarded.cost if is_static else sum(m.cost for m in guarded.moves)


def _counted(rules: Labelling, least: int, most: int, budget: Budget) -> ir.Node:
    counting = Budget(_COUNTING_STEPS)
    try:
        return rules.counter(counting).counted(least, most)
    finally:
        budget.spent += counting.spent


def _lower_lengths(
    text: ir.Text, format: Format, budget: Budget
) -> tuple[ir.Node, tuple[Loss, ...], float]:
    """Text with bounds alone. All of these share their rules, and so the work."""
    least, most = text.least, text.most
    role = "minLength" if most is None else "maxLength"
    losses = () if most in (0, 1) else (opening_loss(role, format),)
    if most is None and least <= _LONGEST_REPEAT:
        budget.spend(2 * RULE_STEPS * least)
        return at_least(least, text.encoding, format, budget), losses, 0
    most = _upper_bound(text)
    budget.spend(_RULES_PER_BIT * RULE_STEPS * (least.bit_length() + most.bit_length()))
    return _any_text_counter(text.encoding, format).counted(least, most), losses, 0


@bounded(16)
def _any_text_counter(encoding: ir.Encoding, format: Format) -> Counter:
    unlimited = Budget(sys.maxsize)
    machine = machine_of(ir.ANY_TEXT, unlimited)
    assert isinstance(machine, ir.Machine)
    guarded = guard(machine, encoding, format, False, unlimited)
    return Labelling(guarded, encoding, format, False, ENDLESS).counter(unlimited)


def _upper_bound(text: ir.Text) -> int:
    return max(ENDLESS, 2 * text.least) if text.most is None else text.most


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
    losses = () if apart is spelled else (opening_loss("pattern", format),)
    return ir.Rule("pattern", ir.Fused(apart), after_text(text.encoding, format)), losses, cost
