"""Rewrites two things that schema generators write, and that the specification reads otherwise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xtml_grammar.schema.document import FALSE, Schema

type NewSchema = Callable[[dict[str, Any], str], Schema]
_CLOSING = ("additionalProperties", "unevaluatedProperties")


def read_idioms(candidates: list[Schema], schemas: list[Schema], new: NewSchema) -> None:
    """`candidates` are those of `schemas` that may have `enum` or `allOf`, outermost first."""
    if optional := [schema for schema in candidates if omits_null(schema)]:
        _admit_null(optional, schemas)
    for schema in reversed(candidates):
        if "allOf" in schema.keywords:
            _merge_closed(schema, new)


def omits_null(schema: Schema) -> bool:
    """Whether `type` names null, and an `enum` beside it leaves null out."""
    own = schema.keywords
    return "enum" in own and "null" in own.get("type", ()) and None not in own["enum"]


def _admit_null(optional: list[Schema], schemas: list[Schema]) -> None:
    """`{"type": ["string", "null"], "enum": ["a"]}` admits null where it is a required member.

    OpenAI's strict mode requires every member, so SDKs write an optional one in this way.
    Their enums are of strings. Any other is read by the letter, as Moonshot's own checks read it.
    """
    required = {
        schema.keywords["properties"].get(key)
        for schema in schemas
        if "properties" in schema.keywords
        for key in schema.keywords.get("required", ())
    }
    for schema in optional:
        if schema in required and all(isinstance(value, str) for value in schema.keywords["enum"]):
            schema.keywords["enum"] = [*schema.keywords["enum"], None]


def _merge_closed(schema: Schema, new: NewSchema) -> None:
    """An `allOf` of closed objects, as zod writes an intersection, is one closed object.

    By the letter each part would bar the keys of the others. So the parts are opened, and the whole
    is closed by `unevaluatedProperties`.
    """
    own = schema.keywords
    targets = [p.keywords["$ref"] if p.keywords.keys() == {"$ref"} else p for p in own["allOf"]]
    closed = {part for part in targets if _is_closed_object(part)}
    if len(closed) < 2 or any(keyword in own for keyword in _CLOSING):
        return

    def opened(part: Schema) -> Schema:
        copy = new({k: v for k, v in part.keywords.items() if k not in _CLOSING}, part.pointer)
        copy.ignored, copy.renamed = part.ignored, part.renamed
        return copy

    own["allOf"] = tuple(opened(part) if part in closed else part for part in targets)
    own["unevaluatedProperties"] = FALSE
    schema.renamed += (("unevaluatedProperties", "allOf"),)


def _is_closed_object(schema: Schema) -> bool:
    own = schema.keywords
    if own.get("additionalProperties") is FALSE:
        return "properties" in own
    return schema.written("unevaluatedProperties") == "allOf"
