"""Reads the type names of Gemini (`INTEGER`) and of Python (`dict`) as JSON Schema's."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from xtml_grammar.schema.document import TYPES

JSON_TYPE_NAMES = (*TYPES, "integer")
_ALIASES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "none": "null",
    "nonetype": "null",
    "dict": "object",
    "list": "array",
    "tuple": "array",
}
_ANY_TYPE = frozenset({"any", "type_unspecified"})
_COUNT_KEYWORD = re.compile(r"(?:min|max)(?:Length|Items|Properties)")
_QUOTED_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")


def with_json_types(source: dict[str, Any]) -> dict[str, Any]:
    """`source` with its `type` in JSON Schema's words. A name that is unknown stays as it is."""
    written = source.get("type")
    if written is None or written in JSON_TYPE_NAMES:
        return source
    names = written if isinstance(written, list) else [written]
    if not all(isinstance(name, str) for name in names):
        return source
    types = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    if not _ANY_TYPE.isdisjoint(types):
        return {keyword: value for keyword, value in source.items() if keyword != "type"}
    if not set(types).issubset(JSON_TYPE_NAMES):
        return source
    is_gemini = isinstance(written, str) and written.isupper()
    return (_with_unquoted_numbers(source) if is_gemini else source) | {"type": types}


class _Typed(msgspec.Struct):
    type: Any = None
    properties: msgspec.Raw = msgspec.Raw()


def type_only(schema: bytes) -> bytes:
    """The schema that asks for no more than the type which `schema` states."""
    own = msgspec.json.decode(schema, type=_Typed)
    kind = own.type or ("object" if own.properties else None)
    return msgspec.json.encode({"type": kind} if kind else {})


def _with_unquoted_numbers(source: dict[str, Any]) -> dict[str, Any]:
    """Gemini's JSON writes counts, and the values of a numeric enum, as strings."""
    read = {k: _unquoted(v) if _COUNT_KEYWORD.fullmatch(k) else v for k, v in source.items()}
    if source["type"] in ("INTEGER", "NUMBER") and isinstance(source.get("enum"), list):
        read["enum"] = list(map(_unquoted, source["enum"]))
    return read


def _unquoted(value: Any) -> Any:
    found = _QUOTED_NUMBER.fullmatch(value) if isinstance(value, str) else None
    return value if not found else float(value) if found[1] else int(value)
