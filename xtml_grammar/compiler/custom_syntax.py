"""Reads a custom tool's `regex` or `lark` format as IR.

A Lark grammar becomes one expression, with each terminal in a Lexeme and each rule written out
where it is used. Only a rule that contains itself stays a Reference. Recursion at the start or the
end of a rule is a loop: `list: ITEM | list "," ITEM` becomes `ITEM ("," ITEM)*`. So the grammar
is regular if no Reference is left.

Any way to cut the text into terminals counts, as in Lark's Earley parser.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import weighted
from xtml_grammar.errors import DefinitionError, brief
from xtml_grammar.format import lark_rules
from xtml_grammar.limits import MAX_SCHEMA_STEPS, Budget, TooComplex
from xtml_grammar.regular.dialects import ToolParser
from xtml_grammar.regular.pattern import PatternError, unanchor

# The rule for the text that may stand before each terminal.
IGNORED_RULE = "ignored"
_DIRECTIVE = re.compile(r"^[^\S\n]*%(ignore\b|import[ \t]+common\b)?", re.MULTILINE)
_IGNORED = "XTML_IGNORED_{}"
# Lark's library writes these two with lazy repeats, whose meaning depends on its regex engine.
_COMMON = {
    "ESCAPED_STRING": ("(?<!", r'"(?:[^"\\\n]|\\.)*"'),
    "C_COMMENT": (")*?", r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/"),
}


class InputGrammar(NamedTuple):
    """`body` is a plain language if there are no `rules`. With a `fault`, it is any text."""

    body: ir.Node
    rules: tuple[tuple[str, ir.Node], ...]
    fault: str | None
    steps: int


@weighted(2_000_000, lambda grammar: grammar.steps + 500)
def read_input_grammar(syntax: str, definition: str) -> InputGrammar:
    budget = Budget(MAX_SCHEMA_STEPS)
    try:
        budget.spend(len(definition) * 4)
        if syntax == "regex":
            whole = ir.sequence(ir.Anchor("^"), ToolParser(definition).language(), ir.Anchor("$"))
            return InputGrammar(unanchor(whole, ir.ANY_TEXT, ir.ANY_TEXT), (), None, budget.spent)
        body, rules = _LarkReader(definition, budget).read()
        return InputGrammar(body, rules, None, budget.spent)
    except PatternError as error:
        fault = f"the {syntax} grammar {error}"
    except DefinitionError as error:
        fault = f"the grammar can't be read: {brief(f'{error.field}: {error.reason}', 200)}"
    except (TooComplex, RecursionError):
        fault = "the grammar is too large or too deep"
    return InputGrammar(ir.ANY_TEXT, (), fault, max(budget.spent, len(definition)))


class _LarkReader:
    def __init__(self, source: str, budget: Budget) -> None:
        self.budget = budget
        self.ignored_names: list[str] = []
        self.lark_rules = lark_rules.LarkRules(_DIRECTIVE.sub(self.directive, source))
        self.nodes: dict[str, ir.Node] = {}
        self.open: list[str] = []
        self.terminals: dict[str, ir.Node] = {}
        ignored = (self.language(lark_rules.LarkName(name)) for name in self.ignored_names)
        stretch = ir.lexeme(ir.repeat(ir.choice(*ignored), 1))
        self.ignored = ir.rule(IGNORED_RULE, ir.optional(stretch))

    def directive(self, found: re.Match[str]) -> str:
        """Give what is ignored a terminal's name. No directive may read a file."""
        if not found[1]:
            raise PatternError("has a directive other than %ignore and %import common")
        if found[1] != "ignore":
            return found[0]
        self.ignored_names.append(_IGNORED.format(len(self.ignored_names)))
        return found[0].replace("%ignore", f"{self.ignored_names[-1]}:")

    def read(self) -> tuple[ir.Node, tuple[tuple[str, ir.Node], ...]]:
        if "start" not in self.lark_rules:
            raise PatternError("has no rule `start`")
        body = ir.sequence(self.rule("start"), self.ignored)
        rules: dict[str, ir.Node] = {}
        pending = [body]
        for node in pending:
            for name in self.references(node):
                if name not in rules:
                    rules[name] = self.nodes[name]
                    pending.append(rules[name])
        return (body, tuple(rules.items())) if rules else (self.plain(body, {}), ())

    def references(self, root: ir.Node) -> list[str]:
        nodes = ir.walk(root)
        self.budget.spend(len(nodes))
        return [node.name for node in nodes if isinstance(node, ir.Reference)]

    def rule(self, name: str) -> ir.Node:
        if name in self.open:
            return ir.Reference(name)
        if name not in self.nodes:
            self.open.append(name)
            body = self.expand(self.lark_rules[name], in_terminal=False)
            self.open.pop()
            if name in self.references(body):
                body = self.with_loops(body, name)
            self.nodes[name] = ir.rule("part", body)
        return self.nodes[name]

    def with_loops(self, body: ir.Node, name: str) -> ir.Node:
        """Arden's rule: `a: a x | y` is `y x*`, and `a: x a | y` is `x* y`."""
        after, other = self.split(body, ir.Reference(name), 1)
        body = ir.sequence(other, ir.repeat(after))
        before, other = self.split(body, ir.Reference(name), -1)
        looped = ir.sequence(ir.repeat(before), other)
        return body if name in self.references(looped) else looped

    def split(self, node: ir.Node, reference: ir.Node, side: int) -> tuple[ir.Node, ir.Node]:
        """What goes with `reference` where it comes first (or last, on side -1), and the rest."""
        self.budget.spend(2)
        if node is reference:
            return ir.EMPTY, ir.NOTHING
        beside, other = ir.NOTHING, node
        match node:
            case ir.Rule(_, body):
                beside, other = self.split(body, reference, side)
            case ir.Choice(items):
                halves = [self.split(item, reference, side) for item in items]
                beside, other = (ir.choice(*(half[i] for half in halves)) for i in (0, 1))
            case ir.Sequence(items) if items:
                outer, *rest = items[::side]
                halves = [self.split(outer, reference, side)]
                beside, other = (ir.sequence(*[half, *rest][::side]) for half in halves[0])
            case ir.Repeat(item, least, most):
                more = ir.repeat(item, max(least - 1, 0), most and most - 1)
                beside, other = self.split(ir.sequence(*[item, more][::side]), reference, side)
                other = other if least else ir.optional(other)
        return (beside, node) if beside is ir.NOTHING else (beside, other)

    def expand(self, expression: lark_rules.Expression, in_terminal: bool) -> ir.Node:
        self.budget.spend(3)
        match expression:
            case lark_rules.LarkSeries(items):
                return self.sized(ir.sequence(*(self.expand(item, in_terminal) for item in items)))
            case lark_rules.LarkChoice(items):
                return self.sized(ir.choice(*(self.expand(item, in_terminal) for item in items)))
            case lark_rules.LarkRepeat(item, least, most):
                return ir.repeat(self.expand(item, in_terminal), least, most)
            case lark_rules.LarkName(_, arguments) if arguments:
                raise PatternError("uses a template")
            case lark_rules.LarkName(name) if not name.isupper():
                return self.rule(name)
        language = self.language(expression)
        return language if in_terminal else ir.sequence(self.ignored, ir.lexeme(language))

    def language(self, terminal: lark_rules.Expression) -> ir.Node:
        if isinstance(terminal, lark_rules.LarkString):
            return ir.literal(terminal.text)
        if isinstance(terminal, lark_rules.LarkPattern):
            self.budget.spend(20 * len(terminal.regex))
            return ToolParser(terminal.regex, terminal.flags).terminal()
        assert isinstance(terminal, lark_rules.LarkName)
        name = terminal.name
        if name not in self.terminals:
            expression = self.lark_rules[name]
            if name in _COMMON and _COMMON[name][0] in lark_rules.spell(expression):
                expression = lark_rules.LarkPattern(_COMMON[name][1])
            self.terminals[name] = self.expand(expression, in_terminal=True)
        return self.terminals[name]

    def plain(self, node: ir.Node, done: dict[ir.Node, ir.Node]) -> ir.Node:
        """Without the borders of rules and terminals."""
        if node not in done:
            match node:
                case ir.Lexeme(body):
                    done[node] = body
                case ir.Rule(_, body):
                    done[node] = self.plain(body, done)
                case ir.Repeat(item, least, most):
                    done[node] = ir.repeat(self.plain(item, done), least, most)
                case _:
                    join = ir.sequence if isinstance(node, ir.Sequence) else ir.choice
                    done[node] = self.sized(join(*(self.plain(n, done) for n in ir.children(node))))
        return done[node]

    def sized(self, node: ir.Node) -> ir.Node:
        """Sequences and choices are flat, so each rule could double their length."""
        self.budget.spend(len(ir.children(node)))
        return node
