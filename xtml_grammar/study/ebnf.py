"""A grammar's rules as text, in lines of at most 100 columns.

An expression stays on its line if it fits there or on the next. Otherwise it is taken apart, and
its parts fill the lines. Only a single terminal or phrase can make a line longer.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from xtml_grammar.study.notation import (
    ANY_ORDER,
    LIST,
    Alternatives,
    Applied,
    Expression,
    Loop,
    Pair,
    Production,
    Remarked,
    Section,
    Series,
    Symbol,
    comment,
    is_grouped,
)

WIDTH = 100
_ON_ORDER = f"{ANY_ORDER}(a, b?) is a once and b at most once, in any order."
_ON_JSON = (
    f"In JSON, commas stand between the parts of {LIST}(…) and {ANY_ORDER}(…), and optional"
    " whitespace is not shown."
)
# Each explanation, by a sign that the rules need it.
_LEGEND = {f"{ANY_ORDER}(": _ON_ORDER, '"[" ': _ON_JSON, '"{" ': _ON_JSON}


def ebnf(sections: Sequence[Section]) -> str:
    lines: list[str] = []
    stands_apart = False
    for main, local, remarks in sections:
        is_block = bool(local or remarks) or not lines or isinstance(main.body, Applied)
        lines += [""] * (bool(lines) and (is_block or stands_apart))
        lines += _rule_lines(main, "")
        lines += (line for rule in local for line in _rule_lines(rule, "  "))
        lines += (line for remark in remarks for line in _comment_lines(remark, "  "))
        stands_apart = is_block
    if explained := _legend(sections):
        lines += ["", *_comment_lines(explained, "")]
    return "\n".join(lines)


def _legend(sections: Sequence[Section]) -> str:
    """Explains as much of the notation as these rules use."""
    texts = [rule.body.text for section in sections for rule in (section.main, *section.local)]
    needed = (words for sign, words in _LEGEND.items() if any(sign in text for text in texts))
    return " ".join(dict.fromkeys(needed))


def _comment_lines(remark: str, indent: str) -> list[str]:
    text = comment(remark)
    return textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent=indent + "   ")


def _rule_lines(rule: Production, indent: str) -> list[str]:
    lines = _RuleLines(f"{indent}{rule.name} =")
    lines.write(rule.body, " ", "", len(indent) + 4)
    return lines.lines


class _RuleLines:
    def __init__(self, start: str) -> None:
        self.lines = [start]

    def write(self, expression: Expression, before: str, after: str, indent: int) -> None:
        """`before` and `after` are punctuation that stays with the expression."""
        text, line = before + expression.text + after, self.lines[-1]
        has_parts = isinstance(expression, Series | Alternatives | Applied | Loop | Pair | Remarked)
        starts_here = line.endswith(" =") or _is_object(expression)
        if _fits(line, text):
            self.lines[-1] += text if line.strip() else text.lstrip()
        elif has_parts and (starts_here or not _fits(" " * indent, text.lstrip())):
            self._take_apart(expression, before, after, indent)
        else:
            self._begin_line(indent)
            self.lines[-1] += text.lstrip()

    def _take_apart(self, whole: Expression, before: str, after: str, indent: int) -> None:
        match whole:
            case Series(items):
                for item, lead, trail in _punctuated(items, before, " ", "", after):
                    if item is not items[0] and _begins_line(item):
                        self._begin_line(indent)
                    left, right = ("(", ")") if is_grouped(item, whole) else ("", "")
                    self.write(item, lead + left, right + trail, indent)
            case Alternatives(items):
                one_a_line = all(isinstance(item, Series | Applied) for item in items)
                for item, lead, trail in _punctuated(items, before, " | ", "", after):
                    if one_a_line and item is not items[0]:
                        self._begin_line(indent)
                    self.write(item, lead, trail, indent + 2 * one_a_line)
            case Applied(name, items) if _is_object(whole):
                self.write(Symbol(f"{name}("), before, "", indent)
                for item, lead, trail in _punctuated(items, "", "", ",", ")" + after):
                    self._begin_line(indent)
                    self.write(item, lead, trail, indent + 4)
            case Applied(name, items):
                for item, lead, trail in _punctuated(
                    items, f"{before}{name}(", " ", ",", ")" + after
                ):
                    self.write(item, lead, trail, indent)
            case Loop(item):
                left, right = ("(", ")") if is_grouped(item, whole) else ("", "")
                self.write(item, before + left, right + whole.suffix + after, indent)
            case Pair(key, value):
                self.write(key, before, ":", indent)
                self.write(value, " ", after, indent)
            case Remarked(item, remark):
                self.write(item, before, "", indent)
                self.write(Symbol(comment(remark)), " ", after, indent)

    def _begin_line(self, indent: int) -> None:
        if self.lines[-1].strip():
            self.lines.append(" " * indent)


def _fits(line: str, text: str) -> bool:
    return len(text) <= WIDTH and cell_len(line + text) <= WIDTH


def _first_in(expression: Expression) -> Expression:
    while isinstance(expression, Loop | Series | Alternatives):
        expression = expression.item if isinstance(expression, Loop) else expression.items[0]
    return expression


def _begins_line(expression: Expression) -> bool:
    """In a long series, each element begins a line, and so does a choice of several series."""
    if isinstance(expression, Alternatives):
        return all(isinstance(item, Series) for item in expression.items)
    first = _first_in(expression)
    return isinstance(first, Symbol) and first.kind == "start tag"


def _is_object(expression: Expression) -> bool:
    return isinstance(expression, Applied) and isinstance(_first_in(expression.arguments[0]), Pair)


def _punctuated(
    items: Sequence[Expression], first: str, lead: str, trail: str, last: str
) -> Iterator[tuple[Expression, str, str]]:
    """Each item with what stands before and after it: `first` and `last` at the two ends."""
    for position, item in enumerate(items):
        yield item, lead if position else first, last if position == len(items) - 1 else trail
