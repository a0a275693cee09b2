"""`read_request`: a body of any API, checked and reduced to one Request.

The reader of the body's API turns its conversation into Chat messages. The other fields have one
reader each, which knows every API's spelling, so a body that mixes two APIs loses nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, SetupError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.request import recognition
from xtml_grammar.request.apis import APIS
from xtml_grammar.request.fields import (
    Fields,
    read_flag,
    read_list,
    read_object,
    read_value,
    too_deep,
)
from xtml_grammar.request.model import (
    LEGACY_CALL,
    Api,
    Conversation,
    Prefill,
    Request,
    ServerTool,
    ToolList,
)
from xtml_grammar.request.parts import joined_text
from xtml_grammar.request.settings import read_settings
from xtml_grammar.request.tool_choice import read_choice
from xtml_grammar.request.tools import all_tools, read_tools, with_server_tools

# In these fields vLLM, SGLang and llama.cpp take a grammar of the client's own for the whole reply.
OWN_GRAMMAR_FIELDS = frozenset(
    ("structured_outputs", "structural_tag", "regex", "ebnf", "grammar", "json_schema")
).union(f"guided_{kind}" for kind in ("json", "regex", "choice", "grammar"))
# With these a client asks a provider to run tools, without listing them in `tools`.
SERVER_FIELDS = {"web_search_options": "web_search", "mcp_servers": "mcp"}
# The fields of Responses that a body of another API may have by mistake, or as columns.
_FOREIGN_FIELDS = frozenset(("input", "instructions", "text", "reasoning"))
# These types can't be an SDK's mark for an omitted field, so they skip the slower check.
_PRESENT_TYPES = frozenset((dict, list, str, bool, int, msgspec.Raw))


def read_request(
    request: Any,
    format: Format | None = None,
    *,
    api: Api | None = None,
    padded: bool = False,
    sample: bool = False,
) -> Request:
    """Check a body, a server's request object, or a bare list of tools.

    `api` is "chat", "responses" or "anthropic". Without it, the body's fields tell. `padded` says
    that the body is a row from Arrow, which has filled the arguments of past calls with nulls.
    A `sample` is a row of a data set: it may be JSON text, and its tool results need no ids.
    """
    if isinstance(request, Request):
        if format not in (None, request.format):
            raise RequestError("request", "was read for another format")
        return request
    if format is not None and not isinstance(format, Format):
        raise SetupError("format", f"must be what load_format returns, not {brief(format)}")
    if api is not None and api not in tuple(APIS):
        raise SetupError("api", f"must be one of {', '.join(APIS)}; not {brief(api)}")
    conversation = Conversation(format or default_format())
    if sample:
        conversation.is_sample = True
        request = read_value(request, "request") if isinstance(request, str) else request
    try:
        return _read(_fields(request), conversation, api, padded)
    except RecursionError:
        raise too_deep("request") from None


def _read(
    fields: dict[str, Any], conversation: Conversation, api: Api | None, padded: bool
) -> Request:
    has_extras = not recognition.KNOWN_FIELDS.issuperset(fields)
    if has_extras or ("messages" not in fields and "input" not in fields):
        recognition.check_is_request(fields)
        _check_extras(fields, conversation)
    tools = _own_tools(fields)
    if has_extras and (asked := _asked_of_server(fields)):
        tools = with_server_tools(tools or read_tools([], "tools"), asked)
    if tools:
        conversation.tool_lists[-1] = tools
    api = api or recognition.detect_api(fields, tools.api if tools else None)
    if api == "responses" or not _FOREIGN_FIELDS.isdisjoint(fields):
        _check_foreign_fields(fields, api, conversation)
    APIS[api].read_conversation(fields, conversation)
    tool_lists = conversation.tool_lists.values()
    if conversation.may_be_padded:
        padded = padded or any(found.is_padded for found in tool_lists)
    if padded or conversation.is_padded:
        conversation = conversation.unpadded(all_tools(tool_lists))
    read = assemble(fields, api, conversation)
    read.format.check_thinking(read.effort is not None)
    return read


def assemble(fields: Fields, api: Api, conversation: Conversation) -> Request:
    """Add the fields that shape the next turn to a conversation that is read."""
    format = conversation.format
    tools = all_tools(conversation.tool_lists.values())
    choice = read_choice(fields, tools, conversation.withdrawn)
    answer, effort, budget = read_settings(fields, conversation)
    prefill = _prefill(fields, conversation, effort is not None)
    return Request(format, api, conversation, tools, *choice, answer, effort, budget, prefill)


def _fields(request: Any) -> dict[str, Any]:
    body = request if type(request) is dict else _body(request)
    fields = {
        name: value
        for name, value in body.items()
        if type(value) in _PRESENT_TYPES or not jsontext.is_absent(value)
    }
    if "result" in fields and "messages" not in fields:
        # The reply to MCP's tools/list.
        result = jsontext.plain(fields["result"])
        if isinstance(result, dict) and "tools" in result:
            return _fields({"tools": result["tools"]})
    if "extra_body" in fields:
        # The SDKs send these as fields of the body.
        extra = read_object(fields.pop("extra_body"), "extra_body")
        return _fields(fields | extra | {"extra_body": None})
    if "messages" in fields:
        fields["messages"] = read_list(fields["messages"], "messages")
    return fields


def _body(request: Any) -> Mapping[str, Any]:
    if isinstance(request, Mapping):
        return request
    if isinstance(request, list | tuple):
        recognition.check_is_tool_list(request)
        return {"tools": request}
    is_described = hasattr(request, "description") and not hasattr(request, "tools")
    if callable(request) or is_described:
        raise RequestError("request", "looks like a single tool; put it in a list")
    if hasattr(request, "model_fields_set"):
        # A server's own defaults, such as tool_choice="none", are not the client's words.
        names = {*request.model_fields_set, *(request.model_extra or ())}
        return {name: getattr(request, name) for name in names}
    reason = f"must be an object or a list of tools, not {brief(request)}"
    if isinstance(request, str | bytes):
        reason += "; read a file or JSON text with the json module first"
    raise RequestError("request", reason)


def _own_tools(fields: Fields) -> ToolList | None:
    tools = read_tools(fields["tools"], "tools") if "tools" in fields else None
    if "functions" not in fields:
        return tools
    functions = read_tools(fields["functions"], "functions", legacy=True)
    if not functions.tools:
        return tools
    if tools and tools.tools:
        raise RequestError("functions", "can't be combined with `tools`")
    return functions


def _asked_of_server(fields: Fields) -> tuple[ServerTool, ...]:
    """Even an empty object of options asks for a web search, but an empty list names no server."""
    kinds = SERVER_FIELDS.items()
    return tuple(ServerTool(name, kind) for name, kind in kinds if fields.get(name, []) != [])


def _check_extras(fields: Fields, conversation: Conversation) -> None:
    """Of the vendors' extras, refuse those that would change the grammar or the prompt."""
    for name in sorted(OWN_GRAMMAR_FIELDS.intersection(fields)):
        if fields[name]:
            reason = "a grammar of its own can't be honoured; use `response_format`"
            raise RequestError(name, reason)
    if fields.get("add_generation_prompt") is False and not fields.get("continue_final_message"):
        conversation.refuse_prompt("add_generation_prompt", "pass generation_prefix=False instead")


def _check_foreign_fields(fields: dict[str, Any], api: Api, conversation: Conversation) -> None:
    """Refuse a conversation, or a part of one, that the API's reader would not look at."""
    for name in ("messages", "system") if api == "responses" else ("input", "instructions"):
        if fields.get(name):
            conversation.refuse_prompt(name, f"is no field of the {api} API, which this body uses")
    if api != "responses":
        # As plain text these are columns of a data set, not the settings of the Responses API.
        for name in ("text", "reasoning"):
            if isinstance(fields.get(name), str):
                del fields[name]


def _prefill(fields: Fields, conversation: Conversation, thinking: bool) -> Prefill | None:
    messages = conversation.messages
    last = messages[-1] if messages else {}
    flag = fields.get("continue_final_message")
    if flag is None and last.get("partial") is None and not conversation.continues_unasked:
        return None
    place = conversation.place(len(messages) - 1)
    asked = read_flag(flag, "continue_final_message", False)
    if read_flag(last.get("partial"), f"{place}.partial", False) or asked:
        conversation.continues_unasked = False
    elif not conversation.continues_unasked:
        return None
    if last.get("role") != "assistant":
        field = "continue_final_message" if asked else f"{place}.partial"
        raise RequestError(field, "only a final assistant message can be continued")
    if last.get(CALLS) or last.get(LEGACY_CALL):
        field = conversation.place(len(messages) - 1, CALLS)
        raise RequestError(field, "a message with calls can't be continued")
    content = joined_text(last, CONTENT, place)
    if thinking and not content:
        return Prefill(REASONING, jsontext.mend(joined_text(last, REASONING, place)))
    return Prefill(CONTENT, jsontext.mend(content))
