"""Writes a parsed turn in the form that the request's API and its tools' declarations call for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request.calls import PastCall, past_calls, read_call
from xtml_grammar.request.fields import read_object
from xtml_grammar.request.model import INPUT, Request, Tool
from xtml_grammar.request.parts import joined_text, text_part
from xtml_grammar.request.reader import read_request


def client_message(request: Any, message: Any) -> dict[str, Any]:
    """A Chat assistant message, such as a turn's `message`, as the request's client expects it.

    That is a Chat message, an Anthropic message, or `{"output": items}` for the Responses API.
    """
    checked, message = read_request(request), read_object(message, "message")
    parsed = past_calls(message, "message")
    calls = [_client_call(checked, call) for call in parsed]
    if checked.api == "chat":
        reply = {field: value for field, value in message.items() if field != CALLS}
        if len(calls) == 1 and _tool(checked, parsed[0]).kind == "legacy":
            return reply | {"function_call": calls[0]["function"]}
        return reply | {CALLS: calls} if calls else reply
    reasoning, answer = (joined_text(message, field, "message") for field in (REASONING, CONTENT))
    if checked.api == "anthropic":
        thought = (
            [{"type": "thinking", "thinking": reasoning, "signature": ""}] if reasoning else []
        )
        said = [text_part(answer)] if answer else []
        return {"role": "assistant", CONTENT: [*thought, *said, *calls]}
    items = []
    if reasoning:
        content = [{"type": "reasoning_text", "text": reasoning}]
        items.append(_item("reasoning", "rs", summary=[], content=content))
    if answer or not calls:
        text = [{"type": "output_text", "text": answer, "annotations": []}]
        items.append(_item("message", "msg", role="assistant", status="completed", content=text))
    return {"output": items + calls}


def client_call(request: Request, call: Mapping[str, Any]) -> dict[str, Any]:
    """One Chat function call as a Chat call, a Responses item or an Anthropic block."""
    return _client_call(request, read_call(read_object(call, "call"), "call"))


def _client_call(request: Request, call: PastCall) -> dict[str, Any]:
    tool, arguments = _tool(request, call), call.arguments
    if request.api == "anthropic":
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": _members(call)}
    text = arguments if isinstance(arguments, str) else jsontext.spaced(arguments)
    if tool.kind == "custom":
        # A call without its one argument keeps what the model wrote.
        written = _members(call).get(INPUT)
        kind, body = "custom", {INPUT: written if isinstance(written, str) else text}
    else:
        kind, body = "function", {"arguments": text}
    if request.api == "chat":
        return {"id": call.id, "type": kind, kind: {"name": call.name, **body}}
    if tool.kind == "tool_search":
        search = {"execution": "client", "status": "completed", "arguments": _members(call)}
        return _item("tool_search_call", "tsc", call_id=call.id, **search)
    body |= {"name": tool.client_name} | ({"namespace": tool.namespace} if tool.namespace else {})
    if kind == "custom":
        return _item("custom_tool_call", "ctc", call_id=call.id, **body)
    return _item("function_call", "fc", call_id=call.id, **body)


def _tool(request: Request, call: PastCall) -> Tool:
    """A model may call a tool that nobody declared. That call goes back as a function's."""
    return request.tools.get(call.name) or Tool(call.name, None, False, "")


def _members(call: PastCall) -> dict[str, Any]:
    return read_object(call.arguments or {}, call.place)


def _item(kind: str, id_prefix: str, **fields: Any) -> dict[str, Any]:
    return {"type": kind, "id": f"{id_prefix}_{os.urandom(12).hex()}", **fields}
