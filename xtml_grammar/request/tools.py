"""Tool declarations, from OpenAI's chat and Responses APIs, MCP, Anthropic's API and Python."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xtml_grammar import jsontext, limits
from xtml_grammar.caching import weighted
from xtml_grammar.errors import RequestError, brief

_LATE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,255}")
_SCHEMA_FIELDS = ("inputSchema", "input_schema", "parameters")


class Tool(NamedTuple):
    name: str
    # JSON text, or None for a tool that declares no parameters.
    parameters: bytes | None
    strict: bool
    field: str


@dataclass(frozen=True, eq=False)
class ToolList:
    """One `tools` field. Equal fields share one object, which later caches take as their key."""

    tools: dict[str, Tool]
    # The tools in OpenAI's chat form, as JSON text.
    declarations: bytes
    field: str

    @cached_property
    def prompt_json(self) -> str:
        return jsontext.sorted_text(self.declarations, self.field)


def read_tools(tools: Any, field: str, late: bool = False) -> ToolList:
    """`late` tools arrive on a system message, where the contract is stricter."""
    if isinstance(tools, list | tuple) and any(map(callable, tools)):
        from xtml_grammar.request.python_types import declare

        tools = [declare(t, f"{field}[{i}]") if callable(t) else t for i, t in enumerate(tools)]
    data = jsontext.freeze(tools, field)
    if len(data) > limits.MAX_TOOLS_BYTES:
        raise RequestError(field, f"is over the limit of {limits.MAX_TOOLS_BYTES:,} bytes")
    return _read_list(data, field, late)


@weighted(16_000_000, lambda found: len(found.declarations) + 1000)
def _read_list(data: bytes, field: str, late: bool) -> ToolList:
    entries = jsontext.thaw(data, field)
    if not isinstance(entries, list):
        raise RequestError(field, "must be a list of function tools")
    if len(entries) > limits.MAX_TOOLS:
        raise RequestError(field, f"is over the limit of {limits.MAX_TOOLS:,} tools")
    tools: dict[str, Tool] = {}
    declarations = []
    for position, entry in enumerate(entries):
        place = f"{field}[{position}]"
        declaration, place, schema_field = _as_chat_tool(entry, place, late)
        tool = _read_function(declaration["function"], place, schema_field, late)
        if tool.name in tools:
            raise RequestError(f"{place}.name", f"the tool {brief(tool.name)} is declared twice")
        tools[tool.name] = tool
        declarations.append(declaration)
    return ToolList(tools, jsontext.freeze(declarations, field), field)


def _as_chat_tool(entry: Any, place: str, late: bool) -> tuple[dict[str, Any], str, str]:
    """The entry in OpenAI's chat form, the place of its function, and its name for the schema."""
    if not isinstance(entry, dict):
        raise RequestError(place, "must be a function tool")
    kind = entry.get("type")
    if "function" in entry or late:
        if kind != "function" and (late or kind is not None):
            raise RequestError(f"{place}.type", f'must be "function", not {brief(kind)}')
        if not isinstance(entry.get("function"), dict):
            raise RequestError(f"{place}.function", "must be an object")
        return entry | {"type": "function"}, f"{place}.function", "parameters"
    if kind not in (None, "function") and "input_schema" not in entry:
        raise RequestError(f"{place}.type", f'must be "function", not {brief(kind)}')
    if "name" not in entry:
        raise RequestError(f"{place}.function", "is missing")
    schema_field = next((name for name in _SCHEMA_FIELDS if name in entry), "parameters")
    function = {name: entry.get(name) for name in ("name", "description", "strict")}
    function["parameters"] = entry.get(schema_field)
    function = {name: value for name, value in function.items() if value is not None}
    return {"type": "function", "function": function}, place, schema_field


def _read_function(function: dict[str, Any], place: str, schema_field: str, late: bool) -> Tool:
    name, parameters = function.get("name"), function.get("parameters")
    if not isinstance(name, str) or not name:
        raise RequestError(f"{place}.name", "must be a non-empty string")
    if len(name) > limits.MAX_NAME_LENGTH:
        raise RequestError(f"{place}.name", f"is over {limits.MAX_NAME_LENGTH:,} characters long")
    if late and not _LATE_NAME.fullmatch(name):
        raise RequestError(f"{place}.name", f"{brief(name)} must match {_LATE_NAME.pattern}")
    field = f"{place}.{schema_field}"
    if not isinstance(parameters, dict | None):
        raise RequestError(field, "must be a JSON Schema object")
    schema = None if parameters is None else jsontext.freeze(parameters, field)
    return Tool(name, schema, read_flag(function.get("strict"), f"{place}.strict", True), field)


def read_flag(value: Any, field: str, default: bool) -> bool:
    if not isinstance(value, bool | None):
        raise RequestError(field, f"must be true or false, not {brief(value)}")
    return default if value is None else value
