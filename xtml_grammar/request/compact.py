"""The part of a request that shapes its grammar, as JSON text for an engine's process.

It is a small Chat body: the tools that can be called, without their descriptions, the choice, the
answer's format and the thinking budget. The only message it may have is the one to continue.
"""

from __future__ import annotations

from typing import Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CONTENT, Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.request.apis import chat
from xtml_grammar.request.model import Conversation, Request, Tool
from xtml_grammar.request.reader import assemble
from xtml_grammar.request.tools import read_tool_json

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def grammar_json(request: Request) -> str:
    """`read_grammar_json` reads it back. So does `read_request`, once it is decoded."""
    prefill, answer = request.prefill, request.answer
    # A partial message with no text would be continued in its reasoning. For a turn that stands at
    # the start of its answer, thinking off gives the same grammar.
    thinks = request.effort is not None and prefill != (CONTENT, "")
    body: dict[str, Any] = {
        "tools": [_declaration(tool) for tool in request.callable_tools.values()],
        "tool_choice": request.tool_choice,
        "parallel_tool_calls": request.parallel,
        "thinking": {"type": "enabled" if thinks else "disabled"},
    }
    if request.named_tool:
        body["tool_choice"] = {"type": "function", "function": {"name": request.named_tool}}
    if request.thinking_budget is not None:
        body["thinking"]["budget_tokens"] = request.thinking_budget
    if answer and answer.schema:
        spec = {"name": "answer", "schema": msgspec.Raw(answer.schema), "strict": answer.strict}
        body["response_format"] = {"type": "json_schema", "json_schema": spec}
    elif answer:
        body["response_format"] = {"type": "json_object"}
    if prefill:
        body["messages"] = [{"role": "assistant", prefill.field: prefill.text, "partial": True}]
    return jsontext.encode(body).decode()


def read_grammar_json(text: str | bytes, format: Format | None = None) -> Request:
    """Read what `grammar_json` wrote, without decoding the tools' schemas."""
    try:
        raw = _decode_fields(text)
        tools = bytes(raw.pop("tools"))
    except (ValueError, KeyError, RecursionError) as error:
        raise RequestError("request", f"is not what grammar_json writes: {error!r}") from None
    fields = {name: jsontext.thaw(bytes(value), name) for name, value in raw.items()}
    conversation = Conversation(format or default_format())
    conversation.tool_lists[-1] = read_tool_json(tools, "tools")
    chat.read_conversation(fields, conversation)
    return assemble(fields, "chat", conversation)


def _declaration(tool: Tool) -> dict[str, Any]:
    spec: dict[str, Any] = {"name": tool.name}
    if tool.input_format:
        syntax, definition, _ = tool.input_format
        spec["format"] = {"type": "grammar", "syntax": syntax, "definition": definition}
        return {"type": "custom", "custom": spec}
    if tool.parameters:
        spec["parameters"] = msgspec.Raw(tool.parameters)
    if not tool.strict:
        spec["strict"] = False
    return {"type": "function", "function": spec}
