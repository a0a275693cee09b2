"""Places in a schema, and what lowering that schema costs and loses."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.limits import Budget
from xtml_grammar.relaxation import Loss, Origin, Relaxation, place


class Site(NamedTuple):
    """A subschema that gave rise to a node. Nodes are shared, so they hold no place themselves."""

    pointer: str
    origins: tuple[Origin, ...] = ()
    # Whether a string stands here as a call's raw text, and not inside JSON.
    is_raw: bool = False


type Sites = dict[ir.Node, list[Site]]


def placed(loss: Loss, sites: list[Site]) -> list[Relaxation]:
    return [note for site in sites for note in place(loss, site.pointer, site.origins)]


class Ledger:
    def __init__(self, sources: Sites, budget: Budget) -> None:
        """`sources` has the sites of the JSON nodes."""
        self.budget = budget
        self.notes: dict[Relaxation, None] = {}
        # The sites of the lowered nodes, in case a target has to relax one.
        self.sites: Sites = {}
        self.sources = sources

    def sites_of(self, node: ir.Node, is_raw: bool = False) -> list[Site]:
        return [site for site in self.sources.get(node, ()) if site.is_raw == is_raw]

    def lose(self, sites: list[Site], *losses: Loss) -> None:
        for loss in losses:
            self.notes.update(dict.fromkeys(placed(loss, sites)))

    def mark(self, lowered: ir.Node, sites: list[Site]) -> ir.Node:
        self.sites.setdefault(lowered, []).extend(sites)
        return lowered
