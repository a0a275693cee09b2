"""Reads the IR of one schema as a few rules that a person can follow.

The IR spells everything out for an engine. Here a number or a string becomes its constraints in
words, JSON's optional whitespace is left out, and a long value gets a rule named after its key:

    {"type": "array", "items": {"type": "integer", "minimum": 1}}
    "[" list(<an integer of at least 1>*) "]"
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, Protocol

from xtml_grammar import ir
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.schema.shapes import Array, Number
from xtml_grammar.study import phrases
from xtml_grammar.study.nodes import Names, NodeReader, parts_of, unwrapped
from xtml_grammar.study.notation import (
    ANY_ORDER,
    LIST,
    NO_TEXT,
    Applied,
    Expression,
    Pair,
    Prose,
    Remarked,
    Terminal,
    alternatives,
    counted,
    loop,
    series,
)
from xtml_grammar.study.punctuation import is_mark, is_spacing, ordered_members

_DEFINITION = re.compile(r"/(?:\$defs|definitions|schemas)/([^/]+)$")
_ANY_JSON = Prose("any JSON")
_FREE_MEMBERS = [f"{group}((<any key>: {_ANY_JSON.text})*)" for group in (ANY_ORDER, LIST)]


class Compiled(Protocol):
    """A compiled schema: its IR, and what the compiler knows of the nodes in it."""

    @property
    def node(self) -> ir.Node: ...

    @property
    def source(self) -> bytes: ...

    @property
    def notes(self) -> Sequence[Relaxation]: ...

    @property
    def sites(self) -> Mapping[ir.Node, Sequence[tuple[str, Any]]]: ...

    @property
    def shapes(self) -> Mapping[ir.Node, Number | tuple[Number, ...] | Array]: ...


class ValueReader(NodeReader):
    def __init__(self, schema: Compiled | None, any_json: Container[ir.Node]) -> None:
        super().__init__(phrases.Strings(schema.source if schema else b""), Names(), [])
        self._any_json = any_json
        self._sites = schema.sites if schema else {}
        self._shapes = schema.shapes if schema else {}
        self._verbatim = NodeReader(self.strings, self.names, self.rules)

    def verbatim(self) -> NodeReader:
        return self._verbatim

    def authors_name(self, node: ir.Node) -> str:
        """The name under `$defs` of the object or the reference that a node stands for."""
        places = (self._sites.get(part, ()) for part in parts_of(unwrapped(node)))
        found = (_DEFINITION.search(sites[0][0]) for sites in places if sites)
        return next((match[1] for match in found if match), "")

    def expand(self, node: ir.Node, hint: str) -> Expression:
        shape = self._shapes.get(node)
        if shape is not None and not isinstance(shape, Array):
            return alternatives(map(_numbers, (shape,) if isinstance(shape, Number) else shape))
        match node:
            case ir.Unit() if node in self._any_json:
                return _ANY_JSON
            case ir.Lexeme(body):
                return self._lexeme(body, hint)
            case ir.Members():
                return self._members(node, hint)
            case ir.Machine():
                return series(self._machine(node, hint))
        return super().expand(node, hint)

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        if len(items) > 1:
            inner = ir.sequence(*items[1:-1])
            if is_mark(items[0], "[") and is_mark(items[-1], "]"):
                listed = self._list(inner, _part_of(hint, "item"))
                return series([Terminal("["), listed, Terminal("]")])
            if is_mark(items[0], "{") and is_mark(items[-1], "}"):
                return self._object(inner, hint)
        return series(self.read(item, hint) for item in items)

    def _object(self, inner: ir.Node, hint: str) -> Expression:
        if ordered := ordered_members(inner):
            members: Expression = Applied(LIST, self._counted_members(ordered, hint))
            if isinstance(inner, ir.Machine):
                members = Remarked(members, "as `required` and the counts of properties allow")
        else:
            members = self.read(inner, hint)
        if members.text in _FREE_MEMBERS:
            return Prose("any JSON object")
        return series([Terminal("{"), members, Terminal("}")])

    def member(self, member: ir.Member, hint: str) -> Expression:
        texts = [part for part in ir.walk(member.key) if isinstance(part, ir.Text)]
        if texts:
            key, hint = self.text(texts[0], "a key"), _part_of(hint, "entry")
        else:
            key = self.read(member.key, hint)
            hint = json.loads(key.value) if isinstance(key, Terminal) else hint
            key = Terminal(hint) if isinstance(key, Terminal) else key
        after_colon = [part for part in parts_of(member.value) if not is_mark(part, ":")]
        return Pair(key, self.value(ir.sequence(*after_colon), hint))

    def _counted_members(self, members: Sequence[ir.Member], hint: str) -> tuple[Expression, ...]:
        return tuple(
            loop(self.member(member, hint), int(member.required), None if member.repeats else 1)
            for member in members
        )

    def _members(self, node: ir.Members, hint: str) -> Expression:
        group = Applied(ANY_ORDER, self._counted_members(node.members, hint))
        number = phrases.count(node.least, node.most, "member")
        return Remarked(group, number) if number else group

    def _lexeme(self, body: ir.Node, hint: str) -> Expression:
        parts = [part for part in parts_of(body) if not is_spacing(part)]
        match parts:
            case [ir.Literal('"'), ir.Text() as text, ir.Literal('"')]:
                return self.text(text, "a string")
            case [ir.Choice(items)] if all(_is_json_string(item) for item in items):
                # A constant beyond ASCII stands here twice: as it is, and then with escapes.
                spellings = [item.text for item in items if isinstance(item, ir.Literal)]
                plain: dict[str, str] = {}
                for spelling in spellings:
                    plain.setdefault(json.loads(spelling), spelling)
                return alternatives(map(Terminal, plain.values()))
        return series(self.read(part, hint) for part in parts)

    def _list(self, node: ir.Node, hint: str) -> Expression:
        """What stands between an array's brackets."""
        match self._items(node, hint):
            case []:
                return NO_TEXT
            case [Remarked(item, remark)]:
                return Remarked(Applied(LIST, (item,)), remark)
            case items:
                return Applied(LIST, tuple(items))

    def _items(self, node: ir.Node, hint: str) -> list[Expression]:
        """The items of an array, without the commas."""
        if is_mark(node, ",") or is_spacing(node):
            return []
        match node:
            case ir.Sequence(parts):
                return counted((i for part in parts for i in self._items(part, hint)), Expression)
            case ir.Choice(options) if ir.EMPTY in options:
                items = self._items(ir.choice(*(o for o in options if o is not ir.EMPTY)), hint)
                return [loop(item, 0, 1) for item in items]
            case ir.Repeat(part, least, most):
                return [loop(item, least, most) for item in self._items(part, hint)]
            case ir.Machine():
                return self._machine(node, hint)
        return [self.value(node, hint)]

    def _machine(self, node: ir.Machine, hint: str) -> list[Expression]:
        labels = [self._items(label, hint) for label in node.labels]
        targets = [[target for _, target in state.edges] for state in node.states]
        if targets == [*([n] for n in range(1, len(targets))), []]:
            # The states form one line, as those of `prefixItems` do.
            needed = next(n for n, state in enumerate(node.states) if state.accepting)
            line = enumerate(labels[state.edges[0][0]] for state in node.states[:-1])
            return [loop(item, int(n < needed), 1) for n, items in line for item in items]
        shape = self._shapes.get(node)
        remark = phrases.array_phrase(shape) if isinstance(shape, Array) else ""
        repeated = loop(alternatives(map(series, labels)), int(not node.states[0].accepting), None)
        return [Remarked(repeated, remark or "in the order and number that the schema allows")]


def _part_of(hint: str, part: str) -> str:
    """Such as "tags_item", which does not grow with the depth."""
    return f"{re.sub('_(value|item|entry)$', '', hint)}_{part}"


def _numbers(shape: Number) -> Expression:
    if shape.constant is not None:
        return Terminal(phrases.numeral(shape.constant))
    return Prose(phrases.number_phrase(shape))


def _is_json_string(node: ir.Node) -> bool:
    return isinstance(node, ir.Literal) and len(node.text) > 1 and node.text[0] == '"'
