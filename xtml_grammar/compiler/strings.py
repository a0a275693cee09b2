"""The text of a custom tool's input."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.json.strings import fitted, lower_string
from xtml_grammar.relaxation import Loss
from xtml_grammar.schema.shapes import String


def text_node(
    shape: String, encoding: ir.Encoding, settings: Settings, budget: Budget
) -> tuple[ir.Node, list[Loss]]:
    string, losses = fitted(ir.JsonString(shape.language, 0, None), settings.markers, budget)
    if string is None:
        return ir.NOTHING, losses
    text, more = lower_string(string, encoding, {}, budget)
    return text, losses + more
