"""Parses ECMA-262 patterns into regular languages over code points."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable
from functools import cache

from xtml_grammar import charset, ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset

_LINE_ENDS = charset.of("\n\r\u2028\u2029")
_SPACE = charset.union(
    _LINE_ENDS, charset.of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff"), ((0x2000, 0x200A),)
)
_CLASS_ESCAPES = {"d": charset.DIGIT, "w": charset.WORD, "s": _SPACE}
_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b"}
_SIMPLE_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,18})(,([0-9]{0,18}))?\})\??")
_GROUP = re.compile(r"\?(?:[:=!]|P?<\w+>)")
_PROPERTY = re.compile(r"([pP])\{([A-Za-z0-9_=]+)\}")
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_CODE_POINT = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,6})\}")
_CONTROL_LETTER = re.compile(r"c([A-Za-z])")
_PART = re.compile(r"<([\w-]+)>")
_NUL = re.compile(r"0(?![0-9])")
_RANGE_DASH = re.compile(r"-(?!\]|\Z)")


class PatternError(Exception):
    """A pattern that is malformed, or that is not regular."""


@bounded(512)
def search_language(pattern: str) -> ir.Node:
    """The strings in which `pattern` matches somewhere, as JSON Schema defines it."""
    return _unanchor(parse_pattern(pattern), ir.ANY_TEXT, ir.ANY_TEXT)


def parse_pattern(pattern: str, parts: Callable[[str], ir.Node] | None = None) -> ir.Node:
    """The strings that `pattern` matches whole. With `parts`, `<name>` stands for one of them."""
    if len(pattern) > limits.MAX_PATTERN_LENGTH:
        raise PatternError(f"is longer than {limits.MAX_PATTERN_LENGTH:,} characters")
    parser = _Parser(pattern, parts)
    node = parser.alternatives(0)
    if parser.position < len(pattern):
        raise PatternError("has an unmatched )")
    return node


def _unanchor(node: ir.Node, before: ir.Node, after: ir.Node) -> ir.Node:
    """Turn the outer ^ and $ into plain structure, which spares most patterns an automaton."""
    if isinstance(node, ir.Choice) and any(type(n) is ir.Anchor for n in ir.walk(node)):
        return ir.choice(*(_unanchor(item, before, after) for item in node.items))
    items = list(node.items) if isinstance(node, ir.Sequence) else [node]
    while items and items[0] is ir.Anchor("^"):
        before, items = ir.EMPTY, items[1:]
    while items and items[-1] is ir.Anchor("$"):
        after, items = ir.EMPTY, items[:-1]
    # Next to unconstrained text, whatever may be left out adds nothing.
    while before is ir.ANY_TEXT and items and _is_optional_repeat(items[0]):
        del items[0]
    while after is ir.ANY_TEXT and items and _is_optional_repeat(items[-1]):
        del items[-1]
    if not items and ir.ANY_TEXT in (before, after):
        return ir.ANY_TEXT
    return ir.sequence(before, *items, after)


def _is_optional_repeat(node: ir.Node) -> bool:
    return isinstance(node, ir.Repeat) and node.least == 0


@cache
def _all_characters() -> str:
    return array("I", range(charset.LAST + 1)).tobytes().decode("utf-32", "surrogatepass")


@bounded(256)
def _unicode_property(name: str) -> Charset:
    import regex

    try:
        runs = regex.finditer(rf"\p{{{name}}}+", _all_characters())
    except regex.error:
        raise PatternError(f"names an unknown Unicode property, {name}") from None
    return charset.intersect(tuple((run.start(), run.end() - 1) for run in runs), charset.ALL)


class _Parser:
    def __init__(self, pattern: str, parts: Callable[[str], ir.Node] | None) -> None:
        self.parts = parts
        self.pattern = pattern
        self.position = 0
        self.properties = 0

    def take(self, expected: re.Pattern[str]) -> re.Match[str] | None:
        found = expected.match(self.pattern, self.position)
        if found:
            self.position = found.end()
        return found

    def peek(self) -> str:
        return self.pattern[self.position : self.position + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def next(self) -> str:
        character = self.peek()
        if not character:
            raise PatternError("ends inside a class or an escape")
        self.position += 1
        return character

    def alternatives(self, depth: int) -> ir.Node:
        if depth > limits.MAX_PATTERN_DEPTH:
            raise PatternError(f"nests groups over {limits.MAX_PATTERN_DEPTH} deep")
        branches: list[ir.Node] = []
        while not branches or self.skip("|"):
            items = []
            while self.peek() not in ("", "|", ")"):
                items.append(self.quantified(self.atom(depth)))
            branches.append(ir.sequence(*items))
        return ir.choice(*branches)

    def quantified(self, atom: ir.Node) -> ir.Node:
        found = self.take(_QUANTIFIER)
        if not found:
            return atom
        if found[1]:
            return ir.repeat(atom, *_SIMPLE_QUANTIFIERS[found[1]])
        least = int(found[2])
        most = int(found[4]) if found[4] else None if found[3] else least
        if most is not None and most < least:
            raise PatternError("has a repeat count that is out of order")
        return ir.repeat(atom, least, most)

    def atom(self, depth: int) -> ir.Node:
        if self.take(_QUANTIFIER):
            raise PatternError("has nothing to repeat")
        if self.parts and (part := self.take(_PART)):
            return self.parts(part[1])
        character = self.next()
        if character == "(":
            return self.group(depth)
        if character in "^$":
            return ir.Anchor(character)
        if character == "[":
            return ir.chars(self.character_class())
        if character == ".":
            return ir.chars(charset.invert(_LINE_ENDS))
        if character == "\\" and self.peek() in ("b", "B"):
            return ir.Anchor(self.next())
        ranges = self.escape() if character == "\\" else charset.of(character)
        return ir.chars(charset.intersect(ranges, charset.ALL))

    def group(self, depth: int) -> ir.Node:
        kind = self.take(_GROUP)
        if not kind and self.peek() == "?":
            raise PatternError("has a lookbehind or an inline flag")
        body = self.alternatives(depth + 1)
        if not self.skip(")"):
            raise PatternError("has an unmatched (")
        if kind and kind[0] in ("?=", "?!"):
            rest = ir.sequence(body, ir.ANY_TEXT)
            return ir.Lookahead(rest if kind[0] == "?=" else ir.complement(rest))
        return body

    def character_class(self) -> Charset:
        negated = self.skip("^")
        parts = []
        while not self.skip("]"):
            first = self.class_atom()
            if self.take(_RANGE_DASH):
                last = self.class_atom()
                if charset.size(first) != 1 or charset.size(last) != 1:
                    first = charset.union(first, charset.of("-"), last)
                elif first > last:
                    raise PatternError("has a character range that is out of order")
                else:
                    first = ((first[0][0], last[0][0]),)
            parts.append(first)
        ranges = charset.intersect(charset.union(*parts), charset.ALL)
        return charset.invert(ranges) if negated else ranges

    def class_atom(self) -> Charset:
        character = self.next()
        return self.escape() if character == "\\" else charset.of(character)

    def escape(self) -> Charset:
        if found := self.take(_SURROGATE_PAIR):
            return charset.of(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(_CODE_POINT):
            code = int(found[1] or found[2] or found[3], 16)
            if code > charset.LAST:
                raise PatternError("has an escape beyond Unicode")
            return ((code, code),)
        if found := self.take(_PROPERTY):
            self.properties += 1
            if self.properties > limits.MAX_PATTERN_PROPERTIES:
                raise PatternError(f"uses over {limits.MAX_PATTERN_PROPERTIES} Unicode properties")
            ranges = _unicode_property(found[2])
            return ranges if found[1] == "p" else charset.invert(ranges)
        if found := self.take(_CONTROL_LETTER):
            return charset.of(chr(ord(found[1]) % 32))
        if self.take(_NUL):
            return charset.of("\0")
        character = self.next()
        if character in "dwsDWS":
            ranges = _CLASS_ESCAPES[character.lower()]
            return ranges if character.islower() else charset.invert(ranges)
        if character in _CONTROL_ESCAPES:
            return charset.of(_CONTROL_ESCAPES[character])
        if character.isascii() and character.isalnum():
            # Other dialects give these a meaning, so reading them as letters would be a guess.
            raise PatternError(f"has a backreference or an unknown escape, \\{character}")
        return charset.of(character)
