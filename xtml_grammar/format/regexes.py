"""Reads a Python regular expression as a regular language, with the meaning that Lark gives it.

Lark matches with `re`, where `\\d` is any Unicode digit and `.` stops only at a line feed. JSON
Schema's patterns mean something else, so this module converts the tree of `re`'s own parser. For
example, `(?i)no?` becomes the sequence of `[Nn]` and an optional `[Oo]`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.regular.pattern import PatternError

_FEW = 16
_NOT_REGULAR = {
    "AT": "an anchor; an expression always matches the whole text",
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "MIN_REPEAT": "a lazy repeat",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "ATOMIC_GROUP": "an atomic group",
}


def regex_language(pattern: str, flags: str = "", guards: Collection[ir.Node] = ()) -> ir.Node:
    """The strings that `pattern` matches whole. `flags` are letters, as in `/…/is`.

    A negative lookahead for one of `guards` is left out: the caller bars those strings itself.
    """
    try:
        tree = _parser.parse(f"(?{flags}:{pattern})" if flags else pattern)
        return _Converter(guards).sequence(tree, tree.state.flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise PatternError(f"is no regular expression: {error}") from None


def _few_strings(language: ir.Node) -> frozenset[str] | None:
    """The strings of a language that has a few, or None."""
    strings: set[str] = set()
    match language:
        case ir.Literal(text):
            strings = {text}
        case ir.Chars(ranges) if charset.size(ranges) <= _FEW:
            strings = {chr(code) for low, high in ranges for code in range(low, high + 1)}
        case ir.Choice(items) | ir.Sequence(items):
            is_choice = isinstance(language, ir.Choice)
            strings = set() if is_choice else {""}
            for item in items:
                more = _few_strings(item)
                if more is None or len(strings) > _FEW:
                    return None
                strings = strings | more if is_choice else {a + b for a in strings for b in more}
        case _:
            return None
    return frozenset(strings)


class _Converter:
    def __init__(self, guards: Collection[ir.Node]) -> None:
        self._guards = [_few_strings(guard) for guard in guards]
        self._every_character = ""

    def sequence(self, items: Any, flags: int) -> ir.Node:
        return ir.sequence(*(self._item(operator, value, flags) for operator, value in items))

    def _item(self, operator: Any, value: Any, flags: int) -> ir.Node:
        match operator.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                ranges = self._characters(operator, value, flags)
                return ir.chars(charset.intersect(ranges, charset.ALL))
            case "BRANCH":
                return ir.choice(*(self.sequence(branch, flags) for branch in value[1]))
            case "SUBPATTERN":
                _, added, removed, body = value
                return self.sequence(body, _compiler._combine_flags(flags, added, removed))
            case "MAX_REPEAT":
                least, most, body = value
                item = self.sequence(body, flags)
                return ir.repeat(item, least, None if most == _parser.MAXREPEAT else most)
            case "ASSERT_NOT" if value[0] > 0:
                barred = _few_strings(self.sequence(value[1], flags))
                if barred and barred in self._guards:
                    return ir.EMPTY
        raise PatternError(f"has {_NOT_REGULAR.get(operator.name, 'a backreference')}")

    def _characters(self, operator: Any, value: Any, flags: int) -> Charset:
        if operator.name == "ANY":
            return charset.ALL if flags & re.DOTALL else charset.invert(charset.of("\n"))
        members = value if operator.name == "IN" else [(_parser.LITERAL, value)]
        is_negated = operator.name == "NOT_LITERAL" or members[0][0].name == "NEGATE"
        categories = {
            v.name.replace("NOT_", ""): v for kind, v in members if kind.name == "CATEGORY"
        }
        if len(categories) < len({v for kind, v in members if kind.name == "CATEGORY"}):
            return () if is_negated else charset.ALL  # a class and its opposite, as in [\s\S]
        if categories or flags & re.IGNORECASE:
            return self._probed(operator, value, flags)
        spans = (v if kind.name == "RANGE" else (v, v) for kind, v in members if v is not None)
        ranges = charset.union(*((span,) for span in spans))
        return charset.invert(ranges) if is_negated else ranges

    def _probed(self, operator: Any, value: Any, flags: int) -> Charset:
        """Ask `re` itself which characters match, since Unicode's tables decide that."""
        if not self._every_character:
            self._every_character = "".join(map(chr, range(sys.maxunicode + 1)))
        state = _parser.State()
        state.flags = flags
        one = _parser.SubPattern(state, [(operator, value)])
        many = _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
        runs = _compiler.compile(many, flags).finditer(self._every_character)
        return tuple((run.start(), run.end() - 1) for run in runs)
