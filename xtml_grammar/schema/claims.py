"""What reading any claim needs: the shapes of its subschemas, and a list of what was left out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from xtml_grammar import ir
from xtml_grammar.limits import Budget
from xtml_grammar.relaxation import ADMITS, Code, Origin, Relaxation
from xtml_grammar.schema.algebra import Algebra
from xtml_grammar.schema.document import FALSE, Document, Schema
from xtml_grammar.schema.shapes import Blame, Claim, Form, Shapes, String, Term, term_of

TOO_MANY = "has too many alternatives beside the other keywords"
TOO_COMPLEX = "is too complex to enforce"


def unenforced(schema: Schema, reason: str) -> list[Relaxation]:
    """Notes for a schema that is left out whole: one for each keyword under it."""
    keywords = {part.written(k): None for part in schema.reachable() for k in part.keywords}
    return [
        Relaxation(None, schema.pointer, keyword, reason, ADMITS, "too_complex")
        for keyword in keywords
    ]


class Forms(ABC):
    """What a claim's reader needs of the normalizer: the forms of other terms, and new schemas."""

    algebra: Algebra

    def __init__(self, document: Document, budget: Budget) -> None:
        self.document = document
        self.budget = budget
        self._count = document.size

    @abstractmethod
    def form(self, term: Term) -> Form: ...

    def constant(self, value: Any, pointer: str) -> Schema:
        """A schema that only `value` fits."""
        self.budget.spend(5)
        keywords: dict[str, Any] = {"const": value}
        if isinstance(value, dict):
            members = {key: self.new_schema({"const": v}, pointer) for key, v in value.items()}
            keywords = {"type": ("object",), "properties": members, "required": list(value)}
            keywords["additionalProperties"] = FALSE
        elif isinstance(value, list):
            items = tuple(self.new_schema({"const": item}, pointer) for item in value)
            keywords = {"type": ("array",), "prefixItems": items}
            keywords |= {"minItems": len(items), "maxItems": len(items)}
        return self.new_schema(keywords, pointer)

    def new_schema(self, keywords: dict[str, Any], pointer: str) -> Schema:
        self._count += 1
        return Schema(keywords, pointer, self._count)


class ClaimReader:
    def __init__(self, normalizer: Forms, claim: Claim) -> None:
        self.normalizer = normalizer
        self.cross = normalizer.algebra.cross
        self.schema, self.blame = claim.schema, claim.blame
        self.own = claim.schema.keywords
        self.notes = list(claim.schema.ignored)

    def form(self, shapes: Shapes, why: str = "") -> Form:
        notes = tuple(dict.fromkeys(self.notes)) if self.notes else ()
        self.normalizer.budget.spend(len(notes) + len(shapes))
        return Form(shapes, notes, why)

    # Subschemas

    def term(self, schema: Schema, negated: bool = False) -> Term:
        return term_of(schema, negated, self.blame)

    def shapes(self, schema: Schema, negated: bool = False, blame: Blame = ()) -> Shapes:
        form = self.normalizer.form(term_of(schema, negated, self.blame or blame))
        self.notes += form.notes
        return form.shapes

    def exclude(self, schema: Schema, blame: Blame, shapes: Shapes) -> Shapes:
        """`shapes` without the values that fit `schema`."""
        # A relaxed form of `schema` only finds more overlaps, so its notes can be ignored.
        unwanted = self.normalizer.form(term_of(schema)).shapes
        overlapping = dict.fromkeys(shape for shape in shapes if self.cross((shape,), unwanted))
        if not overlapping:
            return shapes
        rest = self.cross(tuple(overlapping), self.shapes(schema, True, blame))
        return (*(shape for shape in shapes if shape not in overlapping), *rest)

    def key_language(self, schema: Schema, negated: bool = False) -> ir.Node:
        """The strings that fit `schema`, as one regular language."""
        languages: list[ir.Node] = []
        for shape in self.shapes(schema, negated):
            if isinstance(shape, String) and shape.values is not None:
                languages += map(ir.literal, shape.values)
            elif isinstance(shape, String):
                length = ir.repeat(ir.ANY_CHAR, shape.least, shape.most)
                languages.append(ir.intersection(shape.language, length))
        return ir.choice(*languages)

    # Whom to name when something is left out

    def relax(self, keyword: str, reason: str, code: Code = "too_complex") -> None:
        for pointer, blamed in self.blame or ((self.schema.pointer, self.schema.written(keyword)),):
            why = f"`{keyword}` under it {reason}" if self.blame else reason
            self.notes.append(Relaxation(None, pointer, blamed, why, ADMITS, code))

    def blaming(self, *keywords: str) -> Blame:
        return tuple((self.schema.pointer, k) for k in keywords if k in self.own)

    def origins(self, role: str, *keywords: str) -> tuple[Origin, ...]:
        found: tuple[Origin, ...] = ()
        for keyword in keywords or (role,):
            if keyword in self.own:
                if self.blame:
                    return tuple(Origin(role, *place) for place in self.blame)
                found += (Origin(role, self.schema.pointer, keyword),)
        return found
