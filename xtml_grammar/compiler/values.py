"""Compiles the terms of one schema into JSON values.

A term becomes a choice of its shapes, and each shape asks for the terms of its members or items.
A term that is met again while it is still being compiled becomes a reference. For example,
`{"type": "array", "items": {"$ref": "#"}}` becomes `tree ::= "[" (tree ("," tree)*)? "]"`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xtml_grammar import ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.arrays import array_items
from xtml_grammar.compiler.objects import ObjectCompiler
from xtml_grammar.compiler.punctuation import INDENTED, ONE_LINE
from xtml_grammar.compiler.record import Record, pointer_of
from xtml_grammar.compiler.scalars import Scalars
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.format.definition import Markers
from xtml_grammar.format.lexemes import COLON
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.schema.document import TRUE, Document
from xtml_grammar.schema.normalize import Normalizer
from xtml_grammar.schema.shapes import ANY, Array, Constant, Number, Shape, Shapes, String, Term

_CONSTANTS = {None: "null", True: "true", False: "false"}
_QUOTE = ir.literal('"')
# Values nested deeper are compiled later, behind a reference, to keep the stack shallow.
_INLINE_DEPTH = 10


class Values:
    defines_any_json = False

    def __init__(
        self,
        normalizer: Normalizer,
        settings: Settings,
        name: str,
        is_answer: bool,
        dead: dict[Term, str] | None = None,
    ) -> None:
        """`name` starts each reference's name. `dead` has the terms known to fit no value."""
        self.normalizer = normalizer
        self.budget = normalizer.budget
        self.settings = settings
        self.is_answer = is_answer
        self.punctuation = INDENTED if is_answer else ONE_LINE
        self.record = Record(dead or {})
        self.scalars = Scalars(
            settings, normalizer.document.bare_integers, self.budget, self.record
        )
        self.references: dict[Term, ir.Reference] = {}
        self._name = name
        self._nodes: dict[Term, ir.Node] = dict.fromkeys(dead or (), ir.NOTHING)
        self._open: set[Term] = set()

    def node(self, term: Term) -> ir.Node:
        """The JSON values that fit a term."""
        node = self._nodes.get(term)
        if node is not None:
            return node
        if term == ANY and not self.defines_any_json:
            return any_json(self.settings.markers, self.is_answer)
        if term in self._open or len(self._open) >= _INLINE_DEPTH:
            name = f"{self._name}_{len(self.references)}"
            reference = self.references.setdefault(term, ir.Reference(name))
            self.record.mark(reference, pointer_of(term), ())
            return reference
        self._open.add(term)
        try:
            node = self.compiled(term, self.json)
        finally:
            self._open.remove(term)
        self._nodes[term] = node if isinstance(node, ir.Rule) else ir.rule("value", node)
        return self._nodes[term]

    def unit(self, body: ir.Node) -> ir.Unit:
        """`body` with the rule for each reference, which may bring further references."""
        rules: list[tuple[str, ir.Node]] = []
        while len(rules) < len(self.references):
            waiting = list(self.references.items())[len(rules) :]
            rules += [(reference.name, self.node(term)) for term, reference in waiting]
        return ir.Unit(body, tuple(rules), self.scalars.constrained_values())

    def compiled(self, term: Term, write: Callable[[Shapes, str], ir.Node]) -> ir.Node:
        """What `write` makes of a term's shapes, or of its outline if those are too complex."""
        while True:
            spent_before = self.budget.spent
            try:
                form = self.normalizer.form(term)
                self.budget.spend(10 * len(form.shapes))
                self.record.read(term, form)
                return self.record.explained(term, write(form.shapes, pointer_of(term)))
            except TooComplex:
                self.normalizer.recover(term, self.budget.spent - spent_before)

    def json(self, shapes: Sequence[Shape], pointer: str) -> ir.Node:
        options: list[ir.Node] = []
        constants: list[Number] = []
        for shape in shapes:
            if isinstance(shape, Number) and shape.constant is not None:
                constants.append(shape)
            else:
                options.append(self._json_shape(shape, pointer))
        if constants:
            options.append(self.scalars.number_constants(constants))
        return ir.choice(*options)

    def _json_shape(self, shape: Shape, pointer: str) -> ir.Node:
        if isinstance(shape, String):
            if shape.values is None:
                return quoted(self.scalars.text(shape, ir.Encoding.JSON, pointer))
            return ir.lexeme(ir.choice(*map(self.scalars.json_constant, shape.values)))
        if isinstance(shape, Constant):
            return ir.literal(_CONSTANTS[shape.value])
        if isinstance(shape, Number):
            return self.scalars.number(shape, pointer)
        if isinstance(shape, Array):
            return self.punctuation.array(array_items(shape, self, pointer))
        members = ObjectCompiler(shape, self, pointer).members(_JsonMembers(self))
        return self.punctuation.object(members)


class _JsonMembers:
    key_encoding = ir.Encoding.JSON

    def __init__(self, values: Values) -> None:
        self.separator = values.punctuation.comma
        self.is_ordered = values.is_answer and values.settings.orders_answers
        self._values = values

    def fixed_key(self, key: str) -> ir.Node:
        return ir.lexeme(self._values.scalars.json_constant(key))

    def free_key(self, text: ir.Node) -> ir.Node:
        return quoted(text)

    def value(self, term: Term) -> ir.Node:
        return ir.sequence(COLON, self._values.node(term))


def quoted(text: ir.Node) -> ir.Node:
    return ir.rule("string", ir.lexeme(ir.sequence(_QUOTE, text, _QUOTE)))


def standalone(markers: Markers, name: str, is_answer: bool, bare_integers: bool) -> Values:
    """A compiler for a value that is the same in every schema."""
    normalizer = Normalizer(Document(TRUE, 0, bare_integers, None), Budget(limits.MAX_SCHEMA_STEPS))
    return Values(normalizer, Settings(markers, False, 0), name, is_answer)


@bounded(16)
def any_json(markers: Markers, indented: bool = False) -> ir.Node:
    """Any JSON value. Every schema shares this one."""
    values = standalone(markers, "indented_json" if indented else "json", indented, False)
    values.defines_any_json = True
    return values.unit(values.node(ANY))
