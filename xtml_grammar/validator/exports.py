"""Where other programs keep the request and the output: HAR, LiteLLM, Langfuse and batch APIs."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

from xtml_grammar.errors import XtmlError, brief
from xtml_grammar.request import FailedRequest
from xtml_grammar.request.fields import Fields
from xtml_grammar.validator.paths import decoded, lookup

# Each export that has no `request` field has one of these.
MARKS = frozenset({"call_type", "model_parameters", "proxy_server_request", "input", "result"})
_LANGFUSE_FIELDS = frozenset({"traceId", "trace_id", "modelParameters", "model_parameters"})
_LANGFUSE_OTHERS = (
    *("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_LITELLM_CALLS = ("completion", "responses", "messages")
_LITELLM_GAPS = ("litellm_truncated", "redacted-by-litellm")
_REPLY_FIELDS = frozenset({"role", "choices", "content", "tool_calls", "output", "error", "type"})


class OtherTraffic(XtmlError):
    """An export's entry that is no request to a model, such as an image in a HAR file."""

    def __init__(self) -> None:
        super().__init__("line", "is no request to a model")


class Export(NamedTuple):
    request_field: str | None = None
    output_field: str | None = None
    # From the value of the output's field, and the whole record, to the output.
    unwrap: Callable[[Any, Fields], Any] = lambda output, fields: output


_PLAIN = Export()


def recognise(fields: Fields) -> Export:
    request = fields.get("request")
    if type(request) is dict and "url" in request and "messages" not in request:
        return _har(request) if lookup(fields, "response.content") is not None else _PLAIN
    if "result" in fields and "custom_id" in fields and lookup(fields, "result.type"):
        return Export(None, "result.message", _anthropic_result)
    if request is not None or MARKS.isdisjoint(fields):
        return _PLAIN
    if "input" in fields and not _LANGFUSE_FIELDS.isdisjoint(fields):
        return _langfuse(fields)
    if "proxy_server_request" in fields or {"messages", "model_parameters"} <= fields.keys():
        return _litellm(fields)
    return _PLAIN


def _har(request: Fields) -> Export:
    body = str(lookup(request, "postData.text"))
    is_other_api = str(request["url"]).partition("?")[0].endswith(("embeddings", "_tokens"))
    if is_other_api or not ('"messages"' in body or '"input"' in body):
        raise OtherTraffic
    return Export("request.postData.text", "response.content.text", _har_body)


def _har_body(body: Any, fields: Fields) -> Any:
    if lookup(fields, "response.status") == 0:
        raise FailedRequest("status", "is 0: no response came")
    if isinstance(body, str) and lookup(fields, "response.content.encoding") == "base64":
        try:
            return base64.b64decode(body).decode()
        except ValueError as error:
            raise XtmlError("response.content.text", f"is no text in base64: {error}") from None
    return body or None


def _anthropic_result(message: Any, fields: Fields) -> Any:
    if message is None and (kind := lookup(fields, "result.type")):
        error = lookup(fields, "result.error.error.message") or lookup(fields, "result.error")
        raise FailedRequest("result", f"is {brief(kind)}" + f": {brief(error, 200)}" * bool(error))
    return message


def _litellm(fields: Fields) -> Export:
    """Spend logs have the whole request. Callbacks log its messages apart from the rest."""
    kind = fields.get("call_type")
    if kind and not str(kind).endswith(_LITELLM_CALLS):
        raise OtherTraffic
    is_whole = decoded(fields.get("proxy_server_request"))
    return Export("proxy_server_request" if is_whole else "messages", "response", _litellm_reply)


def _litellm_reply(reply: Any, fields: Fields) -> Any:
    text = str(reply)
    if gap := next((gap for gap in _LITELLM_GAPS if gap in text), None):
        raise XtmlError("response", f"was not logged whole: it has {gap!r}")
    return decoded(reply) or None


def _langfuse(fields: Fields) -> Export:
    kind = fields.get("type")
    if kind in _LANGFUSE_OTHERS:
        raise OtherTraffic
    if kind == "GENERATION" or "modelParameters" in fields:
        return Export("input", "output", _langfuse_message)
    return _PLAIN


def _langfuse_message(output: Any, fields: Fields) -> Any:
    """Of a streamed answer without calls, Langfuse keeps only the content."""
    value = decoded(output)
    is_answer = isinstance(value, dict) and _REPLY_FIELDS.isdisjoint(value)
    if value and isinstance(output, str) and (isinstance(value, str) or is_answer):
        return {"role": "assistant", "content": output}
    return value or None
