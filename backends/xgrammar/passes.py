"""The shared passes for a Text, with xgrammar's own between them. `PASSES` is their order.

xgrammar *scans* the vocabulary for each state when it compiles, and its masks are then ready.
These passes choose the form that has the fewest scans, and leave the rest to `hints`.
"""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format
from xtml_grammar.lowering import text
from xtml_grammar.lowering.counting import ENDLESS, spend_on_counting
from xtml_grammar.lowering.pipeline import TextDraft
from xtml_grammar.lowering.spelling import Spelled, unspell
from xtml_grammar.regular.barring import may_open_marker, opening
from xtml_grammar.regular.measure import first_characters, measure

from . import expressions
from .cost import expression_scan_cost, scan_cost
from .hints import Hinted, character
from .nodes import Followed, Fused, after_text

# The milliseconds of scanning that one text may cause.
_MOST_MS = 150
# Lower limits for a text with a long count, and for one that ends as free text, since hints serve
# those about as well.
_MOST_COUNTED_MS, _MOST_MS_BEFORE_FREE = 40, 15
_LONG_COUNT, _LONGEST_COUNT, _LONGEST_FOLDED = 12, 128, 64
_WORTH_CUTTING_MS = 15
# A millisecond in the engine counts as this many steps of the budget.
_STEPS_PER_MS = 100


def fold_narrow_bounds(draft: TextDraft) -> TextDraft:
    """Folds a short upper bound over narrow classes, so that its masks are ready.

    Before: `[0-9]+`, at most 5 long. After: a machine for `[0-9]{1,5}`.
    """
    most = draft.bounds and draft.bounds[1]
    if not most or most > _LONGEST_FOLDED or draft.node is ir.ANY_TEXT:
        return draft
    machine = text.as_machine(draft).node
    return text.fold_bounds(draft) if _cost(machine) * most <= _MOST_COUNTED_MS else draft


def determinize_wide(draft: TextDraft) -> TextDraft:
    """Gives up an expression that would take too long to scan.

    Before: `[a-z ]{1,60}x`. After: its machine, for `hint_machine`.
    """
    if not measure(draft.node):
        return draft
    counts = (max(n.least, n.most or 0) for n in ir.walk(draft.node) if type(n) is ir.Repeat)
    longest = max(counts, default=0)
    limit = _MOST_COUNTED_MS if longest > _LONG_COUNT else _MOST_MS
    is_cheap = longest <= _LONGEST_COUNT and expression_scan_cost(draft.node) <= limit
    return draft if is_cheap else text.as_machine(draft)


def loops_first(draft: TextDraft) -> TextDraft:
    """Puts a loop on as many states as possible, because xgrammar scans those faster.

    Before: `[a-z]+`. After: `[a-z]*[a-z]`.
    """
    if type(draft.node) is ir.Machine or may_open_marker(draft.node, draft.format.markers):
        return draft
    return draft._replace(node=expressions.loops_first(draft.node))


def fuse_expression(draft: TextDraft) -> TextDraft:
    """Makes an expression one `Regex` rule, or several if it is large.

    Before: `[a-z]*[a-z]`. After: `Regex("[a-z]*[a-z]")`, with a lookahead for the text's end.
    """
    if type(draft.node) in (ir.Machine, ir.Rule):
        return draft
    language, follow = draft.text.language, after_text(draft.text.encoding, draft.format)
    cost = 0 if draft.text.is_free else expression_scan_cost(language)
    draft.budget.spent += int(cost * _STEPS_PER_MS)
    if cost > _WORTH_CUTTING_MS and not may_open_marker(language, draft.format.markers):
        pieces = expressions.cut(draft.node, first_characters(follow))
        if pieces and type(pieces) is not Fused:
            return draft._replace(node=Followed(pieces, follow))
    return draft._replace(node=Fused(draft.node, follow))


def scan_machine(draft: TextDraft) -> TextDraft:
    """Keeps a cheap machine's classes in its states, so that its masks are ready.

    Before: a machine for `a|b[ab]`. After: the same, with a lookahead on each state.
    """
    machine = draft.node
    if type(machine) is not ir.Machine or draft.bounds:
        return draft
    limit = _MOST_MS if len(machine.states) <= 2 * _LONG_COUNT else _MOST_COUNTED_MS
    cost = _cost(machine)
    if cost > (_MOST_MS_BEFORE_FREE if draft.free_text() in machine.labels else limit):
        return draft
    draft.budget.spent += int(cost * _STEPS_PER_MS)
    labels = [
        Spelled(raw, character(escapes)).node for raw, escapes in map(unspell, machine.labels)
    ]
    scanned = ir.Machine(tuple(labels), machine.states)
    return draft._replace(node=Followed(scanned, after_text(draft.text.encoding, draft.format)))


def hint_machine(draft: TextDraft) -> TextDraft:
    """Writes any other machine with shared characters and hints, and counts its length.

    Before: a machine for any text, at most 40 long. After: a hint, then blocks of characters.
    """
    machine, budget, format = draft.node, draft.budget, draft.format
    if type(machine) is not ir.Machine:
        return draft
    if draft.bounds and draft.text.language is ir.ANY_TEXT:
        bounds = spend_on_counting(machine.states, draft.bounds, budget)
        return draft._replace(node=_any_text(machine, format).counted(*bounds), bounds=None)
    budget.spent += int(_STEPS_PER_MS * sum(scan_cost(unspell(n).raw) for n in machine.labels) / 4)
    if draft.bounds:
        least, most = spend_on_counting(machine.states, draft.bounds, budget, copies=3)
        hinted = Hinted(machine, ir.NOTHING, opening(format.markers), most - least)
        return draft._replace(node=hinted.counted(least, most), bounds=None)
    hint, rest = Hinted(machine, draft.free_text(), opening(format.markers), None).uncounted(budget)
    return draft._replace(
        node=ir.sequence(hint, Followed(rest, after_text(draft.text.encoding, format)))
    )


@bounded(16)
def _any_text(machine: ir.Machine, format: Format) -> Hinted:
    """All texts with bounds but no pattern share this one, and so its counting blocks."""
    return Hinted(machine, ir.NOTHING, opening(format.markers), ENDLESS)


def _cost(machine: ir.Node) -> float:
    if type(machine) is not ir.Machine:
        return 0
    costs = [scan_cost(unspell(label).raw) for label in machine.labels]
    return sum(costs[label] for state in machine.states for label, _ in state.edges)


PASSES = (
    fold_narrow_bounds,
    text.fold_least_length,
    determinize_wide,
    text.determinize,
    loops_first,
    text.spell,
    text.bar_markers,
    fuse_expression,
    scan_machine,
    hint_machine,
)
