"""Compiles the terms of one schema into JSON values, and keeps the record of what was relaxed."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.arrays import array_items
from xtml_grammar.compiler.numbers import number_node
from xtml_grammar.compiler.objects import ObjectCompiler
from xtml_grammar.compiler.strings import json_string, text_node
from xtml_grammar.errors import brief
from xtml_grammar.format.definition import Markers
from xtml_grammar.format.lexemes import COLON, COMMA
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.relaxation import ADMITS, Loss, Origin, Relaxation, place
from xtml_grammar.schema.document import TRUE, Document
from xtml_grammar.schema.normalize import Normalizer
from xtml_grammar.schema.shapes import ANY, Array, Constant, Number, Shape, String, Term

_CONSTANTS = {None: "null", True: "true", False: "false"}
_QUOTE = ir.literal('"')
# Values nested deeper are compiled later, behind a reference, to keep the stack shallow.
_INLINE_DEPTH = 10

Site = tuple[str, tuple[Origin, ...]]


class Settings(NamedTuple):
    """All that a schema's grammar depends on, beside the schema."""

    markers: Markers
    closes_objects: bool
    length_limit: int


class Values:
    separator = COMMA
    key_encoding = ir.Encoding.JSON

    def __init__(
        self,
        document: Document,
        normalizer: Normalizer,
        settings: Settings,
        name: str,
        dead: dict[Term, str],
    ) -> None:
        self.normalizer = normalizer
        self.budget = normalizer.budget
        self.settings = settings
        self.closes_objects = settings.closes_objects
        self.notes: dict[Relaxation, None] = {}
        self.sites: dict[ir.Node, list[Site]] = {}
        self.enforced: dict[ir.Node, Number | Array] = {}
        self.references: dict[Term, ir.Reference] = {}
        self.bare_integers = document.bare_integers
        self._name = name
        # A reason, or the term that was being compiled.
        self._last_failure: str | Term = ""
        self._nodes: dict[Term, ir.Node] = dict.fromkeys(dead, ir.NOTHING)
        self._failures = dict(dead)
        self._open: set[Term] = set()
        self._key_texts: set[ir.Node] = set()
        self._key_states: dict[ir.Node, int] = {}

    def node(self, term: Term) -> ir.Node:
        """The JSON values that fit a term."""
        node = self._nodes.get(term)
        if node is not None:
            return node
        if term == ANY and self._name != "json":
            return any_json(self.settings.markers)
        if term in self._open or len(self._open) >= _INLINE_DEPTH:
            name = f"{self._name}_{len(self.references)}"
            reference = self.references.setdefault(term, ir.Reference(name))
            self.mark(reference, pointer_of(term), ())
            return reference
        self._open.add(term)
        try:
            options = [self.json(shape, pointer_of(term)) for shape in self.shapes(term)]
        finally:
            self._open.remove(term)
        node = ir.choice(*options)
        if not isinstance(node, ir.Rule):
            node = ir.rule("value", node)
        self._nodes[term] = self.explained(term, node)
        return node

    def unit(self, body: ir.Node) -> ir.Unit:
        """`body` with the rule for each reference, which may bring further references."""
        rules: list[tuple[str, ir.Node]] = []
        while len(rules) < len(self.references):
            waiting = list(self.references.items())[len(rules) :]
            rules += [(reference.name, self.node(term)) for term, reference in waiting]
        constrained = (n for n in self.sites if type(n) is ir.Text and not n.is_free)
        strings = tuple(text for text in constrained if text not in self._key_texts)
        return ir.Unit(body, tuple(rules), strings)

    def shapes(self, term: Term) -> tuple[Shape, ...]:
        form = self.normalizer.form(term)
        if form.notes:
            self.notes.update(dict.fromkeys(form.notes))
        self.budget.spend(10 * len(form.shapes))
        self._last_failure = form.why or term
        return form.shapes

    def json(self, shape: Shape, pointer: str) -> ir.Node:
        if isinstance(shape, String):
            if shape.values is None:
                return quoted(self.text(shape, ir.Encoding.JSON, pointer))
            return ir.lexeme(ir.choice(*map(self.constant, shape.values)))
        if isinstance(shape, Constant):
            return ir.literal(_CONSTANTS[shape.value])
        if isinstance(shape, Number):
            return self.number(shape, pointer)
        if isinstance(shape, Array):
            items = array_items(shape, self, pointer)
            return ir.rule("array", ir.sequence(ir.literal("["), items, ir.literal("]")))
        members = ObjectCompiler(shape, self, pointer).members(self)
        return ir.rule("object", ir.sequence(ir.literal("{"), members, ir.literal("}")))

    def constant(self, text: str) -> ir.Node:
        self.budget.spend_on_constant(text)
        return json_string(text, self.settings.markers)

    def number(self, shape: Number, pointer: str) -> ir.Node:
        try:
            node = number_node(shape, self.bare_integers, self.budget)
            self.mark(node, pointer, shape.origins)
            self.enforced.setdefault(node, shape)
            return node
        except TooComplex:
            self.budget.raise_if_exhausted()
        self.lose(
            Loss("multipleOf", "needs too large an automaton", ADMITS), pointer, shape.origins
        )
        step = 1 if shape.step and shape.step.denominator == 1 else None
        return self.number(shape._replace(step=step, not_steps=()), pointer)

    def text(self, shape: String, encoding: ir.Encoding, pointer: str) -> ir.Node:
        markers, _, length_limit = self.settings
        node, losses = text_node(shape, encoding, markers, length_limit, self.budget)
        for loss in losses:
            self.lose(loss, pointer, shape.origins)
        self.mark(node, pointer, shape.origins)
        return node

    def afford_keys(self, keys: ir.Node) -> None:
        """A target would loosen a larger automaton, and a declared key could then pass for free."""
        machine = keys if keys is ir.ANY_TEXT else machine_of(keys, self.budget)
        states = len(machine.states) if isinstance(machine, ir.Machine) else 0
        total = sum((self._key_states | {keys: states}).values())
        if states > limits.MAX_KEY_STATES or total > limits.MAX_SCHEMA_KEY_STATES:
            raise TooComplex
        self._key_states[keys] = states

    def key_text(
        self, keys: ir.Node, encoding: ir.Encoding, pointer: str, origins: tuple[Origin, ...]
    ) -> ir.Node:
        causes = [o[1:] for o in origins if o.role == "patternProperties"]
        causes = causes or [(pointer, "additionalProperties")]
        roles = ("pattern", "minLength", "maxLength")
        as_string = tuple(Origin(role, *cause) for role in roles for cause in causes)
        text = self.text(String(keys, origins=as_string), encoding, pointer)
        self._key_texts.add(text)
        return text

    # How a JSON object spells its members

    def fixed_key(self, key: str) -> ir.Node:
        return ir.lexeme(self.constant(key))

    def free_key(self, text: ir.Node) -> ir.Node:
        return quoted(text)

    def value(self, term: Term) -> ir.Node:
        return ir.sequence(COLON, self.node(term))

    # The record

    def lose(self, loss: Loss, pointer: str, origins: tuple[Origin, ...]) -> None:
        self.notes.update(dict.fromkeys(place(loss, pointer, origins)))

    def mark(self, node: ir.Node, pointer: str, origins: tuple[Origin, ...]) -> None:
        """Remember where a node comes from, in case a target has to relax it."""
        self.sites.setdefault(node, []).append((pointer, origins))

    def fail(self, why: str) -> ir.Node:
        self._last_failure = why
        return ir.NOTHING

    def explained(self, term: Term, node: ir.Node) -> ir.Node:
        if node is ir.NOTHING:
            self._failures[term] = self._last_reason()
        return node

    def why(self, term: Term) -> str:
        return self._failures.get(term, self._last_reason())[-400:]

    def _last_reason(self) -> str:
        last = self._last_failure
        return last if isinstance(last, str) else f"no value fits at {brief(pointer_of(last))}"


def pointer_of(term: Term) -> str:
    return term[0].schema.pointer if term else ""


def quoted(text: ir.Node) -> ir.Node:
    return ir.rule("string", ir.lexeme(ir.sequence(_QUOTE, text, _QUOTE)))


@bounded(16)
def any_json(markers: Markers) -> ir.Node:
    """Any JSON value. Every schema shares this one."""
    document = Document(TRUE, 0, False, None)
    normalizer = Normalizer(document, Budget(limits.MAX_SCHEMA_STEPS))
    values = Values(document, normalizer, Settings(markers, False, 0), "json", {})
    return values.unit(values.node(ANY))
