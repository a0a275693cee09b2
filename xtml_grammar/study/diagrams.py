"""A grammar's rules as railroad diagrams, in the same words as its EBNF.

A tool is one diagram, with its arguments drawn in place. Any other rule is a diagram of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from xtml_grammar.errors import SetupError, require
from xtml_grammar.problem import printable
from xtml_grammar.study.ebnf import ebnf
from xtml_grammar.study.markup import Html, element, page
from xtml_grammar.study.notation import (
    ANY_ORDER,
    LIST,
    NO_TEXT,
    Alternatives,
    Applied,
    Expression,
    Loop,
    Name,
    Pair,
    Production,
    Prose,
    Remarked,
    Section,
    Series,
    Symbol,
    Terminal,
)
from xtml_grammar.study.phrases import count

_MOST_DIAGRAMS, _MOST_BRANCHES, _LONGEST_LABEL = 24, 16, 80
# In pixels: a longer series goes on in a further row, but a bracket stays with what it encloses.
_WIDTH, _GAP, _BRACKET = 700, 20, 60


def grammar_html(sections: Sequence[Section]) -> str:
    text = element("div", ebnf(sections), kind="ebnf")
    try:
        railroad = require("railroad", "notebook")
    except SetupError as error:
        return page(text, element("p", f"For diagrams, {error.reason}"))
    drawings = (drawn for section in sections for drawn in _Painter(railroad, section).draw())
    shown = list(islice(drawings, _MOST_DIAGRAMS))
    if next(drawings, None):
        shown.append(element("p", "The further rules are in the EBNF only."))
    return page(*shown, element("details", element("summary", "The same as EBNF"), text))


class _Painter:
    def __init__(self, railroad: Any, section: Section) -> None:
        self.railroad = railroad
        self.section = section
        self.arguments = {name: body for name, body in section.local if _is_element(body)}

    def draw(self) -> Iterator[Html]:
        main, local, remarks = self.section
        yield Html(self.diagram(main) + "".join(element("p", r, kind="remark") for r in remarks))
        yield from (self.diagram(rule) for rule in local if rule.name not in self.arguments)

    def diagram(self, rule: Production) -> Html:
        svg: list[str] = []
        # The library escapes all text.
        self.railroad.Diagram(self.item(rule.body, _WIDTH)).writeSvg(svg.append)
        title = element("p", element("b", rule.name))
        return Html(title + element("div", Html("".join(svg)), kind="diagram"))

    def item(self, expression: Expression, width: float = math.inf) -> Any:
        railroad = self.railroad
        match expression:
            case Terminal(value):
                return (
                    railroad.Skip() if expression is NO_TEXT else railroad.Terminal(_label(value))
                )
            case Symbol(label, kind):
                return railroad.Terminal(_label(label), cls="" if kind == "other" else "markup")
            case Name(name) if name in self.arguments:
                return self.item(self.arguments[name])
            case Name(name):
                return railroad.NonTerminal(_label(name), cls="rule")
            case Prose(words):
                return railroad.NonTerminal(_label(words))
            case Series(items):
                return self.rows([self.item(item, width) for item in items], width)
            case Alternatives(items):
                return self.branches([self.item(i, width) for i in items[:_MOST_BRANCHES]], items)
            case Loop():
                return self.loop(expression, None, width)
            case Pair(key, value):
                key = Terminal(key.text) if isinstance(key, Terminal) else key
                return railroad.Sequence(self.item(key), railroad.Terminal(":"), self.item(value))
            case Remarked(item, remark):
                return railroad.Group(self.item(item, width), _label(remark))
            case Applied():
                return self.applied(expression)

    def applied(self, applied: Applied) -> Any:
        railroad, items = self.railroad, applied.arguments
        if applied.name == ANY_ORDER:
            return self.any_order(items)
        if applied.name == LIST:
            drawn = []
            for item in items[:_MOST_BRANCHES]:
                is_loop = isinstance(item, Loop) and item.most != 1
                drawn.append(self.loop(item, ",") if is_loop else self.item(item))
            drawn += [railroad.Comment("…")] * (len(items) > _MOST_BRANCHES)
            row = self.rows(drawn, _WIDTH)
            return railroad.Group(row, "with commas between") if len(items) > 1 else row
        label = f"{applied.name}({''.join(f'{item.text}, ' for item in items[:-1])}…)"
        return railroad.Group(self.item(items[-1]), _label(label))

    def any_order(self, members: Sequence[Expression]) -> Any:
        railroad, drawn = self.railroad, []
        for member in members[:_MOST_BRANCHES]:
            if isinstance(member, Loop):
                note, member = "optional" if member.most == 1 else "any number", member.item
            else:
                note = "required"
            drawn.append(railroad.Sequence(railroad.Comment(note), self.item(member)))
        comma = railroad.Terminal(",") if isinstance(member, Pair) else None
        repeated = railroad.OneOrMore(self.branches(drawn, members), comma)
        may_be_empty = all(isinstance(member, Loop) and not member.least for member in members)
        return railroad.Group(
            railroad.Optional(repeated) if may_be_empty else repeated, "in any order"
        )

    def loop(self, loop: Any, separator: str | None, width: float = math.inf) -> Any:
        railroad, item = self.railroad, self.item(loop.item, width)
        if loop.most == 1:
            return railroad.Optional(item)
        back = [railroad.Terminal(separator)] if separator else []
        if loop.least > 1 or loop.most:
            back.append(railroad.Comment(count(loop.least, loop.most, "time")))
        repeated = railroad.OneOrMore(item, railroad.Sequence(*back) if back else None)
        return repeated if loop.least else railroad.Optional(repeated)

    def branches(self, drawn: list[Any], among: Sequence[Expression]) -> Any:
        if len(among) > len(drawn):
            drawn.append(self.railroad.Comment(f"{len(among) - len(drawn):,} more"))
        return self.railroad.Choice(0, *drawn)

    def rows(self, drawn: list[Any], width: float) -> Any:
        rows: list[list[Any]] = [[]]
        for part in drawn:
            used = sum(item.width + _GAP for item in rows[-1])
            if used + part.width > width and min(used, part.width) > _BRACKET:
                rows.append([])
            rows[-1].append(part)
        lines = [self.railroad.Sequence(*row) for row in rows]
        return lines[0] if len(lines) == 1 else self.railroad.Stack(*lines)


def _is_element(body: Expression) -> bool:
    first = body.items[0] if isinstance(body, Alternatives) else body
    return isinstance(first, Applied) and first.name not in (ANY_ORDER, LIST)


def _label(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…")
