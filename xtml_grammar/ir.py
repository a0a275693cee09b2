"""The intermediate representation: a few frozen, hash-consed nodes that keep their intent.

Equal nodes are one object, so `is`, `==` and hashing take constant time. Build nodes with the
functions at the end, which keep `NOTHING` from standing inside another node.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, cast, dataclass_transform
from weakref import ref

from xtml_grammar import charset
from xtml_grammar.charset import Charset


class _Entry(ref["Node"]):
    __slots__ = ("key",)
    key: tuple[Any, ...]


_nodes: dict[tuple[Any, ...], _Entry] = {}


def _forget(entry: _Entry, nodes: dict[tuple[Any, ...], _Entry] = _nodes) -> None:
    if nodes.get(entry.key) is entry:
        nodes.pop(entry.key, None)


class _HashConsed(type):
    if not TYPE_CHECKING:

        def __call__(cls, *fields):
            key = (cls, *fields)
            entry = _nodes.get(key)
            node = entry and entry()
            if node is None:
                # Two threads may each make a node here. That costs sharing, never correctness.
                node = super().__call__(*fields)
                entry = _Entry(node, _forget)
                entry.key = key
                _nodes[key] = entry
            return node


class Node(metaclass=_HashConsed):
    __slots__ = ("__weakref__",)


@dataclass_transform(frozen_default=True, eq_default=False)
def node_class[NodeType: type](cls: NodeType) -> NodeType:
    """Declares a kind of node. A backend may declare its own, for what its lowerings return."""
    # Frozen for the type checker only: a frozen dataclass is three times slower to make.
    return cast(NodeType, dataclass(eq=False, repr=False, slots=True)(cls))


# Regular structure


@node_class
class Literal(Node):
    text: str


@node_class
class Chars(Node):
    ranges: Charset


@node_class
class Sequence(Node):
    items: tuple[Node, ...]


@node_class
class Choice(Node):
    items: tuple[Node, ...]


@node_class
class Repeat(Node):
    item: Node
    least: int
    most: int | None


class State(NamedTuple):
    accepting: bool
    # Pairs of a label's position and the next state's.
    edges: tuple[tuple[int, int], ...]


@node_class
class Machine(Node):
    """A finite automaton over any nodes. It starts in state 0, and every state can finish."""

    labels: tuple[Node, ...]
    states: tuple[State, ...]


# Only inside the language of a Text or a Lexeme


@node_class
class Intersection(Node):
    items: tuple[Node, ...]


@node_class
class Complement(Node):
    item: Node


@node_class
class Lookahead(Node):
    """The whole rest of the string must be in `language`."""

    language: Node


@node_class
class Anchor(Node):
    """One of ^, $, b and B."""

    kind: str


# The turn


@node_class
class Control(Node):
    """A marker: its id, never its spelling."""

    spelling: str


@node_class
class Segment(Node):
    """Text that the format tokenizes on its own. Given a tokenizer, it is exactly those ids."""

    text: str


class Encoding(Enum):
    RAW = "raw"
    JSON = "json"
    ATTRIBUTE = "attribute"


@node_class
class Text(Node):
    """A string of `language`, `least` to `most` characters long, that holds no marker."""

    language: Node
    least: int
    most: int | None
    encoding: Encoding

    @property
    def is_free(self) -> bool:
        return self.language is ANY_TEXT and self.least <= 1 and self.most is None


@node_class
class Lexeme(Node):
    """A regular stretch, such as a number, that an engine with a lexer must read in one piece."""

    body: Node
    # True for a JSON bracket, comma or colon with whitespace. Only more JSON can follow it.
    is_punctuation: bool


class Member(NamedTuple):
    key: Node
    value: Node
    required: bool
    # True where `key` stands for many keys, so that the member can come more than once.
    repeats: bool


@node_class
class Members(Node):
    """Arguments or an object's members, in any order."""

    members: tuple[Member, ...]
    separator: Node
    least: int
    most: int | None
    # The members' positions in the order of their sorted keys.
    sorted_order: tuple[int, ...]


@node_class
class Budgeted(Node):
    """Text that ends after `tokens` tokens."""

    text: Text
    tokens: int


@node_class
class Callee(Node):
    """A hole for any callable tool: its name, then `after_name`, then its arguments.

    Only the staged matcher sees one. It compiles a tool once the name is known.
    """

    after_name: Node


@node_class
class Rule(Node):
    """A node worth sharing under a name. The name is only for readers."""

    name: str
    body: Node


@node_class
class Reference(Node):
    name: str


@node_class
class Unit(Node):
    """The grammar of one schema, with the rules that its references name. Emitted only once."""

    body: Node
    rules: tuple[tuple[str, Node], ...]
    # Its constrained strings, which a target may loosen to save work. Keys are not among them:
    # a looser key could spell a declared one, and escape its type.
    strings: tuple[Text, ...]


EMPTY: Node = Sequence(())
NOTHING: Node = Choice(())
ANY_CHAR: Node = Chars(charset.ALL)
ANY_TEXT: Node = Repeat(ANY_CHAR, 0, None)


def literal(text: str) -> Node:
    return Literal(text) if text else EMPTY


def chars(ranges: Charset) -> Node:
    return Chars(ranges) if ranges else NOTHING


def sequence(*items: Node) -> Node:
    flat: list[Node] = []
    for item in items:
        if item is NOTHING:
            return NOTHING
        if type(item) is Sequence:
            flat += item.items
        else:
            flat.append(item)
    return flat[0] if len(flat) == 1 else Sequence(tuple(flat))


def choice(*items: Node) -> Node:
    flat: dict[Node, None] = {}
    for item in items:
        if type(item) is Choice:
            flat.update(dict.fromkeys(item.items))
        else:
            flat[item] = None
    return next(iter(flat)) if len(flat) == 1 else Choice(tuple(flat))


def optional(item: Node) -> Node:
    return choice(item, EMPTY)


def repeat(item: Node, least: int = 0, most: int | None = None) -> Node:
    if most is not None and most < least:
        return NOTHING
    if item is NOTHING:
        return NOTHING if least else EMPTY
    if item is EMPTY or most == 0:
        return EMPTY
    if most == 1:
        return item if least else optional(item)
    return Repeat(item, least, most)


def rule(name: str, body: Node) -> Node:
    return body if body is NOTHING or body is EMPTY else Rule(name, body)


def lexeme(body: Node) -> Node:
    return body if body is NOTHING or body is EMPTY else Lexeme(body, False)


def punctuation(body: Node) -> Node:
    return Lexeme(body, True)


def intersection(*items: Node) -> Node:
    flat: dict[Node, None] = {}
    for item in items:
        flat.update(dict.fromkeys(item.items if type(item) is Intersection else (item,)))
    flat.pop(ANY_TEXT, None)
    if NOTHING in flat or any(type(item) is Complement and item.item in flat for item in flat):
        return NOTHING
    return Intersection(tuple(flat)) if len(flat) > 1 else next(iter(flat), ANY_TEXT)


def complement(item: Node) -> Node:
    if type(item) is Complement:
        return item.item
    return NOTHING if item is ANY_TEXT else ANY_TEXT if item is NOTHING else Complement(item)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Sequence(items) | Choice(items) | Intersection(items) | Machine(items):
            return items
        case Repeat(item) | Complement(item) | Lookahead(item):
            return (item,)
        case Lexeme(item) | Rule(_, item):
            return (item,)
        case Unit(body, rules):
            return (body, *(definition for _, definition in rules))
        case Members(members):
            return tuple(part for member in members for part in member[:2])
    return ()


def walk(root: Node) -> list[Node]:
    """Each node under `root` once, `root` included."""
    nodes, seen = [root], {root}
    for node in nodes:
        for child in children(node):
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return nodes
