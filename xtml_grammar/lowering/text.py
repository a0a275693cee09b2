"""The passes that turn a Text into rules. `PASSES`, at the end, is their order."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.format.definition import Format
from xtml_grammar.lowering import markers
from xtml_grammar.lowering.counting import Counter, spend_on_counting
from xtml_grammar.lowering.pipeline import TextDraft
from xtml_grammar.lowering.spelling import encode
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.barring import may_open_marker, opening
from xtml_grammar.regular.measure import measure
from xtml_grammar.relaxation import BLOCKS, Loss

# A larger or deeper expression becomes an automaton, which engines read without recursion.
_MOST_POSITIONS, _MOST_DEPTH = 1000, 60
# The largest `minLength` to fold into an automaton. Beside a pattern it multiplies the states.
_LONGEST_FOLDED, _LONGEST_FOLDED_ALONE = 32, 128


def fold_bounds(draft: TextDraft) -> TextDraft:
    """Makes the bounds a part of the language, whatever that costs.

    Before: `[a-z]*`, 2 to 5 long. After: `[a-z]*` and `.{2,5}` at once.
    """
    if not draft.bounds:
        return draft
    length = ir.repeat(ir.ANY_CHAR, *draft.bounds)
    return as_machine(draft._replace(node=ir.intersection(draft.node, length), bounds=None))


def fold_least_length(draft: TextDraft) -> TextDraft:
    """Folds a short least length that has no upper bound, as that takes few states.

    Before: any text, at least 2 long. After: a machine for `...*`.
    """
    longest = _LONGEST_FOLDED_ALONE if draft.node is ir.ANY_TEXT else _LONGEST_FOLDED
    is_short = draft.bounds and draft.bounds[0] <= longest and draft.bounds[1] is None
    return fold_bounds(draft) if is_short and not draft.text.is_free else draft


def as_machine(draft: TextDraft) -> TextDraft:
    if type(draft.node) is ir.Machine:
        return draft
    return draft._replace(node=machine_of(draft.node, draft.budget))


def determinize(draft: TextDraft) -> TextDraft:
    """Builds the automaton, unless the later passes can work on the expression as it is.

    Before: `(?!ab)[ab]{2}`. After: a machine for `aa|b[ab]`. But `[ab]{2}` stays.
    """
    text, facts = draft.text, measure(draft.node)
    if text.is_free:
        return draft
    if draft.bounds or not facts or facts.size > _MOST_POSITIONS or facts.depth > _MOST_DEPTH:
        return as_machine(draft)
    loops = (measure(n.item) for n in ir.walk(draft.node) if type(n) is ir.Repeat)
    # To llama.cpp, a loop that may consume nothing is left recursion.
    has_empty_loop = any(loop and not loop.shortest for loop in loops)
    stays = not has_empty_loop and markers.suits_expression(draft.node, text.encoding, draft.format)
    return draft if stays else as_machine(draft)


def spell(draft: TextDraft) -> TextDraft:
    """Replaces each character by the ways to write it.

    Before, in JSON: `[a"]`. After: `a|\\\\"|\\\\u0022`.
    """
    return draft._replace(node=encode(draft.node, draft.text.encoding, draft.format))


def bar_markers(draft: TextDraft) -> TextDraft:
    """Keeps ordinary tokens from spelling a marker; `markers` has the ways.

    Before: `[a<|]+`. After: the same without `<|`, and a loss that says so.
    """
    text, pair = draft.text, opening(draft.format.markers)
    if text.is_free:
        return draft._replace(node=_free(draft, pair), bounds=None)
    if type(draft.node) is ir.Machine:
        return bar_opening(draft, None if draft.bounds else draft.free_text())
    if not may_open_marker(text.language, draft.format.markers):
        return draft
    barred = markers.bar_in_loops(draft.node, pair)
    return _barred(draft, barred, barred is not draft.node)


def bar_opening(draft: TextDraft, free: ir.Node | None = None) -> TextDraft:
    """The part of `bar_markers` for a machine. It may go on as `free` where anything fits.

    Before: a machine for `[<|]{2}`. After: one for `<<|\\|[<|]`.
    """
    if type(draft.node) is not ir.Machine:
        return draft
    encoding = draft.text.encoding
    return _barred(
        draft, *markers.bar_in_machine(draft.node, encoding, draft.format, free, draft.budget)
    )


def _free(draft: TextDraft, pair: str) -> ir.Node:
    if not draft.text.least:
        return ir.rule("any_text", ir.optional(draft.free_text(1)))
    if draft.text.encoding is not ir.Encoding.ATTRIBUTE:
        return markers.some_text(draft.text.encoding, draft.format)
    plain = ir.repeat(ir.Chars(charset.invert(charset.of(pair))), 1)
    return markers.some_key(draft.free_text(0, plain), pair)


def opening_loss(role: str, format: Format) -> Loss:
    reason = f"a string that it constrains can't hold {opening(format.markers)} unescaped"
    return Loss(role, reason, BLOCKS, "marker_text")


def _barred(draft: TextDraft, node: ir.Node, is_lossy: bool) -> TextDraft:
    text = draft.text
    length = "type" if text.is_free else "minLength" if text.most is None else "maxLength"
    loss = opening_loss(length if text.language is ir.ANY_TEXT else "pattern", draft.format)
    return draft._replace(node=node, losses=(loss,) * (is_lossy and text.most not in (0, 1)))


def count_length(draft: TextDraft) -> TextDraft:
    """Enforces the remaining bounds with rules for 1, 2, 4, ... characters.

    Before: a machine for `a*`, at most 3 long. After: `(a)? | two (a)?`, with `two ::= a a`.
    """
    if not draft.bounds:
        return draft
    machine = draft.node
    assert type(machine) is ir.Machine
    least, most = spend_on_counting(machine.states, draft.bounds, draft.budget)
    edges = [[(machine.labels[n], target) for n, target in row] for _, row in machine.states]
    counter = Counter([state.accepting for state in machine.states], edges.__getitem__)
    return draft._replace(node=counter.growing(0, least, most), bounds=None)


def name(draft: TextDraft) -> TextDraft:
    """Makes the result a rule, so that its users share it.

    Before: `[a-z]+`. After: `text ::= [a-z]+`.
    """
    return (
        draft if type(draft.node) is ir.Rule else draft._replace(node=ir.rule("text", draft.node))
    )


PASSES = (fold_least_length, determinize, spell, bar_markers, count_length, name)
