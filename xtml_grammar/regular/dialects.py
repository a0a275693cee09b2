r"""The regular expressions of Lark grammars, which mean what they do in Python.

There, `\d` and `\w` are Unicode classes, `.` stops only at a line feed, and the bracket in `[]a]`
is always a member.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import override

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.pattern import PatternError, PatternParser

_SET_OPERATION = re.compile(r"&&|~~|[^\[\\]--[^\]]|(?<=[^\\])\[(?!:).*\w-\w")
_SHORT_OCTAL = re.compile(r"\\([0-7]{1,3})")


class _LarkParser(PatternParser):
    LINE_ENDS = charset.of("\n")

    def __init__(self, pattern: str, flags: str = "") -> None:
        super().__init__(pattern, flags + "u")

    @override
    def starts_with_bracket(self) -> bool:
        return True

    def terminal(self) -> ir.Node:
        """The language of a terminal, whose meaning must not depend on the text around it."""
        language = self.language()
        if self.manners - {""}:
            raise PatternError("has a lazy or possessive repeat")
        if measure(language) is None:
            raise PatternError("has an anchor or a lookahead")
        return language


class ToolParser(_LarkParser):
    """For a custom tool, whose author may have written for Rust's regex as well."""

    @override
    def character_class(self) -> Charset:
        start = self.position - 1
        ranges = super().character_class()
        if _SET_OPERATION.search(self.pattern[start : self.position][:200]):
            raise PatternError("has a nested class or an operation on classes")
        return ranges


class DefinitionParser(_LarkParser):
    """For a format's definition, which Lark itself must read alike.

    A negative lookahead is left out if `is_guard` says that the caller bars its strings.
    """

    # A definition comes from the operator, and its file has a limit of its own.
    MOST_LENGTH = MOST_DEPTH = sys.maxsize

    def __init__(self, pattern: str, flags: str, is_guard: Callable[[ir.Node], bool]) -> None:
        super().__init__(pattern, flags)
        self._is_guard = is_guard

    @override
    def language(self) -> ir.Node:
        try:
            # Python must accept it too, since the parser also knows other dialects' spellings.
            re.compile(self.pattern, re.VERBOSE if "x" in self.flags else re.NOFLAG)
            return super().language()
        except (re.error, OverflowError, RecursionError) as error:
            raise PatternError(f"is no regular expression: {error}") from None

    @override
    def lookahead(self, body: ir.Node, is_wanted: bool) -> ir.Node:
        is_guard = not is_wanted and measure(body) and self._is_guard(body)
        return ir.EMPTY if is_guard else super().lookahead(body, is_wanted)

    @override
    def class_item(self) -> int | Charset:
        """Python has no `[:alpha:]`, and reads `\\1` in a class as a code point."""
        if found := self.take(_SHORT_OCTAL):
            return int(found[1], 8)
        return ord("[") if self.skip("[") else super().class_item()
