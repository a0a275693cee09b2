"""Reads a reply, a stream or an error of any API, and writes a turn in its request's API."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT
from xtml_grammar.request.apis import APIS, anthropic, chat, responses
from xtml_grammar.request.apis.base import (
    OUTPUT,
    ApiModule,
    Json,
    ReplyChoice,
    WrittenTurn,
    check_no_error,
)
from xtml_grammar.request.calls import past_calls, read_call
from xtml_grammar.request.fields import read_object, read_objects, too_deep
from xtml_grammar.request.model import Request
from xtml_grammar.request.reader import read_request

# The other APIs' replies have fields of Chat's too, so Chat comes last.
_READERS: tuple[ApiModule, ...] = (responses, anthropic, chat)
# Server-sent events: comments and labels, and then data that one of the APIs might have written.
_STREAM_START = re.compile(
    r"\ufeff?\s*+(?:(?:event|id|retry|):[^\r\n]*+\s++)*+"
    r'data: ?\{[^\r\n]*?"(?:choices|type|error|message)"'
)
# Only CR and LF end a line. A JSON string may hold U+2028, at which `splitlines` would break it.
_EVENT_LINE = re.compile(r"(?<![^\r\n])(data:|event:|error:|(?=\{))[ \t]*([^\r\n]*)")
_value_at = json.JSONDecoder().raw_decode
# What proxies answer in place of an API: a whole page, or a status in words.
_ERROR_PAGE = re.compile(
    r"<(?:!doctype html|html|head|body|h1)\b(?:.*</(?:html|body)>|.{0,1000}<title>[45]\d\d\b.*)"
    r"|(?:http\S* )?(?:error(?: code)?:? )?(?:[45]\d\d\W{1,3})?(?:bad (?:gateway|request)|forbidden"
    r"|gateway time-?out|service (?:temporarily )?unavailable|internal server error|unauthorized"
    r"|too many requests|(?:page )?not found|request (?:timeout|entity too large))\.?"
    r"|error code: [45]\d\d\b.*|upstream (?:connect error|request timeout).*|no healthy upstream",
    re.IGNORECASE | re.DOTALL,
)
# A stream that ended with nothing but signs of life.
_EMPTY_STREAM = re.compile(
    r'(?:(?:data: ?\[DONE\]|: [^\r\n]*+|event: ?ping|data: ?\{"type": ?"ping"\})\s*+)++'
)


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


def is_reply(output: Any) -> bool:
    """Whether this is what a provider made of a turn, rather than the model's text or ids."""
    if isinstance(output, str):
        return _STREAM_START.match(output) is not None and not _ends_a_turn(output)
    if type(output) is dict:
        return True
    first = output[0] if isinstance(output, (list, tuple)) and output else output
    if isinstance(first, str):
        return all(isinstance(line, str) for line in output) and is_reply("\n".join(output))
    return isinstance(first, Mapping) or hasattr(first, "model_dump")


def read_choices(output: Any) -> list[ReplyChoice]:
    """Takes a reply, a choice, a message, a list of choices, items or blocks, or a stream.

    Raises FailedRequest for a server's error, and RequestError for whatever else is no output.
    """
    try:
        reply = output if type(output) is dict else _as_reply(output)
        check_no_error(_error(reply), OUTPUT)
        for api in (chat,) if "choices" in reply else _READERS:
            if api.is_chunk(reply):
                raise RequestError(OUTPUT, "is one chunk of a stream; pass the list of them all")
            if api.is_reply(reply):
                return list(api.read_reply(reply))
        expected = "a reply of Chat Completions, Responses or Anthropic's Messages"
        raise RequestError(OUTPUT, f"must be {expected}, not {brief(reply)}")
    except RecursionError:
        raise too_deep(OUTPUT) from None


def read_capture(output: Any) -> Any:
    """A log's output as `parse` takes it: JSON text is decoded, and an error page is refused.

    `parse` itself does neither, since a model that is cut off may have written the same text.
    """
    if isinstance(output, list) and not output:
        raise RequestError(OUTPUT, "is an empty list")
    if not isinstance(output, str) or _ends_a_turn(output):
        return output
    text = output.lstrip("\ufeff").strip()
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return jsontext.parse(text) or output
        with suppress(ValueError):
            return [read_object(jsontext.parse(line), OUTPUT) for line in text.split("\n")]
    elif _ERROR_PAGE.fullmatch(text) or _EMPTY_STREAM.fullmatch(text):
        check_no_error(text, OUTPUT)
    return output


def _ends_a_turn(text: str) -> bool:
    """A model may write a stream or a page too. Its text then has a marker after the last JSON."""
    marker = text.rfind("|>")
    return marker >= 0 and text.find("}", marker) < 0


def _as_reply(output: Any) -> Json:
    if isinstance(output, str):
        return _joined(list(_events(output)))
    if not isinstance(output, (list, tuple)):
        return read_object(output, OUTPUT)
    if isinstance(output[0], str):
        return _as_reply("\n".join(output))
    entries = [entry for entry, _ in read_objects(output, OUTPUT)]
    if _api_of_chunks(entries) or any("choices" in entry or _error(entry) for entry in entries):
        return _joined(entries)
    if "finish_reason" in entries[0]:
        return {"choices": entries}
    if len(entries) == 1 and "type" not in entries[0]:
        return entries[0]
    if any(map(responses.is_item, entries)):
        return {"output": entries}
    return {"role": "assistant", CONTENT: entries}


def _api_of_chunks(chunks: list[Json]) -> ApiModule | None:
    for chunk in chunks:
        for api in _READERS:
            if api.is_chunk(chunk):
                return api
    return None


def _joined(chunks: list[Json]) -> Json:
    for number, chunk in enumerate(chunks):
        check_no_error(_error(chunk), f"{OUTPUT}[{number}]")
    if api := _api_of_chunks(chunks):
        return api.join_chunks(chunks)
    if len(chunks) == 1:
        return chunks[0]  # Some proxies send a whole reply as one event.
    if chunks and all(chunk.get("object") == "text_completion" for chunk in chunks):
        return chat.join_chunks(chunks)
    raise RequestError(OUTPUT, f"must be the chunks of one stream, not {brief(chunks)}")


def _events(text: str) -> Iterator[Json]:
    """The data of server-sent events. Logs often drop the blank lines between them."""
    lines, is_error = [], False
    for label, value in _EVENT_LINE.findall(text.lstrip("\ufeff \t")):
        if label == "event:":
            is_error = value.strip() == "error"
        elif is_error or label == "error:":
            check_no_error(value, OUTPUT)
        elif value.strip() not in ("", "null", "[DONE]"):
            lines.append(value.strip())
    data, at = "\n".join(lines), 0
    while at < len(data):
        try:
            event, end = _value_at(data, at)
        except ValueError as error:
            if "\n" not in data[at:]:
                return  # The capture stops inside its last event.
            raise RequestError(OUTPUT, f"is a stream with data that is no JSON: {error}") from None
        yield read_object(event, OUTPUT)
        at = end + data.startswith("\n", end)


def _error(body: Json) -> Any:
    """What an error body says: the APIs' own, vLLM's, FastAPI's or a cloud gateway's."""
    if error := body.get("error"):
        return error
    if "choices" in body or CONTENT in body:
        return None
    if "error" in (body.get("object"), body.get("type")):
        return body
    said = body.get("detail") or body.get("message")
    return said if "detail" in body or (isinstance(said, str) and "role" not in body) else None
