"""Reads a list of tools. The list is frozen as JSON text, which is also its key in the cache.

Most lists hold only plain functions. One typed pass over the text then finds the names, and cuts
out each schema unread; a schema is decoded only when its tool is compiled. Any other list is
decoded whole, and each entry goes to the reader of its kind in `tool_kinds`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec

from xtml_grammar import jsontext, limits
from xtml_grammar.caching import weighted
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.request import padding, python_types
from xtml_grammar.request.fields import read_list, read_objects
from xtml_grammar.request.model import Api, Conversation, ServerTool, Tool, ToolList
from xtml_grammar.request.tool_kinds import read_entry

_MESSAGE_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,255}")
_ABSENT = msgspec.Raw()


class _Function(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=limits.MAX_NAME_LENGTH)]
    description: msgspec.Raw = _ABSENT
    parameters: msgspec.Raw = _ABSENT
    strict: bool | msgspec.UnsetType = msgspec.UNSET


class _ChatTool(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["function"]
    function: _Function


class _FlatTool(_Function):
    """A function of Responses or Anthropic's API."""

    type: Literal["function"] = "function"
    input_schema: msgspec.Raw = _ABSENT
    cache_control: msgspec.Raw = _ABSENT
    defer_loading: bool = False


_decode_chat_tools = msgspec.json.Decoder(list[_ChatTool]).decode
_decode_flat_tools = msgspec.json.Decoder(list[_FlatTool]).decode


def read_tools(tools: Any, field: str, legacy: bool = False) -> ToolList:
    """`legacy` tools come from Chat's `functions`."""
    if isinstance(tools, (str, msgspec.Raw)):
        return _read_text(tools if isinstance(tools, str) else bytes(tools), field, legacy)[0]
    return read_tool_json(_frozen(tools, field), field, legacy)


def read_message_tools(tools: Any, field: str) -> ToolList:
    """The tools of a Chat system message, for which Moonshot's contract is stricter."""
    return _read_message_json(_frozen(tools, field), field)


def declare_later(conversation: Conversation, tools: Any, field: str) -> None:
    """Add a message that declares those of the tools that are new."""
    found, known = read_tools(tools, field), conversation.tool_names
    if not known.isdisjoint(found.tools):
        found = _without(found, frozenset(known & found.tools.keys()))
    if found.tools:
        known.update(found.tools)
        conversation.tool_lists[len(conversation.messages)] = found
        declarations = jsontext.thaw(found.declarations, field)
        conversation.add({"role": "system", "tools": declarations}, field)


def all_tools(tool_lists: Collection[ToolList]) -> Mapping[str, Tool]:
    if len(tool_lists) == 1:
        return next(iter(tool_lists)).tools
    tools: dict[str, Tool] = {}
    for tool_list in tool_lists:
        for tool in tool_list.tools.values():
            _add(tools, tool)
    _check_count(tools, "tools")
    return tools


def _frozen(tools: Any, field: str) -> bytes:
    tools = read_list(tools, field)
    _check_count(tools, field)
    if not {dict}.issuperset(map(type, tools)):
        tools = [python_types.declare(tool, f"{field}[{i}]") for i, tool in enumerate(tools)]
    data = jsontext.freeze(tools, field)
    if len(data) > limits.MAX_TOOLS_BYTES:
        raise RequestError(field, f"is over the limit of {limits.MAX_TOOLS_BYTES:,} bytes")
    return data


@weighted(16_000_000, itemgetter(1))
def _read_text(text: str | bytes, field: str, legacy: bool) -> tuple[ToolList, int]:
    """Logs and data sets repeat one list, as JSON text, in row after row."""
    data = _frozen(text if isinstance(text, str) else msgspec.Raw(text), field)
    found = read_tool_json(data, field, legacy)
    return found, _weight(found) + len(text)


def _weight(found: ToolList) -> int:
    return len(found.source) + len(found.declarations) + 8000


@weighted(32_000_000, _weight)
def read_tool_json(data: bytes, field: str, legacy: bool = False) -> ToolList:
    """From compact JSON text."""
    return (None if legacy else _plain_functions(data, field)) or _any_tools(data, field, legacy)


def _plain_functions(data: bytes, field: str) -> ToolList | None:
    """None unless the list is of plain functions in one API's form, and has no fault."""
    api: Api | None
    try:
        if b'"function":' in data[:40]:
            functions = [entry.function for entry in _decode_chat_tools(data)]
            declarations, api, key = data, "chat", "function.parameters"
        else:
            flat = _decode_flat_tools(data)
            api = "anthropic" if flat and flat[0].input_schema else None
            key = "input_schema" if api else "parameters"
            if any(entry.parameters if api else entry.input_schema for entry in flat):
                return None
            functions = [_Function(e.name, e.description, getattr(e, key), e.strict) for e in flat]
            declarations = jsontext.encode([_ChatTool("function", entry) for entry in functions])
    except (msgspec.DecodeError, RecursionError):
        return None
    tools = {}
    for position, function in enumerate(functions):
        name, schema = function.name, bytes(function.parameters)
        if schema[:1] not in b"{":
            return None
        place = f"{field}[{position}].{key}"
        tools[name] = Tool(name, schema or None, function.strict is not False, place)
    if len(tools) < len(functions) or padding.may_be_padded(data):
        return None
    return ToolList(tools, declarations, field, data, (), api)


def read_entries(data: bytes, field: str) -> list[tuple[dict[str, Any], str]]:
    return _unpadded_entries(data, field)[0]


def _unpadded_entries(data: bytes, field: str) -> tuple[list[tuple[dict[str, Any], str]], bool]:
    entries = list(read_objects(jsontext.thaw(data, field), field))
    return entries, padding.may_be_padded(data) and padding.strip_nulls([e for e, _ in entries])


def _any_tools(data: bytes, field: str, legacy: bool) -> ToolList:
    tools: dict[str, Tool] = {}
    declarations, server_tools = [], []
    entries, is_padded = _unpadded_entries(data, field)
    for entry, place in entries:
        for found in read_entry(entry, place):
            if isinstance(found, ServerTool):
                server_tools.append(found)
            else:
                _add(tools, found.tool._replace(kind="legacy") if legacy else found.tool)
                declarations.append(found.declaration)
    _check_count(tools, field)
    first = entries[0][0] if entries else {}
    api: Api | None = "anthropic" if "input_schema" in first else None
    api = "chat" if legacy or "function" in first or "custom" in first else api
    declared = jsontext.freeze(declarations, field)
    return ToolList(tools, declared, field, data, tuple(server_tools), api, is_padded)


@weighted(4_000_000, _weight)
def _read_message_json(data: bytes, field: str) -> ToolList:
    for entry, place in read_entries(data, field):
        if entry.get("type") != "function":
            reason = f'must be "function", not {brief(entry.get("type"))}'
            raise RequestError(f"{place}.type", reason)
        if not isinstance(entry.get("function"), dict):
            raise RequestError(f"{place}.function", "must be an object")
    found = read_tool_json(data, field)
    for name, tool in found.tools.items():
        if not _MESSAGE_TOOL_NAME.fullmatch(name):
            reason = f"{brief(name)} must match {_MESSAGE_TOOL_NAME.pattern}"
            raise RequestError(_name_field(tool), reason)
    return found


# The next two are cached because the cache of grammars knows a ToolList by its identity.
@weighted(4_000_000, _weight)
def with_server_tools(found: ToolList, more: tuple[ServerTool, ...]) -> ToolList:
    return replace(found, server_tools=found.server_tools + more)


@weighted(4_000_000, _weight)
def _without(found: ToolList, names: frozenset[str]) -> ToolList:
    declarations = jsontext.thaw(found.declarations, found.field)
    kept = [entry for entry in declarations if entry["function"]["name"] not in names]
    tools = {name: tool for name, tool in found.tools.items() if name not in names}
    return replace(found, tools=tools, declarations=jsontext.freeze(kept, found.field))


def _add(tools: dict[str, Tool], tool: Tool) -> None:
    if tool.name in tools:
        raise RequestError(_name_field(tool), f"the tool {brief(tool.name)} is declared twice")
    tools[tool.name] = tool


def _name_field(tool: Tool) -> str:
    return f"{tool.field.rpartition('.')[0]}.name"


def _check_count(tools: Collection[Any], field: str) -> None:
    if len(tools) > limits.MAX_TOOLS:
        raise RequestError(field, f"is over the limit of {limits.MAX_TOOLS:,} tools")
