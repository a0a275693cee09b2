"""The conversation of an Anthropic Messages request, as Chat messages.

The API keeps calls and results inside a message's content. For example, a user message with two
`tool_result` blocks and a `text` block becomes two tool messages and one user message.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request.calls import chat_call
from xtml_grammar.request.fields import Fields, read_name, read_object, read_objects, read_text
from xtml_grammar.request.model import Conversation
from xtml_grammar.request.parts import chat_part, chat_parts, text_part
from xtml_grammar.request.tools import declare_later

# Claude Code opens its system prompt with a line for the biller, which differs in each request.
# It is left out, as on vLLM, or no prefix could be cached.
_BILLING_LINE = "x-anthropic-billing-header"
_UNREADABLE_ENDINGS = ("_tool_use", "_tool_result", "redacted_thinking", "compaction")


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    reader = _Messages(conversation)
    if "system" in fields:
        reader.system(fields["system"], "system")
    messages = list(read_objects(fields.get("messages"), "messages"))
    last_user = max((i for i, (m, _) in enumerate(messages) if m.get("role") == "user"), default=-1)
    for position, (message, place) in enumerate(messages):
        role, content, where = message.get("role"), message.get(CONTENT), f"{place}.{CONTENT}"
        for field in ("output_config", "tools", CALLS):
            if message.get(field):
                raise RequestError(f"{place}.{field}", "is not read on a message of this API")
        if role == "assistant":
            # Other keys stay, such as a training sample's `weight`.
            conversation.messages.append(message | _turn(content, where, conversation))
        elif role == "user":
            reader.user(content, where)
        elif role != "system":
            raise RequestError(f"{place}.role", f"{brief(role)} is not a known role")
        elif message.get("clear_at") != "next_user_message" or position > last_user:
            reader.system(content, where)
    last = conversation.messages[-1] if conversation.messages else {}
    conversation.continues_unasked = last.get("role") == "assistant" and not last[CALLS]


def assistant_message(blocks: Any, place: str) -> dict[str, Any]:
    """The `content` of a reply as one Chat message, without what its server ran or encrypted."""
    return _turn(blocks, place, None)


def _blocks(content: Any, place: str) -> Iterator[tuple[dict[str, Any], str]]:
    if isinstance(content, str):
        return iter([(text_part(content), place)])
    return read_objects(content, place)


def _turn(content: Any, place: str, conversation: Conversation | None) -> dict[str, Any]:
    """Without a conversation the turn is a reply, for which no prompt will be written."""
    reasoning, parts, calls = [], [], []
    for block, where in _blocks(content, place):
        kind = block.get("type")
        if kind == "thinking":
            reasoning.append(read_text(block.get("thinking"), f"{where}.thinking"))
        elif kind == "tool_use":
            name = read_name(block.get("name"), f"{where}.name")
            calls.append(chat_call(block.get("id"), name, block.get("input"), f"{where}.input"))
            # Only Arrow gives a call the keys of the other kinds of block.
            if conversation and block.get("text", "") is None:
                conversation.is_padded = True
        elif conversation:
            parts += _part(block, where, conversation)
        elif not str(kind).endswith(_UNREADABLE_ENDINGS):
            parts.append(chat_part(block, where))
    return {"role": "assistant", REASONING: "".join(reasoning), CONTENT: parts, CALLS: calls}


def _part(block: dict[str, Any], place: str, conversation: Conversation) -> list[dict[str, Any]]:
    try:
        return [chat_part(block, place)]
    except RequestError as error:
        conversation.refuse_prompt(error.field, error.reason)
        return []


class _Messages:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.known = {name for found in conversation.tool_lists.values() for name in found.tools}

    def user(self, content: Any, place: str) -> None:
        self.speak("user", list(_blocks(content, place)) or [(text_part(""), place)])

    def system(self, content: Any, place: str) -> None:
        blocks = [
            (block, where)
            for block, where in _blocks(content, place)
            if block.get("text") != "" and not str(block.get("text")).startswith(_BILLING_LINE)
        ]
        self.speak("system", blocks)

    def speak(self, role: str, blocks: list[tuple[dict[str, Any], str]]) -> None:
        """Each run of plain blocks is one message of `role`."""
        messages = self.conversation.messages
        parts: list[dict[str, Any]] | None = None
        for block, place in blocks:
            kind = block.get("type")
            if kind == "tool_result":
                parts = None
                self.result(block, place)
            elif kind in ("tool_addition", "tool_removal"):
                parts = None
                self.change_tools(kind, read_object(block.get("tool"), f"{place}.tool"), place)
            else:
                if parts is None:
                    parts = []
                    messages.append({"role": role, CONTENT: parts})
                parts += _part(block, place, self.conversation)

    def result(self, block: dict[str, Any], place: str) -> None:
        identity = read_text(block.get("tool_use_id"), f"{place}.tool_use_id")
        content = chat_parts(block.get(CONTENT), f"{place}.{CONTENT}", self.conversation)
        message = {"role": "tool", "tool_call_id": identity, CONTENT: content}
        self.conversation.messages.append(message)

    def change_tools(self, kind: str, change: dict[str, Any], place: str) -> None:
        """A removed tool stays declared, so the cached prefix survives, but can't be called."""
        place = f"{place}.tool"
        if change.get("definition") is not None:
            place = f"{place}.definition"
            change = read_object(change["definition"], place)
            if read_name(change.get("name"), f"{place}.name") in self.known:
                raise RequestError(f"{place}.name", f"{brief(change['name'])} is declared twice")
            declare_later(self.conversation, [change], place, self.known)
        name = read_name(change.get("name"), f"{place}.name")
        if name not in self.known:
            raise RequestError(f"{place}.name", f"{brief(name)} is not a declared tool")
        if kind == "tool_removal":
            self.conversation.withdrawn.add(name)
        else:
            self.conversation.withdrawn.discard(name)
