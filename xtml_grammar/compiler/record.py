"""What compiling one schema leaves beside its grammar: relaxations, places and reasons."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.errors import brief
from xtml_grammar.relaxation import Loss, Origin, Relaxation, place
from xtml_grammar.schema.shapes import Array, Form, Number, Term

Site = tuple[str, tuple[Origin, ...]]
# What a node enforces: a number's shape, those of several constants, or a counted array's.
Enforced = Number | tuple[Number, ...] | Array
_LONGEST_REASON = 400


def pointer_of(term: Term) -> str:
    return term[0].schema.pointer if term else ""


class Record:
    def __init__(self, failures: dict[Term, str]) -> None:
        self.notes: dict[Relaxation, None] = {}
        self.sites: dict[ir.Node, list[Site]] = {}
        self.enforced: dict[ir.Node, Enforced] = {}
        self._failures = dict(failures)
        # Why the latest node might be NOTHING: a reason, or else the term that it was made for.
        self._last_failure: str | Term = ""

    def read(self, term: Term, form: Form) -> None:
        if form.notes:
            self.notes.update(dict.fromkeys(form.notes))
        self._last_failure = term if form.shapes else form.why or term

    def lose(self, loss: Loss, pointer: str, origins: tuple[Origin, ...]) -> None:
        self.notes.update(dict.fromkeys(place(loss, pointer, origins)))

    def mark(self, node: ir.Node, pointer: str, origins: tuple[Origin, ...]) -> None:
        """Remember where a node comes from, in case a target has to relax it."""
        self.sites.setdefault(node, []).append((pointer, origins))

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
