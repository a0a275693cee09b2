"""The outline of a term: what is kept of it when its exact form takes too many steps.

An outline has the types, members, required keys, items and lengths, and nothing that multiplies.
A union gives way to what its branches have in common. For example, a `oneOf` of 9,000 objects
that each require a string `kind` becomes one open object that requires a string `kind`.
Every keyword that is left out is listed.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar.jsontext import TYPE_NAMES
from xtml_grammar.schema.algebra import Algebra
from xtml_grammar.schema.claims import TOO_COMPLEX, ClaimReader, Forms
from xtml_grammar.schema.document import TRUE, Schema
from xtml_grammar.schema.enumerations import enumerations
from xtml_grammar.schema.fitting import CONDITIONAL
from xtml_grammar.schema.keywords import Keywords
from xtml_grammar.schema.shapes import EVERYTHING, NONE, Claim, Form, Term
from xtml_grammar.schema.type_names import JSON_TYPE_NAMES

_ALWAYS_APPLIED = ("$ref", "allOf")
_UNIONS = ("anyOf", "oneOf")
_KEPT = frozenset(
    {"properties", "required", "additionalProperties", "items", "prefixItems"}
    | {"minItems", "maxItems", "minLength", "maxLength"}
)
_DECLARING_KEYS = CONDITIONAL | {"patternProperties", "unevaluatedProperties"}


class Outliner:
    def __init__(self, normalizer: Forms) -> None:
        self._normalizer = normalizer
        # This algebra never looks ahead, since that would normalise members exactly.
        self._cross = Algebra(normalizer.budget, lambda term: term == NONE).cross
        self._types: dict[Schema, frozenset[str]] = {}

    def form(self, term: Term, types_only: bool) -> Form:
        shapes = EVERYTHING
        notes = []
        for claim in term:
            if claim.negated:
                reader = ClaimReader(self._normalizer, claim)
                reader.relax("not", TOO_COMPLEX)
                notes += reader.notes
                continue
            for schema in claim.schema.reachable(_ALWAYS_APPLIED):
                self._normalizer.budget.spend(5)
                kept = {} if types_only else self._kept(schema.keywords)
                reader = ClaimReader(self._normalizer, claim._replace(schema=schema))
                for keyword, value in schema.keywords.items():
                    is_kept = keyword in kept and kept[keyword] is value
                    if not is_kept and keyword not in ("type", *_ALWAYS_APPLIED):
                        reader.relax(keyword, TOO_COMPLEX)
                notes += reader.notes
                parts = [kept | {"type": self._type_keyword(schema)}]
                parts += [] if types_only else self._common_members(schema)
                for keywords in parts:
                    part = self._normalizer.new_schema(keywords, schema.pointer)
                    own = Keywords(self._normalizer, Claim(part.number, False, claim.blame, part))
                    shapes = self._cross(shapes, own.typed_shapes())
        return Form(shapes, tuple(dict.fromkeys(notes)), "")

    @staticmethod
    def _kept(own: dict[str, Any]) -> dict[str, Any]:
        kept = {keyword: value for keyword, value in own.items() if keyword in _KEPT}
        # The keys that a dropped keyword declares must stay possible.
        if "patternProperties" in own:
            kept["additionalProperties"] = TRUE
        elif not _DECLARING_KEYS.isdisjoint(own):
            kept.setdefault("additionalProperties", TRUE)
        return kept

    def _type_keyword(self, schema: Schema) -> tuple[str, ...]:
        return tuple(name for name in JSON_TYPE_NAMES if name in self._possible_types(schema))

    def _possible_types(self, schema: Schema) -> frozenset[str]:
        """Wherever "number" is among them, so is "integer"."""
        if schema not in self._types:
            types = _with_integer(set(schema.keywords.get("type", JSON_TYPE_NAMES)))
            for _, values in enumerations(schema):
                names = {"integer" if type(v) is int else TYPE_NAMES[type(v)] for v in values}
                types &= _with_integer(names)
            for part in schema.children(_ALWAYS_APPLIED):
                types &= self._possible_types(part)
            for keyword in schema.keywords.keys() & _UNIONS:
                types &= set().union(*map(self._possible_types, schema.keywords[keyword]))
            self._types[schema] = frozenset(types)
        return self._types[schema]

    def _common_members(self, schema: Schema) -> list[dict[str, Any]]:
        """For each union, the keywords for the members that all its object branches have."""
        found = []
        for keyword in _UNIONS:
            branches = schema.keywords.get(keyword, ())
            members = [self._members(b) for b in branches if "object" in self._possible_types(b)]
            if members:
                properties, required = zip(*members, strict=True)
                unions = {
                    key: {"anyOf": tuple(dict.fromkeys(own[key] for own in properties))}
                    for key in properties[0]
                    if all(key in own for own in properties)
                }
                new_schema = self._normalizer.new_schema
                common = {key: new_schema(own, schema.pointer) for key, own in unions.items()}
                needed = [key for key in required[0] if all(key in own for own in required)]
                found.append({"properties": common, "required": needed})
        return found

    def _members(self, branch: Schema) -> tuple[dict[str, Schema], dict[str, None]]:
        properties: dict[str, Schema] = {}
        required: dict[str, None] = {}
        for schema in branch.reachable(_ALWAYS_APPLIED):
            properties |= schema.keywords.get("properties", {})
            required |= dict.fromkeys(schema.keywords.get("required", ()))
            self._normalizer.budget.spend(2 + (len(properties) + len(required)) // 8)
        return properties, required


def _with_integer(names: set[str]) -> set[str]:
    return names | {"integer"} if "number" in names else names
