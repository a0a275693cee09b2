"""Makes a recursive input grammar safe to hand to an engine as rules, or says why it isn't.

Text that an engine matches as one regular language is kept free of markers by the lowerings. Rules
are not, so here no terminal may hold the two characters that open a marker, `<|`, and no terminal
that ends in `<` may come before one that starts with `|`. Engines also need every rule to end, and
to consume a character before it comes back to itself or goes round a loop.
"""

from __future__ import annotations

from collections.abc import Callable

from xtml_grammar import ir
from xtml_grammar.compiler.custom_syntax import InputGrammar
from xtml_grammar.compiler.recursion import endless_rules
from xtml_grammar.limits import Budget
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.barring import ends, without_opening

# The rule for a whole input has this name, and the names of its recursive rules begin with it.
INPUT_RULE = "input"


class Unsafe(Exception):
    """The grammar can't be written as rules. The message says why."""


class Neighbours:
    """Which terminals may come first in each node of a grammar, and which may come after it.

    In `e: "(" e ")" | "a"`, `e` starts with `(` or `a`, and only `)` follows `a`.
    """

    def __init__(self, unit: ir.Unit, budget: Budget) -> None:
        self._body, self._rules, self._budget = unit.body, dict(unit.rules), budget
        self._firsts: dict[ir.Node, frozenset[ir.Node] | None] = {}

    def first(self, node: ir.Node) -> frozenset[ir.Node]:
        """The terminals that may come first, and EMPTY if the node may be empty."""
        if node not in self._firsts:
            self._firsts[node] = None
            self._firsts[node] = found = self._find_first(node)
            self._budget.spend(5 + len(found) // 8)
        if (first := self._firsts[node]) is None:
            raise Unsafe("a rule may come back to itself before any text")
        return first

    def _find_first(self, node: ir.Node) -> frozenset[ir.Node]:
        if isinstance(node, ir.Lexeme):
            return frozenset([node])
        if isinstance(node, ir.Sequence):
            found = {ir.EMPTY}
            for item in node.items:
                if ir.EMPTY in found:
                    found.remove(ir.EMPTY)
                    found |= self.first(item)
        else:
            found = {ir.EMPTY} if isinstance(node, ir.Repeat) and not node.least else set()
            found.update(*map(self.first, self.parts(node)))
        return frozenset(found)

    def parts(self, node: ir.Node) -> tuple[ir.Node, ...]:
        return (self._rules[node.name],) if isinstance(node, ir.Reference) else ir.children(node)

    def followers(self) -> dict[ir.Node, set[ir.Node]]:
        """For each terminal's language, the languages of the terminals that may come next."""
        known: dict[ir.Node, frozenset[ir.Node]] = {}
        pending = [(self._body, frozenset[ir.Node]())]
        while pending:
            node, after = pending.pop()
            self._budget.spend(3 + len(after) // 16)
            if node in known and after <= known[node]:
                continue
            known[node] = after = after.union(known.get(node, ()))
            if isinstance(node, ir.Repeat):
                after |= self.first(node.item)
            for part in () if isinstance(node, ir.Lexeme) else reversed(self.parts(node)):
                pending.append((part, after))
                if isinstance(node, ir.Sequence):
                    first = self.first(part)
                    after = after | first if ir.EMPTY in first else first
        return {
            node.body: {other.body for other in after if isinstance(other, ir.Lexeme)}
            for node, after in known.items()
            if isinstance(node, ir.Lexeme)
        }


class RuleChecker:
    def __init__(self, opening: str, digest: str, budget: Budget) -> None:
        """`opening` is how every marker starts, and `digest` makes the rules' names unique."""
        self._opening = opening
        self._digest = digest
        self._budget = budget
        self._written: dict[ir.Node, ir.Node] = {}
        self._tightened: dict[ir.Node, ir.Node] = {}
        self.narrows_terminals = False

    def unit(self, grammar: InputGrammar) -> ir.Unit:
        rules = tuple((self._name(name), self._write(body)) for name, body in grammar.rules)
        unit = ir.Unit(self._write(grammar.body), rules, ())
        if endless_rules(unit, self._budget):
            raise Unsafe("one of its rules never ends")
        self._neighbours = Neighbours(unit, self._budget)
        for _, body in rules:
            self._neighbours.first(body)
        for terminal, followers in self._neighbours.followers().items():
            last = ends(terminal, self._opening)
            if any(last.then(ends(other, self._opening)).holds_opening for other in followers):
                raise Unsafe(f"two of its terminals together may spell {self._opening}")
        rules = tuple((name, self._tighten(body)) for name, body in rules)
        return ir.Unit(ir.rule(INPUT_RULE, self._tighten(unit.body)), rules, ())

    def _name(self, rule: str) -> str:
        return f"{INPUT_RULE}_{self._digest}_{rule}"

    def _write(self, node: ir.Node) -> ir.Node:
        if node not in self._written:
            if isinstance(node, ir.Lexeme):
                self._written[node] = self._terminal(node.body)
            elif isinstance(node, ir.Reference):
                self._written[node] = ir.Reference(self._name(node.name))
            else:
                self._written[node] = self._rebuilt(_runs_apart(node), self._write)
        return self._written[node]

    def _rebuilt(self, node: ir.Node, change: Callable[[ir.Node], ir.Node]) -> ir.Node:
        if isinstance(node, ir.Lexeme):
            return change(node)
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
                is_empty = ir.EMPTY in self._neighbours.first(node.item)
                loop = ir.repeat(self._solid_parts(node.item)) if is_empty else node
            self._tightened[node] = self._rebuilt(loop, self._tighten)
        return self._tightened[node]

    def _solid_parts(self, node: ir.Node) -> ir.Node:
        """A choice of parts that are never empty, and that repeat to what `node` repeats to."""
        self._budget.spend(3)
        if ir.EMPTY not in self._neighbours.first(node):
            return node
        return ir.choice(*map(self._solid_parts, self._neighbours.parts(node)))

    def _terminal(self, language: ir.Node) -> ir.Node:
        """A lexer takes no empty terminal, so one that may be empty becomes optional."""
        self._budget.spend(8 * len(ir.walk(language)))
        may_be_empty, _, _, holds_opening = ends(language, self._opening)
        if not (may_be_empty or holds_opening):
            return ir.lexeme(language)
        self.narrows_terminals |= holds_opening
        lexeme = ir.lexeme(machine_of(without_opening(language, self._opening), self._budget))
        return ir.optional(lexeme) if may_be_empty else lexeme


def _runs_apart(node: ir.Node) -> ir.Node:
    """Keeps a terminal such as `/[a-z]+/` from following itself in a loop, as two are also one.

    Before: `(TEXT | tag)*`. After: `TEXT? (tag TEXT?)*`.
    """
    if not isinstance(node, ir.Repeat) or node.least > 1 or node.most is not None:
        return node
    ways = _ways(node.item)
    for run in ways:
        match run:
            case ir.Lexeme(ir.Repeat(_, _, None)):
                other = ir.choice(*(way for way in ways if way is not run))
                rest = ir.sequence(other, ir.optional(run))
                loop = ir.sequence(ir.choice(run, rest), ir.repeat(rest))
                return loop if node.least else ir.optional(loop)
    return node


def _ways(node: ir.Node) -> tuple[ir.Node, ...]:
    """A choice's alternatives, seen through the names of its rules."""
    ways, seen = [node], {node}
    for way in ways:
        if isinstance(way, ir.Rule | ir.Choice):
            ways += (part for part in ir.children(way) if part not in seen)
            seen.update(ir.children(way))
    return tuple(way for way in ways if not isinstance(way, ir.Rule | ir.Choice))
