"""Upgrades every dialect of JSON Schema to one form, which compiler and validator both read.

That form is draft 2020-12 with only the keywords that assert. For example, Gemini's
`{"type": "INTEGER", "nullable": true, "title": "n"}` becomes `{"type": ["integer", "null"]}`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from xtml_grammar import jsontext, limits
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.lexemes import FORMATS
from xtml_grammar.jsontext import pointer_to
from xtml_grammar.relaxation import ADMITS, Relaxation
from xtml_grammar.schema.document import FALSE, IN_PLACE, TRUE, TYPES, Document, Schema
from xtml_grammar.schema.type_names import JSON_TYPE_NAMES, with_json_types

if TYPE_CHECKING:
    from xtml_grammar.schema.references import References

_DRAFT = re.compile(r"json-schema\.org/draft(?:-0([3-7])|/(2019))")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_schemas(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_schema, value))


def _map_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _is_type(value: Any) -> bool:
    return value in JSON_TYPE_NAMES or (_is_names(value) and set(value) <= set(JSON_TYPE_NAMES))


# Each kind of value: its check, and the keywords that take it.
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "a schema": (
        _is_schema,
        "items additionalItems contains unevaluatedItems additionalProperties propertyNames"
        " unevaluatedProperties not if then else",
    ),
    "a list of schemas": (_is_schemas, "prefixItems allOf anyOf oneOf"),
    "an object of schemas": (
        lambda value: isinstance(value, dict),
        "properties patternProperties dependentSchemas",
    ),
    "a count": (
        lambda value: _is_number(value) and value >= 0 and value == int(value),
        "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
    ),
    "a number": (_is_number, "minimum maximum exclusiveMinimum exclusiveMaximum"),
    "a positive number": (lambda value: _is_number(value) and value > 0, "multipleOf"),
    "a string": (lambda value: isinstance(value, str), "pattern " + " ".join(_REFERENCES)),
    "a list of names": (_is_names, "required"),
    "an object of name lists": (_map_of(_is_names), "dependentRequired"),
    "an object": (_map_of(lambda value: _is_names(value) or _is_schema(value)), "dependencies"),
    "a list": (lambda value: isinstance(value, list), "enum"),
    "true or false": (lambda value: isinstance(value, bool), "uniqueItems nullable"),
    "a JSON type": (_is_type, "type"),
    "a value": (lambda value: True, "const format"),
}
_KIND_OF = {keyword: kind for kind, (_, names) in _KINDS.items() for keyword in names.split()}
# A schema that declares an older draft does not have these keywords.
_FIRST_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
KEYWORDS = frozenset(_KIND_OF)


def upgrade(data: bytes, field: str) -> Document:
    """Read a schema's JSON text. Unknown keywords are dropped; malformed ones are also listed."""
    if len(data) > limits.MAX_SCHEMA_BYTES:
        raise RequestError(field, f"is over the limit of {limits.MAX_SCHEMA_BYTES:,} bytes")
    return _Upgrader(data, field).document()


class _Upgrader:
    def __init__(self, data: bytes, field: str) -> None:
        self.field = field
        self.source = jsontext.thaw(data, field)
        declared = _DRAFT.search(str(self.source.get("$schema")))
        self.draft = max(4, int(declared[1] or declared[2])) if declared else 2020
        self.draft = 4 if self.draft == 5 else self.draft
        self.references: References | None = None
        if b'"$' in data and any(f'"{name}"'.encode() in data for name in _REFERENCES):
            from xtml_grammar.schema import references

            self.references = references.References(self.source, data, self.draft)
        self.count = 0
        self.known: dict[object, Schema] = {}
        self.pending: list[tuple[Schema, dict[str, Any], Any, int]] = []
        self.fault: str | None = None

    def document(self) -> Document:
        root = self.schema(self.source, "", self.references and self.references.root, 0)
        for entry in self.pending:
            self.fill(*entry)
        if self.references:
            self.check_in_place_depth(root)
        return Document(root, self.count, self.draft == 4, self.fault)

    def new(self, keywords: dict[str, Any], pointer: str) -> Schema:
        self.count += 1
        if self.count > limits.MAX_SUBSCHEMAS:
            raise RequestError(self.field, f"has over {limits.MAX_SUBSCHEMAS:,} subschemas")
        return Schema(keywords, pointer, self.count)

    def schema(self, source: Any, pointer: str, resolver: Any, depth: int) -> Schema:
        if isinstance(source, bool):
            return TRUE if source else FALSE
        if depth > limits.MAX_SCHEMA_DEPTH:
            raise RequestError(self.field, f"nests schemas over {limits.MAX_SCHEMA_DEPTH} deep")
        key = (id(source), self.references.scope(resolver)) if self.references else id(source)
        if key not in self.known:
            self.known[key] = self.new({}, pointer)
            self.pending.append((self.known[key], source, resolver, depth))
        return self.known[key]

    def fill(self, schema: Schema, source: dict[str, Any], resolver: Any, depth: int) -> None:
        def child(value: Any, pointer: str) -> Schema:
            if not _is_schema(value):
                self.ignore(schema, keyword, "has an entry that is not a schema")
                return TRUE
            inner = self.references.enter(resolver, value) if self.references else None
            return self.schema(value, pointer, inner, depth + 1)

        if self.draft < 2019 and isinstance(source.get("$ref"), str):
            source = {name: source[name] for name in ("$ref", "nullable") if name in source}
        keywords = schema.keywords
        for written, keyword, value in self.modern_keywords(schema, with_json_types(source)):
            kind = _KIND_OF[keyword]
            if written != keyword:
                schema.renamed += ((keyword, written),)
            if keyword == "type":
                keywords[keyword] = (value,) if isinstance(value, str) else tuple(value)
            elif kind == "a schema":
                keywords[keyword] = child(value, f"{schema.pointer}/{written}")
            elif kind == "a list of schemas":
                here = f"{schema.pointer}/{written}"
                keywords[keyword] = tuple(child(v, f"{here}/{i}") for i, v in enumerate(value))
            elif kind == "an object of schemas":
                here = f"{schema.pointer}/{written}"
                keywords[keyword] = {k: child(v, pointer_to(here, k)) for k, v in value.items()}
            elif keyword in _REFERENCES:
                self.link(schema, keyword, value, resolver)
            else:
                keywords[keyword] = min(int(value), 2**53) if kind == "a count" else value
        if keywords.pop("nullable", False):
            self.admit_null(schema)

    def modern_keywords(self, schema: Schema, source: dict[str, Any]) -> list[tuple[str, str, Any]]:
        """Each keyword that asserts: as it is written, its name in 2020-12, and its value."""
        found: list[tuple[str, str, Any]] = []
        for written, value in source.items():
            if written not in _KIND_OF or _FIRST_DRAFT.get(written, 0) > self.draft:
                continue
            keyword = written
            if written == "items" and isinstance(value, list):
                keyword = "prefixItems"
            elif written == "additionalItems":
                if not isinstance(source.get("items"), list):
                    continue
                keyword = "items"
            elif written in ("minimum", "maximum"):
                exclusive = f"exclusive{written.title()}"
                keyword = exclusive if source.get(exclusive) is True else written
            is_flag = written.startswith("exclusive") and isinstance(value, bool)
            if is_flag or (written == "format" and str(value) not in FORMATS):
                continue
            kind = _KIND_OF[keyword]
            if not _KINDS[kind][0](value):
                if value is not None:
                    self.ignore(schema, written, f"must be {kind}, not {brief(value)}")
            elif keyword == "dependencies":
                names = {key: entry for key, entry in value.items() if isinstance(entry, list)}
                schemas = {key: entry for key, entry in value.items() if key not in names}
                # Put first, so that the newer keywords win where a schema has both.
                found.insert(0, (written, "dependentRequired", names))
                found.insert(0, (written, "dependentSchemas", schemas))
            else:
                found.append((written, keyword, value))
        return found

    def link(self, schema: Schema, keyword: str, reference: str, resolver: Any) -> None:
        from xtml_grammar.schema.references import RemoteReference

        assert self.references
        try:
            target = self.references.resolve(resolver, keyword, reference)
        except RemoteReference:
            reason = f"the remote {keyword} {brief(reference)} is never fetched; put it in $defs"
            raise RequestError(f"{self.field}#{brief(schema.pointer)[1:-1]}", reason) from None
        if target is None:
            self.ignore(schema, keyword, f"{brief(reference)} leads to no schema")
            self.fault = f"{keyword} {brief(reference)} at {brief(schema.pointer)} leads nowhere"
            return
        linked = self.schema(target.contents, target.pointer, target.resolver, 0)
        if "$ref" in schema.keywords:
            linked = self.new({"allOf": (schema.keywords["$ref"], linked)}, schema.pointer)
        schema.keywords["$ref"] = linked

    def admit_null(self, schema: Schema) -> None:
        keywords = schema.keywords
        if any(keyword in keywords for keyword in ("enum", "const", *IN_PLACE)):
            null = self.new({"type": ("null",)}, schema.pointer)
            schema.keywords = {"anyOf": (self.new(keywords, schema.pointer), null)}
        elif "null" not in keywords.get("type", TYPES):
            keywords["type"] += ("null",)

    def ignore(self, schema: Schema, keyword: str, reason: str) -> None:
        note = Relaxation(
            None, schema.pointer, keyword, f"is ignored: it {reason}", ADMITS, "ignored_keyword"
        )
        schema.ignored = (*schema.ignored[:8], note)

    def check_in_place_depth(self, root: Schema) -> None:
        """References that loop without entering a value have no meaning, and hang validators."""
        graph = {schema: list(schema.children(IN_PLACE)) for schema in root.reachable()}
        depths: dict[Schema, int] = {}
        try:
            for schema in TopologicalSorter(graph).static_order():
                depths[schema] = 1 + max((depths[child] for child in graph[schema]), default=0)
        except CycleError as error:
            self.fault = f"$ref at {brief(error.args[1][0].pointer)} loops without reading a value"
            root.keywords = {}
            self.ignore(root, "$ref", "loops without reading a value, which voids the schema")
        if max(depths.values(), default=0) > limits.MAX_SCHEMA_DEPTH:
            raise RequestError(self.field, f"chains references over {limits.MAX_SCHEMA_DEPTH} deep")
