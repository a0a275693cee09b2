"""Brings terms into the normal form, by applying a schema's applicators to its own keywords.

Negation is pushed down to single keywords. So wherever something is left out, the result only
grows, and a note says so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.errors import brief
from xtml_grammar.limits import Budget
from xtml_grammar.relaxation import ADMITS, Relaxation
from xtml_grammar.schema.algebra import Algebra, TooManyAlternatives
from xtml_grammar.schema.declared import declared_keys
from xtml_grammar.schema.document import FALSE, IN_PLACE, TYPES, Document, Schema
from xtml_grammar.schema.keywords import Keywords
from xtml_grammar.schema.shapes import (
    ANY,
    ANY_OF_TYPE,
    EVERYTHING,
    NONE,
    Blame,
    Claim,
    Constant,
    Number,
    Object,
    Shape,
    String,
    Term,
    rational,
    term_of,
)

Shapes = tuple[Shape, ...]
_TOO_MANY = "has too many alternatives beside the other keywords"
_CONDITIONAL = frozenset({*IN_PLACE, "dependentRequired"} - {"$ref", "allOf"})
_NARROWING = frozenset({*IN_PLACE, "dependentRequired", "const", "enum"})
_NOT_OBJECTS = tuple(shape for shape in EVERYTHING if not isinstance(shape, Object))
_LOOKAHEAD_DEPTH = 3


class Form(NamedTuple):
    shapes: Shapes
    notes: tuple[Relaxation, ...] = ()
    # With no shapes: why not.
    why: str = "the schema is false"


class _Unfinished(Exception):
    """Looking ahead met a claim that is being normalised."""


def unenforced(schema: Schema, reason: str) -> list[Relaxation]:
    """Notes for a schema that is left out whole: one for each keyword under it."""
    keywords = {part.written(k): None for part in schema.reachable() for k in part.keywords}
    return [Relaxation(None, schema.pointer, keyword, reason, ADMITS) for keyword in keywords]


class Normalizer:
    def __init__(self, document: Document, budget: Budget) -> None:
        self.algebra = Algebra(budget, self._is_empty)
        self.budget = budget
        self._count = document.size
        self._forms: dict[Term, Form] = {ANY: Form(EVERYTHING), NONE: Form(())}
        self._open: set[Term] = set()
        self._depth = 0

    def form(self, term: Term) -> Form:
        form = self._forms.get(term)
        if form is None:
            if term in self._open:
                raise _Unfinished
            self.budget.spend(10)
            self._open.add(term)
            try:
                form = _Reader(self, term[0]).form() if len(term) == 1 else self._conjoin(term)
            finally:
                self._open.remove(term)
            self._forms[term] = form
        return form

    def constant(self, value: Any, pointer: str) -> Schema:
        """A schema that only `value` fits."""
        self.budget.spend(5)
        keywords: dict[str, Any] = {"const": value}
        if isinstance(value, dict):
            members = {key: self._new({"const": v}, pointer) for key, v in value.items()}
            keywords = {"type": ("object",), "properties": members, "required": list(value)}
            keywords["additionalProperties"] = FALSE
        elif isinstance(value, list):
            items = tuple(self._new({"const": item}, pointer) for item in value)
            keywords = {"type": ("array",), "prefixItems": items}
            keywords |= {"minItems": len(items), "maxItems": len(items)}
        return self._new(keywords, pointer)

    def _new(self, keywords: dict[str, Any], pointer: str) -> Schema:
        self._count += 1
        return Schema(keywords, pointer, self._count)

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
                blamed = [Relaxation(None, *place, _TOO_MANY, ADMITS) for place in claim.blame]
                notes += blamed or unenforced(claim.schema, _TOO_MANY)
        places = " and ".join(brief(claim.schema.pointer) for claim in term[:3])
        return Form(shapes, tuple(notes), f"the schemas at {places} contradict each other")

    def _is_empty(self, term: Term) -> bool:
        """True only where that is quick to see."""
        if self._depth >= _LOOKAHEAD_DEPTH:
            return term == NONE
        self._depth += 1
        try:
            return not self.form(term).shapes
        except _Unfinished:
            return False
        finally:
            self._depth -= 1


class _Reader:
    """Normalises one claim."""

    def __init__(self, normalizer: Normalizer, claim: Claim) -> None:
        self.normalizer = normalizer
        self.cross = normalizer.algebra.cross
        self.claim = claim
        self.keywords = Keywords(claim, self.key_language)
        self.own = claim.schema.keywords
        self.why = ""

    def form(self) -> Form:
        shapes = self.violations() if self.claim.negated else self.fits()
        notes = tuple(dict.fromkeys(self.keywords.notes)) if self.keywords.notes else ()
        self.normalizer.budget.spend(len(notes) + len(shapes))
        return Form(shapes, notes, self.why)

    def shapes(self, schema: Schema, negated: bool = False, blame: Blame = ()) -> Shapes:
        return self.term_shapes(term_of(schema, negated, self.claim.blame or blame))

    def term_shapes(self, term: Term) -> Shapes:
        form = self.normalizer.form(term)
        self.keywords.notes += form.notes
        return form.shapes

    def blame(self, *keywords: str) -> Blame:
        return tuple((self.claim.schema.pointer, k) for k in keywords if k in self.own)

    def key_language(self, term: Term) -> ir.Node:
        languages: list[ir.Node] = []
        for shape in self.term_shapes(term):
            if isinstance(shape, String) and shape.values is not None:
                languages += map(ir.literal, shape.values)
            elif isinstance(shape, String):
                length = ir.repeat(ir.ANY_CHAR, shape.least, shape.most)
                languages.append(ir.intersection(shape.language, length))
        return ir.choice(*languages)

    # The values that fit

    def fits(self) -> Shapes:
        shapes = self.typed_shapes()
        last = "type"
        for keyword, narrow in () if _NARROWING.isdisjoint(self.own) else self.applicators():
            if not shapes:
                break
            last = keyword
            try:
                shapes = narrow(shapes)
            except TooManyAlternatives:
                self.keywords.relax(keyword, _TOO_MANY)
                if keyword in ("$ref", "if", "dependentSchemas", "dependentRequired"):
                    self.keywords.notes += unenforced(self.claim.schema, _TOO_MANY)
        if not shapes:
            others = ", ".join(keyword for keyword in self.own if keyword != last)
            self.why = f"nothing fits `{last}`{f' together with {others}' if others else ''}"
            self.why += f" at {brief(self.claim.schema.pointer)}"
        return shapes

    def typed_shapes(self) -> Shapes:
        types = self.own.get("type", TYPES)
        shapes: list[Shape | None] = []
        for name in dict.fromkeys(types):
            if name == "string":
                shapes.append(self.keywords.string())
            elif name == "number" or (name == "integer" and "number" not in types):
                shapes.append(self.keywords.number(name == "integer"))
            elif name == "object":
                shapes.append(self.keywords.object())
            elif name == "array":
                shapes.append(self.keywords.array())
            elif name != "integer":
                shapes += ANY_OF_TYPE[name]
        found = tuple(filter(None, shapes))
        return EVERYTHING if found == EVERYTHING else found

    def applicators(self) -> Iterator[tuple[str, Callable[[Shapes], Shapes]]]:
        """Each narrows a union of shapes. The most selective come first."""
        own = self.own

        def within(allowed: Shapes) -> Callable[[Shapes], Shapes]:
            return lambda shapes: self.cross(shapes, allowed)

        for keyword, values in self.enumerations():
            yield keyword, within(self.values(values))
        if "$ref" in own:
            yield "$ref", within(self.shapes(own["$ref"]))
        for part in own.get("allOf", ()):
            yield "allOf", within(self.shapes(part))
        if not _CONDITIONAL.isdisjoint(own):
            declared, schemas_read = declared_keys(self.claim.schema)
            self.normalizer.budget.spend(5 * schemas_read)
            if declared.names or declared.name_patterns:
                yield "properties", within((*_NOT_OBJECTS, declared))
        if "anyOf" in own:
            yield "anyOf", within(tuple(s for part in own["anyOf"] for s in self.shapes(part)))
        if "oneOf" in own:
            yield "oneOf", self.one_of
        if "not" in own:
            yield "not", partial(self.exclude, own["not"], self.blame("not"))
        if "if" in own and ("then" in own or "else" in own):
            yield "if", self.conditional
        for key, needed in own.get("dependentRequired", {}).items():
            yield "dependentRequired", within(self.if_present(key, (Object((), tuple(needed)),)))
        for key, part in own.get("dependentSchemas", {}).items():
            yield "dependentSchemas", within(self.if_present(key, self.shapes(part)))

    def enumerations(self) -> Iterator[tuple[str, list[Any]]]:
        if "const" in self.own:
            yield "const", [self.own["const"]]
        if "enum" in self.own:
            yield "enum", self.own["enum"]

    def values(self, values: list[Any]) -> Shapes:
        strings = tuple(dict.fromkeys(value for value in values if isinstance(value, str)))
        shapes: list[Shape] = [String(values=strings)] if strings else []
        for value in values:
            if isinstance(value, bool | None):
                shapes.append(Constant(value))
            elif isinstance(value, int | float):
                shapes.append(Number(rational(value), False, rational(value)))
            elif not isinstance(value, str):
                shapes += self.shapes(self.normalizer.constant(value, self.claim.schema.pointer))
        return tuple(dict.fromkeys(shapes))

    def if_present(self, key: str, consequence: Shapes) -> Shapes:
        present = self.cross((Object((), (key,)),), consequence)
        return (*_NOT_OBJECTS, Object(((key, NONE),)), *present)

    def conditional(self, shapes: Shapes) -> Shapes:
        blame = self.blame("if", "then", "else")
        sides = {
            "then": self.cross(shapes, self.shapes(self.own["if"], False, blame)),
            "else": self.exclude(self.own["if"], blame, shapes),
        }
        result: list[Shape] = []
        for keyword, side in sides.items():
            result += (
                self.cross(side, self.shapes(self.own[keyword])) if keyword in self.own else side
            )
        if len(result) > max(limits.MAX_ALTERNATIVES, 2 * len(shapes)):
            raise TooManyAlternatives
        return tuple(dict.fromkeys(result))

    def exclude(self, schema: Schema, blame: Blame, shapes: Shapes) -> Shapes:
        """`shapes` without the values that fit `schema`."""
        # A wider form can't hide an overlap, so its notes don't matter here.
        unwanted = self.normalizer.form(term_of(schema)).shapes
        clear = tuple(shape for shape in shapes if not self.cross((shape,), unwanted))
        overlapping = tuple(shape for shape in shapes if shape not in clear)
        if not overlapping:
            return shapes
        rest = self.cross(overlapping, self.shapes(schema, True, blame))
        return (*clear, *rest)

    def one_of(self, shapes: Shapes) -> Shapes:
        parts = self.own["oneOf"]
        branches = [self.cross(shapes, self.shapes(part)) for part in parts]
        tags = self.tags(branches)
        budget = self.normalizer.budget
        budget.spend(len(parts) ** 2 // 16)
        result: list[Shape] = []
        room = max(limits.MAX_ALTERNATIVES, sum(map(len, branches)))
        for position, branch in enumerate(branches):
            mine = tags[position]
            rivals = [
                part
                for other, (part, theirs) in enumerate(zip(parts, tags, strict=True))
                if other != position and not (mine and theirs and mine.isdisjoint(theirs))
            ]
            try:
                narrowed = branch
                for rival in rivals:
                    narrowed = self.exclude(rival, self.blame("oneOf"), narrowed)
                    if len(result) + len(narrowed) > room or budget.spent > budget.steps // 3:
                        raise TooManyAlternatives
                branch = narrowed
            except TooManyAlternatives:
                self.keywords.relax("oneOf", "overlaps in too many ways, so it is read as anyOf")
            result += branch
        return tuple(dict.fromkeys(result))

    def tags(self, branches: list[Shapes]) -> list[frozenset[Shape | str] | None]:
        """For each branch, the constants that tell it apart: its own, or those of one member."""

        def constants(shapes: Shapes, key: str | None) -> frozenset[Shape | str] | None:
            found: set[Shape | str] = set()
            for shape in shapes:
                inner = None
                if isinstance(shape, Object) and key in shape.required:
                    term = dict(shape.fields).get(key or "", ANY)
                    if len(term) == 1 and {"const", "enum"} & term[0].schema.keywords.keys():
                        inner = constants(self.normalizer.form(term).shapes, None)
                elif isinstance(shape, String):
                    inner = frozenset(shape.values or ())
                elif (
                    isinstance(shape, Number) and shape.low is not None and shape.low == shape.high
                ):
                    inner = frozenset([shape])
                if not inner:
                    return None
                found |= inner
            return frozenset(found)

        if len(branches) < 8:
            return [None] * len(branches)
        objects = [shape for shapes in branches for shape in shapes if isinstance(shape, Object)]
        keys = Counter(key for shape in objects for key in shape.required).most_common(4)
        options = [[constants(b, key) for b in branches] for key in [*dict(keys), None]]
        return max(options, key=lambda tags: len(set(tags)))

    # The values that don't

    def violations(self) -> Shapes:
        self.why = f"every value fits the excluded schema at {brief(self.claim.schema.pointer)}"
        try:
            shapes = [*self.wrong_types(), *self.keywords.violations(), *self.broken_applicators()]
        except TooManyAlternatives:
            self.keywords.relax("not", _TOO_MANY)
            return EVERYTHING
        return tuple(dict.fromkeys(shapes))

    def wrong_types(self) -> Iterator[Shape]:
        types = self.own.get("type", TYPES)
        for name in TYPES:
            if name == "number" and "integer" in types and name not in types:
                origins = self.keywords.origins("multipleOf", "type")
                yield Number(not_steps=(1,), origins=origins)
            elif name not in types:
                yield from ANY_OF_TYPE[name]

    def broken_applicators(self) -> Iterator[Shape]:
        own = self.own
        for _, values in self.enumerations():
            yield from self.other_values(values)
        for part in self.claim.schema.children(("$ref", "allOf")):
            yield from self.shapes(part, True)
        for keyword in ("anyOf", "oneOf"):
            if keyword in own:
                yield from self.none_of(EVERYTHING, own[keyword])
        for one, other in combinations(own.get("oneOf", ()), 2):
            yield from self.cross(self.shapes(one), self.shapes(other))
        if "not" in own:
            yield from self.shapes(own["not"])
        for keyword, negated in (("then", False), ("else", True)):
            if "if" in own and keyword in own:
                yield from self.cross(
                    self.shapes(own["if"], negated), self.shapes(own[keyword], True)
                )
        for key, part in own.get("dependentSchemas", {}).items():
            yield from self.cross((Object((), (key,)),), self.shapes(part, True))

    def none_of(self, shapes: Shapes, parts: list[Schema]) -> Shapes:
        for part in parts:
            shapes = self.exclude(part, (), shapes)
            if len(shapes) > limits.MAX_ALTERNATIVES:
                raise TooManyAlternatives
        return shapes

    def other_values(self, values: list[Any]) -> Shapes:
        scalars = self.values([value for value in values if not isinstance(value, dict | list)])
        strings = [ir.literal(value) for value in values if isinstance(value, str)]
        points = sorted(s.low for s in scalars if isinstance(s, Number) and s.low is not None)
        origins = self.keywords.origins("pattern", "const", "enum")
        gaps = pairwise([None, *points, None])
        others: list[Shape] = [String(ir.complement(ir.choice(*strings)), origins=origins)]
        others += [Number(low, low is not None, high, high is not None) for low, high in gaps]
        others += [s for s in EVERYTHING if not isinstance(s, String | Number) and s not in scalars]
        pointer = self.claim.schema.pointer
        containers = [value for value in values if isinstance(value, dict | list)]
        return self.none_of(
            tuple(others), [self.normalizer.constant(v, pointer) for v in containers]
        )
