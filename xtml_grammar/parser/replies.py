"""Reads a provider's reply, in any of the three APIs, as choices in Chat Completions' form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request import anthropic, read_object, responses

_PLACE = "output"
_MESSAGE_FIELDS = frozenset({"role", CONTENT, REASONING, "reasoning", CALLS, "function_call"})
_BLOCKS_OF_BOTH_APIS = ("text", "refusal", "output_text")
_FINISH_REASONS = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys((CALLS, "function_call", "tool_use"), CALLS),
    # Whatever else ends a turn from outside cuts it, as a token limit does.
    **dict.fromkeys(("length", "content_filter", "abort", "error", "repetition"), "length"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn"), "length"),
    **dict.fromkeys(("refusal", "schema_enforcement_failed"), "length"),
}


class Choice(NamedTuple):
    # A message, or the raw text of the Completions API.
    message: dict[str, Any] | str
    # "stop", "tool_calls", "length", or None where the reply does not say.
    finish_reason: str | None
    # The ids of the calls that the reply shows to be cut.
    unfinished: tuple[Any, ...] = ()


def is_reply(output: Any) -> bool:
    """Whether this is an object, or a list of items or blocks, rather than text or ids."""
    if type(output) is str:
        return False
    first = output[0] if isinstance(output, list | tuple) and output else output
    return isinstance(first, Mapping) or hasattr(first, "model_dump")


def read_choices(output: Any) -> Iterator[Choice]:
    """Takes a whole reply, a choice, a message, a list of output items or a list of blocks."""
    if isinstance(output, list | tuple):
        output = _reply_around([read_object(e, f"{_PLACE}[{n}]") for n, e in enumerate(output)])
    reply = read_object(output, _PLACE)
    if "choices" in reply:
        choices = reply["choices"]
        if not isinstance(choices, list | tuple) or not choices:
            raise RequestError(f"{_PLACE}.choices", f"must hold a choice, not {brief(choices)}")
        for number, choice in enumerate(choices):
            place = f"{_PLACE}.choices[{number}]"
            yield _chat_choice(read_object(choice, place), place)
    elif isinstance(reply.get("output"), list | tuple):
        yield _responses_choice(reply)
    elif (reply.get("type") == "message" and "status" in reply) or "call_id" in reply:
        yield _responses_choice({"output": [reply]})
    elif reply.get("type") == "tool_use":
        yield _anthropic_choice({CONTENT: [reply]})
    elif _is_anthropic(reply):
        yield _anthropic_choice(reply)
    else:
        yield _chat_choice(reply, _PLACE)


def _reply_around(entries: list[dict[str, Any]]) -> dict[str, Any]:
    if "finish_reason" in entries[0]:
        return {"choices": entries}
    kinds = [str(entry.get("type", "message")) for entry in entries]
    if any(kind in ("message", "reasoning") or kind.endswith("_call") for kind in kinds):
        if len(entries) == 1 and "type" not in entries[0]:
            return entries[0]
        return {"output": entries}
    return {"role": "assistant", CONTENT: entries}


def _finish_reason(reason: Any) -> str | None:
    return _FINISH_REASONS.get(reason) if isinstance(reason, str) else None


def _chat_choice(choice: dict[str, Any], place: str) -> Choice:
    finish_reason = _finish_reason(choice.get("finish_reason"))
    if "message" not in choice and isinstance(choice.get("text"), str):
        return Choice(choice["text"], finish_reason)
    message = read_object(choice.get("message", choice), f"{place}.message")
    if _MESSAGE_FIELDS.isdisjoint(message):
        if "delta" in choice:
            raise RequestError(place, "is a chunk of a stream; join the chunks into a message")
        if choice.get("error"):
            raise RequestError(place, f"is an error and no reply: {brief(choice['error'])}")
        expected = "a reply of Chat Completions, Responses or Anthropic's Messages"
        raise RequestError(place, f"must be {expected}, not {brief(choice)}")
    if message.get("role") not in (None, "assistant"):
        raise RequestError(place, f"has the role {brief(message['role'])}, not 'assistant'")
    return Choice(message, finish_reason)


def _responses_choice(reply: dict[str, Any]) -> Choice:
    place = f"{_PLACE}.output"
    items = [read_object(item, f"{place}[{n}]") for n, item in enumerate(reply["output"])]
    unfinished = [item for item in items if item.get("status") in ("incomplete", "in_progress")]
    is_cut = bool(unfinished) or reply.get("status") not in (None, "completed")
    return Choice(
        responses.assistant_message(items, place),
        "length" if is_cut else None,
        tuple(item["call_id"] for item in unfinished if "call_id" in item),
    )


def _is_anthropic(reply: dict[str, Any]) -> bool:
    blocks = reply.get(CONTENT)
    if not isinstance(blocks, list | tuple) or reply.get(CALLS) or reply.get(REASONING):
        return False
    return "stop_reason" in reply or any(
        read_object(block, f"{_PLACE}.content[{n}]").get("type") not in _BLOCKS_OF_BOTH_APIS
        for n, block in enumerate(blocks)
    )


def _anthropic_choice(reply: dict[str, Any]) -> Choice:
    place = f"{_PLACE}.content"
    blocks = [read_object(block, f"{place}[{n}]") for n, block in enumerate(reply[CONTENT])]
    finish_reason = _finish_reason(reply.get("stop_reason"))
    # A block's input is an object even where it was cut, so only its place shows that it was.
    cut = blocks[-1:] if finish_reason == "length" else []
    unfinished = tuple(block.get("id") for block in cut if block.get("type") == "tool_use")
    return Choice(anthropic.assistant_message(blocks, place), finish_reason, unfinished)
