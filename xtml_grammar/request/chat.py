"""The conversation of a Chat Completions request, checked against Moonshot's contract.

The messages are in the form that the renderer reads already. An agent sends hundreds of them with
each request, so one pass checks what decides the grammar, and the renderer checks the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS
from xtml_grammar.request import python_types
from xtml_grammar.request.fields import Fields
from xtml_grammar.request.model import Conversation
from xtml_grammar.request.parts import chat_parts
from xtml_grammar.request.tools import read_message_tools

_SPEAKERS = ("assistant", "user", "system", "developer")


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    messages = conversation.messages
    # Data sets keep the system prompt in a column of its own.
    if "system" in fields and (parts := chat_parts(fields["system"], "system", conversation)):
        messages.append({"role": "system", "content": parts})
    first = len(messages)
    # A definition may add roles of its own.
    roles = (*_SPEAKERS, *conversation.format.roles)
    messages += fields.get("messages", ())
    for position in _unusual(messages, roles):
        message = messages[position]
        place = f"messages[{position - first}]"
        message = messages[position] = _checked(python_types.message(message, place), place, roles)
        if message.get("tools") is not None:
            found = read_message_tools(message["tools"], f"{place}.tools")
            if found.tools and message.get("content"):
                reason = "a message that declares tools must have no content"
                raise RequestError(f"{place}.tools", reason)
            conversation.tool_lists[position] = found
    # Only Arrow gives the first message, which makes no calls, a null list of them.
    opening = messages[first] if len(messages) > first else {}
    conversation.is_padded = opening.get(CALLS, ()) is None and opening["role"] != "assistant"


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


def _checked(message: dict[str, Any], place: str, roles: tuple[str, ...]) -> dict[str, Any]:
    role = message.get("role")
    if role == "function":
        if not message.get("name"):
            raise RequestError(f"{place}.role", "the role `function` needs the function's `name`")
        # A legacy call has no id. A blank one matches nothing, so the result goes by its name.
        message = message | {"role": "tool", "tool_call_id": ""}
    elif role == "tool":
        if message.get("tool_call_id") is None:
            raise RequestError(f"{place}.tool_call_id", "a tool message needs one")
    elif role not in roles:
        reason = f"is missing, among {brief(list(message))}"
        raise RequestError(
            f"{place}.role", f"{brief(role)} is not a known role" if role else reason
        )
    if message.get("tools") is not None and role not in ("system", "developer"):
        raise RequestError(f"{place}.tools", "only a system message can declare tools")
    return message
