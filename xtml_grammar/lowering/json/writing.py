"""Writes the values of one schema as rules: as JSON, or as the elements of a call's arguments.

For example, an array whose items refer to itself becomes `tree ::= "[" (tree ("," tree)*)? "]"`.
Whatever is too costly is relaxed and listed, so a JSON value never lowers to NOTHING.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from xtml_grammar import ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format, Markers
from xtml_grammar.format.lexemes import COLON
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.json.arrays import lower_items
from xtml_grammar.lowering.json.ledger import Ledger, Site
from xtml_grammar.lowering.json.numbers import number_language
from xtml_grammar.lowering.json.objects import ObjectLowering
from xtml_grammar.lowering.json.punctuation import FINAL_LINE_BREAK, INDENTED, ONE_LINE
from xtml_grammar.lowering.json.strings import json_string, lower_string
from xtml_grammar.relaxation import BLOCKS, Loss

_CONSTANTS = {None: "null", True: "true", False: "false"}
_TYPE_NAMES: dict[type, str] = {
    ir.JsonString: "string",
    ir.JsonEnum: "string",
    ir.JsonNumber: "number",
    ir.JsonObject: "object",
    ir.JsonArray: "array",
}
_PLAIN_VALUES = {ir.ANY_STRING, ir.ANY_INTEGER, ir.ANY_NUMBER, ir.ANY_BOOLEAN}
_QUOTE = ir.literal('"')


class ArgumentTags(Protocol):
    """The part of the compiler's `Envelope` that stands around an argument's key and value."""

    format: Format
    argument_start: ir.Node
    before_type: ir.Node
    types: dict[str, ir.Node]
    argument_end: ir.Node

    def spells_marker(self, text: str) -> bool: ...


class Style(NamedTuple):
    """All that a lowering depends on, beside the nodes."""

    markers: Markers
    length_limit: int = 0
    # The tags of a call's arguments. An answer needs none.
    envelope: ArgumentTags | None = None
    # Whether a constant may spell a marker, as ordinary ids.
    spelled: bool = False


def lower_schema(unit: ir.Unit, style: Style, ledger: Ledger) -> ir.Node:
    writer = _JsonWriter(style, ledger, isinstance(unit.body, ir.JsonAnswer))
    match unit.body:
        case ir.JsonAnswer(value):
            return writer.unit(ir.sequence(writer.value(value), FINAL_LINE_BREAK), unit)
        case ir.Arguments(ir.JsonObject([ir.Property(str(key), ir.CustomText(grammar))])):
            ledger.sites.update(ledger.sources)
            return _ArgumentWriter(writer, True).custom(key, grammar)
        case _:
            roots = [way.object for way in ir.options(unit.body) if isinstance(way, ir.Arguments)]
            # Keys become token ids only where no free text can stand in their place, because an
            # engine may drop one reading of a token that matches both an id and some text.
            as_ids = len(roots) == 1 and all(type(p.key) is str for p in roots[0].properties)
            arguments = _ArgumentWriter(writer, as_ids)
            body = ir.choice(*(writer.objects.members(root, arguments) for root in roots))
            return body if body is ir.NOTHING else writer.unit(body, unit)


@bounded(16)
def any_json(markers: Markers, indented: bool = False) -> ir.Node:
    """Any JSON value. Every schema shares this one."""
    ledger = Ledger({}, Budget(limits.MAX_SCHEMA_STEPS))
    writer = _JsonWriter(Style(markers), ledger, indented, "indented_" * indented)
    return writer.unit(writer.value(ir.ANY_JSON.body), ir.ANY_JSON)


def type_name(value: ir.Node) -> str:
    """The JSON type of a value that is no Choice."""
    if isinstance(value, ir.JsonConstant):
        return "null" if value.value is None else "boolean"
    return _TYPE_NAMES[type(value)]


def by_type(value: ir.Node) -> dict[str, list[ir.Node]]:
    """The options of an argument's value, by the JSON type that its tag names."""
    groups: dict[str, list[ir.Node]] = {}
    for option in ir.options(value):
        groups.setdefault(type_name(option), []).append(option)
    return groups


def spells_marker(keyword: str) -> Loss:
    return Loss(keyword, "a constant spells a marker", BLOCKS, "spells_marker")


class _JsonWriter:
    key_encoding = ir.Encoding.JSON

    def __init__(self, style: Style, ledger: Ledger, indented: bool, prefix: str = "") -> None:
        """`prefix` starts the name of each reference."""
        self.style = style
        self.ledger = ledger
        self.objects = ObjectLowering(style.markers, ledger)
        self._indented = indented
        self._prefix = prefix
        self._punctuation = INDENTED if indented else ONE_LINE
        self.separator = self._punctuation.comma
        self._written: dict[ir.Node, ir.Node] = {}

    def unit(self, body: ir.Node, source: ir.Unit) -> ir.Node:
        rules = tuple((self._prefix + name, self.value(value)) for name, value in source.rules)
        texts = (n for n in self.ledger.sites if type(n) is ir.Text and not n.is_free)
        return ir.Unit(body, rules, tuple(t for t in texts if t not in self.objects.key_texts))

    def value(self, node: ir.Node) -> ir.Node:
        """A whole value, as a rule that its users share."""
        written = self.write(node)
        is_shared = type(written) in (ir.Rule, ir.Reference, ir.Unit)
        return written if is_shared else ir.rule("value", written)

    def write(self, node: ir.Node) -> ir.Node:
        written = self._written.get(node)
        if written is None:
            written = self._written[node] = self._write(node)
        return written

    def _write(self, node: ir.Node) -> ir.Node:
        ledger = self.ledger
        match node:
            case ir.JsonString():
                return self.free_key(self.text(node, ir.Encoding.JSON))
            case ir.JsonObject():
                return self._punctuation.object(self.objects.members(node, self))
            case ir.JsonNumber():
                language, losses = number_language(node, ledger.budget)
                sites = ledger.sites_of(node)
                ledger.lose(sites, *losses)
                return ledger.mark(ir.rule("number", ir.lexeme(language)), sites)
            case ir.JsonEnum(texts):
                return ir.lexeme(ir.choice(*(json_string(t, self.style.markers) for t in texts)))
            case ir.JsonArray():
                return self._punctuation.array(
                    lower_items(node, self.value, self.separator, ledger)
                )
            case ir.Choice(options):
                return ir.choice(*map(self.write, options))
            case ir.JsonConstant(constant):
                return ir.literal(_CONSTANTS[constant])
            case ir.Reference(name):
                return ledger.mark(ir.Reference(self._prefix + name), ledger.sites_of(node))
        assert node is ir.ANY_JSON
        return any_json(self.style.markers, self._indented)

    def text(self, string: ir.JsonString, encoding: ir.Encoding) -> ir.Node:
        style, ledger, is_raw = self.style, self.ledger, encoding is ir.Encoding.RAW
        sites = ledger.sites_of(string, is_raw)
        if string is ir.ANY_STRING:
            return ledger.mark(ir.Text(ir.ANY_TEXT, 0, None, encoding), sites)
        # The limit applies to `minLength` and `maxLength`, but not to a count in a pattern.
        length_limits = {o.role: style.length_limit for site in sites for o in site.origins}
        text, losses = lower_string(string, encoding, length_limits, ledger.budget)
        ledger.lose(sites, *losses)
        return ledger.mark(text, sites)

    def fixed_key(self, key: str) -> ir.Node:
        return ir.lexeme(json_string(key, self.style.markers))

    def free_key(self, text: ir.Node) -> ir.Node:
        return ir.rule("string", ir.lexeme(ir.sequence(_QUOTE, text, _QUOTE)))

    def after_key(self, value: ir.Node) -> ir.Node:
        return ir.sequence(COLON, self.value(value))


class _ArgumentWriter:
    separator = ir.EMPTY
    key_encoding = ir.Encoding.ATTRIBUTE

    def __init__(self, json: _JsonWriter, as_ids: bool) -> None:
        """`as_ids` says that a constant may be written as the ids that the format gives it."""
        assert json.style.envelope
        self._json = json
        self._envelope = json.style.envelope
        self._as_ids = as_ids
        self._typed: dict[ir.Node, ir.Node] = {}

    def custom(self, key: str, grammar: ir.Unit) -> ir.Node:
        typed = self._tagged(ir.sequence(self._envelope.types["string"], grammar.body))
        return ir.Unit(ir.sequence(self.fixed_key(key), typed), grammar.rules, grammar.strings)

    def fixed_key(self, key: str) -> ir.Node:
        escaped = self._envelope.format.escape(key)
        return self.free_key(self._constant(escaped, self._as_ids, "properties", [Site("")]))

    def free_key(self, text: ir.Node) -> ir.Node:
        return ir.sequence(self._envelope.argument_start, text)

    def after_key(self, value: ir.Node) -> ir.Node:
        """The rest of an argument: the type attribute, tied to a value of that type."""
        if value in _PLAIN_VALUES:
            typed, parts = _plain_argument(self._json.style, value)
            for part in parts if value not in self._typed else ():
                self._json.ledger.mark(
                    part, self._json.ledger.sites_of(value, value is ir.ANY_STRING)
                )
            self._typed[value] = typed
        elif value not in self._typed:
            self._typed[value] = self.typed(value)
        return self._typed[value]

    def typed(self, value: ir.Node) -> ir.Node:
        return self._tagged(ir.choice(*self._typed_bodies(value)))

    def _tagged(self, typed_body: ir.Node) -> ir.Node:
        envelope = self._envelope
        return ir.rule(
            "typed", ir.sequence(envelope.before_type, typed_body, envelope.argument_end)
        )

    def _typed_bodies(self, value: ir.Node) -> Iterator[ir.Node]:
        for name, group in by_type(value).items():
            body = self._raw(group) if name == "string" else self._json.write(ir.choice(*group))
            yield ir.sequence(self._envelope.types[name], body)

    def _raw(self, strings: list[ir.Node]) -> ir.Node:
        json = self._json
        bodies = [json.text(s, ir.Encoding.RAW) for s in strings if isinstance(s, ir.JsonString)]
        as_ids = self._as_ids and not bodies
        for enum in strings:
            if isinstance(enum, ir.JsonEnum):
                sites = json.ledger.sites_of(enum, is_raw=True)
                bodies += (self._constant(text, as_ids, "enum", sites) for text in enum.values)
        return ir.choice(*bodies)

    def _constant(self, text: str, as_ids: bool, keyword: str, sites: list[Site]) -> ir.Node:
        # Unless `spelled`, the compiler has left out each constant that spells a marker.
        if self._json.style.spelled and not as_ids and self._envelope.spells_marker(text):
            self._json.ledger.lose(sites, spells_marker(keyword))
            return ir.NOTHING
        return ir.Segment(text) if as_ids and text else ir.literal(text)


@bounded(64)
def _plain_argument(style: Style, value: ir.Node) -> tuple[ir.Node, tuple[ir.Node, ...]]:
    """An argument that has only a type, which all tools share, and the nodes that need a site."""
    ledger = Ledger({}, Budget(limits.MAX_SCHEMA_STEPS))
    typed = _ArgumentWriter(_JsonWriter(style, ledger, False), False).typed(value)
    return typed, tuple(ledger.sites)
