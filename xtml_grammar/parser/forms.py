"""Writes calls in the form that a Chat Completions client declared their tools in.

A request of another API gets plain function calls here. `client_message` converts its messages.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar.format.definition import CALLS
from xtml_grammar.parser.calls import Call
from xtml_grammar.request import Request, client_message

LEGACY_CALL = "function_call"


def declared_kind(name: str, request: Request | None) -> str:
    tool = request.tools.get(name) if request and request.api == "chat" else None
    return tool.kind if tool else "function"


def with_calls(
    message: dict[str, Any], calls: list[Call], request: Request | None
) -> dict[str, Any]:
    message[CALLS] = [call.as_openai() for call in calls]
    for call in calls:
        if declared_kind(call.name, request) != "function":
            return client_message(request, message)
    return message
