"""What the keywords of one type, such as `maxLength` or `properties`, ask of a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xtml_grammar import ir
from xtml_grammar.format.lexemes import LOOSE_FORMATS, format_language
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.schema.claims import ClaimReader
from xtml_grammar.schema.document import IN_PLACE, TRUE, TYPES, Schema
from xtml_grammar.schema.shapes import (
    ANY,
    ANY_INTEGER,
    ANY_OF_TYPE,
    EVERYTHING,
    NONE,
    Array,
    ContainsRule,
    KeyRule,
    Number,
    Object,
    Shape,
    Shapes,
    Stance,
    String,
    Term,
    as_read,
    meet_numbers,
    rational,
    term_of,
)

# For each, whether it is a lower bound and whether it is exclusive.
BOUNDS = {
    "minimum": (True, False),
    "exclusiveMinimum": (True, True),
    "maximum": (False, False),
    "exclusiveMaximum": (False, True),
}
_STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
_ANY_STRING, _ANY_NUMBER = String(), Number()
# Most arrays and objects have none of these keywords, and take a short way.
_RARER_ARRAY_KEYWORDS = frozenset(
    {"prefixItems", "unevaluatedItems", "contains", "minContains", "maxContains"}
    | {"uniqueItems", "minItems", "maxItems"}
)
_RARER_OBJECT_KEYWORDS = frozenset(
    {"patternProperties", "propertyNames", "unevaluatedProperties"}
    | {"minProperties", "maxProperties"}
)
_ANNOTATING = tuple(keyword for keyword in IN_PLACE if keyword != "not")


def bounded_by(value: int | float, is_low: bool, is_open: bool) -> Number:
    limit = as_read(value)
    return Number(limit, is_open) if is_low else Number(None, False, limit, is_open)


class Keywords(ClaimReader):
    def typed_shapes(self) -> Shapes:
        """A shape for each type that the schema allows, with that type's keywords applied."""
        types = self.own.get("type", TYPES)
        shapes: list[Shape | None] = []
        for name in types if len(types) == 1 else dict.fromkeys(types):
            if name == "string":
                shapes.append(self.string())
            elif name == "number" or (name == "integer" and "number" not in types):
                shapes.append(self.number(name == "integer"))
            elif name == "object":
                shapes.append(self.object())
            elif name == "array":
                shapes.append(self.array())
            elif name != "integer":
                shapes += ANY_OF_TYPE[name]
        found = tuple(filter(None, shapes))
        return EVERYTHING if found == EVERYTHING else found

    def pattern(self, keyword: str, source: str) -> ir.Node | None:
        try:
            return search_language(source)
        except PatternError as error:
            self.relax(keyword, str(error), "unsupported")
            return None

    def languages(self, negated: bool = False) -> list[ir.Node | None]:
        """Those of `format` and `pattern`, with None for one that can't be used."""
        found: list[ir.Node | None] = []
        if "format" in self.own:
            name = self.own["format"]
            if name in LOOSE_FORMATS:
                self.relax("format", f"a grammar can't hold all the rules of {name}", "unsupported")
            # The complement of too wide a language would be too narrow.
            found.append(None if negated and name in LOOSE_FORMATS else format_language(name))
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
        shape: Number | None = ANY_INTEGER if integer else _ANY_NUMBER
        parts = [bounded_by(self.own[k], *BOUNDS[k]) for k in BOUNDS if k in self.own]
        if "multipleOf" in self.own:
            step = rational(self.own["multipleOf"])
            parts.append(Number(step=step, origins=self.origins("multipleOf")))
        for part in parts:
            shape = shape and meet_numbers(shape, part)
        return shape

    def array(self) -> Array:
        own = self.own
        rest = self.term(own["items"]) if "items" in own else ANY
        if _RARER_ARRAY_KEYWORDS.isdisjoint(own):
            return Array((), rest)
        prefix = tuple(map(self.term, own.get("prefixItems", ())))
        if "unevaluatedItems" in own:
            sources = [s.keywords for s in self.annotators("unevaluatedItems", "prefixItems")]
            if any("contains" in keywords for keywords in sources):
                self.relax(
                    "unevaluatedItems", "depends on which items fit `contains`", "unsupported"
                )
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

    def contains(self, least: int, most: int | None) -> ContainsRule:
        blame = self.blame or ((self.schema.pointer, "maxContains"),)
        miss = ANY if most is None else term_of(self.own["contains"], True, blame)
        return ContainsRule(self.term(self.own["contains"]), miss, 0, least, most)

    def object(self) -> Object:
        own = self.own
        properties, blame = own.get("properties", {}), self.blame
        fields = tuple([(key, term_of(value, False, blame)) for key, value in properties.items()])
        required = tuple(dict.fromkeys(own.get("required", ())))
        stance = Stance.SILENT
        if "additionalProperties" in own or "unevaluatedProperties" in own:
            stance = Stance.EXPLICIT
        elif "properties" in own and not blame:
            stance = Stance.DECLARES_PROPERTIES if fields else Stance.EMPTY_PROPERTIES
        if _RARER_OBJECT_KEYWORDS.isdisjoint(own):
            others = self.term(own.get("additionalProperties", TRUE))
            rule = (KeyRule(ir.ANY_TEXT, others, frozenset(properties)),) if others else ()
            origins = self.origins("patternProperties", "additionalProperties")
            return Object(fields, required, rule, (), 0, None, stance, (), (), origins)
        rules, patterns = self.key_rules(negated=False)
        if None in patterns:
            stance = Stance.EXPLICIT
        if "propertyNames" in own:
            allowed = self.key_language(own["propertyNames"])
            rules.append(KeyRule(ir.complement(allowed), NONE))
        if "unevaluatedProperties" in own:
            rules += self.unevaluated_rule()
        key_keywords = ("patternProperties", "propertyNames", "additionalProperties")
        origins = self.origins("patternProperties", *key_keywords, "unevaluatedProperties")
        origins += self.origins("minProperties") + self.origins("maxProperties")
        return Object(
            fields,
            required,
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
                self.relax(
                    "additionalProperties",
                    "depends on a pattern that is not enforced",
                    "unsupported",
                )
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
        """The schemas that may evaluate members or items here, for `unevaluated…` keywords.

        Whether a branch applies depends on the value, so every branch is assumed to apply.
        """
        possible = self.schema.reachable(_ANNOTATING)
        certain = set(self.schema.reachable(("$ref", "allOf")))
        evaluators = {evaluating, keyword, "items", "patternProperties", "additionalProperties"}
        if any(evaluators & set(s.keywords) for s in possible if s not in certain):
            self.relax(keyword, "depends on which branches apply", "unsupported")
        return possible

    @staticmethod
    def evaluates_all(sources: list[dict[str, Any]], others: str, unevaluated: str) -> bool:
        return any(others in s for s in sources) or any(unevaluated in s for s in sources[1:])


def _other_keys(names: Iterable[str], patterns: list[ir.Node | None], term: Term) -> KeyRule:
    return KeyRule(ir.complement(ir.choice(*filter(None, patterns))), term, frozenset(names))
