"""Makes a recursive input grammar safe to hand to an engine as rules, or says why it isn't.

Text that an engine matches as one regular language is kept free of markers by the lowerings. Rules
are not, so here no terminal may hold the two characters that open a marker, `<|`, and no terminal
that ends in `<` may come before one that starts with `|`. Engines also need every rule to end, and
to consume a character before it comes back to itself or goes round a loop.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.compiler.custom_syntax import InputGrammar
from xtml_grammar.compiler.recursion import endless_rules
from xtml_grammar.limits import Budget
from xtml_grammar.regular.automaton import machine_of


class Unsafe(Exception):
    """The grammar can't be written as rules. The message says why."""


class _Edges(NamedTuple):
    """What some string of a node does at its edges."""

    is_empty: bool = False
    starts_with_second: bool = False
    ends_with_first: bool = False
    holds_opening: bool = False
    # The rules that it may enter before it has consumed a character.
    leading: frozenset[str] = frozenset()

    def either(self, other: _Edges) -> _Edges:
        return _Edges(*map(or_, self, other))

    def then(self, after: _Edges) -> _Edges:
        joins = self.ends_with_first and after.starts_with_second
        return _Edges(
            self.is_empty and after.is_empty,
            self.starts_with_second or (self.is_empty and after.starts_with_second),
            after.ends_with_first or (after.is_empty and self.ends_with_first),
            self.holds_opening or after.holds_opening or joins,
            self.leading | after.leading if self.is_empty else self.leading,
        )


class RuleWriter:
    def __init__(self, opening: str, prefix: str, budget: Budget) -> None:
        """`opening` is how every marker starts, and `prefix` makes the rules' names unique."""
        self._opening = opening
        self._prefix = prefix
        self._budget = budget
        self._written: dict[ir.Node, ir.Node] = {}
        self._tightened: dict[ir.Node, ir.Node] = {}
        self._bodies: dict[str, ir.Node] = {}
        self._rule_edges: dict[str, _Edges] = {}
        self._edges: dict[ir.Node, _Edges] = {}
        self.narrows_terminals = False

    def unit(self, grammar: InputGrammar) -> ir.Unit:
        rules = tuple((self._name(name), self._write(body)) for name, body in grammar.rules)
        unit = ir.Unit(self._write(grammar.body), rules, ())
        if endless_rules(unit, self._budget):
            raise Unsafe("one of its rules never ends")
        # A rule's edges depend on those of the rules in it, and only ever grow.
        settled = None
        while settled != self._rule_edges:
            settled, self._edges = self._rule_edges, {}
            self._rule_edges = {name: self._edges_of(body) for name, body in rules}
        if any(name in edges.leading for name, edges in self._rule_edges.items()):
            raise Unsafe("a rule may come back to itself before any text")
        if self._edges_of(unit.body).holds_opening:
            raise Unsafe(f"two of its terminals together may spell {self._opening}")
        self._bodies = dict(rules)
        rules = tuple((name, self._tighten(body)) for name, body in rules)
        return ir.Unit(self._tighten(unit.body), rules, ())

    def _name(self, rule: str) -> str:
        return f"{self._prefix}_{rule}"

    def _write(self, node: ir.Node) -> ir.Node:
        if node not in self._written:
            if isinstance(node, ir.Lexeme):
                self._written[node] = self._terminal(node.body)
            elif isinstance(node, ir.Reference):
                self._written[node] = ir.Reference(self._name(node.name))
            else:
                self._written[node] = self._rebuilt(node, self._write)
        return self._written[node]

    def _rebuilt(self, node: ir.Node, change: Callable[[ir.Node], ir.Node]) -> ir.Node:
        parts = list(map(change, ir.children(node)))
        self._budget.spend(2 + len(parts))
        match node:
            case ir.Rule(name):
                return ir.rule(name, parts[0])
            case ir.Repeat(_, least, most):
                return ir.repeat(parts[0], least, most)
            case ir.Sequence():
                return ir.sequence(*parts)
        return ir.choice(*parts)

    def _tighten(self, node: ir.Node) -> ir.Node:
        """Make each turn of a loop consume text: `(a? b*)*` becomes `(a | b)*`."""
        if isinstance(node, ir.Lexeme | ir.Reference):
            return node
        if node not in self._tightened:
            loop = node
            if isinstance(node, ir.Repeat) and node.most is None:
                is_empty = self._edges_of(node.item).is_empty
                loop = ir.repeat(self._solid_parts(node.item)) if is_empty else node
            self._tightened[node] = self._rebuilt(loop, self._tighten)
        return self._tightened[node]

    def _solid_parts(self, node: ir.Node) -> ir.Node:
        """A choice of parts that are never empty, and that repeat to what `node` repeats to."""
        self._budget.spend(3)
        if not self._edges_of(node).is_empty:
            return node
        parts = [self._bodies[node.name]] if isinstance(node, ir.Reference) else ir.children(node)
        return ir.choice(*map(self._solid_parts, parts))

    def _terminal(self, language: ir.Node) -> ir.Node:
        """A lexer takes no empty terminal, so one that may be empty becomes optional."""
        edges = self._edges_of(language)
        if not (edges.is_empty or edges.holds_opening):
            return ir.lexeme(language)
        self.narrows_terminals |= edges.holds_opening
        spelled = ir.sequence(ir.ANY_TEXT, ir.literal(self._opening), ir.ANY_TEXT)
        narrowed = ir.intersection(language, ir.repeat(ir.ANY_CHAR, 1), ir.complement(spelled))
        machine = machine_of(narrowed, self._budget)
        lexeme = ir.lexeme(machine)
        return ir.optional(lexeme) if edges.is_empty else lexeme

    def _edges_of(self, node: ir.Node) -> _Edges:
        if node not in self._edges:
            self._budget.spend(5 + 3 * len(ir.children(node)))
            self._edges[node] = self._measure(node)
        return self._edges[node]

    def _measure(self, node: ir.Node) -> _Edges:
        first, second = self._opening[0], self._opening[1]
        match node:
            case ir.Literal(text):
                return _Edges(False, text[0] == second, text[-1] == first, self._opening in text)
            case ir.Chars(ranges):
                return _Edges(
                    False, charset.contains(ranges, second), charset.contains(ranges, first)
                )
            case ir.Machine(labels, states):
                # `_terminal` made it, so it is never empty and holds no opening.
                chars = list(map(self._edges_of, labels))
                last = (label for s in states for label, to in s.edges if states[to].accepting)
                starts = any(chars[label].starts_with_second for label, _ in states[0].edges)
                return _Edges(False, starts, any(chars[label].ends_with_first for label in last))
            case ir.Reference(name):
                return self._rule_edges.get(name, _Edges()).either(
                    _Edges(leading=frozenset([name]))
                )
            case ir.Repeat(item, least):
                edges = self._edges_of(item)
                return edges.then(edges)._replace(is_empty=edges.is_empty or not least)
        parts = map(self._edges_of, ir.children(node))
        if isinstance(node, ir.Choice):
            return reduce(_Edges.either, parts, _Edges())
        return reduce(_Edges.then, parts, _Edges(is_empty=True))
