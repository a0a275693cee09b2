"""Checks a custom tool's input against its grammar, for `validate`.

A node takes the set of positions where it may start to the set where it may then end. On `((a))`,
the rule `nest: "(" nest ")" | "a"` takes {0} to {5}, and on the way {1} to {4} and {2} to {3}.
Each rule's result is kept by position, so nothing is tried twice. A terminal, or a whole regular
grammar, is matched by derivatives, in time linear in the text.
"""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.compiler.custom_syntax import InputGrammar, read_input_grammar
from xtml_grammar.limits import MAX_SCHEMA_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import machine_of, next_state
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.request import Tool

_STEPS_PER_CHARACTER = 200


class InputFault(NamedTuple):
    reason: str
    # False if the input could not be checked, and so may be valid.
    checked: bool


def input_fault(tool: Tool, text: str) -> InputFault | None:
    """None if `text` fits the tool's format, or if the tool has none."""
    if tool.input_format is None:
        return None
    syntax, definition, _ = tool.input_format
    grammar = read_input_grammar(syntax, definition)
    if grammar.fault:
        return InputFault(grammar.fault, False)
    budget = Budget(MAX_SCHEMA_STEPS + _STEPS_PER_CHARACTER * min(len(text), 100_000))
    try:
        if grammar.rules:
            fits = len(text) in _Matcher(grammar, text, budget).ends(grammar.body, {0})
        else:
            fits = Stepper(grammar.body, budget).matches(text)
    except (TooComplex, RecursionError):
        return InputFault(f"checking it against the {syntax} grammar takes too long", False)
    return None if fits else InputFault(f"the input does not match the {syntax} grammar", True)


class _Matcher:
    def __init__(self, grammar: InputGrammar, text: str, budget: Budget) -> None:
        self.rules = dict(grammar.rules)
        self.text = text
        self.budget = budget
        self.known: dict[tuple[ir.Node, int], set[int]] = {}

    def ends(self, node: ir.Node, starts: set[int]) -> set[int]:
        self.budget.spend(1 + len(starts))
        found: set[int] = set()
        if not starts:
            return found
        if isinstance(node, ir.Sequence):
            for item in node.items:
                starts = self.ends(item, starts)
            return starts
        if isinstance(node, ir.Choice):
            for item in node.items:
                found |= self.ends(item, starts)
        elif isinstance(node, ir.Repeat):
            found = self.repeated(node, starts)
        else:
            for start in starts:
                if (node, start) not in self.known:
                    self.known[node, start] = self.named(node, start)
                found |= self.known[node, start]
                self.budget.spend(len(self.known[node, start]) // 16)
        return found

    def named(self, node: ir.Node, start: int) -> set[int]:
        if isinstance(node, ir.Lexeme):
            return self.terminal(node.body, start)
        if isinstance(node, ir.Reference):
            return self.ends(self.rules[node.name], {start})
        return self.ends(ir.children(node)[0], {start})

    def repeated(self, node: ir.Repeat, starts: set[int]) -> set[int]:
        for _ in range(node.least):
            starts = self.ends(node.item, starts)
        found, count = set(starts), node.least
        while starts and count != node.most:
            starts = self.ends(node.item, starts) - found
            found |= starts
            count += 1
        return found

    def terminal(self, language: ir.Node, start: int) -> set[int]:
        if isinstance(language, ir.Literal):
            is_there = self.text.startswith(language.text, start)
            return {start + len(language.text)} if is_there else set()
        machine = machine_of(language, self.budget)
        found: set[int] = set()
        state: int | None = 0
        position = start
        while state is not None and isinstance(machine, ir.Machine):
            accepting, edges = machine.states[state]
            if accepting:
                found.add(position)
            if position == len(self.text):
                break
            self.budget.spend(1 + len(edges))
            state, position = next_state(machine, state, self.text[position]), position + 1
        return found
