"""The intermediate representation: a few frozen, hash-consed nodes that keep their intent.

Equal nodes are one object, so `is`, `==` and hashing take constant time. Build nodes with the
functions at the end, which keep `NOTHING` from standing inside another node.

The compiler gives JSON values, which the staged matcher walks and printed grammars show. For a
whole grammar, `lowering/json/` rewrites them as punctuation, `Members`, `Text` and `Lexeme`.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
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
    """A place in the string: "^", "$", "line start", or the word boundaries "b" and "B"."""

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


# JSON. A value is one of these nodes, a Choice of them, a Reference or a Unit.
# The compiler makes none that no finite value fits.


@node_class
class JsonConstant(Node):
    value: bool | None


@node_class
class JsonEnum(Node):
    values: tuple[str, ...]


@node_class
class JsonString(Node):
    """A string of `language`, `least` to `most` characters long once its escapes are read."""

    language: Node
    least: int
    most: int | None


class NumberShape(NamedTuple):
    low: int | Fraction | None = None
    low_open: bool = False
    high: int | Fraction | None = None
    high_open: bool = False
    # The numbers are multiples of `step`, and of none of `not_steps`.
    step: int | Fraction | None = None
    not_steps: tuple[int | Fraction, ...] = ()
    # Whether `type` says "integer". Such a number is written without a point.
    typed_integer: bool = False

    @property
    def constant(self) -> int | Fraction | None:
        """The one value that fits, if the bounds leave only one."""
        return self.low if self.low == self.high else None


@node_class
class JsonNumber(Node):
    """One range of numbers, or the constants of an enum."""

    shapes: tuple[NumberShape, ...]

    @property
    def is_plain(self) -> bool:
        """Whether it is any integer or any number."""
        return self.shapes in (ANY_INTEGER.shapes, ANY_NUMBER.shapes)


class Contains(NamedTuple):
    least: int
    most: int | None


@node_class
class Counted(Node):
    """An item that counts towards an array's i-th `Contains` if bit i of `hits` is set.

    A `Contains` without a `most` need not count every match, so one value may fit several Counted.
    """

    hits: int
    value: Node


@node_class
class JsonArray(Node):
    """With `contains`, each of `prefix` and `rest` is a Counted or a Choice of them."""

    prefix: tuple[Node, ...]
    # NOTHING if no item may follow the prefix.
    rest: Node
    least: int
    most: int | None
    unique: bool
    contains: tuple[Contains, ...]

    def item(self, position: int) -> Node:
        return self.prefix[position] if position < len(self.prefix) else self.rest


class Property(NamedTuple):
    """A declared key, or the language of a region of other keys, of which many may come.

    A declared key wins over a region that holds it. Its value is NOTHING if the key is barred.
    Regions are disjoint, except that a required one, "at least one such key", lies within another.
    """

    key: str | Node
    value: Node
    required: bool


@node_class
class JsonObject(Node):
    # The declared keys come first.
    properties: tuple[Property, ...]
    least: int
    most: int | None
    # Whether the members keep this order.
    ordered: bool


@node_class
class Arguments(Node):
    """An object whose members are a call's argument elements. Their strings are raw text.

    Each value shows its types: it is never a Reference or a Unit, though its parts may be.
    """

    object: JsonObject


@node_class
class CustomText(Node):
    """A custom tool's input, the value of its one argument."""

    grammar: Unit


@node_class
class JsonAnswer(Node):
    """A response that is one value. It may be indented, and end in line breaks."""

    value: Node


EMPTY: Node = Sequence(())
NOTHING: Node = Choice(())
ANY_CHAR: Node = Chars(charset.ALL)
ANY_TEXT: Node = Repeat(ANY_CHAR, 0, None)
ANY_STRING = JsonString(ANY_TEXT, 0, None)
ANY_BOOLEAN = Choice((JsonConstant(True), JsonConstant(False)))
ANY_NUMBER = JsonNumber((NumberShape(),))
ANY_INTEGER = JsonNumber((NumberShape(step=1, typed_integer=True),))


def _any_json() -> Unit:
    inner = Reference("json_0")
    constants = (*ANY_BOOLEAN.items, JsonConstant(None))
    any_object = JsonObject((Property(ANY_TEXT, inner, False),), 0, None, False)
    any_array = JsonArray((), inner, 0, None, False, ())
    body = Choice((ANY_STRING, ANY_NUMBER, *constants, any_object, any_array))
    return Unit(body, ((inner.name, body),), ())


ANY_JSON = _any_json()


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


def options(node: Node) -> tuple[Node, ...]:
    """The inverse of `choice`."""
    return node.items if type(node) is Choice else (node,)


def parts(node: Node) -> tuple[Node, ...]:
    """The inverse of `sequence`."""
    return node.items if type(node) is Sequence else (node,)


def conjuncts(node: Node) -> tuple[Node, ...]:
    """The inverse of `intersection`."""
    return node.items if type(node) is Intersection else (node,)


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
    flat = dict.fromkeys(part for item in items for part in conjuncts(item))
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
        case JsonArray(prefix, rest):
            return (*prefix, rest)
        case JsonObject(properties):
            return tuple(member.value for member in properties)
        case Counted(_, item) | Arguments(item) | CustomText(item) | JsonAnswer(item):
            return (item,)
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
