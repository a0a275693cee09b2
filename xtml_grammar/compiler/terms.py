"""Compiles the terms of one schema into JSON nodes.

A term becomes a choice of its shapes, and each shape asks for the terms of its members or items.
A term that is met again while it is still being compiled becomes a reference. For example,
`{"type": "array", "items": {"$ref": "#"}}` becomes `tree = JsonArray(rest=Reference("tree"))`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.compiler.arrays import array_node
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.objects import ObjectCompiler, ObjectScope
from xtml_grammar.compiler.record import Record, pointer_of
from xtml_grammar.format.definition import Markers
from xtml_grammar.limits import TooComplex
from xtml_grammar.lowering.json.ledger import Site
from xtml_grammar.lowering.json.numbers import has_number
from xtml_grammar.lowering.json.strings import fitted
from xtml_grammar.lowering.json.writing import spells_marker
from xtml_grammar.schema.normalize import Normalizer
from xtml_grammar.schema.shapes import Array, Constant, Number, Object, Shapes, String, Term

# Values nested deeper are compiled later, behind a reference, to keep the stack shallow.
_INLINE_DEPTH = 10
_STEPS_PER_NUMBER, _STEPS_PER_RANGE = 60, 1000
# Most subschemas say only a type, and need no normal form.
_BARE_TYPES: dict[object, ir.Node] = {
    ("string",): ir.ANY_STRING,
    ("integer",): ir.ANY_INTEGER,
    ("number",): ir.ANY_NUMBER,
    ("boolean",): ir.ANY_BOOLEAN,
}


class Settings(NamedTuple):
    """All that a schema's nodes depend on, beside the schema. It is part of each cache key."""

    markers: Markers
    closes_objects: bool
    length_limit: int
    # Whether the keys of an answer keep the order of its schema.
    orders_answers: bool = False
    # Set once a request has used up its steps: only the schema's outline is enforced.
    outline_only: bool = False


class TermCompiler:
    def __init__(
        self,
        normalizer: Normalizer,
        settings: Settings,
        name: str,
        envelope: Envelope | None,
        spelled: bool,
        dead: dict[Term, str],
    ) -> None:
        """`name` starts each reference's name. `dead` has the terms known to fit no value.

        With an envelope the root is a call's arguments. `spelled` lets their constants spell a
        marker.
        """
        self.record = Record(dead)
        self.references: dict[Term, ir.Reference] = {}
        self._normalizer = normalizer
        self._budget = normalizer.budget
        self._settings = settings
        self._name = name
        self._envelope = envelope
        self._spelled = spelled
        self._values: dict[Term, ir.Node] = dict.fromkeys(dead, ir.NOTHING)
        self._arguments: dict[Term, ir.Node] = {}
        self._open: set[Term] = set()

    def unit(self, root: Term) -> ir.Unit:
        """The root with the rule for each reference, which may bring further references."""
        if self._envelope:
            body = self._compiled(root, self._call)
        else:
            value = self.value(root)
            body = value if value is ir.NOTHING else ir.JsonAnswer(value)
        rules: list[tuple[str, ir.Node]] = []
        while len(rules) < len(self.references):
            waiting = list(self.references.items())[len(rules) :]
            rules += [(reference.name, self.value(term)) for term, reference in waiting]
        return ir.Unit(body, tuple(rules), ())

    def value(self, term: Term) -> ir.Node:
        """The JSON values that fit a term."""
        if not term:
            return ir.ANY_JSON
        node = self._values.get(term) or self._bare(term, False)
        if node is None:
            if term in self._open or len(self._open) >= _INLINE_DEPTH:
                name = f"{self._name}_{len(self.references)}"
                reference = self.references.setdefault(term, ir.Reference(name))
                return self.record.mark(reference, Site(pointer_of(term)))
            self._open.add(term)
            try:
                node = self._compiled(term, self._union)
            finally:
                self._open.remove(term)
        self._values[term] = node
        return node

    def _argument(self, term: Term) -> ir.Node:
        """The same for an argument, whose tag names the type and whose strings are raw text."""
        if term not in self._arguments:
            self._arguments[term] = self._bare(term, True) or self._compiled(
                term, lambda shapes, pointer: self._union(shapes, pointer, True)
            )
        return self._arguments[term]

    def _bare(self, term: Term, is_argument: bool) -> ir.Node | None:
        if len(term) != 1 or term[0].negated:
            return None
        schema = term[0].schema
        node = _BARE_TYPES.get(schema.keywords.get("type"))
        if node is None or len(schema.keywords) != 1 or schema.ignored:
            return None
        self._budget.spend(10)
        return self.record.mark(
            node, Site(schema.pointer, (), is_argument and node is ir.ANY_STRING)
        )

    def _compiled(self, term: Term, build: Callable[[Shapes, str], ir.Node]) -> ir.Node:
        """What `build` makes of a term's shapes, or of its outline if those are too complex."""
        while True:
            spent_before = self._budget.spent
            try:
                form = self._normalizer.form(term)
                self._budget.spend(10 * len(form.shapes))
                self.record.read(term, form)
                return self.record.explained(term, build(form.shapes, pointer_of(term)))
            except TooComplex:
                self._normalizer.recover(term, self._budget.spent - spent_before)

    def _call(self, shapes: Shapes, pointer: str) -> ir.Node:
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        if shapes and not objects:
            return self.record.fail("the arguments are an object, and the schema admits none")
        ways = (way for shape in objects for way in self._objects(shape, pointer, True))
        return ir.choice(*(ir.Arguments(way) for way in ways if isinstance(way, ir.JsonObject)))

    def _union(self, shapes: Shapes, pointer: str, is_argument: bool = False) -> ir.Node:
        options: list[ir.Node] = []
        constants: list[ir.NumberShape] = []
        if len(shapes) > limits.MAX_ALTERNATIVES:
            # Charging for the ranges now makes this term the one that is reduced to its outline.
            # Charged later, they would use up the steps of the terms beside it.
            ranges = sum(isinstance(shape, Number) and shape.constant is None for shape in shapes)
            self._budget.spend(_STEPS_PER_RANGE * ranges)
        for shape in shapes:
            match shape:
                case String():
                    options.append(self._string(shape, Site(pointer, shape.origins, is_argument)))
                case Object():
                    options += self._objects(shape, pointer, False)
                case Array():
                    site = Site(pointer, shape.origins)
                    options.append(array_node(shape, site, self.value, self.record, self._budget))
                case Constant():
                    options.append(ir.JsonConstant(shape.value))
                case Number() if shape.constant is not None:
                    constants.append(_number_shape(shape))
                case Number():
                    number = ir.JsonNumber((_number_shape(shape),))
                    if number.is_plain or has_number(number, self._budget):
                        options.append(self.record.mark(number, Site(pointer, shape.origins)))
        if constants:
            self._budget.spend(_STEPS_PER_NUMBER * len(constants))
            options.append(self.record.mark(ir.JsonNumber(tuple(constants)), Site(pointer)))
        return ir.choice(*options)

    def _string(self, shape: String, site: Site) -> ir.Node:
        if shape.values is not None:
            texts = shape.values
            self._budget.spend(3 * len(texts) + sum(map(len, texts)) // 4)
            site = Site(site.pointer, (), site.is_raw)
            if site.is_raw:
                texts = tuple(text for text in texts if self._can_write(text, "enum", site))
            return self.record.mark(ir.JsonEnum(texts), site) if texts else ir.NOTHING
        markers = self._settings.markers if site.is_raw else None
        wanted = ir.JsonString(shape.language, shape.least, shape.most)
        string, losses = fitted(wanted, markers, self._budget)
        for loss in losses:
            self.record.lose(loss, site)
        return self.record.mark(string, site) if string else ir.NOTHING

    def _objects(self, shape: Object, pointer: str, is_call: bool) -> list[ir.Node]:
        common = self._normalizer.algebra, self.record, self._budget
        if is_call:
            scope = ObjectScope(*common, self._argument, self._can_name_argument, False)
        else:
            is_ordered = self._settings.orders_answers and not self._envelope
            scope = ObjectScope(*common, self.value, lambda _: True, is_ordered)
        is_closed = self._settings.closes_objects and shape.is_closed(is_call)
        return ObjectCompiler(shape, Site(pointer, shape.origins), is_closed, scope).ways()

    def _can_name_argument(self, key: str) -> bool:
        assert self._envelope
        return self._can_write(self._envelope.format.escape(key), "properties", Site(""))

    def _can_write(self, text: str, keyword: str, site: Site) -> bool:
        """Whether a constant may stand outside JSON, where no escape can hide a marker."""
        assert self._envelope
        if self._spelled or not self._envelope.spells_marker(text):
            return True
        self.record.lose(spells_marker(keyword), site)
        return False


def _number_shape(shape: Number) -> ir.NumberShape:
    bounds = shape.low, shape.low_open, shape.high, shape.high_open
    return ir.NumberShape(*bounds, shape.step, shape.not_steps, shape.typed_integer)
