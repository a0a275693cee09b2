"""What compiling one schema leaves beside its nodes: relaxations, places and reasons."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.errors import brief
from xtml_grammar.lowering.json.ledger import Site, Sites, placed
from xtml_grammar.relaxation import Loss, Relaxation
from xtml_grammar.schema.shapes import Form, Term

_LONGEST_REASON = 400


def pointer_of(term: Term) -> str:
    return term[0].schema.pointer if term else ""


class Record:
    def __init__(self, failures: dict[Term, str]) -> None:
        self.notes: dict[Relaxation, None] = {}
        self.sites: Sites = {}
        self._failures = dict(failures)
        # Why the latest node might be NOTHING: a reason, or else the term that it was made for.
        self._last_failure: str | Term = ""

    def read(self, term: Term, form: Form) -> None:
        if form.notes:
            self.notes.update(dict.fromkeys(form.notes))
        self._last_failure = term if form.shapes else form.why or term

    def lose(self, loss: Loss, site: Site) -> None:
        self.notes.update(dict.fromkeys(placed(loss, [site])))

    def mark(self, node: ir.Node, site: Site) -> ir.Node:
        """Remember where a node comes from, in case a target has to relax it."""
        self.sites.setdefault(node, []).append(site)
        return node

    def fail(self, why: str) -> ir.Node:
        self._last_failure = why
        return ir.NOTHING

    def explained(self, term: Term, node: ir.Node) -> ir.Node:
        """`node`, which was just made for `term`. If it is NOTHING, the reason is kept."""
        if node is ir.NOTHING:
            self._failures[term] = self._last_reason()
        return node

    def why(self, term: Term) -> str:
        return self._failures.get(term, self._last_reason())[-_LONGEST_REASON:]

    def _last_reason(self) -> str:
        last = self._last_failure
        return last if isinstance(last, str) else f"no value fits at {brief(pointer_of(last))}"
