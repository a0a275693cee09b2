"""Writes a parsed turn in the form that the request's API and its tools' declarations call for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtml_grammar.request.apis import APIS
from xtml_grammar.request.apis.base import Json, WrittenTurn
from xtml_grammar.request.calls import past_calls, read_call
from xtml_grammar.request.fields import read_object, too_deep
from xtml_grammar.request.model import Request
from xtml_grammar.request.reader import read_request


def client_message(request: Any, message: Any, finish_reason: str | None = None) -> Json:
    """A Chat assistant message, such as a turn's `message`, as the request's client expects it.

    That is a Chat message, an Anthropic message, or `{"output": items}` for the Responses API,
    whose last item is `incomplete` if the turn's `finish_reason` is "length".
    """
    checked = read_request(request)
    try:
        return APIS[checked.api].write_message(checked, written_turn(message, finish_reason))
    except RecursionError:
        raise too_deep("message") from None


def written_turn(message: Any, finish_reason: str | None) -> WrittenTurn:
    message = read_object(message, "message")
    return WrittenTurn(message, past_calls(message, "message"), finish_reason)


def client_call(request: Request, call: Mapping[str, Any]) -> Json:
    """One Chat function call as a Chat call, a Responses item or an Anthropic block."""
    return APIS[request.api].write_call(request, read_call(read_object(call, "call"), "call"))
