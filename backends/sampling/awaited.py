"""The words that a grammar waits for, and that chance would hardly ever write.

A mask can't ask for them, since it allows any letter at each step. The pattern `needle` matches
anywhere in a string, so the string can't end before that word. An object that allows any key
can't end before its required keys.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from xtml_grammar import ir
from xtml_grammar.compiler.layout import lay_out_turn
from xtml_grammar.compiler.tools import compile_arguments
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.options import Options
from xtml_grammar.regular.automaton import shortest_string
from xtml_grammar.request import Request
from xtml_grammar.request.contract import Contract


def awaited_phrases(request: Request, options: Options) -> list[str]:
    format, contract = request.format, Contract(request, options)
    roots = [lay_out_turn(contract.plan, ir.Callee if contract.tools else None).root]
    for tool in contract.tools.values():
        # The staged matcher serves the other tools beside one that can't be compiled.
        with suppress(RequestError):
            roots.append(compile_arguments(contract, tool).lowered.node)
    nodes = ir.walk(ir.Choice(tuple(roots)))
    return list(dict.fromkeys(p for node in nodes for p in _phrases_of(node, format) if p))


def _phrases_of(node: ir.Node, format: Format) -> Iterator[str]:
    if isinstance(node, ir.Text):
        with suppress(TooComplex):
            budget = Budget(MAX_AUTOMATON_STEPS)
            yield shortest_string(node.language, budget, budget.steps) or ""
    elif isinstance(node, ir.Members) and any(member.repeats for member in node.members):
        # A JSON key has its quotes already; an argument's key ends with its attribute.
        ending = format.quote if node.separator is ir.EMPTY else ""
        for key in (member.key for member in node.members if not member.repeats):
            yield from (n.text + ending for n in ir.walk(key) if isinstance(n, ir.Literal))
