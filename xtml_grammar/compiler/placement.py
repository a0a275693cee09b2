"""Finds the places in a request where an engine's losses come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xtml_grammar import ir
from xtml_grammar.compiler.layout import CompiledTurn
from xtml_grammar.errors import RequestError
from xtml_grammar.lowering.json.ledger import placed
from xtml_grammar.relaxation import ADMITS, Loss, Relaxation, place
from xtml_grammar.request import SCHEMA_FIELD


def relaxations_of(
    turn: CompiledTurn, losses: Mapping[ir.Node, tuple[Loss, ...]], lowered: bool = True
) -> list[Relaxation]:
    """The compiler's own notes, and each loss at every subschema that gave rise to its node.

    The keys of `losses` are lowered nodes, or else JSON nodes, for a matcher that walks those.
    """
    found = list(turn.notes)
    unplaced = dict(losses)
    for tool, schema in turn.schemas:
        form = schema.lowered if lowered else schema
        notes = list(form.notes)
        for node, sites in form.sites.items() if losses else ():
            unplaced.pop(node, None)
            for loss in losses.get(node, ()):
                notes += placed(loss, sites)
        found += (note._replace(tool=tool) for note in notes)
    found += (note for lost in unplaced.values() for loss in lost for note in place(loss, "", ()))
    return list(dict.fromkeys(found))


def refuse_inexact(relaxations: Iterable[Relaxation]) -> None:
    """What `exact=True` asks for."""
    for relaxation in relaxations:
        if relaxation.effect == ADMITS:
            field = SCHEMA_FIELD if relaxation.tool is None else "tools"
            raise RequestError(field, f"can't be enforced exactly: {relaxation}")
