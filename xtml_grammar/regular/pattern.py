r"""Parses regular expressions into regular languages over code points.

JSON Schema prescribes ECMA-262, but authors paste what their own code uses. So the spellings of
Python, and a few of Rust and Go, are read too wherever ECMA-262's Unicode mode gives them no
meaning. For example, `(?i)\Aab{,2}\Z` is the same language as `^[Aa][Bb]{0,2}$`. A pattern that
can't be read for certain is a PatternError, never a guess.

Lark grammars have their own dialects, which subclass the parser in `dialects.py`.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from xtml_grammar import charset, ir, limits
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.regular import classes
from xtml_grammar.regular.derivatives import LINE_START

_START, _END = ir.Anchor("^"), ir.Anchor("$")
_LINE_END = ir.choice(_END, ir.Lookahead(ir.sequence(ir.literal("\n"), ir.ANY_TEXT)))
_ANCHOR_ESCAPES = {"A": _START, "Z": _END, "z": _END, "b": ir.Anchor("b"), "B": ir.Anchor("B")}
_CONTROL_ESCAPES = dict(zip("tnvfrba", "\t\n\v\f\r\b\a", strict=True))
_SIMPLE_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

_QUANTIFIER = re.compile(r"(?:([*+?])|\{(?=[0-9,])([0-9]{0,18})(,([0-9]{0,18}))?\})([?+]?)")
_GROUP = re.compile(r"\?(?:[=!]|P?<\w+>)")
_FLAGS = re.compile(r"\?(?!\))([aimsux]*)(?:-([imsx]+))?([:)])")
_COMMENTS = re.compile(r"(?:\(\?#[^)]*\))*")
_VERBOSE_COMMENTS = re.compile(r"(?:\(\?#[^)]*\)|[ \t-\r]|#[^\n]*)*")
_PROPERTY = re.compile(r"([pP])(?:\{([A-Za-z0-9_=]+)\}|([A-Z]))")
_POSIX_CLASS = re.compile(rf"\[:(\^?)({'|'.join(classes.POSIX)}):\]")
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_CODE_POINT = re.compile(
    r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|[ux]\{([0-9a-fA-F]{1,6})\}"
)
_OCTAL = re.compile(r"0[0-7]{0,2}|[1-3][0-7]{2}")
_CHARACTER_NAME = re.compile(r"N\{([A-Za-z0-9 -]+)\}")
_CONTROL_LETTER = re.compile(r"c([A-Za-z])")
_PART = re.compile(r"<([\w-]+)>")
_RANGE_DASH = re.compile(r"-(?!\]|\Z)")
# In ECMA-262 `[]` and `[^]` are whole classes. In Python that bracket is the first member, as in
# `[^]a]`. It is a member here if a later bracket would otherwise close nothing.
_BRACKET_AS_MEMBER = re.compile(r"\](?:\\.|[^\\\[\]])*\[?\]|(?<=\[)\]\[(?:\\.|[^\\\]])*\]")


class PatternError(Exception):
    """A pattern that is malformed, or that is not regular."""


@bounded(512)
def search_language(pattern: str) -> ir.Node:
    """The strings in which `pattern` matches somewhere, as JSON Schema defines it."""
    return unanchor(parse_pattern(pattern), ir.ANY_TEXT, ir.ANY_TEXT)


def parse_pattern(pattern: str, parts: Callable[[str], ir.Node] | None = None) -> ir.Node:
    """The strings that `pattern` matches whole. With `parts`, `<name>` stands for one of them."""
    return PatternParser(pattern, parts=parts).language()


def unanchor(node: ir.Node, before: ir.Node, after: ir.Node) -> ir.Node:
    """Turn the outer ^ and $ into plain structure, which spares most patterns an automaton."""
    if isinstance(node, ir.Choice) and any(type(n) is ir.Anchor for n in ir.walk(node)):
        return ir.choice(*(unanchor(item, before, after) for item in node.items))
    items = list(ir.parts(node))
    while items and items[0] is _START:
        before, items = ir.EMPTY, items[1:]
    while items and items[-1] is _END:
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


class PatternParser:
    LINE_ENDS = classes.LINE_ENDS
    MOST_LENGTH, MOST_DEPTH = limits.MAX_PATTERN_LENGTH, limits.MAX_PATTERN_DEPTH

    def __init__(
        self, pattern: str, flags: str = "", parts: Callable[[str], ir.Node] | None = None
    ) -> None:
        self.parts = parts
        self.pattern = pattern
        self.position = 0
        self.properties = 0
        self.flags = frozenset(flags)
        # The marks that followed a quantifier: `?` for a lazy repeat, `+` for a possessive one.
        self.manners: set[str] = set()

    def language(self) -> ir.Node:
        if len(self.pattern) > self.MOST_LENGTH:
            raise PatternError(f"is longer than {self.MOST_LENGTH:,} characters")
        node = self.alternatives(0)
        if self.position < len(self.pattern):
            raise PatternError("has an unmatched )")
        return node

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

    def skip_comments(self) -> None:
        self.take(_VERBOSE_COMMENTS if "x" in self.flags else _COMMENTS)

    def alternatives(self, depth: int) -> ir.Node:
        if depth > self.MOST_DEPTH:
            raise PatternError(f"nests groups over {self.MOST_DEPTH} deep")
        branches: list[ir.Node] = []
        while not branches or self.skip("|"):
            items = []
            self.skip_comments()
            while self.peek() not in ("", "|", ")"):
                items.append(self.quantified(self.atom(depth)))
            branches.append(ir.sequence(*items))
        return ir.choice(*branches)

    def quantified(self, atom: ir.Node) -> ir.Node:
        self.skip_comments()
        found = self.take(_QUANTIFIER)
        if not found:
            return atom
        self.skip_comments()
        sign, low, comma, high, manner = found.groups()
        self.manners.add(manner)
        if sign:
            least, most = _SIMPLE_QUANTIFIERS[sign]
        else:
            least = int(low or 0)
            most = int(high) if high else None if comma else least
        if most is not None and most < least:
            raise PatternError("has a repeat count that is out of order")
        if manner != "+":
            return ir.repeat(atom, least, most)
        if not isinstance(atom, ir.Chars):
            raise PatternError("has a possessive repeat of a group")
        # A possessive repeat stops only at its limit, or where no further character fits.
        stops = ir.Lookahead(ir.complement(ir.sequence(atom, ir.ANY_TEXT)))
        full = ir.NOTHING if most is None else ir.repeat(atom, most, most)
        return ir.choice(full, ir.sequence(ir.repeat(atom, least, most), stops))

    def atom(self, depth: int) -> ir.Node:
        if self.take(_QUANTIFIER):
            raise PatternError("has nothing to repeat")
        if self.parts and (part := self.take(_PART)):
            return self.parts(part[1])
        character = self.next()
        if character == "(":
            return self.group(depth)
        if character == "^":
            return LINE_START if "m" in self.flags else _START
        if character == "$":
            return _LINE_END if "m" in self.flags else _END
        if character == "[":
            return ir.chars(self.character_class())
        if character == ".":
            return ir.ANY_CHAR if "s" in self.flags else ir.chars(charset.invert(self.LINE_ENDS))
        if character == "\\" and self.peek() in _ANCHOR_ESCAPES:
            if self.peek() in "bB" and "u" in self.flags:
                raise PatternError("has a Unicode word boundary")
            return _ANCHOR_ESCAPES[self.next()]
        item = self.escape() if character == "\\" else ord(character)
        return ir.chars(charset.intersect(self.as_set(item), charset.ALL))

    def group(self, depth: int) -> ir.Node:
        outer_flags = self.flags
        kind = self.take(_GROUP)
        if not kind and (flags := self.take(_FLAGS)):
            # The flags a and u replace each other.
            removed = (flags[2] or "") + ("au" if {"a", "u"} & set(flags[1]) else "")
            self.flags = self.flags.difference(removed).union(flags[1])
            if flags[3] == ")":  # these flags hold to the end of the enclosing group
                return ir.EMPTY
        elif not kind and self.peek() == "?":
            opening = self.pattern[self.position - 1 : self.position + 3]
            raise PatternError(f"has a lookbehind or another unsupported group, {opening!r}")
        body = self.alternatives(depth + 1)
        self.flags = outer_flags
        if not self.skip(")"):
            raise PatternError("has an unmatched (")
        return self.lookahead(body, kind[0] == "?=") if kind and kind[0] in ("?=", "?!") else body

    def lookahead(self, body: ir.Node, is_wanted: bool) -> ir.Node:
        rest = ir.sequence(body, ir.ANY_TEXT)
        return ir.Lookahead(rest if is_wanted else ir.complement(rest))

    def starts_with_bracket(self) -> bool:
        return bool(_BRACKET_AS_MEMBER.match(self.pattern, self.position))

    def character_class(self) -> Charset:
        negated = self.skip("^")
        parts: list[Charset] = []
        starts_with_bracket = self.starts_with_bracket()
        while (starts_with_bracket and not parts) or not self.skip("]"):
            first = self.class_item()
            if not self.take(_RANGE_DASH):
                parts.append(self.as_set(first))
            elif isinstance(last := self.class_item(), int) and isinstance(first, int):
                if first > last:
                    raise PatternError("has a character range that is out of order")
                parts.append(self.cased(((first, last),)))
            else:  # beside a set, as in [\w-.], a dash is itself
                parts += (self.as_set(first), charset.of("-"), self.as_set(last))
        ranges = charset.intersect(charset.union(*parts), charset.ALL)
        return charset.invert(ranges) if negated else ranges

    def class_item(self) -> int | Charset:
        if found := self.take(_POSIX_CLASS):
            ranges = self.cased(classes.POSIX[found[2]])
            return charset.invert(ranges) if found[1] else ranges
        character = self.next()
        return self.escape() if character == "\\" else ord(character)

    def as_set(self, item: int | Charset) -> Charset:
        return self.cased(((item, item),)) if isinstance(item, int) else item

    def cased(self, ranges: Charset) -> Charset:
        return classes.in_any_case(ranges, "a" in self.flags) if "i" in self.flags else ranges

    def escape(self) -> int | Charset:
        """What follows a backslash: one code point, or a set."""
        if (code := self.code_point()) is not None:
            return code
        if found := self.take(_PROPERTY):
            ranges = self.cased(self.unicode_property(found[2] or found[3]))
            return ranges if found[1] == "p" else charset.invert(ranges)
        character = self.next()
        if character in "dwsDWS":
            return classes.shorthand(character, "a" in self.flags, "u" in self.flags)
        if character in _CONTROL_ESCAPES:
            return ord(_CONTROL_ESCAPES[character])
        if character.isascii() and character.isalnum():
            # Other dialects give these a meaning, so reading them as letters would be a guess.
            raise PatternError(f"has a backreference or an unknown escape, \\{character}")
        return ord(character)

    def code_point(self) -> int | None:
        """An escape that gives a character by its number or its name."""
        if found := self.take(_SURROGATE_PAIR):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(_CODE_POINT):
            code = int("".join(found.groups("")), 16)
            if code > charset.LAST:
                raise PatternError("has an escape beyond Unicode")
            return code
        if found := self.take(_OCTAL):
            return int(found[0], 8)
        if found := self.take(_CONTROL_LETTER):
            return ord(found[1]) % 32
        if found := self.take(_CHARACTER_NAME):
            try:
                return ord(unicodedata.lookup(found[1]))
            except (KeyError, TypeError):  # TypeError: the name of a sequence
                raise PatternError(f"names an unknown character, {found[1]}") from None
        return None

    def unicode_property(self, name: str) -> Charset:
        self.properties += 1
        if self.properties > limits.MAX_PATTERN_PROPERTIES:
            raise PatternError(f"uses over {limits.MAX_PATTERN_PROPERTIES} Unicode properties")
        ranges = classes.unicode_property(name)
        if ranges is None:
            raise PatternError(f"names an unknown Unicode property, {name}")
        return ranges
