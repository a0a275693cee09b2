"""Runs a Text through an ordered tuple of passes, and loosens it where they can't afford it.

A pass takes a `TextDraft` and returns one that is closer to plain rules, or the same one if it has
nothing to do. It may raise TooComplex. For example, `^(a|b)*a(a|b){9}$` with `maxLength: 900`
is too much to count, so the passes start again without the bound, and the loss is listed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.relaxation import ADMITS, Loss

# What one text may spend on counting its length, beside its automaton.
COUNTING_STEPS = 60_000


class Lowered(NamedTuple):
    node: ir.Node
    losses: tuple[Loss, ...] = ()
    steps: int = 0


class TextDraft(NamedTuple):
    text: ir.Text
    format: Format
    passes: tuple[Pass, ...]
    budget: Budget
    # The text's present form, and the length bounds that this form does not enforce yet.
    node: ir.Node
    bounds: tuple[int, int | None] | None
    losses: tuple[Loss, ...] = ()

    def free_text(self, least: int = 0, language: ir.Node = ir.ANY_TEXT) -> ir.Node:
        """What the same passes make of text that has no constraint of the user's."""
        text = ir.Text(language, least, None, self.text.encoding)
        return lower_text(text, self.format, self.passes).node


Pass = Callable[[TextDraft], TextDraft]


def run_passes(
    text: ir.Text, format: Format, passes: tuple[Pass, ...], budget: Budget
) -> TextDraft:
    is_bounded = text.least or text.most is not None
    bounds = (text.least, text.most) if is_bounded else None
    draft = TextDraft(text, format, passes, budget, text.language, bounds)
    for rewrite in passes:
        draft = rewrite(draft)
        if draft.node is ir.NOTHING:
            raise TooComplex
    return draft


@bounded(512)
def lower_text(text: ir.Text, format: Format, passes: tuple[Pass, ...]) -> Lowered:
    spent = 0
    for attempt, losses in loosenings(text):
        budget = Budget(MAX_AUTOMATON_STEPS + COUNTING_STEPS)
        try:
            draft = run_passes(attempt, format, passes, budget)
            return Lowered(draft.node, losses + draft.losses, spent + budget.spent)
        except TooComplex:
            spent += min(budget.spent, budget.steps)
    raise AssertionError("free text always lowers")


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
            steps.append((wider, (*steps[-1][1], Loss(role, reason, ADMITS, "too_many_states"))))
    return steps
