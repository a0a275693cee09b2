"""Which tools a turn may or must call, from `tool_choice` as any of the APIs spells it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.request.fields import Fields, read_flag, read_object, read_objects
from xtml_grammar.request.model import LEGACY_CALL, TOOL_SEARCH, Tool, flat_name
from xtml_grammar.request.tool_kinds import is_server_tool

_MODES = ("auto", "none", "required")
_ANTHROPIC_MODES = {"auto": "auto", "none": "none", "any": "required"}
_NAMED = ("function", "custom", "tool", "builtin_function", TOOL_SEARCH, None)


def read_choice(
    fields: Fields, tools: Mapping[str, Tool], withdrawn: set[str]
) -> tuple[str, str | None, tuple[str, ...] | None, bool]:
    """The mode, the named tool, the allowed tools, and whether calls are parallel."""
    field = LEGACY_CALL if LEGACY_CALL in fields else "tool_choice"
    if field != "tool_choice" and "tool_choice" in fields:
        raise RequestError(field, "can't be combined with `tool_choice`")
    choice = fields.get(field, "auto")
    parallel = read_flag(fields.get("parallel_tool_calls"), "parallel_tool_calls", True)
    named, allowed = None, None
    if isinstance(choice, str) and choice in _MODES:
        mode = choice
    else:
        choice = _as_object(choice, field)
        mode, named, allowed = _narrowed(choice, field, tools)
        flag = "disable_parallel_tool_use"
        parallel &= not read_flag(choice.get(flag), f"{field}.{flag}", False)
    if mode == "none":
        allowed = ()
    elif withdrawn:
        names = tools if allowed is None else allowed
        allowed = tuple(name for name in names if name not in withdrawn)
    if mode == "required" and not (tools if allowed is None else allowed):
        raise RequestError(field, "requires a call, but leaves no tool that the model can call")
    # A legacy reply has room for one call.
    is_legacy = "functions" in fields and any(tool.kind == "legacy" for tool in tools.values())
    return mode, named, allowed, parallel and not named and not is_legacy


def _as_object(choice: Any, field: str) -> dict[str, Any]:
    try:
        return read_object(choice, field)
    except RequestError:
        raise _unknown(choice, field) from None


def _unknown(choice: Any, field: str) -> RequestError:
    expected = '"auto", "none", "required", a named tool or a list of allowed tools'
    return RequestError(field, f"must be {expected}, not {brief(choice)}")


def _narrowed(
    choice: dict[str, Any], field: str, tools: Mapping[str, Tool]
) -> tuple[str, str | None, tuple[str, ...] | None]:
    kind = choice.get("type")
    if isinstance(kind, str) and kind in _ANTHROPIC_MODES:
        return _ANTHROPIC_MODES[kind], None, None
    if kind == "allowed_tools":
        if choice.get(kind) is not None:
            field = f"{field}.{kind}"
            choice = read_object(choice[kind], field)
        if choice.get("mode") not in ("auto", "required") or choice.get("tools") is None:
            raise RequestError(field, 'needs `tools`, and "auto" or "required" as its `mode`')
        return choice["mode"], None, _allowed(choice["tools"], f"{field}.tools", tools)
    if kind in _NAMED and (kind or choice.get("name") or choice.get("function")):
        name = _declared_name(choice, field, tools, _members(tools))
        return "required", name, (name,)
    if is_server_tool(kind):
        raise RequestError(field, f"{brief(kind)} is a tool that a server runs, not the model")
    raise _unknown(choice, field)


def _allowed(entries: Any, field: str, tools: Mapping[str, Tool]) -> tuple[str, ...]:
    """In the order of declaration, so that equal sets share a grammar."""
    names, namespaces = set(), set()
    members = _members(tools)
    declared_namespaces = {tool.namespace for tool in tools.values()}
    for entry, place in read_objects(entries, field):
        kind, name = entry.get("type"), entry.get("name")
        if kind == "namespace":
            if not isinstance(name, str) or name not in declared_namespaces:
                raise RequestError(f"{place}.name", f"{brief(name)} is not a declared namespace")
            namespaces.add(name)
        elif not is_server_tool(kind) or (kind == TOOL_SEARCH and kind in tools):
            names.add(_declared_name(entry, place, tools, members))
    return tuple(n for n, tool in tools.items() if n in names or tool.namespace in namespaces)


def _members(tools: Mapping[str, Tool]) -> dict[str, list[str]]:
    """The tools in namespaces, by the name that they have there."""
    members: dict[str, list[str]] = {}
    for tool in tools.values():
        if tool.namespace:
            members.setdefault(tool.client_name, []).append(tool.name)
    return members


def _declared_name(
    entry: dict[str, Any], place: str, tools: Mapping[str, Tool], members: dict[str, list[str]]
) -> str:
    """Chat nests the name under the tool's type; the other APIs don't."""
    for wrapper in ("function", "custom"):
        if entry.get(wrapper) is not None:
            place = f"{place}.{wrapper}"
            entry = read_object(entry[wrapper], place)
    name = TOOL_SEARCH if entry.get("type") == TOOL_SEARCH else entry.get("name")
    if isinstance(name, str):
        name = flat_name(entry.get("namespace"), name)
        if name in tools:
            return name
        if len(members.get(name, ())) == 1:
            return members[name][0]
        if name in members:
            raise RequestError(f"{place}.name", f"{brief(name)} is in several namespaces")
    raise RequestError(f"{place}.name", f"{brief(name)} is not a declared tool")
