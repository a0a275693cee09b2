"""A finished turn as the body, or the events, that a client of each API expects."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from xtml_grammar.parser import Turn
from xtml_grammar.request import Request, client_message

Json = dict[str, Any]

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# For each kind of Anthropic block: the field that streams, its delta's type and its delta's field.
_BLOCK_DELTAS = {
    "thinking": ("thinking", "thinking_delta", "thinking"),
    "text": ("text", "text_delta", "text"),
    "tool_use": ("input", "input_json_delta", "partial_json"),
}
# For each kind of Responses call: the field that streams, and the name of its events.
_CALL_DELTAS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


def reply_body(
    request: Request, turn: Turn, *, model: str, prompt_tokens: int, output_tokens: int
) -> Json:
    """The whole reply in the request's API."""
    message, reason = client_message(request, turn.message), turn.finish_reason
    name, now, total = uuid.uuid4().hex, int(time.time()), prompt_tokens + output_tokens
    if request.api == "chat":
        return {
            "id": f"chatcmpl-{name}",
            "object": "chat.completion",
            "created": now,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": output_tokens,
                "total_tokens": total,
            },
        }
    usage = {"input_tokens": prompt_tokens, "output_tokens": output_tokens}
    if request.api == "anthropic":
        ending = {"stop_reason": _STOP_REASONS[reason], "stop_sequence": None, "usage": usage}
        return {"id": f"msg_{name}", "type": "message", "model": model, **message, **ending}
    return message | {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": now,
        "model": model,
        "status": "incomplete" if reason == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reason == "length" else None,
        "usage": usage | {"total_tokens": total},
    }


def reply_events(body: Json) -> Iterator[Json]:
    """The stream of a finished Responses or Anthropic reply, with one delta for each part."""
    if body.get("object") != "response":
        return _anthropic_events(body)
    return (event | {"sequence_number": n} for n, event in enumerate(_responses_events(body)))


def _anthropic_events(body: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        field, kind, delta_field = _BLOCK_DELTAS[block["type"]]
        value = block[field]
        empty = block | {field: type(value)()}
        delta = {"type": kind, delta_field: value if isinstance(value, str) else json.dumps(value)}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
    yield {"type": "message_stop"}


def _responses_events(body: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    for index, item in enumerate(body["output"]):
        added = {"type": "response.output_item.added", "output_index": index}
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] in _CALL_DELTAS:
            field, name = _CALL_DELTAS[item["type"]]
            yield added | {"item": item | {field: ""}}
            yield {"type": f"response.{name}.delta", **place, "delta": item[field]}
            yield {"type": f"response.{name}.done", **place, field: item[field]}
        else:
            yield added | {"item": item | {"content": []} if "content" in item else item}
            for position, part in enumerate(item.get("content", ())):
                yield from _text_events(part, place | {"content_index": position})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _text_events(part: Json, place: Json) -> Iterator[Json]:
    yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
    yield {"type": f"response.{part['type']}.delta", **place, "delta": part["text"], "logprobs": []}
    yield {"type": f"response.{part['type']}.done", **place, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": part}
