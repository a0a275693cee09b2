"""A call's arguments: the members of an object, each as an element with a typed value."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.objects import ObjectCompiler
from xtml_grammar.compiler.values import Values, pointer_of
from xtml_grammar.relaxation import BLOCKS, Loss
from xtml_grammar.schema.shapes import Object, Shape, String, Term, type_name

_BARE_TYPES = {("string",), ("integer",), ("number",), ("boolean",)}


def arguments_node(term: Term, values: Values, envelope: Envelope, spelled: bool) -> ir.Node:
    """`spelled` says that a constant may spell a marker, as ordinary ids."""
    shapes = [shape for shape in values.shapes(term) if isinstance(shape, Object)]
    if values.normalizer.form(term).shapes and not shapes:
        return values.fail("the arguments are an object, and the schema admits none")
    compilers = [ObjectCompiler(shape, values, pointer_of(term)) for shape in shapes]
    # xgrammar loses a derivation when one token fits both an id and a run of bytes.
    unambiguous = len(compilers) == 1 and not compilers[0].regions and not shapes[0].witnesses
    spelling = _Arguments(values, envelope, unambiguous, spelled and unambiguous)
    return ir.choice(*(compiler.members(spelling) for compiler in compilers))


class _Arguments:
    separator = ir.EMPTY
    key_encoding = ir.Encoding.ATTRIBUTE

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
            self._typed[term] = self._known_leaf(term) or self._compile(term)
        return self._typed[term]

    def _known_leaf(self, term: Term) -> ir.Node | None:
        """Most arguments are a bare type, which is the same node in every tool."""
        if len(term) != 1 or term[0].negated or term[0].schema.ignored:
            return None
        keywords, values = term[0].schema.keywords, self._values
        if len(keywords) != 1 or keywords.get("type") not in _BARE_TYPES:
            return None
        key, known = (keywords["type"], values.bare_integers), self._envelope.bare_arguments
        if key not in known:
            known[key] = self._compile(term)
        return known[key]

    def _compile(self, term: Term) -> ir.Node:
        envelope, pointer = self._envelope, pointer_of(term)
        by_type: dict[str, list[Shape]] = {}
        for shape in self._values.shapes(term):
            by_type.setdefault(type_name(shape), []).append(shape)
        options = (
            ir.sequence(envelope.types[name], self._bodies(shapes, pointer))
            for name, shapes in by_type.items()
        )
        typed = ir.sequence(envelope.before_type, ir.choice(*options), envelope.argument_end)
        return self._values.explained(term, ir.rule("typed", typed))

    def _bodies(self, shapes: list[Shape], pointer: str) -> ir.Node:
        strings = [shape for shape in shapes if isinstance(shape, String)]
        if not strings:
            return ir.choice(*(self._values.json(shape, pointer) for shape in shapes))
        texts = [
            self._values.text(s, ir.Encoding.RAW, pointer) for s in strings if s.values is None
        ]
        constants = [value for shape in strings for value in shape.values or ()]
        as_ids = self._as_ids and not texts
        return ir.choice(*texts, *(self._constant(c, "enum", pointer, as_ids) for c in constants))

    def _constant(self, text: str, keyword: str, pointer: str, as_ids: bool) -> ir.Node:
        self._values.budget.spend_on_constant(text)
        if self._envelope.spells_marker(text) and not (self._spelled and as_ids):
            self._values.lose(Loss(keyword, "a constant spells a marker", BLOCKS), pointer, ())
            return ir.NOTHING
        return ir.Segment(text) if as_ids and text else ir.literal(text)
