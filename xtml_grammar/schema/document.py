"""A schema in draft 2020-12 with only the keywords that assert, and its references resolved."""

from __future__ import annotations

from typing import Any, NamedTuple

from xtml_grammar.relaxation import Relaxation

TYPES = ("string", "number", "boolean", "null", "object", "array")
IN_PLACE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
_HOLDING_SCHEMAS = (
    *IN_PLACE,
    *("items", "prefixItems", "contains", "unevaluatedItems", "propertyNames", "properties"),
    *("patternProperties", "additionalProperties", "unevaluatedProperties"),
)


class Schema:
    """Subschemas are Schemas too, and `$ref` holds its target, so the graph may have cycles."""

    __slots__ = ("ignored", "keywords", "number", "pointer", "renamed")

    def __init__(self, keywords: dict[str, Any], pointer: str, number: int) -> None:
        self.keywords = keywords
        self.pointer = pointer
        # Unique within a document; it orders schemas the same way in every run.
        self.number = number
        self.ignored: tuple[Relaxation, ...] = ()
        self.renamed: tuple[tuple[str, str], ...] = ()

    def written(self, keyword: str) -> str:
        """A keyword's name in the draft that the schema's author used."""
        return dict(self.renamed).get(keyword, keyword)

    def children(self, keywords: tuple[str, ...] = _HOLDING_SCHEMAS) -> list[Schema]:
        found: list[Schema] = []
        for keyword, value in self.keywords.items():
            if keyword in keywords:
                if type(value) is Schema:
                    found.append(value)
                else:
                    found += value.values() if type(value) is dict else value
        return found

    def reachable(self, keywords: tuple[str, ...] = _HOLDING_SCHEMAS) -> list[Schema]:
        schemas, seen = [self], {self}
        for schema in schemas:
            for child in schema.children(keywords):
                if child not in seen:
                    seen.add(child)
                    schemas.append(child)
        return schemas


TRUE = Schema({}, "", -1)
FALSE = Schema({"type": ()}, "", -2)


class Document(NamedTuple):
    root: Schema
    size: int
    # Draft 4 alone says that 1.0 is no integer.
    bare_integers: bool
    # Why the schema can't mean what its author wanted, such as a reference to nowhere.
    fault: str | None
