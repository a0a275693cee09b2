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
from xtml_grammar.schema.idioms import read_idioms
from xtml_grammar.schema.type_names import JSON_TYPE_NAMES, with_json_types

if TYPE_CHECKING:
    from xtml_grammar.schema.references import References

_DRAFT = re.compile(r"json-schema\.org/draft(?:-0([3-7])|/(2019))")
_META_SCHEMA = re.compile(r"https?://json-schema\.org/").match
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_HAS_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)"').search
_STRINGS = frozenset({str})
_ONE_TYPE = {name: (name,) for name in JSON_TYPE_NAMES}
# The keywords that are looked at again once the whole document is read.
_REVISITED = frozenset({"enum", *IN_PLACE})


def _is_schema(value: Any) -> bool:
    return type(value) is dict or type(value) is bool


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_names(value: Any) -> bool:
    return type(value) is list and _STRINGS.issuperset(map(type, value))


def _is_schemas(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_schema, value))


def _map_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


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
    "a JSON type": (
        lambda value: _is_names(value) and _ONE_TYPE.keys() >= set(value),
        "type",
    ),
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
_KINDS_IN_DRAFT = {
    draft: {name: kind for name, kind in _KIND_OF.items() if _FIRST_DRAFT.get(name, 0) <= draft}
    for draft in (4, 6, 7, 2019, 2020)
}
# These keywords need more than a check of their value: older drafts give them other meanings, and a
# format may be unknown.
_SPELLED_APART = frozenset(
    {"items", "additionalItems", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)


def upgrade(data: bytes, field: str) -> Document:
    """Read a schema's JSON text. Unknown keywords are dropped; malformed ones are also listed."""
    if len(data) > limits.MAX_SCHEMA_BYTES:
        raise RequestError(field, f"is over the limit of {limits.MAX_SCHEMA_BYTES:,} bytes")
    return _Upgrader(data, field).document()


def _modern_name(written: str, source: dict[str, Any]) -> str | None:
    """The keyword's name in 2020-12, or None where it asserts nothing by itself."""
    value = source[written]
    if written == "items":
        return "prefixItems" if type(value) is list else written
    if written == "format":
        return written if type(value) is str and value in FORMATS else None
    if written == "additionalItems":
        return "items" if type(source.get("items")) is list else None
    if written in ("minimum", "maximum"):
        exclusive = f"exclusive{written.title()}"
        return exclusive if source.get(exclusive) is True else written
    # In draft 4, `exclusiveMinimum` is only a flag for `minimum`.
    return None if type(value) is bool else written


class _Upgrader:
    """Reads subschemas from a queue, so that no depth of nesting or references recurses."""

    def __init__(self, data: bytes, field: str) -> None:
        self.field = field
        self.source = jsontext.thaw(data, field)
        declared = "$schema" in self.source and _DRAFT.search(str(self.source["$schema"]))
        self.draft = max(4, int(declared[1] or declared[2])) if declared else 2020
        self.draft = 4 if self.draft == 5 else self.draft
        self.kinds = _KINDS_IN_DRAFT[self.draft]
        self.references: References | None = None
        if _HAS_REFERENCE(data):
            from xtml_grammar.schema import references

            self.references = references.References(self.source, data, self.draft)
        self.schemas: list[Schema] = []
        # With references, several ways may lead to one subschema.
        self.known: dict[object, Schema] = {}
        self.pending: list[tuple[Schema, dict[str, Any], Any, int]] = []
        self.fault: str | None = None

    def document(self) -> Document:
        root = self.schema(self.source, "", None, 0)
        for schema, source, scope, depth in self.pending:
            self.fill(schema, source, scope, depth)
        revisited = [s for s in self.schemas if not _REVISITED.isdisjoint(s.keywords)]
        if revisited:
            if self.references:
                self.check_in_place_depth(root, revisited)
            read_idioms(revisited, self.schemas, self.new)
        return Document(root, len(self.schemas), self.draft == 4, self.fault)

    def new(self, keywords: dict[str, Any], pointer: str) -> Schema:
        schema = Schema(keywords, pointer, len(self.schemas) + 1)
        if schema.number > limits.MAX_SUBSCHEMAS:
            raise RequestError(self.field, f"has over {limits.MAX_SUBSCHEMAS:,} subschemas")
        self.schemas.append(schema)
        return schema

    def schema(self, source: Any, pointer: str, scope: Any, depth: int) -> Schema:
        """`scope` is what references are resolved in; None stands for the document's root."""
        if type(source) is bool:
            return TRUE if source else FALSE
        if depth > limits.MAX_SCHEMA_DEPTH:
            raise RequestError(self.field, f"nests schemas over {limits.MAX_SCHEMA_DEPTH} deep")
        if self.references is None:
            schema = self.new({}, pointer)
        else:
            scope = self.references.enter(scope, source) if depth else scope
            key = self.references.identity(scope, source)
            if key in self.known:
                return self.known[key]
            schema = self.known[key] = self.new({}, pointer)
        self.pending.append((schema, source, scope, depth + 1))
        return schema

    def fill(self, schema: Schema, source: dict[str, Any], scope: Any, depth: int) -> None:
        """`depth` is that of the schema's children."""
        if self.draft < 2019 and type(source.get("$ref")) is str:
            source = {name: source[name] for name in ("$ref", "nullable") if name in source}
        name = source.get("type")
        if name is not None and not (type(name) is str and name in _ONE_TYPE):
            source = with_json_types(source)
        keywords, kinds = schema.keywords, self.kinds
        for written, value in source.items():
            if written not in kinds:
                continue
            if written == "type" and type(value) is str and value in _ONE_TYPE:
                keywords["type"] = _ONE_TYPE[value]
                continue
            keyword = _modern_name(written, source) if written in _SPELLED_APART else written
            if keyword is None:
                continue
            kind = _KIND_OF[keyword]
            if not _KINDS[kind][0](value):
                if value is not None:
                    self.ignore(schema, written, f"must be {kind}, not {brief(value)}")
            elif keyword == "dependencies":
                self.split_dependencies(schema, value, scope, depth)
            elif keyword in _REFERENCES:
                self.link(schema, keyword, value, scope)
            else:
                if written != keyword:
                    schema.renamed += ((keyword, written),)
                keywords[keyword] = self.read(schema, written, kind, value, scope, depth)
        if keywords.pop("nullable", False):
            self.admit_null(schema)

    def read(
        self, schema: Schema, written: str, kind: str, value: Any, scope: Any, depth: int
    ) -> Any:
        """A keyword's value, with each subschema as a Schema."""
        if kind == "an object of schemas":
            here, members = f"{schema.pointer}/{written}", {}
            for key, member in value.items():
                if type(member) is dict or type(member) is bool:
                    members[key] = self.schema(member, pointer_to(here, key), scope, depth)
                else:
                    self.ignore(schema, written, "has an entry that is not a schema")
                    members[key] = TRUE
            return members
        if kind == "a schema":
            return self.schema(value, f"{schema.pointer}/{written}", scope, depth)
        if kind == "a list of schemas":
            here = f"{schema.pointer}/{written}"
            return tuple([self.schema(v, f"{here}/{i}", scope, depth) for i, v in enumerate(value)])
        if kind == "a count":
            return min(int(value), 2**53)
        return tuple(value) if kind == "a JSON type" else value

    def split_dependencies(
        self, schema: Schema, entries: dict[str, Any], scope: Any, depth: int
    ) -> None:
        """Where a schema also has the newer keywords, they win."""
        names = {key: entry for key, entry in entries.items() if type(entry) is list}
        others = {key: entry for key, entry in entries.items() if key not in names}
        parts = self.read(schema, "dependencies", "an object of schemas", others, scope, depth)
        for keyword, value in (("dependentSchemas", parts), ("dependentRequired", names)):
            schema.keywords.setdefault(keyword, value)
            schema.renamed += ((keyword, "dependencies"),)

    def link(self, schema: Schema, keyword: str, reference: str, scope: Any) -> None:
        from xtml_grammar.schema.references import RemoteReference

        assert self.references
        try:
            target = self.references.resolve(scope, keyword, reference)
        except RemoteReference:
            if _META_SCHEMA(reference):
                self.ignore(schema, keyword, "asks for a JSON Schema, which is not checked")
                return
            reason = f"the remote {keyword} {brief(reference)} is never fetched; put it in $defs"
            raise RequestError(f"{self.field}#{brief(schema.pointer)[1:-1]}", reason) from None
        if target is None:
            self.ignore(schema, keyword, f"{brief(reference)} leads to no schema")
            self.fault = f"{keyword} {brief(reference)} at {brief(schema.pointer)} leads nowhere"
            return
        linked = self.schema(target.contents, target.pointer, target.scope, 0)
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

    def check_in_place_depth(self, root: Schema, schemas: list[Schema]) -> None:
        """References that loop without entering a value have no meaning, and hang validators."""
        children = {schema: schema.children(IN_PLACE) for schema in schemas}
        # Most references lead straight to a schema that applies no other, and can't be in a loop.
        chained = {s: [c for c in found if children.get(c)] for s, found in children.items()}
        graph = {schema: found for schema, found in chained.items() if found}
        if not graph:
            return
        depths: dict[Schema, int] = {}
        try:
            for schema in TopologicalSorter(graph).static_order():
                depths[schema] = 1 + max(map(depths.__getitem__, chained[schema]), default=1)
        except CycleError as error:
            self.fault = f"$ref at {brief(error.args[1][0].pointer)} loops without reading a value"
            root.keywords = {}
            self.ignore(root, "$ref", "loops without reading a value, which voids the schema")
        if max(depths.values(), default=0) > limits.MAX_SCHEMA_DEPTH:
            raise RequestError(self.field, f"chains references over {limits.MAX_SCHEMA_DEPTH} deep")
