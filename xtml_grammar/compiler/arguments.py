"""A call's arguments: the members of an object, each as an element with a typed value."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.objects import ObjectCompiler
from xtml_grammar.compiler.record import Record
from xtml_grammar.compiler.values import Values, standalone
from xtml_grammar.relaxation import BLOCKS, Loss
from xtml_grammar.schema.shapes import Object, Shape, Shapes, String, Term, term_of, type_name

_BARE_TYPES = {("string",), ("integer",), ("number",), ("boolean",)}


def arguments_node(term: Term, values: Values, envelope: Envelope, spelled: bool) -> ir.Node:
    """`spelled` says that a constant may spell a marker, as ordinary ids."""

    def write(shapes: Shapes, pointer: str) -> ir.Node:
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        if shapes and not objects:
            return values.record.fail("the arguments are an object, and the schema admits none")
        compilers = [ObjectCompiler(shape, values, pointer, is_tool_root=True) for shape in objects]
        # An engine can lose a derivation when one token fits both an id and a run of bytes.
        unambiguous = len(objects) == 1 and not compilers[0].regions and not objects[0].witnesses
        spelling = _Arguments(values, envelope, unambiguous, spelled and unambiguous)
        return ir.choice(*(compiler.members(spelling) for compiler in compilers))

    return values.compiled(term, write)


class _Arguments:
    separator = ir.EMPTY
    key_encoding = ir.Encoding.ATTRIBUTE
    is_ordered = False

    def __init__(self, values: Values, envelope: Envelope, as_ids: bool, spelled: bool) -> None:
        self._values = values
        self._envelope = envelope
        self._as_ids = as_ids
        self._spelled = spelled
        self._typed: dict[Term, ir.Node] = {}

    def fixed_key(self, key: str) -> ir.Node:
        name = self._constant(self._envelope.format.escape(key), "properties", "", self._as_ids)
        return self.free_key(name)

    def free_key(self, text: ir.Node) -> ir.Node:
        return ir.sequence(self._envelope.argument_start, text)

    def value(self, term: Term) -> ir.Node:
        """The rest of an argument after its key: the type attribute, tied to a value of it."""
        if term not in self._typed:
            self._typed[term] = self._bare(term) or self._values.compiled(term, self.typed)
        return self._typed[term]

    def _bare(self, term: Term) -> ir.Node | None:
        """Most arguments have only a type, so they are the same node in every tool."""
        if len(term) != 1 or term[0].negated or term[0].schema.ignored:
            return None
        schema, values = term[0].schema, self._values
        if len(schema.keywords) != 1 or schema.keywords.get("type") not in _BARE_TYPES:
            return None
        types, bare_integers = schema.keywords["type"], values.scalars.bare_integers
        node, record = _bare_argument(self._envelope, types, bare_integers)
        for part in record.sites:
            values.record.mark(part, schema.pointer, ())
        values.record.enforced.update(record.enforced)
        return node

    def typed(self, shapes: Shapes, pointer: str) -> ir.Node:
        envelope = self._envelope
        by_type: dict[str, list[Shape]] = {}
        for shape in shapes:
            by_type.setdefault(type_name(shape), []).append(shape)
        options = [
            ir.sequence(envelope.types[name], self._bodies(group, pointer))
            for name, group in by_type.items()
        ]
        typed = ir.sequence(envelope.before_type, ir.choice(*options), envelope.argument_end)
        return ir.rule("typed", typed)

    def _bodies(self, shapes: list[Shape], pointer: str) -> ir.Node:
        strings = [shape for shape in shapes if isinstance(shape, String)]
        if not strings:
            return self._values.json(shapes, pointer)
        scalars = self._values.scalars
        texts = [scalars.text(s, ir.Encoding.RAW, pointer) for s in strings if s.values is None]
        constants = [value for shape in strings for value in shape.values or ()]
        as_ids = self._as_ids and not texts
        return ir.choice(*texts, *(self._constant(c, "enum", pointer, as_ids) for c in constants))

    def _constant(self, text: str, keyword: str, pointer: str, as_ids: bool) -> ir.Node:
        self._values.scalars.pay_for_constant(text)
        if self._envelope.spells_marker(text) and not (self._spelled and as_ids):
            loss = Loss(keyword, "a constant spells a marker", BLOCKS, "spells_marker")
            self._values.record.lose(loss, pointer, ())
            return ir.NOTHING
        return ir.Segment(text) if as_ids and text else ir.literal(text)


@bounded(128)
def _bare_argument(
    envelope: Envelope, types: tuple[str], bare_integers: bool
) -> tuple[ir.Node, Record]:
    """It has a budget of its own, so a schema's steps don't depend on what is cached."""
    values = standalone(envelope.format.markers, "", False, bare_integers)
    term = term_of(values.normalizer.new_schema({"type": types}, ""))
    return values.compiled(term, _Arguments(values, envelope, False, False).typed), values.record
