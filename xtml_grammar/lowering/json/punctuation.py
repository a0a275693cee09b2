"""The brackets and commas of JSON, on one line for arguments and indented for answers.

Each run of whitespace is bounded, so a turn can't stall in it. It shares a lexeme with its bracket
or comma, so that an engine's greedy lexer never has to give a blank back.
"""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.format.lexemes import COMMA, json_lexeme


class Punctuation(NamedTuple):
    comma: ir.Node
    brackets: tuple[ir.Node, ir.Node]
    braces: tuple[ir.Node, ir.Node]

    def array(self, items: ir.Node) -> ir.Node:
        return ir.rule("array", ir.sequence(self.brackets[0], items, self.brackets[1]))

    def object(self, members: ir.Node) -> ir.Node:
        return ir.rule("object", ir.sequence(self.braces[0], members, self.braces[1]))


_GAP = json_lexeme("gap")


def _before_gap(name: str, mark: str) -> ir.Node:
    return ir.rule(name, ir.punctuation(ir.sequence(ir.literal(mark), _GAP)))


def _after_gap(name: str, mark: str) -> ir.Node:
    return ir.rule(name, ir.punctuation(ir.sequence(_GAP, ir.literal(mark))))


ONE_LINE = Punctuation(
    COMMA, (ir.literal("["), ir.literal("]")), (ir.literal("{"), ir.literal("}"))
)
INDENTED = Punctuation(
    _before_gap("comma", ","),
    (_before_gap("array_start", "["), _after_gap("array_end", "]")),
    (_before_gap("object_start", "{"), _after_gap("object_end", "}")),
)
FINAL_LINE_BREAK = ir.optional(ir.lexeme(json_lexeme("final_line_break")))
