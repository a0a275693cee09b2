"""An OpenAI chat request, checked against Moonshot's contract and reduced to what shapes a turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xtml_grammar import jsontext, limits
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT, REASONING, Channel, Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.request.tools import Tool, ToolList, read_flag, read_tools

SCHEMA_FIELD = "response_format.json_schema.schema"
ANY_OBJECT = b'{"type":"object"}'
_ROLES = ("user", "assistant", "tool", "system", "developer")
_IMAGE_PARTS = ("image_url", "image", "input_image")


class Answer(NamedTuple):
    """A JSON response_format. `schema` is None for `json_object`."""

    schema: bytes | None
    strict: bool

    def enforced(self, strict: bool | None) -> bytes:
        """The schema that answers must fit, given an operator's override of `strict`."""
        enforce = self.strict if strict is None else strict
        return self.schema if self.schema and enforce else ANY_OBJECT


class Prefill(NamedTuple):
    """Where a continued message stops: inside the channel for `field`, after `text`."""

    field: str
    text: str


@dataclass(frozen=True, eq=False)
class Request:
    format: Format
    messages: Sequence[Mapping[str, Any]]
    # Each `tools` field by its message's position; -1 is the request's own.
    tool_lists: dict[int, ToolList]
    tools: Mapping[str, Tool]
    # "auto", "none" or "required"; a named function is "required" with `named_tool`.
    tool_choice: str
    named_tool: str | None
    parallel: bool
    answer: Answer | None
    # None with thinking off.
    effort: str | None
    prefill: Prefill | None
    # The most tokens of reasoning that the request itself allows.
    thinking_budget: int | None = None

    @property
    def allowed_tools(self) -> tuple[str, ...] | None:
        """The names that `tool_choice` narrows the calls to, or None for all that are declared."""
        if self.tool_choice == "none":
            return ()
        return (self.named_tool,) if self.named_tool else None

    @property
    def callable_tools(self) -> Mapping[str, Tool]:
        names = self.allowed_tools
        return self.tools if names is None else {name: self.tools[name] for name in names}

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels left to generate; the prompt has opened the first."""
        channels = self.format.turn_channels(self.effort is not None)
        if self.prefill:
            return channels[channels.index(self.format.channel(self.prefill.field)) :]
        return channels


def read_request(request: Any, format: Format | None = None) -> Request:
    """Check a dict, a server's request object, or a bare list of tools."""
    if isinstance(request, Request):
        if format not in (None, request.format):
            raise RequestError("request", "was read for another format")
        return request
    format = format or default_format()
    fields = _fields(request)
    messages, tool_lists = _messages(fields.get("messages"))
    if fields.get("tools") is not None:
        tool_lists = {-1: read_tools(fields["tools"], "tools")} | tool_lists
    tools = _all_tools(list(tool_lists.values()))
    tool_choice, named_tool = _tool_choice(jsontext.plain(fields.get("tool_choice")), tools)
    parallel = read_flag(fields.get("parallel_tool_calls"), "parallel_tool_calls", True)
    answer = _answer(fields.get("response_format"))
    effort = _effort(fields, format)
    prefill = _prefill(fields, messages, effort is not None)
    return Request(
        format,
        messages,
        tool_lists,
        tools,
        tool_choice,
        named_tool,
        parallel,
        answer,
        effort,
        prefill,
    )


def _fields(request: Any) -> Mapping[str, Any]:
    if isinstance(request, list | tuple):
        return {"tools": request}
    if isinstance(request, Mapping):
        is_mcp_reply = "messages" not in request and isinstance(request.get("result"), Mapping)
        return request["result"] if is_mcp_reply else request
    if hasattr(request, "model_fields_set"):
        # A server's own defaults, such as tool_choice="none", are not the client's words.
        names = {*request.model_fields_set, *(request.model_extra or ())}
        return {name: getattr(request, name) for name in names}
    raise RequestError("request", f"must be an object or a list of tools, not {brief(request)}")


def _messages(messages: Any) -> tuple[list[Mapping[str, Any]], dict[int, ToolList]]:
    if not isinstance(messages, list | tuple | None):
        raise RequestError("messages", "must be a list")
    checked = list(messages or ())
    tool_lists = {}
    for position, message in enumerate(checked):
        if type(message) is not dict:
            message = checked[position] = read_object(message, f"messages[{position}]")
        role = message.get("role")
        if role not in _ROLES:
            raise RequestError(f"messages[{position}].role", f"{brief(role)} is not a known role")
        if role == "tool" and message.get("tool_call_id") is None:
            raise RequestError(f"messages[{position}].tool_call_id", "a tool message needs one")
        if "tools" in message and message["tools"] is not None:
            field = f"messages[{position}].tools"
            if role not in ("system", "developer"):
                raise RequestError(field, "only a system message can declare tools")
            if message.get("content") and message["tools"]:
                raise RequestError(field, "a message that declares tools must have no content")
            tool_lists[position] = read_tools(message["tools"], field, late=True)
    return checked, tool_lists


def read_object(value: Any, field: str) -> dict[str, Any]:
    value = jsontext.plain(value)
    if not isinstance(value, dict):
        raise RequestError(field, f"must be an object, not {brief(value)}")
    return value


def _all_tools(tool_lists: list[ToolList]) -> Mapping[str, Tool]:
    if len(tool_lists) == 1:
        return tool_lists[0].tools
    tools: dict[str, Tool] = {}
    for tool_list in tool_lists:
        for position, (name, tool) in enumerate(tool_list.tools.items()):
            if name in tools:
                field = f"{tool_list.field}[{position}].function.name"
                raise RequestError(field, f"the tool {brief(name)} is declared twice")
            tools[name] = tool
    if len(tools) > limits.MAX_TOOLS:
        raise RequestError("tools", f"is over the limit of {limits.MAX_TOOLS:,} tools")
    return tools


def _tool_choice(choice: Any, tools: Mapping[str, Tool]) -> tuple[str, str | None]:
    if choice in (None, "auto", "none"):
        return choice or "auto", None
    if choice == "required":
        if not tools:
            raise RequestError("tool_choice", '"required" needs at least one tool')
        return "required", None
    if isinstance(choice, dict) and choice.get("type") == "function":
        name = read_object(choice.get("function", choice), "tool_choice.function").get("name")
        if not isinstance(name, str) or name not in tools:
            raise RequestError("tool_choice.function.name", f"{brief(name)} is not a declared tool")
        return "required", name
    expected = '"auto", "none", "required" or a named function'
    raise RequestError("tool_choice", f"must be {expected}, not {brief(choice)}")


def _answer(response_format: Any) -> Answer | None:
    if response_format is None:
        return None
    if callable(response_format):
        from xtml_grammar.request import python_types

        response_format = python_types.response_format(response_format, "response_format")
    response_format = read_object(response_format, "response_format")
    kind = response_format.get("type")
    if kind in ("text", "json_object"):
        return Answer(None, True) if kind == "json_object" else None
    if kind != "json_schema":
        expected = '"text", "json_object" or "json_schema"'
        raise RequestError("response_format.type", f"must be {expected}, not {brief(kind)}")
    field = "response_format.json_schema"
    spec = read_object(response_format.get("json_schema"), field)
    if not isinstance(spec.get("name"), str) or not spec["name"]:
        raise RequestError(f"{field}.name", "must be a non-empty string")
    schema = jsontext.freeze(read_object(spec.get("schema"), SCHEMA_FIELD), SCHEMA_FIELD)
    return Answer(schema, read_flag(spec.get("strict"), f"{field}.strict", True))


def _effort(fields: Mapping[str, Any], format: Format) -> str | None:
    thinking, kwargs = (
        {} if fields.get(name) is None else read_object(fields[name], name)
        for name in ("thinking", "chat_template_kwargs")
    )
    if thinking.get("type") not in (None, "enabled", "disabled"):
        reason = f'must be "enabled" or "disabled", not {brief(thinking["type"])}'
        raise RequestError("thinking.type", reason)
    enabled = read_flag(kwargs.get("thinking"), "chat_template_kwargs.thinking", True)
    if thinking.get("type"):
        enabled = thinking["type"] == "enabled"
    field, effort = "thinking.effort", thinking.get("effort")
    if effort is None:
        field, effort = "chat_template_kwargs.thinking_effort", kwargs.get("thinking_effort")
    if effort is None:
        field, effort = "reasoning_effort", fields.get("reasoning_effort")
    efforts = format.profile.efforts
    if effort not in (None, "none", *efforts):
        raise RequestError(field, f"must be one of none, {', '.join(efforts)}; not {brief(effort)}")
    if not enabled or effort == "none":
        return None
    if thinking.get("keep") not in (None, "all"):
        raise RequestError("thinking.keep", f'must be "all", not {brief(thinking["keep"])}')
    return efforts[effort] if effort else format.profile.default_effort


def _prefill(
    fields: Mapping[str, Any], messages: list[Mapping[str, Any]], thinking: bool
) -> Prefill | None:
    last = messages[-1] if messages else {}
    if last.get("partial") is None and not fields.get("continue_final_message"):
        return None
    place = f"messages[{len(messages) - 1}]"
    asked = read_flag(fields.get("continue_final_message"), "continue_final_message", False)
    if not (read_flag(last.get("partial"), f"{place}.partial", False) or asked):
        return None
    if last.get("role") != "assistant":
        field = "continue_final_message" if asked else f"{place}.partial"
        raise RequestError(field, "only a final assistant message can be continued")
    if last.get("tool_calls"):
        raise RequestError(f"{place}.tool_calls", "a message with calls can't be continued")
    content = "".join(part or "" for part in content_parts(last, CONTENT, place))
    if thinking and not content:
        return Prefill(REASONING, "".join(p or "" for p in content_parts(last, REASONING, place)))
    return Prefill(CONTENT, content)


def content_parts(message: Mapping[str, Any], field: str, place: str) -> list[str | None]:
    """The text of each part of a message's field; None stands for an image."""
    content = message.get(field)
    if field == REASONING and not content:
        content = message.get("reasoning")
    if content is None or isinstance(content, str):
        return [content] if content else []
    if not isinstance(content, list | tuple):
        raise RequestError(f"{place}.{field}", "must be a string or a list of parts")
    parts: list[str | None] = []
    for position, entry in enumerate(content):
        where = f"{place}.{field}[{position}]"
        part = read_object(entry, where)
        kind = part.get("type")
        if kind in _IMAGE_PARTS:
            parts.append(None)
        elif kind in ("text", "refusal") and isinstance(part.get(kind), str):
            parts.append(part[kind])
        else:
            raise RequestError(where, f"is no text or image part (its type is {brief(kind)})")
    return parts
