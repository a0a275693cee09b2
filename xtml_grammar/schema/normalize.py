"""Brings terms into the normal form, by applying a schema's applicators to its own keywords.

Negation is pushed down to single keywords. So wherever something is left out, the result only
grows, and a note says so. For example, `{"type": "integer", "not": {"maximum": 5}}` becomes the one
shape "integers above 5". `fitting` and `violating` read one claim each; this module conjoins the
claims of a term, remembers each form, and decides what to give up when the steps run out.
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cached_property
from typing import override

from xtml_grammar.errors import brief
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.relaxation import ADMITS, Relaxation
from xtml_grammar.schema.algebra import Algebra, TooManyAlternatives
from xtml_grammar.schema.claims import TOO_MANY, Forms, unenforced
from xtml_grammar.schema.document import Document
from xtml_grammar.schema.fitting import Fitting
from xtml_grammar.schema.outline import Outliner
from xtml_grammar.schema.shapes import (
    ANY,
    EVERYTHING,
    NONE,
    Form,
    Term,
    term_of,
)
from xtml_grammar.schema.violating import Violating

_LOOKAHEAD_DEPTH = 3


class Detail(Enum):
    """How much of a term its form keeps."""

    EXACT = auto()
    OUTLINE = auto()
    # An outline at the root, and only types below it.
    TYPES = auto()


# Each time that the budget runs out it grows by a share of its first size, and the terms that are
# still to come get this much detail.
_RESERVES = ((0.5, Detail.EXACT), (1.0, Detail.OUTLINE))
# A term that took this share of the budget is the reason that it ran out.
_COSTLY_SHARE = 0.125


_TRIVIAL_FORMS = {ANY: Form(EVERYTHING), NONE: Form(())}


class _Unfinished(Exception):
    """While checking whether a member can have a value, its term was reached again."""


class Normalizer(Forms):
    def __init__(self, document: Document, budget: Budget, detail: Detail = Detail.EXACT) -> None:
        super().__init__(document, budget)
        self.algebra = Algebra(budget, self._is_empty)
        self._detail = detail
        self._first_steps = budget.steps
        self._reserves = iter(_RESERVES if detail is Detail.EXACT else ())
        self._forms: dict[Term, Form] = _TRIVIAL_FORMS.copy()
        self._outlined: set[Term] = set()
        self._open: set[Term] = set()
        self._depth = 0

    @override
    def form(self, term: Term) -> Form:
        form = self._forms.get(term)
        if form is None:
            if term in self._open:
                raise _Unfinished
            self.budget.spend(10)
            self._open.add(term)
            try:
                form = self._forms[term] = self._read(term)
            finally:
                self._open.remove(term)
        return form

    def recover(self, term: Term, steps_taken: int) -> None:
        """Make another try possible after `term` proved too complex, or raise TooComplex.

        A costly term shrinks to its outline, and the others go on with a reserve of steps. So one
        huge member takes nothing from its neighbours.
        """
        is_to_blame = True
        if self.budget.is_exhausted:
            reserve = next(self._reserves, None)
            if reserve is None:
                raise TooComplex
            share, self._detail = reserve
            self.budget.extend(int(share * self._first_steps))
            is_to_blame = steps_taken > _COSTLY_SHARE * self._first_steps
        elif term in self._outlined:
            raise TooComplex
        if is_to_blame:
            self._forms[term] = self._outline(term)

    def _read(self, term: Term) -> Form:
        if self._detail is not Detail.EXACT:
            return self._outline(term)
        if len(term) > 1:
            return self._conjoin(term)
        return (Violating if term[0].negated else Fitting)(self, term[0]).read()

    @cached_property
    def _outliner(self) -> Outliner:
        return Outliner(self)

    def _outline(self, term: Term) -> Form:
        self._outlined.add(term)
        types_only = self._detail is Detail.TYPES and term != term_of(self.document.root)
        return self._outliner.form(term, types_only)

    def _conjoin(self, term: Term) -> Form:
        shapes = EVERYTHING
        notes: list[Relaxation] = []
        for claim in term:
            form = self.form((claim,))
            if not form.shapes:
                return form
            try:
                shapes = self.algebra.cross(shapes, form.shapes)
                notes += form.notes
            except TooManyAlternatives:
                blamed = [
                    Relaxation(None, *place, TOO_MANY, ADMITS, "too_complex")
                    for place in claim.blame
                ]
                notes += blamed or unenforced(claim.schema, TOO_MANY)
        places = " and ".join(brief(claim.schema.pointer) for claim in term[:3])
        return Form(shapes, tuple(notes), f"the schemas at {places} contradict each other")

    def _is_empty(self, term: Term) -> bool:
        """Whether no value fits `term`. Past a few levels of members, the answer is False."""
        if self._depth >= _LOOKAHEAD_DEPTH:
            return term == NONE
        self._depth += 1
        try:
            return not self.form(term).shapes
        except _Unfinished:
            return False
        finally:
            self._depth -= 1
