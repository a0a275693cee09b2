"""One regular expression for outlines_core. Recursion, any order and counts are bounded here.

outlines_core indexes the vocabulary once for each automaton state, and a regex shares nothing, so
every copy of a free string costs a scan.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise

from xtml_grammar import charset, ir, limits
from xtml_grammar.compiler.envelope import BLANK_TEXT, SOME_TEXT, SPACES
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering import text as passes
from xtml_grammar.lowering.members import DECLARED_ONLY, declared_only, lower_members
from xtml_grammar.lowering.pipeline import TextDraft, loosenings, run_passes
from xtml_grammar.lowering.spelling import is_number
from xtml_grammar.regular.automaton import build_machine
from xtml_grammar.regular.barring import may_open_marker, opening
from xtml_grammar.regular.pattern import parse_pattern
from xtml_grammar.regular.syntax import MOST_LEVELS, RegexWriter, eliminate_states
from xtml_grammar.relaxation import ADMITS, BLOCKS, STILL_BARRED, UNCOUNTED, Loss

from .size import Sizes

# `private_regex` puts this before each marker. In its vocabulary only the markers' own ids have it.
PRIVATE = "\0"

_WIDTH = 2
# How many levels of recursion to write out. The first that is small enough and not empty wins.
_DEPTHS = (2, 1, 0, 4, 12)
# A repeat of up to this many copies keeps its count, whatever that costs.
_MOST_COPIES = 4
# The most that one string and one schema should cost, as `Size.cost` counts it.
_TEXT_COST, _SCHEMA_COST = 700, 4000
_MULTIPLES_STEPS = 20_000
_NUMBER_KEYWORDS = "multipleOf type minimum maximum exclusiveMinimum exclusiveMaximum"
_ANY_NUMBER = parse_pattern(r"-?(?:0|[1-9][0-9]{0,20})(?:\.[0-9]{1,21})?")
_MOST_STATES = 400
_MOST_TEXT_LENGTH = 1_000_000
_SPELLABLE = Loss(
    "markers",
    "ordinary tokens can spell them, except in `backends.outlines`",
    ADMITS,
    "spellable_markers",
)
_NO_PRIVATE = Loss(
    "markers", "raw text can't hold U+0000, which sets them apart", BLOCKS, "marker_text"
)
_SHALLOW = Loss(
    "$ref", "a regex bounds recursion, and the nesting of untyped values", BLOCKS, "bounded_depth"
)


def regex(root: ir.Node, context: Context) -> Artifact:
    """Markers are spelled, so this also matches a turn's plain text."""
    return _write(root, context, "", _SPELLABLE)


def private_regex(root: ir.Node, context: Context) -> Artifact:
    """The regex for `engine.vocabulary`, in which only a marker's own id matches that marker."""
    return _write(root, context, PRIVATE, _NO_PRIVATE)


def index_cost(root: ir.Node, context: Context) -> float:
    """Proportional to the time and memory that an index takes."""
    flattener = _Flattener(context, PRIVATE)
    return flattener.size(flattener.flat(root, 0)).cost


def _write(root: ir.Node, context: Context, prefix: str, marker_loss: Loss) -> Artifact:
    flattener = _Flattener(context, prefix)
    flat = flattener.flat(root, 0)
    _, length, depth = flattener.size(flat)
    if flat is ir.NOTHING or length > limits.MAX_ARTIFACT_BYTES or depth > MOST_LEVELS:
        raise TooComplex
    text = RegexWriter(Budget(limits.MAX_REQUEST_STEPS)).write(flat)
    barred = (STILL_BARRED,) if context.spelled_markers else ()
    return Artifact(text, flattener.losses | {ir.EMPTY: (marker_loss, *barred)})


def write_out_bounds(draft: TextDraft) -> TextDraft:
    """Makes all bounds a part of the language, because a regex has no rules to count with.

    Before: `[a-z]*`, 2 to 5 long. After: `[a-z]{2,5}`.
    """
    match draft.node:
        case ir.Repeat(ir.Chars() as item, 0, None) if draft.bounds:
            draft = draft._replace(node=ir.repeat(item, *draft.bounds), bounds=None)
    if draft.bounds and max(draft.bounds[0], draft.bounds[1] or 0) > _MOST_STATES:
        raise TooComplex
    return passes.fold_bounds(draft)


def determinize_opening(draft: TextDraft) -> TextDraft:
    """Builds the machine of whatever may begin a marker, free text too. It then bars only `<|`,
    which takes two states where whole markers would take two dozen.

    Before: any text. After: a machine with one state.
    """
    if may_open_marker(draft.node, draft.format.markers):
        draft = passes.as_machine(draft)
    if type(draft.node) is ir.Machine and len(draft.node.states) > _MOST_STATES:
        raise TooComplex
    return draft


_PASSES = (write_out_bounds, determinize_opening, passes.spell, passes.bar_opening)


def _not_blank(pair: str) -> ir.Node:
    """Text that is not blank and lacks the opening, in half the regex that its automaton takes."""
    first, firsts = ir.literal(pair[0]), ir.repeat(ir.literal(pair[0]), 1)
    plain = charset.invert(charset.of(pair[0]))
    opened = ir.sequence(firsts, ir.chars(charset.invert(charset.of(pair))))
    start = ir.choice(ir.chars(charset.subtract(plain, SPACES)), opened)
    rest = ir.sequence(ir.repeat(ir.choice(ir.chars(plain), opened)), ir.repeat(first))
    return ir.sequence(BLANK_TEXT.language, ir.choice(ir.sequence(start, rest), firsts))


def _shared_tails(options: tuple[ir.Node, ...]) -> ir.Node:
    """Writes a rule only once where it ends several options, as each copy has its own states.

    Before: `text calls? | calls`. After: `(text | "") calls | text`.
    """
    heads: dict[ir.Node, list[ir.Node]] = {}
    for option in options:
        *head, last = option.items if type(option) is ir.Sequence and option.items else (option,)
        for tail in last.items if type(last) is ir.Choice and ir.EMPTY in last.items else (last,):
            heads.setdefault(tail, []).append(ir.sequence(*head))
    if not any(type(tail) is ir.Rule and len(group) > 1 for tail, group in heads.items()):
        return ir.Choice(options)
    return ir.choice(*(ir.sequence(ir.choice(*group), tail) for tail, group in heads.items()))


def _separator_last(items: tuple[ir.Node, ...]) -> tuple[ir.Node, ...]:
    """Lets a list's first item share its states with the others, as both copies then run at once.

    Before: `item (, item)*`. After: `(item ,)* item`.
    """
    for at, (item, after) in enumerate(pairwise(items)):
        match after:
            case ir.Repeat(ir.Sequence((separator, again)), 0, None) if again is item:
                return *items[:at], ir.repeat(ir.sequence(item, separator)), item, *items[at + 2 :]
    return items


class _Flattener:
    """Rewrites the IR as plain regular structure."""

    def __init__(self, context: Context, prefix: str) -> None:
        self.context = context
        self.prefix = prefix
        self.losses: dict[ir.Node, tuple[Loss, ...]] = {}
        self.rules: dict[str, ir.Node] = {}
        self.done: dict[tuple[ir.Node, int], ir.Node] = {}
        self.attempts: dict[ir.Text, tuple[ir.Node, tuple[Loss, ...]] | None] = {}
        self.budget = Budget(limits.MAX_SCHEMA_STEPS)
        self.size = Sizes().of

    def flat(self, node: ir.Node, depth: int) -> ir.Node:
        key = (node, 0 if isinstance(node, ir.Text | ir.Unit) else depth)
        if key not in self.done:
            self.budget.spend(3)
            self.done[key] = self.rewrite(node, depth)
        return self.done[key]

    def rewrite(self, node: ir.Node, depth: int) -> ir.Node:
        match node:
            case ir.Sequence(items):
                # Nested sequences are not joined, since their length could double at each level.
                flats = tuple(self.flat(item, depth) for item in _separator_last(items))
                return ir.NOTHING if ir.NOTHING in flats else ir.Sequence(flats)
            case ir.Choice(items):
                shared = _shared_tails(items)
                options = ir.options(shared)
                return ir.choice(*(self.flat(option, depth) for option in options))
            case ir.Repeat():
                return self.repeat(node, self.flat(node.item, depth))
            case ir.Rule(_, ir.Lexeme(ir.Machine() as machine)) if is_number(machine):
                return self.multiples(node, machine)
            case ir.Rule(_, body) | ir.Lexeme(body):
                return self.flat(body, depth)
            case ir.Control(spelling):
                return ir.literal(self.prefix + spelling)
            case ir.Segment(text):
                return ir.literal(text)
            case ir.Text():
                return self.text(node)
            case ir.Members():
                return self.flat(self.members(node), depth)
            case ir.Machine(labels, states):
                return self.expression([self.flat(label, depth) for label in labels], states)
            case ir.Budgeted(text):
                self.losses[node] = (UNCOUNTED,)
                return self.flat(text, depth)
            case ir.Unit():
                return self.unit(node)
            case ir.Reference(name):
                if depth:
                    return self.flat(self.rules[name], depth - 1)
                self.losses[node] = (_SHALLOW,)
                return ir.NOTHING
        return node

    def members(self, node: ir.Members) -> ir.Node:
        # If an undeclared key's language were loosened, it could spell a declared key and give it
        # a value of the wrong type. So undeclared keys are barred instead.
        keys = (n for member in node.members if member.repeats for n in ir.walk(member.key))
        is_exact = all(self.fitting(key) for key in keys if isinstance(key, ir.Text))
        kept = node if is_exact else declared_only(node)
        lowered = lower_members(kept, _WIDTH)
        self.losses[node] = lowered.losses + (DECLARED_ONLY,) * (kept is not node)
        return lowered.node

    def unit(self, node: ir.Unit) -> ir.Node:
        self.rules.update(node.rules)
        best = ir.NOTHING
        for depth in _DEPTHS if node.rules else (0,):
            if best is ir.NOTHING or (depth < _DEPTHS[0] and self.size(best).cost > _SCHEMA_COST):
                flat = self.flat(node.body, depth)
                best = best if flat is ir.NOTHING else flat
        return best

    def repeat(self, node: ir.Repeat, item: ir.Node) -> ir.Node:
        least, most = node.least, node.most
        if max(least, most or 0) > _MOST_COPIES and item is not ir.NOTHING:
            affordable = max(_MOST_COPIES, int(_TEXT_COST / (self.size(item).cost + 0.5)))
            if max(least, most or 0) > affordable:
                roles = ["maxItems"] * (most is not None) + ["minItems"] * (least > affordable)
                self.losses[node] = tuple(
                    Loss(r, "takes too many states", ADMITS, "too_many_states") for r in roles
                )
                least, most = min(least, affordable), None
        return ir.repeat(item, least, most)

    def expression(self, labels: list[ir.Node], states: tuple[ir.State, ...]) -> ir.Node:
        def expand(state: int) -> tuple[bool, list[tuple[ir.Node, int]]]:
            accepting, edges = states[state]
            return accepting, [(labels[label], target) for label, target in edges]

        machine = build_machine(0, expand, self.budget)
        return (
            eliminate_states(machine, self.budget) if isinstance(machine, ir.Machine) else machine
        )

    def multiples(self, node: ir.Node, machine: ir.Machine) -> ir.Node:
        try:
            flat = eliminate_states(machine, Budget(_MULTIPLES_STEPS))
            if self.fits(flat):
                return flat
        except (TooComplex, RecursionError):
            pass
        reason = "beside `multipleOf`, it takes too long a regex"
        self.losses[node] = tuple(
            Loss(keyword, reason, ADMITS, "too_many_states") for keyword in _NUMBER_KEYWORDS.split()
        )
        return _ANY_NUMBER

    def text(self, node: ir.Text) -> ir.Node:
        if node is SOME_TEXT:
            self.losses[node] = (passes.opening_loss("type", self.context.format),)
            return _not_blank(opening(self.context.format.markers))
        for text, losses in loosenings(node):
            if found := self.fitting(text):
                self.losses[node] = losses + found[1]
                return found[0]
        raise TooComplex

    def fitting(self, text: ir.Text) -> tuple[ir.Node, tuple[Loss, ...]] | None:
        if text not in self.attempts:
            self.attempts[text] = None
            with suppress(TooComplex, RecursionError):
                budget = Budget(limits.MAX_AUTOMATON_STEPS)
                draft = run_passes(text, self.context.format, _PASSES, budget)
                flat = draft.node
                flat = eliminate_states(flat, budget) if type(flat) is ir.Machine else flat
                self.attempts[text] = (flat, draft.losses) if self.fits(flat) else None
        return self.attempts[text]

    def fits(self, flat: ir.Node) -> bool:
        """Whether one string's or number's expression is small enough to stand in the regex."""
        cost, length, depth = self.size(flat)
        return cost <= _TEXT_COST and length <= _MOST_TEXT_LENGTH and depth <= MOST_LEVELS // 2
