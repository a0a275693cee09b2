"""A finished turn or an error as the body, or the events, that a client of each API expects."""

from __future__ import annotations

import json
from collections.abc import Iterator

from xtml_grammar.parser import Turn
from xtml_grammar.request import Api, Request
from xtml_grammar.request.apis import APIS
from xtml_grammar.request.apis.base import Json, Usage
from xtml_grammar.request.replies import written_turn


def reply_body(
    request: Request,
    turn: Turn,
    *,
    model: str,
    prompt_tokens: int,
    output_tokens: int,
    reasoning_tokens: int = 0,
) -> Json:
    """The whole reply in the request's API."""
    written = written_turn(turn.message, turn.finish_reason)
    usage = Usage(prompt_tokens, output_tokens, reasoning_tokens)
    return APIS[request.api].write_reply(request, written, model, usage)


def reply_events(body: Json) -> Iterator[Json]:
    """The stream of a finished reply, with one delta for each part."""
    api: Api = "chat" if "choices" in body else "responses" if "output" in body else "anthropic"
    return APIS[api].write_chunks(body)


def error_body(api: Api, error: Exception, status: int) -> Json:
    return APIS[api].write_error(str(error), status, getattr(error, "field", None))


def server_event(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
