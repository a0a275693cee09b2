"""One regular expression for outlines_core. Recursion, any order and counts are bounded here.

outlines_core indexes the vocabulary once for each automaton state, and a regex shares nothing, so
every copy of a free string costs a scan.
"""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import accumulate

from xtml_grammar import ir, limits
from xtml_grammar.compiler.numbers import number_node
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.cost import expression_scan_cost
from xtml_grammar.lowering.guarding import guard
from xtml_grammar.lowering.members import lower_members
from xtml_grammar.lowering.spelling import encode
from xtml_grammar.lowering.text import is_harmless_expression, loosenings
from xtml_grammar.regular.automaton import build_machine, machine_of
from xtml_grammar.regular.syntax import RegexWriter, eliminate_states
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss
from xtml_grammar.schema.shapes import Number

from ..rules.writer import STILL_BARRED, UNCOUNTED

# Before a marker's spelling, in a vocabulary where no ordinary token has it.
PRIVATE = "\0"

_WIDTH = 2
# How often references are followed: the first depth whose result is small enough and not empty.
_DEPTHS = (2, 1, 0, 4, 12)
_MOST_COPIES = 4
_TEXT_COST, _SCHEMA_COST = 700, 4000
_MULTIPLES_STEPS = 20_000
_NUMBER_KEYWORDS = (
    "multipleOf",
    "type",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
)
_MOST_STATES = 400
# Rust's regex parser takes 250 levels, and a group with a choice in it is three.
_MOST_GROUP_DEPTH = 80
_SPELLABLE = Loss(
    "markers", "ordinary tokens can spell them, except in `backends.outlines`", ADMITS
)
_NO_PRIVATE = Loss("markers", "raw text can't hold U+0000, which sets them apart", BLOCKS)
_SHALLOW = Loss("$ref", "a regex bounds recursion, and the nesting of untyped values", BLOCKS)
_DECLARED_ONLY = Loss("additionalProperties", "undeclared keys take too long a regex", BLOCKS)
_PARENTHESIS = re.compile(r"\\.|([()])")


def regex(root: ir.Node, context: Context) -> Artifact:
    """Markers are spelled, so this also matches a turn's plain text."""
    return _write(root, context, "", _SPELLABLE)


def private_regex(root: ir.Node, context: Context) -> Artifact:
    """For `vocabulary`, where it is token-exact."""
    return _write(root, context, PRIVATE, _NO_PRIVATE)


def index_cost(root: ir.Node, context: Context) -> float:
    """Proportional to the time and memory that an index takes."""
    return expression_scan_cost(_Flattener(context, PRIVATE).flat(root, 0))


def _write(root: ir.Node, context: Context, prefix: str, marker_loss: Loss) -> Artifact:
    flattener = _Flattener(context, prefix)
    flat = flattener.flat(root, 0)
    if flat is ir.NOTHING:
        raise TooComplex
    text = RegexWriter(Budget(limits.MAX_REQUEST_STEPS)).write(flat)
    if _group_depth(text) > _MOST_GROUP_DEPTH:
        raise TooComplex
    barred = (STILL_BARRED,) if context.spelled_markers else ()
    return Artifact(text, flattener.losses | {ir.EMPTY: (marker_loss, *barred)})


def _group_depth(text: str) -> int:
    steps = (1 if mark == "(" else -1 for mark in _PARENTHESIS.findall(text) if mark)
    return max(accumulate(steps), default=0)


def _fits(flat: ir.Node) -> bool:
    """Whether one string's or number's expression is small enough to stand in the regex."""
    text = RegexWriter(Budget(limits.MAX_AUTOMATON_STEPS)).write(flat)
    return expression_scan_cost(flat) <= _TEXT_COST and _group_depth(text) <= _MOST_GROUP_DEPTH // 2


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

    def flat(self, node: ir.Node, depth: int) -> ir.Node:
        key = (node, 0 if isinstance(node, ir.Text | ir.Unit) else depth)
        if key not in self.done:
            self.budget.spend(3)
            self.done[key] = self.rewrite(node, depth)
        return self.done[key]

    def rewrite(self, node: ir.Node, depth: int) -> ir.Node:
        match node:
            case ir.Sequence(items):
                return ir.sequence(*(self.flat(item, depth) for item in items))
            case ir.Choice(items):
                return ir.choice(*(self.flat(item, depth) for item in items))
            case ir.Repeat():
                return self.repeat(node, self.flat(node.item, depth))
            case ir.Rule("number", ir.Lexeme(ir.Machine() as machine)):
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
        def is_kept(member: ir.Member) -> bool:
            # Loosened, a free key could spell another member's, and escape that one's type.
            texts = (n for n in ir.walk(member.key) if isinstance(n, ir.Text))
            return not member.repeats or len(node.members) == 1 or all(map(self.fitting, texts))

        kept = tuple(m if is_kept(m) else m._replace(key=ir.NOTHING) for m in node.members)
        rest = (node.separator, node.least, node.most, node.sorted_order, node.width)
        lowered = lower_members(ir.Members(kept, *rest), _WIDTH)
        self.losses[node] = lowered.losses + (_DECLARED_ONLY,) * (kept != node.members)
        return lowered.node

    def unit(self, node: ir.Unit) -> ir.Node:
        self.rules.update(node.rules)
        best = ir.NOTHING
        for depth in _DEPTHS if node.rules else (0,):
            if best is ir.NOTHING or (
                depth < _DEPTHS[0] and expression_scan_cost(best) > _SCHEMA_COST
            ):
                flat = self.flat(node.body, depth)
                best = best if flat is ir.NOTHING else flat
        return best

    def repeat(self, node: ir.Repeat, item: ir.Node) -> ir.Node:
        least, most = node.least, node.most
        if max(least, most or 0) > _MOST_COPIES and item is not ir.NOTHING:
            affordable = max(_MOST_COPIES, int(_TEXT_COST / (expression_scan_cost(item) + 0.5)))
            if max(least, most or 0) > affordable:
                roles = ["maxItems"] * (most is not None) + ["minItems"] * (least > affordable)
                self.losses[node] = tuple(Loss(r, "takes too many states", ADMITS) for r in roles)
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
            if _fits(flat):
                return flat
        except (TooComplex, RecursionError):
            pass
        reason = "beside `multipleOf`, it takes too long a regex"
        self.losses[node] = tuple(Loss(keyword, reason, ADMITS) for keyword in _NUMBER_KEYWORDS)
        return self.flat(number_node(Number(), False, self.budget), 0)

    def text(self, node: ir.Text) -> ir.Node:
        for text, losses in loosenings(node):
            if found := self.fitting(text):
                self.losses[node] = losses + found[1]
                return found[0]
        raise TooComplex

    def fitting(self, text: ir.Text) -> tuple[ir.Node, tuple[Loss, ...]] | None:
        if text not in self.attempts:
            self.attempts[text] = None
            with suppress(TooComplex, RecursionError):
                found = self.attempt(text)
                self.attempts[text] = found if _fits(found[0]) else None
        return self.attempts[text]

    def attempt(self, text: ir.Text) -> tuple[ir.Node, tuple[Loss, ...]]:
        format, language = self.context.format, text.language
        if (
            isinstance(language, ir.Repeat)
            and isinstance(language.item, ir.Chars)
            and not language.least
            and language.most is None
        ):
            text = ir.Text(ir.repeat(language.item, text.least, text.most), 0, None, text.encoding)
        if is_harmless_expression(text, format):
            return encode(text.language, text.encoding, format), ()
        if max(text.least, text.most or 0) > _MOST_STATES:
            raise TooComplex
        budget = Budget(limits.MAX_AUTOMATON_STEPS)
        length = ir.repeat(ir.ANY_CHAR, text.least, text.most)
        machine = machine_of(ir.intersection(text.language, length), budget)
        if not isinstance(machine, ir.Machine) or len(machine.states) > _MOST_STATES:
            raise TooComplex
        moves, states, losses = guard(machine, text.encoding, format, False, budget)
        labels = tuple(ir.choice(ir.chars(move.raw), move.escapes) for move in moves)
        flat = eliminate_states(ir.Machine(labels, states), budget)
        return flat, tuple(
            loss._replace(role="type") if language is ir.ANY_TEXT else loss for loss in losses
        )
