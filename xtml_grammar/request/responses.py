"""The conversation of a Responses request, as Chat messages.

The API lists an assistant's turn as separate items. For example, `reasoning`, `message` and two
`function_call` items become one assistant message with two calls.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request.calls import chat_call
from xtml_grammar.request.fields import Fields, read_name, read_objects, read_text
from xtml_grammar.request.model import INPUT, TOOL_SEARCH, Conversation, flat_name
from xtml_grammar.request.parts import chat_parts, joined_text
from xtml_grammar.request.tools import declare_later, read_tools

_STORED_FIELDS = ("previous_response_id", "conversation", "prompt")
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
# What a reply reports of the tools that its server ran.
_SERVER_ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
    "tool_search_call",
    "tool_search_output",
    "compaction",
)


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    for field in _STORED_FIELDS:
        if field in fields:
            reason = "names what a server has stored; send the whole conversation in `input`"
            conversation.refuse_prompt(field, reason)
    if fields.get("instructions"):
        instructions = read_text(fields["instructions"], "instructions")
        conversation.messages.append({"role": "system", CONTENT: instructions})
    items = fields.get("input")
    if isinstance(items, str):
        conversation.messages.append({"role": "user", CONTENT: items})
    else:
        _Items(conversation).read(items)


def assistant_message(items: Any, place: str) -> dict[str, Any]:
    """The `output` of a reply as one Chat message, without what its server ran or encrypted."""
    message = _new_turn()
    for item, where in read_objects(items, place):
        kind = _kind(item)
        if _is_assistant_item(item, kind):
            _add_to_turn(message, item, kind, where, None)
        elif kind not in _SERVER_ITEMS:
            raise RequestError(where, f"an item of type {brief(kind)} is no part of a turn")
    return message


class _Items:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.known = {name for found in conversation.tool_lists.values() for name in found.tools}
        # The assistant message that the next item may belong to.
        self.turn: dict[str, Any] | None = None
        # Tools that a search found. They wait for the end of a run of results, which stays whole.
        self.loaded: list[tuple[Any, str]] = []

    def read(self, items: Any) -> None:
        item: dict[str, Any] = {}
        for item, place in read_objects(items, "input"):
            kind = _kind(item)
            if kind in _RESULTS and item.get("execution") != "server":
                self.turn = None
                self.result(item, place)
                continue
            self.declare_loaded()
            if _is_assistant_item(item, kind):
                self.assistant_item(item, kind, place)
            else:
                self.turn = None
                self.other_item(item, kind, place)
        self.declare_loaded()
        if self.turn and item.get("status") in ("in_progress", "incomplete"):
            self.conversation.continues_unasked = not self.turn[CALLS]

    def assistant_item(self, item: dict[str, Any], kind: Any, place: str) -> None:
        # An answer ends a turn, unless it has calls: their results must follow one message.
        turn = self.turn
        if turn is None or (turn[CONTENT] and not turn[CALLS] and kind not in _CALLS):
            turn = self.turn = _new_turn()
            self.conversation.messages.append(turn)
        _add_to_turn(turn, item, kind, place, self.conversation)
        if item.get("weight") is not None:
            turn["weight"] = item["weight"]

    def result(self, item: dict[str, Any], place: str) -> None:
        content: Any
        if item["type"] == "tool_search_output":
            self.loaded.append((item.get("tools"), f"{place}.tools"))
            content = "\n".join(read_tools(*self.loaded[-1]).tools)
        else:
            content = chat_parts(item.get("output"), f"{place}.output", self.conversation)
        message = {"role": "tool", "tool_call_id": item.get("call_id") or "", CONTENT: content}
        if item.get("name"):
            message["name"] = _called_name(item, place)
        self.conversation.messages.append(message)

    def declare_loaded(self) -> None:
        for tools, field in self.loaded:
            declare_later(self.conversation, tools, field, self.known)
        self.loaded.clear()

    def other_item(self, item: dict[str, Any], kind: Any, place: str) -> None:
        conversation = self.conversation
        if kind == "message":
            role = item.get("role")
            if role not in ("user", "system", "developer"):
                raise RequestError(f"{place}.role", f"{brief(role)} is not a known role")
            content = chat_parts(item.get(CONTENT), f"{place}.{CONTENT}", conversation)
            if item.get("tools"):
                raise RequestError(f"{place}.tools", "belongs in an `additional_tools` item")
            conversation.messages.append({"role": role, CONTENT: content})
        elif kind == "additional_tools":
            declare_later(conversation, item.get("tools"), f"{place}.tools", self.known)
        elif kind == "configuration_update":
            raise RequestError(
                place, "a configuration_update is not read; set the request's fields"
            )
        else:
            conversation.refuse_prompt(place, f"a prompt can't hold an item of type {brief(kind)}")


def _kind(item: dict[str, Any]) -> Any:
    """Messages and references may leave out their type."""
    is_reference = item.get("role") is None and item.get("id") is not None
    return item.get("type") or ("item_reference" if is_reference else "message")


def _is_assistant_item(item: dict[str, Any], kind: Any) -> bool:
    if kind == "message":
        return item.get("role") == "assistant"
    return kind == "reasoning" or (kind in _CALLS and item.get("execution") != "server")


def _new_turn() -> dict[str, Any]:
    return {"role": "assistant", REASONING: "", CONTENT: [], CALLS: []}


def _add_to_turn(
    turn: dict[str, Any],
    item: dict[str, Any],
    kind: Any,
    place: str,
    conversation: Conversation | None,
) -> None:
    """Without a conversation the turn is a reply, for which no prompt will be written."""
    if kind == "message":
        if item.get(CALLS):
            raise RequestError(f"{place}.{CALLS}", "calls are `function_call` items in this API")
        turn[CONTENT] += chat_parts(item.get(CONTENT), f"{place}.{CONTENT}", conversation)
    elif kind == "reasoning":
        turn[REASONING] += _reasoning(item, place, conversation)
    elif kind == "tool_search_call":
        turn[CALLS].append(
            chat_call(item.get("call_id"), TOOL_SEARCH, item.get("arguments"), place)
        )
    else:
        arguments = item.get("arguments")
        if kind == "custom_tool_call":
            arguments = {INPUT: read_text(item.get(INPUT), f"{place}.{INPUT}")}
        name = _called_name(item, place)
        turn[CALLS].append(chat_call(item.get("call_id"), name, arguments, f"{place}.arguments"))


def _reasoning(item: dict[str, Any], place: str, conversation: Conversation | None) -> str:
    """The text itself, or else its summary, as on vLLM."""
    for field in (CONTENT, "summary"):
        if parts := chat_parts(item.get(field), f"{place}.{field}", conversation):
            return joined_text({CONTENT: parts}, CONTENT, place)
    if conversation and item.get("encrypted_content"):
        reason = "only the server that wrote it can read it; send the reasoning's `content` too"
        conversation.refuse_prompt(f"{place}.encrypted_content", reason)
    return ""


def _called_name(item: dict[str, Any], place: str) -> str:
    return flat_name(item.get("namespace"), read_name(item.get("name"), f"{place}.name"))
