"""Reads Lark's notation into plain expressions. No other module sees a Lark tree.

An expression keeps what decides the language and drops what only shapes Lark's parse tree, such as
aliases and priorities. `call~1..3` is `Repeated(Name("call"), 1, 3)`. An expression over
literals, patterns and names that do not recur also has a regular language.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from xtml_grammar import ir
from xtml_grammar.errors import DefinitionError
from xtml_grammar.regular.dialects import DefinitionParser
from xtml_grammar.regular.pattern import PatternError

_DIRECTIVE = re.compile(r"^[ \t]*%(?!import[ \t]+common\b)(\w+)", re.MULTILINE)
_SUFFIXES = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_MOST_CHARACTERS = 100_000
# Rules that each use the next one twice would otherwise double the work with every line.
_MOST_EXPANSIONS = 100_000


@dataclass(frozen=True)
class LarkString:
    text: str


@dataclass(frozen=True)
class LarkPattern:
    regex: str
    flags: str = ""


@dataclass(frozen=True)
class LarkName:
    """A rule or a terminal. The use of a template has arguments."""

    name: str
    arguments: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class LarkSeries:
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class LarkChoice:
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class LarkRepeat:
    item: Expression
    least: int
    most: int | None


Expression = LarkString | LarkPattern | LarkName | LarkSeries | LarkChoice | LarkRepeat


def items_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.items if isinstance(expression, LarkSeries) else (expression,)


def alternatives_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.items if isinstance(expression, LarkChoice) else (expression,)


def series(items: Collection[Expression]) -> Expression:
    flat = tuple(part for item in items for part in items_of(item))
    return flat[0] if len(flat) == 1 else LarkSeries(flat)


def spell(expression: Expression, nested: bool = False) -> str:
    """An expression in Lark's notation. If `nested`, it is safe to put a suffix after it."""
    match expression:
        case LarkString(text):
            return json.dumps(text, ensure_ascii=False)
        case LarkPattern(regex, flags):
            return f"/{repr(regex)[1:-1].replace(2 * chr(92), chr(92))}/{flags}"
        case LarkName(name, arguments):
            return f"{name}{{{', '.join(map(spell, arguments))}}}" if arguments else name
        case LarkRepeat(item, least, most):
            suffix = next((s for s, count in _SUFFIXES.items() if count == (least, most)), None)
            return spell(item, True) + (suffix or f"~{least}..{most}")
        case LarkSeries(items):
            text = " ".join(spell(item, True) for item in items)
        case LarkChoice(items):
            text = " | ".join(map(spell, items))
    return f"({text})" if nested else text


class LarkRules:
    """The rules and terminals of one file, by name. It remembers which of them were asked for."""

    def __init__(self, source: str) -> None:
        from lark.exceptions import LarkError
        from lark.load_grammar import load_grammar

        self._source = source
        self._used: set[str] = set()
        self._expansions = 0
        if len(source) > _MOST_CHARACTERS:
            raise DefinitionError("syntax", f"is longer than {_MOST_CHARACTERS:,} characters")
        if found := _DIRECTIVE.search(source):
            reason = f"%{found[1]} is not allowed here; the one directive is `%import common.NAME`"
            raise DefinitionError("syntax", f"line {self._line_at(found.start())}: {reason}")
        try:
            grammar, _ = load_grammar(source, "definition", [], False)  # type: ignore[no-untyped-call]
            # Lark puts a terminal's own tree wherever another terminal names it.
            self._terminals = {id(tree): str(name) for name, (tree, _) in grammar.term_defs}
            trees = {str(name): tree for name, (tree, _) in grammar.term_defs}
            trees |= {str(name): tree for name, _, tree, _ in grammar.rule_defs}
            self._expressions = {name: self._read(name, tree) for name, tree in trees.items()}
        except (LarkError, OSError, AssertionError, RecursionError) as error:
            raise DefinitionError("syntax", self._located(str(error))) from None
        except TypeError as error:
            # Lark fails while it words some syntax errors. The earliest error knows its place.
            cause: BaseException = error
            line = 1
            while cause.__context__:
                cause = cause.__context__
                line = getattr(cause, "line", line)
            raise DefinitionError("syntax", f"line {line}: this is not Lark's notation") from None
        self.parameters = {str(name): tuple(map(str, p)) for name, p, _, _ in grammar.rule_defs}

    def __contains__(self, name: str) -> bool:
        return name in self._expressions

    def __getitem__(self, name: str) -> Expression:
        if name not in self:
            self.refuse(name, "is missing; the library finds it by this name")
        self._used.add(name)
        return self._expressions[name]

    def refuse(self, name: str, reason: str) -> NoReturn:
        raise DefinitionError(name, f"line {self._line_of(name)}: {reason}")

    def refuse_unused(self) -> None:
        for name in self._expressions:
            if name not in self._used and self._declaration(name):
                self.refuse(name, "nothing that `start` reaches uses it; use it or delete it")

    def resolve(self, expression: Expression) -> Expression:
        """Follow a chain of plain names to what the last of them stands for."""
        seen = set()
        while (
            isinstance(expression, LarkName) and not expression.arguments and expression not in seen
        ):
            seen.add(expression)
            expression = self[expression.name]
        return expression

    def language(
        self, expression: Expression, path: tuple[str, ...], is_guard: Callable[[ir.Node], bool]
    ) -> ir.Node:
        """`path` names the rules that lead here. `is_guard` is for `DefinitionParser`."""
        self._expansions += 1
        if self._expansions > _MOST_EXPANSIONS or len(path) > 50:
            self.refuse(path[0], "is too large or too deep once its names are written out")
        match expression:
            case LarkString(text):
                return ir.literal(text)
            case LarkPattern(regex, flags):
                try:
                    return DefinitionParser(regex, flags, is_guard).terminal()
                except PatternError as error:
                    allowed = "Allowed are classes, groups, alternatives and greedy repeats"
                    self.refuse(path[-1], f"{spell(LarkPattern(regex))} {error}. {allowed}")
            case LarkSeries(items):
                return ir.sequence(*(self.language(item, path, is_guard) for item in items))
            case LarkChoice(items):
                return ir.choice(*(self.language(item, path, is_guard) for item in items))
            case LarkRepeat(item, least, most):
                return ir.repeat(self.language(item, path, is_guard), least, most)
        name = expression.name
        if expression.arguments or name in path or name in ("OPEN", "CLOSE", "SEP", "END"):
            allowed = "strings, regular expressions, and rules of those that do not recur"
            self.refuse(path[-1], f"text can't hold {spell(expression)}; it is made of {allowed}")
        return self.language(self[name], (*path, name), is_guard)

    def _read(self, owner: str, tree: Any) -> Expression:
        kind = getattr(tree, "data", None)
        name = str(tree.name) if kind is None else self._terminals.get(id(tree), owner)
        if kind is None or name != owner:
            return LarkName(name)
        if kind in ("literal", "range"):
            return self._read_literal(owner, tree)
        if kind in ("expr", "maybe", "alias"):
            item, (suffix, *counts) = (
                self._read(owner, tree.children[0]),
                tree.children[1:] or ["?"],
            )
            if kind == "alias":
                return item
            if suffix != "~":
                return LarkRepeat(item, *_SUFFIXES[suffix])
            if not 0 <= int(counts[0]) <= int(counts[-1]):
                self.refuse(owner, "a count is written `~3` or `~1..3`, with the smaller first")
            return LarkRepeat(item, int(counts[0]), int(counts[-1]))
        parts = tuple(self._read(owner, child) for child in tree.children)
        if kind == "template_usage":
            return LarkName(spell(parts[0]), parts[1:])
        return LarkChoice(parts) if kind == "expansions" and len(parts) > 1 else series(parts)

    def _read_literal(self, owner: str, tree: Any) -> LarkString | LarkPattern:
        from lark.exceptions import LarkError
        from lark.load_grammar import PrepareLiterals

        try:
            pattern = getattr(PrepareLiterals(), tree.data)(*tree.children).children[0]
        except (LarkError, AssertionError) as error:
            allowed = 'strings that are not empty, regular expressions, and ranges such as "a".."z"'
            self.refuse(
                owner, f"Lark can't read {' '.join(tree.children)} ({error}); it takes {allowed}"
            )
        flags = "".join(sorted(pattern.flags))
        if pattern.type == "re":
            return LarkPattern(pattern.value, flags)
        return LarkPattern(re.escape(pattern.value), flags) if flags else LarkString(pattern.value)

    def _declaration(self, name: str) -> re.Match[str] | None:
        start = rf"^[ \t]*(?:[?!]*{re.escape(name)}[ \t]*[{{.:]|%import.*\b{re.escape(name)}\b)"
        return re.search(start, self._source, re.MULTILINE)

    def _line_of(self, name: str) -> int:
        """Where a name is declared. One that is missing belongs at the end."""
        found = self._declaration(name)
        return self._line_at(found.start() if found else len(self._source.rstrip()))

    def _line_at(self, position: int) -> int:
        return self._source.count("\n", 0, position) + 1

    def _located(self, message: str) -> str:
        """Lark's message, after the line that it gives, or that has the name that it blames."""
        message = message.strip()
        if given := re.search(r"line (\d+)", message):
            line = min(int(given[1]), self._line_at(len(self._source.rstrip())))
        elif owner := re.search(r"(\w+)\)$", message):  # as in "(in rule call)"
            line = self._line_of(owner[1])
        elif name := re.search(r"(?<=')\w+(?=')|(?<=: )\w+$", message):
            uses = re.finditer(rf"^(?![ \t]*//).*\b{name[0]}\b", self._source, re.MULTILINE)
            line = self._line_at(max((use.start() for use in uses), default=0))
        else:
            line = 1
        return f"line {line}: {message}"
