"""A grammar as railroad diagrams, and its relaxations as a table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from xtml_grammar import ir
from xtml_grammar.display.markup import Html, element, page, table
from xtml_grammar.errors import SetupError, brief, require
from xtml_grammar.problem import printable
from xtml_grammar.relaxation import Relaxation

_MOST_DIAGRAMS, _MOST_BRANCHES, _WIDTH = 16, 12, 820
_END_TAG_PARTS = 3
_OWN_DIAGRAM = ("call", "object", "array")
_FIXED = (ir.Control, ir.Segment, ir.Literal)


def grammar_html(
    root: ir.Node, schemas: list[tuple[str | None, ir.Node]], relaxations: list[Relaxation]
) -> str:
    try:
        diagrams = list(_Diagrams(root, schemas).draw())
    except SetupError as error:
        diagrams = [element("p", f"No diagrams: {error.reason}")]
    rows = [
        (r.tool, r.pointer, r.keyword, r.reason, element("span", r.effect, kind=r.effect))
        for r in relaxations
    ]
    header = ("tool", "pointer", "keyword", "relaxation on xgrammar", "effect")
    return page(*diagrams, table(header, rows) if rows else element("p", "No relaxations."))


class _Diagrams:
    def __init__(self, root: ir.Node, schemas: list[tuple[str | None, ir.Node]]) -> None:
        self.railroad = require("railroad", "notebook")
        self.titles = {
            node: "answer" if tool is None else f"arguments of {brief(tool, 40)}"
            for tool, node in reversed(schemas)
        }
        self.rules: dict[str, ir.Node] = {}
        self.names: dict[ir.Node, str] = {}
        self.queue: list[tuple[str, ir.Node]] = [("turn", root)]

    def draw(self) -> Iterator[Html]:
        for number, (name, body) in enumerate(self.queue):
            if number == _MOST_DIAGRAMS:
                yield element("p", f"… and {len(self.queue) - number:,} or more further rules")
                return
            svg: list[str] = []
            self.railroad.Diagram(self.sequence(body, _WIDTH)).writeSvg(
                svg.append
            )  # it escapes all text
            yield element("p", element("b", name))
            yield element("div", Html("".join(svg)), kind="diagram")

    def named(self, node: ir.Node, name: str, body: ir.Node) -> Any:
        if node not in self.names:
            taken = sum(known.split(" #")[0] == name for known in self.names.values())
            self.names[node] = f"{name} #{taken + 1}" if taken else name
            self.queue.append((self.names[node], body))
        return self.railroad.NonTerminal(self.names[node])

    def item(self, node: ir.Node) -> Any:
        railroad = self.railroad
        match node:
            case ir.Unit(body, rules) if node in self.titles:
                self.rules.update(rules)
                return self.named(
                    node, self.titles[node], body.body if isinstance(body, ir.Rule) else body
                )
            case ir.Unit(body, rules):
                self.rules.update(rules)
                return (
                    railroad.NonTerminal("any JSON")
                    if rules[:1] and rules[0][0].startswith("json")
                    else self.item(body)
                )
            case ir.Reference(name):
                return self.item(self.rules[name])
            case ir.Rule("value" as name, body) if any(
                isinstance(part, ir.Rule) for part in ir.children(body)
            ):
                return self.named(node, name, body)
            case ir.Rule(name, body) if name in _OWN_DIAGRAM:
                return self.named(node, name, body)
            case ir.Rule("comma" | "colon" as name):
                return railroad.Terminal("," if name == "comma" else ":")
            case ir.Rule("number"):
                return railroad.NonTerminal("number")
            case ir.Lexeme(body) if isinstance(body, ir.Sequence) and isinstance(
                body.items[0], ir.Chars
            ):
                return railroad.NonTerminal("digits")
            case ir.Rule(_, body) | ir.Lexeme(body):
                return self.item(body)
            case ir.Choice(items):
                drawn = self.branches([item for item in items if item is not ir.EMPTY])
                return railroad.Optional(drawn) if ir.EMPTY in items else drawn
            case ir.Repeat(item, least, most):
                count = railroad.Comment(_range(least, most)) if least > 1 or most else None
                return (railroad.OneOrMore if least else railroad.ZeroOrMore)(
                    self.item(item), count
                )
            case ir.Members():
                return self.members(node)
            case ir.Machine(labels):
                loop = railroad.ZeroOrMore(self.branches(list(labels)))
                return railroad.Group(loop, "in the order and number that the schema allows")
            case ir.Text(language, least, most):
                kind = "text" if language is ir.ANY_TEXT else "patterned text"
                bounds = f", {_range(least, most)} characters" if least or most is not None else ""
                return railroad.NonTerminal(kind + bounds)
            case ir.Budgeted(_, tokens):
                return railroad.NonTerminal(f"text, up to {tokens} tokens")
            case ir.Chars():
                return railroad.NonTerminal("character")
        return self.sequence(node)

    def sequence(self, node: ir.Node, width: float = math.inf) -> Any:
        drawn = []
        for is_fixed, group in groupby(_flat(node), lambda part: isinstance(part, _FIXED)):
            parts = list(group)
            if is_fixed:
                label = "".join(
                    p.spelling if isinstance(p, ir.Control) else getattr(p, "text", "")
                    for p in parts
                )
                kind = "markup" if any(isinstance(p, ir.Control) for p in parts) else ""
                drawn.append(self.railroad.Terminal(printable(label[:90]), cls=kind))
            else:
                drawn += map(self.item, parts)
        rows: list[list[Any]] = [[]]
        for part in drawn:
            if rows[-1] and sum(item.width + 20 for item in (*rows[-1], part)) > width:
                rows.append([])
            rows[-1].append(part)
        lines = [self.railroad.Sequence(*row) if row else self.railroad.Skip() for row in rows]
        return lines[0] if len(lines) == 1 else self.railroad.Stack(*lines)

    def branches(self, nodes: list[ir.Node], notes: list[str] | None = None) -> Any:
        railroad = self.railroad
        drawn = [self.item(node) for node in nodes[:_MOST_BRANCHES]]
        for position, note in enumerate((notes or [])[:_MOST_BRANCHES]):
            drawn[position] = railroad.Sequence(railroad.Comment(note), drawn[position])
        if len(nodes) > _MOST_BRANCHES:
            drawn.append(railroad.Comment(f"{len(nodes) - _MOST_BRANCHES:,} more"))
        return railroad.Choice(0, *drawn)

    def members(self, node: ir.Members) -> Any:
        notes = [
            "required" if m.required else "any number" if m.repeats else "optional"
            for m in node.members
        ]
        paths = [list(_flat(ir.sequence(member.key, member.value))) for member in node.members]
        # All arguments end with the same tag, which is drawn once.
        shared = 0 if node.separator is not ir.EMPTY else _END_TAG_PARTS
        branches = self.branches(
            [ir.sequence(*path[: len(path) - shared]) for path in paths], notes
        )
        ending = self.sequence(ir.sequence(*paths[0][len(paths[0]) - shared :]))
        options = self.railroad.Stack(branches, ending) if shared else branches
        loop = self.railroad.OneOrMore(options, self.item(node.separator))
        is_needed = node.least or "required" in notes
        return self.railroad.Group(
            loop if is_needed else self.railroad.Optional(loop), "in any order"
        )


def _flat(node: ir.Node) -> Iterator[ir.Node]:
    """A sequence's parts, with the rules that only hold a stretch of it opened."""
    is_stretch = (
        isinstance(node, ir.Rule)
        and isinstance(node.body, ir.Sequence)
        and not node.follow
        and node.name != "call"
    )
    if isinstance(node, ir.Sequence) or is_stretch:
        for child in ir.children(node):
            yield from _flat(child)
    else:
        yield node


def _range(least: int, most: int | None) -> str:
    return (
        f"{least} or more"
        if most is None
        else str(least)
        if least == most
        else f"{least} to {most}"
    )
