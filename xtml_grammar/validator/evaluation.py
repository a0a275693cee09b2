"""Finds where a value breaks a schema, in bounded time and memory.

jsonschema-rs has no limit on work, and explains a failed union by explaining each branch, which
doubles at every level of a recursive schema. Here a branch is only probed, up to its first fault,
costly results are remembered, and every step is paid from a budget.

A check has three outcomes. Under `{"anyOf": [{"pattern": "(?<"}, {"maxLength": 1}]}`, "a" fits,
and "ab" is unchecked: the only branch that might admit it has an unreadable pattern.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from xtml_grammar import ir
from xtml_grammar.jsontext import TYPE_NAMES
from xtml_grammar.limits import MAX_VIOLATIONS, Budget
from xtml_grammar.schema.document import FALSE, TRUE, Schema
from xtml_grammar.validator.comparing import BOUNDS, are_distinct, canonical, is_integer
from xtml_grammar.validator.patterns import CACHE_BYTES, CompiledPattern, compile_pattern

UNCHECKED = "unchecked"
# Remembering cheaper results would take memory for each item of a long array, and save little.
_STEPS_WORTH_REMEMBERING = 200


class Fault(NamedTuple):
    code: str
    keyword: str
    argument: Any
    value: Any
    path: tuple[str | int, ...] = ()

    def under(self, key: str | int) -> Fault:
        return Fault(self.code, self.keyword, self.argument, self.value, (key, *self.path))


def _fault(outcome: bool | None, keyword: str, argument: Any, value: Any) -> Fault:
    return Fault(UNCHECKED if outcome is None else "schema_violation", keyword, argument, value)


class Evaluation:
    """One value's check against one document. It raises TooComplex when the budget runs out."""

    def __init__(self, budget: Budget, bare_integers: bool, enums: dict[int, set[str]]) -> None:
        self.budget = budget
        self._bare_integers = bare_integers
        self._enums = enums
        self._probed: dict[tuple[int, int], Fault | None] = {}
        self._patterns: dict[tuple[str, Any], CompiledPattern] = {}
        self._pattern_bytes = 0

    def probe(self, schema: Schema, value: Any) -> Fault | None:
        """The first certain fault; else something unchecked; else None, for a value that fits."""
        key = (schema.number, id(value))
        if key in self._probed:
            return self._probed[key]
        before, found = self.budget.spent, None
        for fault in self.faults(schema, value, True):
            if fault.code != UNCHECKED:
                found = fault
                break
            found = found or fault
        if self.budget.spent - before > _STEPS_WORTH_REMEMBERING:
            self._probed[key] = found
        return found

    def fits(self, schema: Schema, value: Any) -> bool | None:
        fault = self.probe(schema, value)
        return True if fault is None else None if fault.code == UNCHECKED else False

    def matches(self, keyword: str, source: str | ir.Node, text: str) -> bool | None:
        key = (keyword, source)
        found = self._patterns.get(key)
        if found is None:
            found = compile_pattern(keyword, source)
            self._pattern_bytes += found.weight
            if self._pattern_bytes <= CACHE_BYTES:
                self._patterns[key] = found
                self.budget.spend_once(key, found.steps)
            else:  # there is no room to keep it, so it may be compiled again for each use
                self.budget.spend(found.steps)
        return found.test(text, self.budget)

    def faults(self, schema: Schema, value: Any, probing: bool = False) -> Iterator[Fault]:
        """Every fault, lazily. `probing` says that the caller only wants the first."""
        own, kind = schema.keywords, TYPE_NAMES[type(value)]
        self.budget.spend(2 + len(own))
        bounds = BOUNDS[kind]
        is_infinite = kind == "number" and abs(value) == math.inf
        for keyword, argument in own.items():
            outcome: bool | None = True
            if keyword == "type":
                outcome = kind in argument or (
                    kind == "number" and "integer" in argument and self._is_integer(value)
                )
            elif keyword in bounds:
                outcome = bounds[keyword](value, argument)
            elif keyword in _CHECKS:
                check, for_kind = _CHECKS[keyword]
                if for_kind is None or for_kind == kind:
                    outcome = check(self, schema, keyword, value)
            if not outcome:
                is_infinite = False  # one fault says enough
                yield _fault(outcome, keyword, argument, value)
        if is_infinite and ("type" in own or not bounds.keys().isdisjoint(own)):
            yield _fault(None, "a double", None, value)
        if schema.ignored:
            yield from _malformed_keywords(schema, kind, value)
        if kind == "object":
            yield from self._key_faults(own, value)
            yield from self._inner_faults(self.members(schema, value), value, probing)
        elif kind == "array":
            yield from self._inner_faults(self.items(schema, value), value, probing)
        if not _PARTS.isdisjoint(own):
            yield from self._part_faults(schema, value, probing)

    # Keywords that pass or fail as a whole

    def _is_integer(self, number: int | float) -> bool:
        return isinstance(number, int) if self._bare_integers else is_integer(number)

    def _canonical(self, value: Any) -> str:
        text = canonical(value)
        self.budget.spend(1 + len(text) // (200 if isinstance(value, str) else 8))
        return text

    def _is_listed(self, schema: Schema, keyword: str, value: Any) -> bool:
        key = 2 * schema.number + (keyword == "enum")
        if key not in self._enums:
            listed = schema.keywords[keyword]
            self._enums[key] = set(map(canonical, listed if keyword == "enum" else [listed]))
        return self._canonical(value) in self._enums[key]

    def _is_match(self, schema: Schema, keyword: str, text: str) -> bool | None:
        return self.matches(keyword, schema.keywords[keyword], text)

    def _is_unique(self, schema: Schema, keyword: str, items: list[Any]) -> bool | None:
        return not schema.keywords[keyword] or are_distinct(list(map(self._canonical, items)))

    def _any_fits(self, schema: Schema, keyword: str, value: Any) -> bool | None:
        return _count_is((self.fits(part, value) for part in schema.keywords[keyword]), 1, None)

    def _one_fits(self, schema: Schema, keyword: str, value: Any) -> bool | None:
        return _count_is((self.fits(part, value) for part in schema.keywords[keyword]), 1, 1)

    def _is_excluded(self, schema: Schema, keyword: str, value: Any) -> bool | None:
        return _count_is([self.fits(schema.keywords[keyword], value)], 0, 0)

    def _contains(self, schema: Schema, keyword: str, items: list[Any]) -> bool | None:
        own = schema.keywords
        outcomes = (self.fits(own[keyword], item) for item in items)
        return _count_is(outcomes, own.get("minContains", 1), own.get("maxContains"))

    # Objects and arrays

    def _key_faults(self, own: dict[str, Any], value: dict[str, Any]) -> Iterator[Fault]:
        required = own.get("required", ())
        if dependent := own.get("dependentRequired"):
            self.budget.spend(len(dependent) // 8)
            implied = (name for key in dependent if key in value for name in dependent[key])
            required = [*required, *implied]
        self.budget.spend((len(required) + len(value)) // 8)
        for name in required:
            if name not in value:
                yield Fault("missing_required", "required", name, None, (name,))
        for key in value if "propertyNames" in own else ():
            if not (outcome := self.fits(own["propertyNames"], key)):
                yield _fault(outcome, "propertyNames", None, key)

    def members(self, schema: Schema, value: dict[str, Any]) -> Iterator[tuple[str, Schema | None]]:
        """Each key with each schema for it. None stands for a schema that may or may not apply."""
        own = schema.keywords
        properties, patterns = own.get("properties", {}), own.get("patternProperties", {})
        for key in value:
            is_named = key in properties
            if is_named:
                yield key, properties[key]
            for pattern, child in patterns.items():
                if (outcome := self.matches("pattern", pattern, key)) is not False:
                    is_named = True
                    yield key, child if outcome else None
            if not is_named and "additionalProperties" in own:
                yield key, own["additionalProperties"]
        if "unevaluatedProperties" in own and "additionalProperties" not in own:
            yield from self._unevaluated(schema, "unevaluatedProperties", value, value)

    def items(self, schema: Schema, value: list[Any]) -> Iterator[tuple[int, Schema | None]]:
        own = schema.keywords
        prefix = own.get("prefixItems", ())
        yield from enumerate(prefix[: len(value)])
        if "items" in own:
            for index in range(len(prefix), len(value)):
                yield index, own["items"]
        elif "unevaluatedItems" in own:
            yield from self._unevaluated(schema, "unevaluatedItems", value, range(len(value)))

    def _inner_faults(
        self, children: Iterable[tuple[Any, Schema | None]], value: Any, probing: bool
    ) -> Iterator[Fault]:
        for key, child in children:
            if child is None:
                yield _fault(None, "the schema's other keywords", None, value[key]).under(key)
            elif child is FALSE and isinstance(key, str):
                yield Fault("undeclared_key", "", None, None, (key,))
            else:
                for fault in self.faults(child, value[key], probing):
                    yield fault.under(key)

    def _unevaluated(
        self, schema: Schema, keyword: str, value: Any, keys: Iterable[Any]
    ) -> Iterator[tuple[Any, Schema | None]]:
        """The keys that no schema which applies in place has a say about."""
        left, is_certain = dict.fromkeys(keys, True), True
        applying, seen = [schema], {schema}
        for part in applying:
            own = part.keywords
            self.budget.spend(3 + len(left) // 4)
            rest = "additionalProperties" if isinstance(value, dict) else "items"
            if rest in own or (keyword in own and part is not schema):
                return
            for key in list(left):
                outcome = self._evaluates(own, key, value)
                if outcome:
                    del left[key]
                elif outcome is None:
                    left[key] = False
            tried = [(c, self.fits(c, value)) for c in part.children(("anyOf", "oneOf", "if"))]
            is_certain &= all(outcome is not None for _, outcome in tried)
            for child in (*self.parts(part, value), *(c for c, outcome in tried if outcome)):
                if child and child not in seen:
                    seen.add(child)
                    applying.append(child)
        for key, is_unevaluated in left.items():
            yield key, schema.keywords[keyword] if is_certain and is_unevaluated else None

    def _evaluates(self, own: dict[str, Any], key: Any, value: Any) -> bool | None:
        if isinstance(key, int):
            in_prefix = key < len(own.get("prefixItems", ()))
            return in_prefix or ("contains" in own and self.fits(own["contains"], value[key]))
        outcomes = (self.matches("pattern", p, key) for p in own.get("patternProperties", ()))
        return key in own.get("properties", ()) or _count_is(outcomes, 1, None)

    # Schemas that apply to the same value

    def parts(self, schema: Schema, value: Any) -> Iterator[Schema | None]:
        """The schemas that `value` must fit as well. None: an `if` can't be checked."""
        own = schema.keywords
        if "$ref" in own:
            yield own["$ref"]
        yield from own.get("allOf", ())
        if "if" in own and ("then" in own or "else" in own):
            outcome = self.fits(own["if"], value)
            yield None if outcome is None else own.get("then" if outcome else "else", TRUE)
        if isinstance(value, dict) and "dependentSchemas" in own:
            self.budget.spend(len(own["dependentSchemas"]) // 8)
            yield from (part for key, part in own["dependentSchemas"].items() if key in value)

    def _part_faults(self, schema: Schema, value: Any, probing: bool) -> Iterator[Fault]:
        for part in self.parts(schema, value):
            if part is None:
                yield _fault(None, "if", None, value)
            elif fault := self.probe(part, value):
                yield from [fault] if probing else islice(self.faults(part, value), MAX_VIOLATIONS)


def _count_is(outcomes: Iterable[bool | None], least: int, most: int | None) -> bool | None:
    """Whether the number of true outcomes is in a range, whichever way the unknown ones go."""
    certain = unknown = 0
    for outcome in outcomes:
        certain += outcome is True
        unknown += outcome is None
        if certain >= least if most is None else certain > most:
            return most is None
    if certain + unknown < least:
        return False
    return True if certain >= least and (most is None or certain + unknown <= most) else None


def _malformed_keywords(schema: Schema, kind: str, value: Any) -> Iterator[Fault]:
    """A keyword that can't be read might refuse any value of its type, so those are unchecked."""
    for note in schema.ignored:
        keyword = note.keyword
        for_kind = _KIND_OF.get(keyword, kind)
        # Draft 3's `required: true` asks nothing of a value that is there.
        is_flag = keyword == "required" and note.reason.endswith(("True", "False"))
        named = schema.keywords.get("properties") if keyword == "properties" else None
        if for_kind == kind and not is_flag and (not named or TRUE in map(named.get, value)):
            yield _fault(None, keyword, note, value)


_PARTS = frozenset({"$ref", "allOf", "if", "dependentSchemas"})
# Each check, and the type of the values that it concerns.
_CHECKS: dict[str, tuple[Any, str | None]] = {
    "enum": (Evaluation._is_listed, None),
    "const": (Evaluation._is_listed, None),
    "anyOf": (Evaluation._any_fits, None),
    "oneOf": (Evaluation._one_fits, None),
    "not": (Evaluation._is_excluded, None),
    "pattern": (Evaluation._is_match, "string"),
    "format": (Evaluation._is_match, "string"),
    "uniqueItems": (Evaluation._is_unique, "array"),
    "contains": (Evaluation._contains, "array"),
}
_KIND_OF = {
    **{keyword: kind for kind, bounds in BOUNDS.items() for keyword in bounds},
    **{keyword: kind for keyword, (_, kind) in _CHECKS.items() if kind},
    **dict.fromkeys(("items", "prefixItems", "additionalItems"), "array"),
    **dict.fromkeys(("required", "properties", "additionalProperties"), "object"),
}
