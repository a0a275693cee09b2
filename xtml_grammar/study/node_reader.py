"""Reads IR nodes as a few rules that a person can follow.

A number or a string becomes its constraints in words, and a long value gets a rule that is named
after its key:

    {"type": "array", "items": {"type": "integer", "minimum": 1}}
    "[" list(<an integer of at least 1>*) "]"

The IR is a graph whose nodes are shared. A node is read once however often it is used, and a long
expression is written once and then named, so the rules grow no faster than the IR.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from xtml_grammar import charset, ir, jsontext
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.regular.syntax import character_class
from xtml_grammar.study import phrases
from xtml_grammar.study.notation import (
    ANY_ORDER,
    LIST,
    NO_TEXT,
    Applied,
    Expression,
    Name,
    Pair,
    Production,
    Prose,
    Remarked,
    Symbol,
    Terminal,
    alternatives,
    counted,
    loop,
    series,
)

# A whole value whose text is longer gets a rule. Any other node does at its second use.
_LONGEST_VALUE, _LONGEST_REPEATED = 64, 200
_LONGEST_NAME = 48
_DEFINITION = re.compile(r"/(?:\$defs|definitions|schemas)/([^/]+)$")


class RuleNames:
    """Hands out rule names that are near to users' words, and that differ from each other."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = Counter(taken)

    def take(self, words: str) -> str:
        name = stem = re.sub(r"[^\w.-]+", "_", words[:_LONGEST_NAME]) or "unnamed"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name


class NodeReader:
    """Reads the nodes of one schema, or a turn's. A `hint` is the name for a node's rule."""

    def __init__(self, schema: CompiledSchema | None = None) -> None:
        self.names = RuleNames()
        self.rules: list[Production] = []
        self._strings = phrases.Strings(schema.source if schema else b"")
        self._sites = schema.sites if schema else {}
        self._read: dict[ir.Node, Expression] = {}
        self._named: dict[str, Name] = {}
        self._targets: dict[str, ir.Node] = {}
        # The nodes that references lead to, each with the name that its author gave it, if any.
        self._referenced: dict[ir.Node, str] = {}
        self._waiting: list[tuple[str, ir.Node]] = []

    def read_referenced(self) -> None:
        """Reads the rules that references led to, one after another, so to any depth."""
        for name, target in self._waiting:
            position = len(self.rules)
            self.rules.insert(position, Production(name, self.expand(target, name)))
        self._waiting.clear()

    def read(self, node: ir.Node, hint: str) -> Expression:
        if node in self._read:
            if len(self._read[node].text) > _LONGEST_REPEATED and type(node) is not ir.Sequence:
                self._name(node, hint, len(self.rules))
        elif node in self._referenced:
            name = self.names.take(self._referenced[node] or hint)
            self._waiting.append((name, node))
            self._read[node] = Name(name)
        else:
            self._read[node] = self.expand(node, hint)
        return self._read[node]

    def value(self, node: ir.Node, hint: str) -> Expression:
        """A whole value, by the name of its rule if it is long."""
        position = len(self.rules)
        if len(self.read(node, hint).text) > _LONGEST_VALUE:
            self._name(node, hint, position)
        return self._read[node]

    def _name(self, node: ir.Node, hint: str, position: int) -> None:
        body = self._read[node]
        if not isinstance(body, Name):
            # A recursive schema's first level is a separate node with the same text, so rules are
            # looked up by their text.
            if body.text not in self._named:
                self._named[body.text] = Name(self.names.take(self.authors_name(node) or hint))
                self.rules.insert(position, Production(self._named[body.text].name, body))
            self._read[node] = self._named[body.text]

    def authors_name(self, node: ir.Node) -> str:
        """The name under `$defs` of the object or the reference that a node stands for."""
        sites = self._sites.get(node) if isinstance(node, ir.JsonObject | ir.Reference) else None
        found = _DEFINITION.search(sites[0].pointer) if sites else None
        return found[1] if found else ""

    def expand(self, node: ir.Node, hint: str) -> Expression:
        match node:
            case ir.JsonConstant(value):
                return Terminal(json.dumps(value))
            case ir.JsonEnum(values):
                return alternatives(Terminal(jsontext.quote(value)) for value in values)
            case ir.JsonString():
                return self.text(node, "a string", Terminal('"'))
            case ir.JsonNumber(shapes):
                return alternatives(map(_numbers, shapes))
            case ir.JsonArray():
                return series([Terminal("["), self._items(node, hint), Terminal("]")])
            case ir.JsonObject([(ir.ANY_TEXT, ir.ANY_JSON, False)], 0, None):
                return Prose("any JSON object")
            case ir.JsonObject():
                members = self.members(node, lambda member: self._pair(member, node, hint))
                return series([Terminal("{"), members, Terminal("}")])
            case ir.ANY_JSON:
                return Prose("any JSON")
            case ir.Literal(text) | ir.Segment(text):
                return Terminal(text) if text else NO_TEXT
            case ir.Control(spelling):
                return Symbol(spelling, "marker")
            case ir.Chars(ranges):
                return _characters(ranges)
            case ir.Sequence(items):
                return self.sequence(items, hint)
            case ir.Choice(items):
                return alternatives(self.read(item, hint) for item in items)
            case ir.Repeat(item, least, most):
                return loop(self.read(item, hint), least, most)
            case ir.Rule(_, body) | ir.Lexeme(body) | ir.Counted(_, body) | ir.JsonAnswer(body):
                return self.read(body, hint)
            case ir.Text(language, least, most):
                return self.text(ir.JsonString(language, least, most), "text")
            case ir.Budgeted(text, tokens):
                return Remarked(self.read(text, hint), phrases.count(0, tokens, "token"))
            case ir.Unit(body, rules):
                self._targets.update(rules)
                for name, target in rules:
                    self._referenced.setdefault(target, self.authors_name(ir.Reference(name)))
                return self.read(body, hint)
            case ir.Reference(name):
                return self.read(self._targets[name], hint)
        return Prose("what the pattern allows")

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        parts: list[Expression] = []
        for item in items:
            part = self.read(item, hint)
            # A pattern holds a word as one node for each letter.
            match item, parts[-1:], part:
                case ir.Chars(), [Terminal(word)], Terminal(letter):
                    parts[-1] = Terminal(word + letter)
                case _:
                    parts.append(part)
        return series(parts)

    def text(self, string: ir.JsonString, noun: str, quote: Expression = NO_TEXT) -> Expression:
        if phrase := self._strings.phrase(string, noun):
            return Prose(phrase)
        # No keyword of the schema gave this language, so it is written out.
        written = series([quote, self.read(string.language, "pattern"), quote])
        length = phrases.count(string.least, string.most, "character")
        return Remarked(written, length) if length else written

    def key(
        self, key: str | ir.Node, owner: ir.JsonObject, quote: Expression = NO_TEXT
    ) -> Expression:
        if isinstance(key, str):
            return Terminal(key)
        noun = "any other key" if isinstance(owner.properties[0].key, str) else "a key"
        return self.text(ir.JsonString(key, 0, None), noun, quote)

    def members(self, node: ir.JsonObject, read: Callable[[ir.Property], Expression]) -> Expression:
        members = tuple(
            loop(read(member), int(member.required), 1 if isinstance(member.key, str) else None)
            for member in node.properties
            if member.value is not ir.NOTHING
        )
        group = Applied(LIST if node.ordered else ANY_ORDER, members) if members else NO_TEXT
        number = phrases.count(node.least, node.most, "member")
        return Remarked(group, number) if number else group

    def _pair(self, member: ir.Property, owner: ir.JsonObject, hint: str) -> Expression:
        hint = member.key if isinstance(member.key, str) else _part_of(hint, "entry")
        return Pair(self.key(member.key, owner, Terminal('"')), self.value(member.value, hint))

    def _items(self, array: ir.JsonArray, hint: str) -> Expression:
        hint, fixed = _part_of(hint, "item"), len(array.prefix)
        items = [
            loop(self.value(item, hint), int(position < array.least), 1)
            for position, item in enumerate(array.prefix)
        ]
        if array.rest is not ir.NOTHING:
            left = max(array.least - fixed, 0), array.most and array.most - fixed
            items.append(loop(self.value(array.rest, hint), *left))
        listed = Applied(LIST, tuple(counted(items, Expression))) if items else NO_TEXT
        remark = phrases.array_phrase(array)
        return Remarked(listed, remark) if remark else listed


def _part_of(hint: str, part: str) -> str:
    """Such as "tags_item", which does not grow with the depth."""
    return f"{re.sub('_(value|item|entry)$', '', hint)}_{part}"


def _numbers(shape: ir.NumberShape) -> Expression:
    if shape.constant is not None:
        return Terminal(phrases.numeral(shape.constant))
    return Prose(phrases.number_phrase(shape))


def _characters(ranges: charset.Charset) -> Expression:
    if charset.size(ranges) == 1:
        return Terminal(chr(ranges[0][0]))
    if ranges == charset.ALL:
        return Prose("any character")
    if ranges[-1][1] == charset.LAST:
        return Symbol("[^" + character_class(charset.invert(ranges))[1:])
    return Symbol(character_class(ranges))
