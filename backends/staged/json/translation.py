"""From the IR's JSON nodes to states. A node is translated when a token first reaches it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import override

from xtml_grammar import ir, limits
from xtml_grammar.format.lexemes import COLON
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.json.punctuation import FINAL_LINE_BREAK, INDENTED, ONE_LINE, Punctuation
from xtml_grammar.lowering.json.strings import fitted, json_string
from xtml_grammar.relaxation import Loss

from ..leaves.alphabets import Alphabet
from ..leaves.automaton import PLENTY
from ..leaves.catalog import Leaves
from ..leaves.text import InText
from ..states import Nonterminal, States
from ..vocabulary import Group, Part
from ..words import Branch, Spelling, Word
from . import arrays, objects

_CONSTANTS = {None: b"null", True: b"true", False: b"false"}
# How far down `variety` looks. It may say too few, but never too many.
_VARIETY_DEPTH = 4


def _language(mark: ir.Node) -> ir.Node:
    while isinstance(mark, ir.Rule | ir.Lexeme):
        mark = mark.body
    return mark


class Json:
    """JSON with one kind of punctuation: on one line for arguments, or indented for answers."""

    def __init__(self, leaves: Leaves, punctuation: Punctuation) -> None:
        self.leaves = leaves
        self.vocabulary = leaves.vocabulary
        self._markers = leaves.context.format.markers
        # Printable ASCII that needs no escape, and can't begin a marker.
        openers = re.escape("".join(marker[0] for marker in self._markers))
        self._is_plain = re.compile(rf'[^\0-\x1f"\\\x7f-\U0010ffff{openers}]*').fullmatch
        marks = punctuation.comma, COLON, *punctuation.brackets, *punctuation.braces
        self.comma, self.colon, *brackets = (leaves.mark(_language(mark)) for mark in marks)
        self.open_array, self.close_array, self.open_object, self.close_object = brackets
        self.values: dict[ir.Node, Value] = {}

    def spellings(self, text: str) -> list[Spelling]:
        """A constant string after its opening quote."""
        if self._is_plain(text):
            return [text.encode() + b'"']
        ways = ir.options(json_string(text, self._markers))
        return [way.text[1:].encode() for way in ways if isinstance(way, ir.Literal)]


def syntaxes(leaves: Leaves) -> tuple[Json, Json, States]:
    """JSON in an argument, JSON in an answer, and the line breaks that may end an answer."""
    breaks = ir.choice(*map(_language, ir.options(FINAL_LINE_BREAK)))
    return Json(leaves, ONE_LINE), Json(leaves, INDENTED), (leaves.mark(breaks),)


def other_key(leaves: Leaves, alphabet: Alphabet, node: ir.JsonObject, language: ir.Node) -> InText:
    """The start of an undeclared key. What is lost of its language is listed at the object."""
    string, losses = ir.JsonString(language, 0, None), list[Loss]()
    if language is not ir.ANY_TEXT:
        simple, losses = fitted(string, None, Budget(limits.MAX_SCHEMA_STEPS))
        string = simple or string
    start = leaves.text(string, alphabet)
    losses += leaves.losses.get(string, ())
    leaves.lose(node, *(loss._replace(role="patternProperties") for loss in losses))
    return start


class Scope:
    """The values of one schema, whose references it can follow."""

    def __init__(self, json: Json, unit: ir.Unit) -> None:
        self.json = json
        self._rules = dict(unit.rules)
        self._varieties: dict[tuple[ir.Node, int], int] = {}

    def value(self, node: ir.Node) -> Value:
        """Equal nodes share one state, in whichever schema. No two schemas share a reference."""
        json = self.json
        return json.values.get(node) or json.vocabulary.memory.keep(
            json.values, node, Value(node, self), 2000
        )

    def ways(self, node: ir.Node) -> Iterator[States]:
        json, leaves, vocabulary = self.json, self.json.leaves, self.json.vocabulary
        match node:
            case ir.JsonString():
                yield leaves.opening_quote, leaves.text(node, leaves.json), leaves.closing_quote
            case ir.JsonObject():
                shape = objects.ObjectShape(node, self._object_syntax, vocabulary)
                yield json.open_object, shape.between()
            case ir.JsonArray():
                array = arrays.ArrayShape(node, self._array_syntax, leaves)
                yield json.open_array, array.between(0, (0,) * len(array.contains))
            case ir.JsonNumber():
                yield (leaves.number(node),)
            case ir.JsonEnum(texts):
                words = [(0, word) for text in texts for word in json.spellings(text)]
                yield leaves.opening_quote, Word(Branch(words, vocabulary, "constant"))
            case ir.JsonConstant(constant):
                yield (Word(Branch([(0, _CONSTANTS[constant])], vocabulary, "constant")),)
            case ir.Choice(options):
                yield from ((self.value(option),) for option in options)
            case ir.Reference(name):
                yield (self.value(self._rules[name]),)
            case ir.Unit(body):
                yield (Scope(json, node).value(body),)

    @cached_property
    def _object_syntax(self) -> objects.ObjectSyntax:
        json = self.json
        return objects.ObjectSyntax(
            close=(json.close_object,),
            first=(),
            separator=(json.comma,),
            before_key=(json.leaves.opening_quote,),
            after_other_key=(json.leaves.closing_quote,),
            key_text=str.encode,
            spellings=json.spellings,
            other_key=partial(other_key, json.leaves, json.leaves.json),
            after_key=lambda value: (json.colon, self.value(value)),
        )

    @cached_property
    def _array_syntax(self) -> arrays.ArraySyntax:
        json = self.json
        marks = json.close_array, json.comma, json.leaves.opening_quote
        return arrays.ArraySyntax(*marks, self.value, self._numbered, self.variety)

    def _numbered(self, enum: ir.JsonEnum) -> Branch:
        texts = enumerate(dict.fromkeys(enum.values))
        words = [(number, word) for number, text in texts for word in self.json.spellings(text)]
        return Branch(words, self.json.vocabulary, "constant")

    def variety(self, node: ir.Node, depth: int = _VARIETY_DEPTH) -> int:
        """At least how many values a node has, up to PLENTY."""
        if (node, depth) not in self._varieties:
            self._varieties[node, depth] = self._variety(node, depth)
        return self._varieties[node, depth]

    def _variety(self, node: ir.Node, depth: int) -> int:
        inner, leaves = partial(self.variety, depth=depth - 1), self.json.leaves
        found: float = 1
        match node:
            case ir.JsonString():
                found = leaves.text(node, leaves.json).endings()
            case ir.JsonEnum(texts):
                found = len(texts)
            case ir.JsonNumber(shapes):
                found = len(shapes) if shapes[1:] else _numbers_in(shapes[0])
            case ir.Unit():
                found = PLENTY
            case ir.Choice(options) if depth:
                # Options of one type may overlap, so only the largest of each counts.
                by_type: dict[object, int] = {}
                for option in options:
                    kind = _kind(option)
                    by_type[kind] = max(by_type.get(kind, 0), inner(option))
                found = max(by_type.pop(None, 0), sum(by_type.values()))
            case ir.Reference(name) if depth:
                found = inner(self._rules[name])
            case ir.Counted(_, value):
                found = self.variety(value, depth)
            case ir.JsonArray() if depth and node.most != 0:
                found = inner(node.item(0)) if not node.contains else 1
                is_endless = node.most is None and node.rest is not ir.NOTHING
                found = PLENTY if is_endless and not (node.unique or node.contains) else found
            case ir.JsonObject(properties, _, most) if depth:
                members = [(p, inner(p.value)) for p in properties if p.value is not ir.NOTHING]
                found = math.prod(count for member, count in members if member.required)
                optional = [(member, count) for member, count in members if not member.required]
                if most is None and not node.least:
                    found *= math.prod(count + 1 for _, count in optional)
                if most is None and any(member.key is ir.ANY_TEXT for member, _ in optional):
                    found = PLENTY
        return int(min(max(found, 1), PLENTY))


def _kind(node: ir.Node) -> object:
    """Nodes of different kinds have no value in common. None is for a node of any kind."""
    if isinstance(node, ir.JsonConstant):
        return node
    return {ir.JsonEnum: ir.JsonString, ir.Reference: None, ir.Unit: None}.get(
        type(node), type(node)
    )


def _numbers_in(shape: ir.NumberShape) -> float:
    if shape.low is None or shape.high is None:
        return PLENTY
    if shape.not_steps or shape.low == shape.high:
        return 1
    if shape.step is None:
        return PLENTY
    steps = (shape.high // shape.step, -(-shape.low // shape.step))
    return float(min(steps[0] - steps[1] + 1 - shape.low_open - shape.high_open, PLENTY))


class Value(Nonterminal):
    """Before a value. What it makes of a group of tokens is the same wherever it stands."""

    __slots__ = ("_node", "_scans", "_scope")
    stage = "value"

    def __init__(self, node: ir.Node, scope: Scope) -> None:
        super().__init__()
        self._node = node
        self._scope = scope
        self._scans: dict[Group, tuple[list[Part], Group | None]] = {}

    @override
    def find_ways(self) -> Iterable[States]:
        return self._scope.ways(self._node)

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        found = self._scans.get(group)
        if found is None:
            parts: list[Part] = []
            left = Nonterminal.scan(self, group, parts)
            found = group.vocabulary.memory.keep(
                self._scans, group, ([*dict.fromkeys(parts)], left)
            )
        allowed += found[0]
        return found[1]
