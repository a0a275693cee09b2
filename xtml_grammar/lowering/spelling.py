"""How the characters of a string are written raw, inside JSON and inside an attribute.

For example, `"` is itself in raw text, `\\"` or `\\u0022` in JSON, and `&quot;` in an attribute.
"""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.format.lexemes import SHORT_ESCAPES
from xtml_grammar.regular.barring import opening
from xtml_grammar.regular.digits import fixed_width

_NEEDS_ESCAPE = charset.union(((0, 0x1F),), charset.of('"\\'))
_BASIC, _ASTRAL = ((0, 0xFFFF),), ((0x10000, charset.LAST),)
_MOST_ESCAPED_RANGES = 12
_NUMERALS = charset.union(charset.DIGIT, charset.of("+-.eE"))


class Spelled(NamedTuple):
    raw: Charset
    escapes: ir.Node

    @property
    def node(self) -> ir.Node:
        return ir.choice(ir.chars(self.raw), self.escapes)


def unspell(node: ir.Node) -> Spelled:
    """The inverse of `Spelled.node`. Any other node counts as an escape."""
    first, *escapes = node.items if type(node) is ir.Choice and node.items else (node,)
    return (
        Spelled(first.ranges, ir.choice(*escapes)) if type(first) is ir.Chars else Spelled((), node)
    )


@bounded(4096)
def spell(ranges: Charset, encoding: ir.Encoding, format: Format, uniform: bool = False) -> Spelled:
    """The ways to write the characters of `ranges`. Each has at least one.

    A set with many ranges gets fewer `\\u` escapes, to stay small. With `uniform`, a character's
    spellings don't depend on the set that it is in.
    """
    if encoding is ir.Encoding.RAW:
        return Spelled(ranges, ir.NOTHING)
    if encoding is ir.Encoding.ATTRIBUTE:
        escapes = {c: e for c, e in format.profile.attribute_escapes if charset.contains(ranges, c)}
        raw = charset.subtract(ranges, charset.of("".join(escapes) + format.quote[0]))
        return Spelled(raw, ir.choice(*map(ir.literal, escapes.values())))
    short = "".join(letter for c, letter in SHORT_ESCAPES.items() if charset.contains(ranges, c))
    escapable = charset.union(_NEEDS_ESCAPE, charset.of(opening(format.markers)))
    if uniform:
        escapable = charset.union(escapable, charset.subtract(_BASIC, charset.ASCII))
    elif len(ranges) <= _MOST_ESCAPED_RANGES:
        is_free = charset.covers(ranges, charset.WORD) and charset.covers(ranges, _ASTRAL)
        escapable = charset.ALL if is_free else charset.union(escapable, charset.NON_ASCII)
    escaped = charset.intersect(ranges, escapable)
    units = [_hex(low, high) for low, high in charset.intersect(escaped, _BASIC)]
    if charset.covers(escaped, _ASTRAL):
        units.append(ir.sequence(_hex(0xD800, 0xDBFF), ir.literal("\\u"), _hex(0xDC00, 0xDFFF)))
    after = ir.choice(ir.chars(charset.of(short)), ir.sequence(ir.literal("u"), ir.choice(*units)))
    return Spelled(charset.subtract(ranges, _NEEDS_ESCAPE), ir.sequence(ir.literal("\\"), after))


@bounded(256)
def _hex(low: int, high: int) -> ir.Node:
    return fixed_width(f"{low:04x}", f"{high:04x}", 16)


def encode(
    language: ir.Node, encoding: ir.Encoding, format: Format, uniform: bool = False
) -> ir.Node:
    """The spellings of a plain language or a machine."""
    done: dict[ir.Node, ir.Node] = {}

    def visit(node: ir.Node) -> ir.Node:
        if node not in done:
            done[node] = rewrite(node)
        return done[node]

    def rewrite(node: ir.Node) -> ir.Node:
        match node:
            case ir.Chars(ranges):
                return spell(ranges, encoding, format, uniform).node
            case ir.Literal(text):
                return ir.sequence(*(visit(ir.Chars(charset.of(c))) for c in text))
            case ir.Sequence(items):
                return ir.sequence(*map(visit, items))
            case ir.Choice(items):
                return ir.choice(*map(visit, items))
            case ir.Repeat(item, least, most):
                return ir.repeat(visit(item), least, most)
            case ir.Rule(name, body):
                return ir.rule(name, visit(body))
            case ir.Machine(labels, states):
                return ir.Machine(tuple(map(visit, labels)), states)
        raise TypeError(f"{type(node).__name__} is not plain")

    return language if encoding is ir.Encoding.RAW else visit(language)


def is_number(body: ir.Node) -> bool:
    """Whether a lexeme's body has only the characters of JSON's numbers."""
    leaves = (n for n in ir.walk(body) if isinstance(n, ir.Literal | ir.Chars))
    classes = (n.ranges if isinstance(n, ir.Chars) else charset.of(n.text) for n in leaves)
    return all(charset.covers(_NUMERALS, ranges) for ranges in classes)
