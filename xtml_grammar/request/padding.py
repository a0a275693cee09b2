"""Takes out the nulls that a round trip through Arrow puts in.

Arrow gives all the objects of a column the same keys. After it, a tool with the properties
`{"city": …}` has `{"city": …, "query": null}`, because another tool has a `query`.

Most such nulls are plainly padding, since a schema or a name is never null. But an author may mean
`"default": null` or `"const": null`. Those are removed only if the schemas have other padding too,
and their own schema does not list null.

Past calls likewise get a null for each argument of every other call. But a model may have written
a null too, and `model_dump()` pads a message much as Arrow does. So a live request's arguments are
cleaned only if its schemas have null properties, which no client sends. In a training sample, a
null argument that its tool does not declare is proof enough.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.format.definition import CALLS

type Message = Mapping[str, Any]
# From a tool's name to its schema, or to None.
type Schemas = Callable[[str], Any]

# A tool's schema in OpenAI's APIs, MCP, Anthropic's API, Gemini's, pydantic-ai and OpenAI's agents.
SCHEMA_FIELDS = (
    "inputSchema",
    "input_schema",
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "params_json_schema",
)
_SUSPECT_NULL = re.compile(rb':null(?<!"default":null)')
_MAY_BE_NULL = ("default", "const", "example")
_HOLD_VALUES = {*_MAY_BE_NULL, "enum", "examples", "input_examples"}
# The keys of these keywords' objects are names that the author chose.
_HOLD_NAMES = {
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
}


def may_be_padded(data: bytes) -> bool:
    start = data.find(b":null")  # Twice as fast as the regex, and most data has no null at all.
    return start >= 0 and _SUSPECT_NULL.search(data, start) is not None


def strip_nulls(root: Any, is_schema: bool = False) -> bool:
    """Change a list of tools, or one schema, in place. Returns whether a property was null."""
    doubtful = []
    schemas_are_padded = has_null_property = False
    pending = [(root, is_schema, False)]
    while pending:
        value, in_schema, holds_names = pending.pop()
        if type(value) is list:
            pending += [(item, in_schema, False) for item in value]
        elif type(value) is dict:
            for key, member in list(value.items()):
                if member is None and in_schema and not holds_names and key in _MAY_BE_NULL:
                    doubtful.append((value, key))
                elif member is None:
                    del value[key]
                    schemas_are_padded |= in_schema
                    has_null_property |= holds_names
                elif holds_names:
                    pending.append((member, in_schema, False))
                elif key not in _HOLD_VALUES:
                    pending.append((member, in_schema or key in SCHEMA_FIELDS, key in _HOLD_NAMES))
    if schemas_are_padded:
        for schema, key in doubtful:
            if not (_is_only_null(schema) if key == "const" else _names_null(schema)):
                del schema[key]
    return has_null_property


def _is_only_null(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "null" or all(key in _MAY_BE_NULL for key in schema)


def _branches(schema: Any) -> list[dict[str, Any]]:
    """A schema, and the alternatives that it lists."""
    if not isinstance(schema, dict):
        return []
    lists = [schema.get(keyword) for keyword in ("anyOf", "oneOf", "allOf")]
    listed = [branch for found in lists if isinstance(found, list) for branch in found]
    return [schema, *(branch for branch in listed if isinstance(branch, dict))]


def _names_null(schema: Any) -> bool:
    """Whether the author lists null among a schema's values."""
    return any(
        branch.get("type") == "null"
        or branch.get("nullable") is True
        or (isinstance(branch.get("type"), list) and "null" in branch["type"])
        or (isinstance(branch.get("enum"), list) and None in branch["enum"])
        for branch in _branches(schema)
    )


def _function(call: Any) -> dict[str, Any] | None:
    """The part of a call that has its name and an object of arguments."""
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return None
    return function if isinstance(function.get("arguments"), dict) else None


def _calls(message: Message) -> list[Any]:
    calls = jsontext.plain(message.get(CALLS))
    return calls if isinstance(calls, list) else []


def has_undeclared_null(messages: Sequence[Message], schemas: Schemas) -> bool:
    for function in filter(None, (_function(call) for m in messages for call in _calls(m))):
        declared = (schemas(function["name"]) or {}).get("properties")
        nulls = {key for key, value in function["arguments"].items() if value is None}
        if isinstance(declared, dict) and not nulls.issubset(declared):
            return True
    return False


def unpadded_messages(messages: Sequence[Message], schemas: Schemas) -> list[Message]:
    def unpadded(call: Any) -> Any:
        if not (function := _function(call)):
            return call
        schema = schemas(function["name"])
        cleaned = function | {"arguments": _unpadded_value(function["arguments"], [schema], schema)}
        return cleaned if function is call else call | {"function": cleaned}

    return [{**m, CALLS: list(map(unpadded, _calls(m)))} if _calls(m) else m for m in messages]


def _unpadded_value(value: Any, schemas: list[Any], root: Any) -> Any:
    """A null member stays where one of its `schemas` lists null, or requires the member."""
    value = jsontext.plain(value)
    if not isinstance(value, dict | list | float):
        return value
    branches = [branch for schema in schemas for branch in _branches(schema)]
    branches += [found for branch in branches for found in _branches(_target(branch, root))]
    if isinstance(value, float):
        # A column of integers turns into floats if it has a gap, or one float.
        is_integer = value.is_integer() and any(b.get("type") == "integer" for b in branches)
        return int(value) if is_integer else value
    if isinstance(value, list):
        items = [branch.get("items") for branch in branches]
        return [_unpadded_value(item, items, root) for item in value]
    properties = [b["properties"] for b in branches if isinstance(b.get("properties"), dict)]
    required = [b["required"] for b in branches if isinstance(b.get("required"), list)]
    kept = {}
    for key, member in value.items():
        declared = [found[key] for found in properties if key in found]
        is_required = len(properties) == 1 and any(key in keys for keys in required)
        if member is not None or is_required or any(map(_names_null, declared)):
            kept[key] = _unpadded_value(member, declared, root)
    return kept


def _target(schema: dict[str, Any], root: Any) -> Any:
    """What a reference such as `#/$defs/Address` names."""
    reference = schema.get("$ref")
    if not isinstance(reference, str):
        return None
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root
