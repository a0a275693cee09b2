"""A reader for each kind of tool. Each gives the Chat function that the model is shown.

For example, `{"type": "namespace", "name": "crm", "tools": [{"type": "custom", "name": "sql"}]}`
is shown as the function `crm__sql`, with one string argument.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from xtml_grammar import jsontext, limits
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.request.fields import (
    read_flag,
    read_list,
    read_name,
    read_object,
    read_objects,
    read_text,
)
from xtml_grammar.request.model import (
    ANY_OBJECT,
    INPUT,
    TOOL_SEARCH,
    InputFormat,
    ServerTool,
    Tool,
    flat_name,
)
from xtml_grammar.request.padding import SCHEMA_FIELDS

_SHOWN_FIELDS = ("name", "description", "strict", "input_examples")
_RESULT_FIELD = re.compile("output|response|return|result", re.IGNORECASE)
_GEMINI_LISTS = ("functionDeclarations", "function_declarations")
# Anthropic's types end in the date of their version.
_SERVER_TOOL = re.compile(
    r"\w+_20\d{6}|(web_search|tool_search|computer)\w*|file_search|code_interpreter|mcp|mcp_toolset"
    r"|image_generation|local_shell|shell|apply_patch|programmatic_tool_calling|clock|video_read"
)


class Declared(NamedTuple):
    tool: Tool
    declaration: dict[str, Any]


def is_server_tool(kind: Any) -> bool:
    return isinstance(kind, str) and len(kind) < 100 and bool(_SERVER_TOOL.fullmatch(kind))


def read_entry(
    entry: dict[str, Any], place: str, namespace: str | None = None
) -> Iterator[Declared | ServerTool]:
    kind = entry.get("type")
    if not _is_for_the_model(entry, place) and not is_server_tool(kind):
        yield ServerTool(f"{place}.allowed_callers", "programmatic_tool_calling")
    elif kind in ("function", None) and "function" in entry:
        yield _chat_function(entry | {"type": "function"}, place, namespace)
    elif kind == "builtin_function":
        # Kimi's own tools, such as `$web_search`, have no schema: the model knows their arguments.
        tool, declaration = _chat_function(entry, place, namespace)
        yield Declared(tool._replace(parameters=tool.parameters or ANY_OBJECT), declaration)
    elif kind is None and (field := next((f for f in _GEMINI_LISTS if f in entry), None)):
        for function, where in read_objects(entry[field], f"{place}.{field}"):
            yield _flat_function(function, where, namespace)
    elif kind in ("function", None) or "input_schema" in entry:
        yield _flat_function(entry, place, namespace)
    elif kind == "custom":
        yield _custom(entry, place, namespace)
    elif kind == "namespace" and namespace is None:
        name = read_name(entry.get("name"), f"{place}.name")
        for member, where in read_objects(entry.get("tools"), f"{place}.tools"):
            yield from read_entry(member, where, name)
    elif kind == TOOL_SEARCH and entry.get("execution") == "client":
        yield _tool_search(entry, place)
    elif is_server_tool(kind):
        yield ServerTool(place, kind)
    else:
        expected = '"function", "custom", "namespace" or a tool that a server runs'
        raise RequestError(f"{place}.type", f"must be {expected}, not {brief(kind)}")


def _is_for_the_model(entry: dict[str, Any], place: str) -> bool:
    """A client may keep a tool for code that its provider runs."""
    callers = entry.get("allowed_callers")
    return callers is None or "direct" in read_list(callers, f"{place}.allowed_callers")


def _chat_function(entry: dict[str, Any], place: str, namespace: str | None) -> Declared:
    """The prompt shows all the fields of a Chat tool, as Moonshot's encoder does."""
    function = read_object(entry.get("function"), f"{place}.function")
    if not any(field in function for field in SCHEMA_FIELDS):
        _refuse_unknown_schema(entry, place)
    return _function(entry, function, function, f"{place}.function", namespace)


def _flat_function(entry: dict[str, Any], place: str, namespace: str | None) -> Declared:
    """The other forms carry fields for the client's own use, which the prompt leaves out."""
    if "name" not in entry:
        keys = brief(list(entry))
        raise RequestError(f"{place}.function", f"is missing, and so is a name, among {keys}")
    shown = {field: entry[field] for field in _SHOWN_FIELDS if field in entry}
    return _function({"type": "function"}, entry, shown, place, namespace)


def _function(
    wrapper: dict[str, Any],
    source: dict[str, Any],
    shown: dict[str, Any],
    place: str,
    namespace: str | None,
) -> Declared:
    name = flat_name(namespace, read_name(source.get("name"), f"{place}.name"))
    if len(name) > limits.MAX_NAME_LENGTH:
        raise RequestError(f"{place}.name", f"is over {limits.MAX_NAME_LENGTH:,} characters long")
    fields = [field for field in SCHEMA_FIELDS if field in source]
    if any(source[other] != source[fields[0]] for other in fields[1:]):
        raise RequestError(place, f"has different schemas in {' and '.join(fields)}")
    function = {key: value for key, value in shown.items() if key not in fields} | {"name": name}
    field, schema = f"{place}.{fields[0] if fields else 'parameters'}", None
    if fields:
        function["parameters"] = read_object(source[fields[0]], field)
        schema = jsontext.freeze(function["parameters"], field)
    else:
        _refuse_unknown_schema(source, place)
    strict = read_flag(source.get("strict"), f"{place}.strict", True)
    tool = Tool(name, schema, strict, field, namespace=namespace)
    return Declared(tool, wrapper | {"function": function})


def _refuse_unknown_schema(source: dict[str, Any], place: str) -> None:
    """A tool without `parameters` takes no arguments, so a schema elsewhere must not be missed."""
    for field, value in source.items():
        is_schema = isinstance(value, dict) and (
            "properties" in value or value.get("type") == "object" or field in ("args", "arguments")
        )
        if field == "properties" or (is_schema and not _RESULT_FIELD.search(field)):
            reason = "looks like the tool's schema, which belongs in its function's `parameters`"
            raise RequestError(f"{place}.{field}", reason)


def _custom(entry: dict[str, Any], place: str, namespace: str | None) -> Declared:
    if "custom" in entry:
        place = f"{place}.custom"
        entry = read_object(entry["custom"], place)
    input_format = _input_format(entry.get("format"), f"{place}.format")
    paragraphs = [read_text(entry.get("description", ""), f"{place}.description")]
    if input_format:
        syntax, definition, _ = input_format
        paragraphs.append(f"Write `{INPUT}` in this {syntax} grammar:\n{definition}")
    function = {
        "name": entry.get("name"),
        "parameters": {
            "type": "object",
            "properties": {INPUT: {"type": "string"}},
            "required": [INPUT],
            "additionalProperties": False,
        },
    }
    if any(paragraphs):
        function["description"] = "\n\n".join(filter(None, paragraphs))
    tool, declaration = _flat_function(function, place, namespace)
    tool = tool._replace(field=f"{place}.format", kind="custom", input_format=input_format)
    return Declared(tool, declaration)


def _input_format(value: Any, place: str) -> InputFormat | None:
    spec = {"type": "text"} if value is None else read_object(value, place)
    if spec.get("type") == "text":
        return None
    if spec.get("type") != "grammar":
        reason = f'must be "text" or "grammar", not {brief(spec.get("type"))}'
        raise RequestError(f"{place}.type", reason)
    if "grammar" in spec:
        place = f"{place}.grammar"
        spec = read_object(spec["grammar"], place)
    syntax = spec.get("syntax")
    if syntax not in ("regex", "lark"):
        raise RequestError(f"{place}.syntax", f'must be "regex" or "lark", not {brief(syntax)}')
    field = f"{place}.definition"
    return InputFormat(syntax, read_text(spec.get("definition"), field), field)


def _tool_search(entry: dict[str, Any], place: str) -> Declared:
    """A search for more tools, which the client runs."""
    query = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    function = {"description": "Finds more tools, and makes them available.", "parameters": query}
    tool, declaration = _flat_function(function | entry | {"name": TOOL_SEARCH}, place, None)
    return Declared(tool._replace(kind="tool_search"), declaration)
