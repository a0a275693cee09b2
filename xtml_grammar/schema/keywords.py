"""What the keywords of one type ask of a value, and how a value of that type can break them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xtml_grammar import ir
from xtml_grammar.format.lexemes import format_language
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.relaxation import ADMITS, Origin, Relaxation
from xtml_grammar.schema.document import IN_PLACE, Schema
from xtml_grammar.schema.shapes import (
    ANY,
    NONE,
    Array,
    Claim,
    Contains,
    KeyRule,
    Number,
    Object,
    Shape,
    Stance,
    String,
    Term,
    meet_numbers,
    rational,
    term_of,
)

_BOUNDS = {
    "minimum": (True, False),
    "exclusiveMinimum": (True, True),
    "maximum": (False, False),
    "exclusiveMaximum": (False, True),
}
_STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
_ANY_STRING = String()
_ANNOTATING = tuple(keyword for keyword in IN_PLACE if keyword != "not")


def _bound(value: int | float, is_low: bool, is_open: bool) -> Number:
    limit = rational(value)
    return Number(limit, is_open) if is_low else Number(None, False, limit, is_open)


class Keywords:
    """Reads one claim's own keywords. Whatever it has to leave out goes into `notes`."""

    def __init__(self, claim: Claim, key_language: Callable[[Term], ir.Node]) -> None:
        self.schema, self.blame = claim.schema, claim.blame
        self.own = claim.schema.keywords
        self.notes = list(claim.schema.ignored)
        self._key_language = key_language

    def relax(self, keyword: str, reason: str) -> None:
        for pointer, blamed in self.blame or ((self.schema.pointer, self.schema.written(keyword)),):
            why = f"`{keyword}` under it {reason}" if self.blame else reason
            self.notes.append(Relaxation(None, pointer, blamed, why, ADMITS))

    def origins(self, role: str, *keywords: str) -> tuple[Origin, ...]:
        found: tuple[Origin, ...] = ()
        for keyword in keywords or (role,):
            if keyword in self.own:
                if self.blame:
                    return tuple(Origin(role, *place) for place in self.blame)
                found += (Origin(role, self.schema.pointer, keyword),)
        return found

    def term(self, schema: Schema, negated: bool = False) -> Term:
        return term_of(schema, negated, self.blame)

    def pattern(self, keyword: str, source: str) -> ir.Node | None:
        try:
            return search_language(source)
        except PatternError as error:
            self.relax(keyword, str(error))
            return None

    def languages(self) -> list[ir.Node | None]:
        found: list[ir.Node | None] = []
        if "format" in self.own:
            found.append(format_language(self.own["format"]))
        if "pattern" in self.own:
            found.append(self.pattern("pattern", self.own["pattern"]))
        return found

    def string(self) -> String | None:
        if _STRING_KEYWORDS.isdisjoint(self.own):
            return _ANY_STRING
        least, most = self.own.get("minLength", 0), self.own.get("maxLength")
        language = ir.intersection(*filter(None, self.languages()))
        if language is ir.NOTHING or (most is not None and most < least):
            return None
        origins = self.origins("pattern", "pattern", "format")
        origins += self.origins("minLength") + self.origins("maxLength")
        return String(language, least, most, None, origins)

    def number(self, integer: bool) -> Number | None:
        parts = [_bound(self.own[k], *_BOUNDS[k]) for k in _BOUNDS if k in self.own]
        if "multipleOf" in self.own:
            step = rational(self.own["multipleOf"])
            parts.append(Number(step=step, origins=self.origins("multipleOf")))
        shape: Number | None = Number(step=1 if integer else None)
        for part in parts:
            shape = shape and meet_numbers(shape, part)
        return shape

    def array(self) -> Array:
        own = self.own
        prefix = tuple(map(self.term, own.get("prefixItems", ())))
        rest = self.term(own["items"]) if "items" in own else ANY
        if "unevaluatedItems" in own:
            sources = [s.keywords for s in self.annotators("unevaluatedItems", "prefixItems")]
            if any("contains" in keywords for keywords in sources):
                self.relax("unevaluatedItems", "depends on which items fit `contains`")
            elif not self.evaluates_all(sources, "items", "unevaluatedItems"):
                evaluated = max(len(keywords.get("prefixItems", ())) for keywords in sources)
                prefix += (ANY,) * (evaluated - len(prefix))
                rest = self.term(own["unevaluatedItems"])
        least, most = own.get("minContains", 1), own.get("maxContains")
        counted = "contains" in own and (least or most is not None)
        contains = (self.contains(least, most),) if counted else ()
        origins = self.origins("uniqueItems")
        origins += self.origins("contains", "contains", "minContains", "maxContains")
        origins += self.origins("minItems") + self.origins("maxItems")
        counts = own.get("minItems", 0), own.get("maxItems")
        return Array(prefix, rest, *counts, own.get("uniqueItems", False), contains, origins)

    def contains(self, least: int, most: int | None) -> Contains:
        blame = self.blame or ((self.schema.pointer, "maxContains"),)
        miss = ANY if most is None else term_of(self.own["contains"], True, blame)
        return Contains(self.term(self.own["contains"]), miss, 0, least, most)

    def object(self) -> Object:
        own = self.own
        fields = tuple((key, self.term(value)) for key, value in own.get("properties", {}).items())
        rules, patterns = self.key_rules(negated=False)
        stance = Stance("properties" in own and not self.blame)
        if None in patterns or "additionalProperties" in own or "unevaluatedProperties" in own:
            stance = Stance.EXPLICIT
        if "propertyNames" in own:
            allowed = self._key_language(self.term(own["propertyNames"]))
            rules.append(KeyRule(ir.complement(allowed), NONE))
        if "unevaluatedProperties" in own:
            rules += self.unevaluated_rule()
        key_keywords = ("patternProperties", "propertyNames", "additionalProperties")
        origins = self.origins("patternProperties", *key_keywords, "unevaluatedProperties")
        origins += self.origins("minProperties") + self.origins("maxProperties")
        return Object(
            fields,
            tuple(dict.fromkeys(own.get("required", ()))),
            tuple(rule for rule in rules if rule.term and rule.keys is not ir.NOTHING),
            (),
            own.get("minProperties", 0),
            own.get("maxProperties"),
            stance,
            (),
            tuple(filter(None, patterns)),
            origins,
        )

    def key_rules(self, negated: bool) -> tuple[list[KeyRule], list[ir.Node | None]]:
        """The rules of patternProperties and additionalProperties, and each pattern's language."""
        by_pattern = self.own.get("patternProperties", {})
        patterns = [self.pattern("patternProperties", source) for source in by_pattern]
        pairs = zip(patterns, by_pattern.values(), strict=True)
        rules = [KeyRule(keys, self.term(value, negated)) for keys, value in pairs if keys]
        if "additionalProperties" in self.own:
            if None in patterns:
                self.relax("additionalProperties", "depends on a pattern that is not enforced")
            else:
                term = self.term(self.own["additionalProperties"], negated)
                rules.append(_other_keys(self.own.get("properties", ()), patterns, term))
        return rules, patterns

    def unevaluated_rule(self) -> list[KeyRule]:
        keyword = "unevaluatedProperties"
        sources = [s.keywords for s in self.annotators(keyword, "properties")]
        if self.evaluates_all(sources, "additionalProperties", keyword):
            return []
        names = [name for keywords in sources for name in keywords.get("properties", ())]
        patterns = [
            self.pattern(keyword, source)
            for keywords in sources
            for source in keywords.get("patternProperties", ())
        ]
        term = self.term(self.own[keyword])
        return [] if None in patterns else [_other_keys(names, patterns, term)]

    def annotators(self, keyword: str, evaluating: str) -> list[Schema]:
        """The schemas that may evaluate members or items here. All of them are taken to do so."""
        possible = self.schema.reachable(_ANNOTATING)
        certain = set(self.schema.reachable(("$ref", "allOf")))
        evaluators = {evaluating, keyword, "items", "patternProperties", "additionalProperties"}
        if any(evaluators & set(s.keywords) for s in possible if s not in certain):
            self.relax(keyword, "depends on which branches apply")
        return possible

    @staticmethod
    def evaluates_all(sources: list[dict[str, Any]], others: str, unevaluated: str) -> bool:
        return any(others in s for s in sources) or any(unevaluated in s for s in sources[1:])

    def violations(self) -> Iterator[Shape]:
        """Shapes that together cover every value that breaks one of the type keywords."""
        own = self.own
        for keyword, (is_low, is_open) in _BOUNDS.items():
            if keyword in own:
                yield _bound(own[keyword], not is_low, not is_open)
        if "multipleOf" in own:
            steps = (rational(own["multipleOf"]),)
            yield Number(not_steps=steps, origins=self.origins("multipleOf"))
        for language in self.languages():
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
            wrong = Contains(self.term(own["items"], True), ANY, len(prefix), 1, None)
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
                self.relax(keyword, "can't be negated")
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
            witnesses.append(
                KeyRule(self._key_language(self.term(own["propertyNames"], True)), ANY)
            )
        origins = tuple(Origin("patternProperties", *place) for place in self.blame)
        for witness in witnesses:
            if witness.term != NONE and witness.keys is not ir.NOTHING:
                yield Object(witnesses=(witness,), origins=origins)
        if "unevaluatedProperties" in own:
            self.relax("unevaluatedProperties", "can't be negated")
        if None in patterns or "unevaluatedProperties" in own:
            yield Object(least=1)


def _other_keys(names: Iterable[str], patterns: list[ir.Node | None], term: Term) -> KeyRule:
    return KeyRule(ir.complement(ir.choice(*filter(None, patterns))), term, frozenset(names))
