"""The shapes of the values that don't fit a schema, for `not`, `if` and `oneOf`.

A value breaks a schema if it breaks any one keyword, so the result is a union with a few shapes
for each. For example, `{"type": "string", "maxLength": 3}` is broken by every other type, and by
strings of at least four characters.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

from xtml_grammar import ir, limits
from xtml_grammar.errors import brief
from xtml_grammar.relaxation import Origin
from xtml_grammar.schema.algebra import TooManyAlternatives
from xtml_grammar.schema.claims import TOO_MANY
from xtml_grammar.schema.document import TYPES, Schema
from xtml_grammar.schema.enumerations import enumerations, numbers_among
from xtml_grammar.schema.keywords import BOUNDS, Keywords, bounded_by
from xtml_grammar.schema.shapes import (
    ANY,
    ANY_OF_TYPE,
    EVERYTHING,
    NONE,
    Array,
    Constant,
    ContainsRule,
    Form,
    KeyRule,
    Number,
    Object,
    Shape,
    Shapes,
    String,
    rational,
)


class Violating(Keywords):
    def read(self) -> Form:
        try:
            shapes = [*self.wrong_types(), *self.broken_keywords(), *self.broken_applicators()]
        except TooManyAlternatives:
            self.relax("not", TOO_MANY)
            return self.form(EVERYTHING)
        why = f"every value fits the excluded schema at {brief(self.schema.pointer)}"
        return self.form(tuple(dict.fromkeys(shapes)), why)

    def wrong_types(self) -> Iterator[Shape]:
        types = self.own.get("type", TYPES)
        for name in TYPES:
            if name == "number" and "integer" in types and name not in types:
                origins = self.origins("multipleOf", "type")
                yield Number(not_steps=(1,), origins=origins)
            elif name not in types:
                yield from ANY_OF_TYPE[name]

    def broken_applicators(self) -> Iterator[Shape]:
        own = self.own
        for _, values in enumerations(self.schema):
            yield from self.other_values(values)
        for part in self.schema.children(("$ref", "allOf")):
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
            yield from self.cross((Object(required=(key,)),), self.shapes(part, True))

    def none_of(self, shapes: Shapes, parts: list[Schema]) -> Shapes:
        for part in parts:
            shapes = self.exclude(part, (), shapes)
            if len(shapes) > limits.MAX_ALTERNATIVES:
                raise TooManyAlternatives
        return shapes

    def broken_keywords(self) -> Iterator[Shape]:
        """Shapes that together cover every value that breaks one of the type keywords."""
        own = self.own
        for keyword, (is_low, is_open) in BOUNDS.items():
            if keyword in own:
                yield bounded_by(own[keyword], not is_low, not is_open)
        if "multipleOf" in own:
            steps = (rational(own["multipleOf"]),)
            yield Number(not_steps=steps, origins=self.origins("multipleOf"))
        for language in self.languages(negated=True):
            origins = self.origins("pattern", "pattern", "format")
            yield String(ir.complement(language) if language else ir.ANY_TEXT, origins=origins)
        for kind, noun in ((String, "Length"), (Array, "Items"), (Object, "Properties")):
            low, high = f"min{noun}", f"max{noun}"
            if own.get(low):
                yield kind(most=own[low] - 1, origins=self.origins(high, low))
            if high in own:
                yield kind(least=own[high] + 1, origins=self.origins(low, high))
        yield from self.array_violations()
        yield from self.object_violations()

    def array_violations(self) -> Iterator[Array]:
        own = self.own
        prefix = own.get("prefixItems", ())
        for position, item in enumerate(prefix):
            yield Array((*[ANY] * position, self.term(item, True)), least=position + 1)
        if "items" in own:
            wrong = ContainsRule(self.term(own["items"], True), ANY, len(prefix), 1, None)
            yield Array(contains=(wrong,), origins=self.origins("contains", "items"))
        if "contains" in own:
            origins = self.origins("contains")
            if own.get("minContains", 1):
                few = self.contains(0, own.get("minContains", 1) - 1)
                yield Array(contains=(few,), origins=origins)
            if "maxContains" in own:
                yield Array(
                    contains=(self.contains(own["maxContains"] + 1, None),), origins=origins
                )
        for keyword, least in (("uniqueItems", 2), ("unevaluatedItems", 1)):
            if own.get(keyword):
                self.relax(keyword, "can't be negated", "not_negatable")
                yield Array(least=least)

    def object_violations(self) -> Iterator[Object]:
        own = self.own
        required = own.get("required", ())
        for key in required:
            yield Object(((key, NONE),))
        for key, value in own.get("properties", {}).items():
            yield Object(((key, self.term(value, True)),), (key,))
        for key, needed in own.get("dependentRequired", {}).items():
            yield from (Object(((other, NONE),), (key,)) for other in needed)
        witnesses, patterns = self.key_rules(negated=True)
        if "propertyNames" in own:
            witnesses.append(KeyRule(self.key_language(own["propertyNames"], True), ANY))
        origins = tuple(Origin("patternProperties", *place) for place in self.blame)
        for witness in witnesses:
            if witness.term != NONE and witness.keys is not ir.NOTHING:
                yield Object(witnesses=(witness,), origins=origins)
        if "unevaluatedProperties" in own:
            self.relax("unevaluatedProperties", "can't be negated", "not_negatable")
        if None in patterns or "unevaluatedProperties" in own:
            yield Object(least=1)

    def other_values(self, values: list[Any]) -> Shapes:
        strings = [ir.literal(value) for value in values if isinstance(value, str)]
        constants = {Constant(value) for value in values if isinstance(value, bool | None)}
        origins = self.origins("pattern", "const", "enum")
        gaps = pairwise([None, *sorted(numbers_among(values)), None])
        others: list[Shape] = [String(ir.complement(ir.choice(*strings)), origins=origins)]
        others += [Number(low, low is not None, high, high is not None) for low, high in gaps]
        others += [
            s for s in EVERYTHING if not isinstance(s, String | Number) and s not in constants
        ]
        containers = [value for value in values if isinstance(value, dict | list)]
        excluded = [self.normalizer.constant(value, self.schema.pointer) for value in containers]
        return self.none_of(tuple(others), excluded)
