"""OpenAI's Chat Completions API, with what Moonshot, vLLM, SGLang and routers add to it.

Its messages are the form into which the other APIs are read. An agent sends hundreds of them with
each request, so one pass checks what decides the grammar, and the renderer checks the rest.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT
from xtml_grammar.request import python_types
from xtml_grammar.request.apis.base import (
    FINISH_REASONS,
    OUTPUT,
    FieldTable,
    Json,
    Refusal,
    ReplyChoice,
    Usage,
    WrittenTurn,
    check_no_error,
    new_id,
)
from xtml_grammar.request.calls import PastCall, arguments_text, chat_call, custom_input
from xtml_grammar.request.fields import Fields, read_list, read_object, read_objects
from xtml_grammar.request.model import INPUT, LEGACY_CALL, Conversation, Request
from xtml_grammar.request.parts import REASONING_FIELDS, chat_parts
from xtml_grammar.request.tools import read_message_tools

_FOR_A_TEMPLATE = "is for a chat template, and can't be honoured"
_NOT_READ_THERE = Refusal("is not read there; it belongs to the request itself")

FIELDS = FieldTable(
    switches=(
        "chat_template_kwargs.thinking",
        "chat_template_kwargs.enable_thinking",
        "reasoning.enabled",
        "enable_thinking",
    ),
    efforts=(
        "thinking.effort",
        "chat_template_kwargs.thinking_effort",
        "chat_template_kwargs.reasoning_effort",
        "reasoning_effort",
    ),
    budgets=("thinking_token_budget", "reasoning.max_tokens"),
    answer_formats=("response_format",),
    refusals={
        "modalities": Refusal("the model writes only text", ([], ["text"])),
        "audio.voice": Refusal("the model writes only text"),
        "chat_template": Refusal(_FOR_A_TEMPLATE, ("",)),
        "documents": Refusal(_FOR_A_TEMPLATE, ([],)),
        "chat_template_kwargs.tools": _NOT_READ_THERE,
        "chat_template_kwargs.tool_choice": _NOT_READ_THERE,
        "chat_template_kwargs.response_format": _NOT_READ_THERE,
        "chat_template_kwargs.response_schema": _NOT_READ_THERE,
        "chat_template_kwargs.image_prompts": _NOT_READ_THERE,
    },
    honoured={
        "": "messages tools tool_choice parallel_tool_calls functions function_call",
        "messages": "role content name refusal tool_calls function_call tool_call_id",
        "content": "<text> text <refusal> refusal <image_url> image_url",
        "image_url": "url",
        "tool_calls": "id <function> function <custom> custom",
        "tools": "<function> function <custom> custom",
        "functions": "name description parameters",
        "function": "name description parameters strict arguments",
        "function_call": "name arguments",
        "custom": "name description format input",
        "format": "<text> <grammar> grammar",
        "grammar": "syntax definition",
        "tool_choice": "<function> function <custom> custom <allowed_tools> allowed_tools",
        "allowed_tools": "mode tools",
        "response_format": "<text> <json_object> <json_schema> json_schema",
        "json_schema": "name schema strict",
    },
    refused={"": "audio", "messages": "audio", "content": "<input_audio> <file>"},
    without_effect={
        "": "model max_tokens max_completion_tokens n stop seed temperature top_p logit_bias"
        " frequency_penalty presence_penalty logprobs top_logprobs prediction verbosity stream"
        " stream_options store metadata user safety_identifier moderation service_tier"
        " prompt_cache_key prompt_cache_options prompt_cache_retention",
        "content": "prompt_cache_breakpoint",
        "image_url": "detail",
        "json_schema": "description",
    },
)

# Requests

_SPEAKERS = ("assistant", "user", "system", "developer")


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    messages = conversation.messages
    # Data sets keep the system prompt in a column of its own.
    if "system" in fields and (parts := chat_parts(fields["system"], "system", conversation)):
        messages.append({"role": "system", "content": parts})
        conversation.places[0] = "system"
    first = conversation.offset = len(messages)
    # A definition may add roles of its own.
    roles = (*_SPEAKERS, *conversation.format.roles)
    messages += fields.get("messages", ())
    for position in _unusual(messages, roles):
        place = f"messages[{position - first}]"
        message = _checked(messages[position], place, roles, conversation.is_sample)
        messages[position] = message
        if message.get("tools") is not None:
            found = read_message_tools(message["tools"], f"{place}.tools")
            if found.tools and message.get("content"):
                reason = "a message that declares tools must have no content"
                raise RequestError(f"{place}.tools", reason)
            conversation.tool_lists[position] = found
    # Arrow gives even a user's message a null `tool_calls`. So does `model_dump()`: it is no proof.
    opening = messages[first] if len(messages) > first else {}
    conversation.may_be_padded = opening.get(CALLS, ()) is None and opening["role"] != "assistant"


def _unusual(messages: Sequence[Any], roles: tuple[str, ...]) -> Sequence[int]:
    """The positions of the messages that may need a change, declare tools or have a fault."""
    try:
        return [
            position
            for position, message in enumerate(messages)
            if type(message) is not dict
            or "tools" in message
            or (
                message["tool_call_id"] is None
                if (role := message["role"]) == "tool"
                else role not in roles
            )
        ]
    except KeyError:
        return range(len(messages))


def _checked(entry: Any, place: str, roles: tuple[str, ...], is_sample: bool) -> Json:
    message = python_types.message(entry, place)
    role = message.get("role")
    if role == "function" and not message.get("name"):
        raise RequestError(f"{place}.role", "the role `function` needs the function's `name`")
    if role == "function" or (role == "tool" and message.get("tool_call_id") is None):
        if role == "tool" and not is_sample:
            raise RequestError(f"{place}.tool_call_id", "a tool message needs one")
        # A blank id matches no call, so the result goes by its own name or by its position.
        message = message | {"role": "tool", "tool_call_id": ""}
    elif not role:
        raise RequestError(f"{place}.role", f"is missing, among {brief(list(message))}")
    elif role != "tool" and role not in roles:
        raise RequestError(f"{place}.role", f"{brief(role)} is not a known role")
    if message.get("tools") is not None and role not in ("system", "developer"):
        raise RequestError(f"{place}.tools", "only a system message can declare tools")
    return message


# Reading replies and streams

# The fields in which a model's output stands.
_OUTPUT_FIELDS = frozenset((CONTENT, "refusal", CALLS, LEGACY_CALL, *REASONING_FIELDS))
# A stream may repeat these in every chunk. Its other strings come in pieces.
_WHOLE_FIELDS = ("role", "id", "type", "name", "finish_reason")


def is_reply(output: Json) -> bool:
    """A whole reply, one of its choices, or a message."""
    if "choices" in output or "message" in output or not _OUTPUT_FIELDS.isdisjoint(output):
        return True
    return isinstance(output.get("text"), str) or output == {"role": "assistant"}


def read_reply(reply: Json) -> Iterator[ReplyChoice]:
    if "choices" not in reply:
        yield _read_choice(reply, OUTPUT)
    elif not (choices := read_list(reply["choices"], f"{OUTPUT}.choices")):
        raise RequestError(f"{OUTPUT}.choices", "must hold a choice")
    else:
        for number, choice in enumerate(choices):
            place = f"{OUTPUT}.choices[{number}]"
            yield _read_choice(read_object(choice, place), place)


def _read_choice(choice: Json, place: str) -> ReplyChoice:
    reason = choice.get("finish_reason")
    if choice.get("error") or reason == "error":
        check_no_error(choice.get("error") or "its finish reason says so", place)
    reason = FINISH_REASONS.get(reason) if isinstance(reason, str) else None
    if "message" not in choice and isinstance(choice.get("text"), str):
        return ReplyChoice(choice["text"], reason)
    message = read_object(choice.get("message", choice), f"{place}.message")
    if message.get("role") not in (None, "assistant"):
        raise RequestError(place, f"has the role {brief(message['role'])}, not 'assistant'")
    if _OUTPUT_FIELDS.isdisjoint(message) and message != {"role": "assistant"}:
        raise RequestError(place, f"must hold an assistant's message, not {brief(message)}")
    calls, legacy = read_list(message.get(CALLS), f"{place}.{CALLS}"), message.get(LEGACY_CALL)
    has_ids, objects = False, set()
    for position, call in enumerate(calls or ([{"function": legacy}] if legacy else ())):
        call = call if type(call) is dict else read_object(call, f"{place}.{CALLS}[{position}]")
        has_ids |= "id" in call
        function = call.get("function")
        if isinstance(function, dict) and isinstance(function.get("arguments"), dict):
            objects.add(position)
    # In a message as transformers writes it, a call has no id, and an object as its arguments.
    if not has_ids and "finish_reason" not in choice:
        return ReplyChoice(message, reason, (), False)
    return ReplyChoice(message, reason, (), bool(calls), objects)


def is_chunk(output: Json) -> bool:
    choices = output.get("choices")
    first = choices[0] if choices and isinstance(choices, list) else None
    if isinstance(first, dict):
        return "delta" in first and not first.get("message")
    return output.get("object") == "chat.completion.chunk"


def join_chunks(chunks: list[Json]) -> Json:
    """As OpenAI's SDK joins them, so the verdict is on what a client would see."""
    choices = [
        choice
        for number, chunk in enumerate(chunks)
        for choice, _ in read_objects(chunk.get("choices"), f"{OUTPUT}[{number}].choices")
    ]
    joined = [_joined(pieces) for pieces in _by_index(choices)]
    for choice in joined:
        choice.setdefault("finish_reason", "length")
        if "delta" in choice:
            delta = read_object(choice.pop("delta"), f"{OUTPUT}.delta")
            choice["message"] = {CONTENT: None} | delta
    return {"choices": joined}


def _by_index(entries: list[Json]) -> list[list[Json]]:
    """Some providers leave out a call's index. Each id then begins a new call."""
    groups: dict[int, list[Json]] = defaultdict(list)
    index = 0
    for entry in entries:
        if type(entry.get("index")) is int:
            index = entry["index"]
        elif entry.get("id"):
            index += 1
        groups[index].append(entry)
    return [groups[index] for index in sorted(groups)]


def _joined(pieces: list[Json]) -> Json:
    fields: Json = defaultdict(list)
    for piece in pieces:
        for name, value in piece.items():
            if value is not None:
                fields[name].append(value)
    return {name: _joined_field(name, values) for name, values in fields.items()}


def _joined_field(name: str, values: list[Any]) -> Any:
    if name == CALLS:
        calls = [call for value in values for call, _ in read_objects(value, f"{OUTPUT}.{CALLS}")]
        return [_joined(pieces) for pieces in _by_index(calls)]
    given = [value for value in values if value != ""] or values
    kinds = set(map(type, given))
    if name in _WHOLE_FIELDS:
        return given[-1]
    if kinds == {str}:
        return jsontext.mend("".join(given))
    if kinds == {dict}:
        return _joined(given) if len(given) > 1 else given[0]
    if kinds <= {str, list}:
        return [part for value in given for part in (value if type(value) is list else [value])]
    return given[-1]


# Writing replies and streams


def write_call(request: Request, call: PastCall) -> Json:
    if request.kind_of(call.name) == "custom":
        custom = {"name": call.name, INPUT: custom_input(call)}
        return {"id": call.id, "type": "custom", "custom": custom}
    return chat_call(call.id, call.name, arguments_text(call))


def write_message(request: Request, turn: WrittenTurn) -> Json:
    message = {field: value for field, value in turn.message.items() if field != CALLS}
    calls = [write_call(request, call) for call in turn.calls]
    if len(calls) == 1 and request.kind_of(turn.calls[0].name) == "legacy":
        return message | {LEGACY_CALL: calls[0]["function"]}
    return message | {CALLS: calls} if calls else message


def write_reply(request: Request, turn: WrittenTurn, model: str, usage: Usage) -> Json:
    message = write_message(request, turn)
    return write_head(model, "chat.completion") | {
        "choices": [{"index": 0, "message": message, "finish_reason": turn.finish_reason}],
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
        },
    }


def write_head(model: str, kind: str = "chat.completion.chunk") -> Json:
    """The fields that all the chunks of one stream share."""
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def write_chunk(head: Json, delta: Json, finish_reason: str | None = None) -> Json:
    return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def write_chunks(reply: Json) -> Iterator[Json]:
    head, (choice,) = write_head(reply["model"]) | {"id": reply["id"]}, reply["choices"]
    delta = dict(choice["message"])
    if CALLS in delta:
        delta[CALLS] = [call | {"index": index} for index, call in enumerate(delta[CALLS])]
    yield write_chunk(head, delta)
    yield write_chunk(head, {}, choice["finish_reason"]) | {"usage": reply["usage"]}


def write_error(message: str, status: int, field: str | None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": field, "code": None}}
