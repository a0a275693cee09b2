"""Reads a log's record: a JSON line, a row of a table, or the result of a provider's batch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, XtmlError, brief

OUTPUT_FIELDS = ("output", "response")
ID_FIELDS = ("id", "custom_id", "request_id")
# A line as it was read, or a row.
Entry = str | bytes | Mapping[str, Any]

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode = msgspec.json.decode


class Record(NamedTuple):
    request: Any
    output: Any


def read_fields(entry: Entry) -> Mapping[str, Any]:
    if not isinstance(entry, str | bytes):
        return entry
    fields = jsontext.read_line(entry, _decode_line)
    if not isinstance(fields, dict):
        raise XtmlError("line", f"is no JSON object, but {brief(fields)}")
    return fields


def read_record(fields: Mapping[str, Any], request: Any = None) -> Record:
    """`request` stands in where the record has none."""
    if _is_reply(fields):
        return Record(request, fields)
    output = next((fields[name] for name in OUTPUT_FIELDS if fields.get(name) is not None), None)
    if "custom_id" in fields:
        output = _batch_reply(fields, output)
    if output is None:
        raise XtmlError("line", "has neither `output` nor `response`")
    if isinstance(output, str) and output.startswith("{") and output.rstrip().endswith("}"):
        with suppress(ValueError):  # tables often hold a reply as JSON text
            output = reply if _is_reply(reply := jsontext.parse(output)) else output
    own = fields.get("request")
    if isinstance(own, str | bytes):
        try:
            own = _request(own)
        except (ValueError, RecursionError) as error:
            raise RequestError("request", f"is text, but no JSON: {error}") from None
    return Record(request if own is None else own, output)


def as_record(value: Any, request: Any) -> Record:
    """A file's content: an output alone, or one record."""
    is_record = isinstance(value, dict) and not value.keys().isdisjoint(OUTPUT_FIELDS)
    return read_record(value, request) if is_record else Record(request, value)


def batch_request(fields: Mapping[str, Any]) -> Any:
    """The request in a line of a batch's input file, OpenAI's or Anthropic's, or else None."""
    if "custom_id" not in fields:
        return None
    return next((fields[name] for name in _REQUEST_FIELDS if fields.get(name) is not None), None)


_REQUEST_FIELDS = ("body", "params", "request")


def _is_reply(fields: Mapping[str, Any]) -> bool:
    """A reply of the Responses API has an `output` too, but is no record."""
    if fields.get("request") is not None:
        return False
    if fields.get("object") == "response" or fields.get("type") == "message":
        return True
    return "choices" in fields and fields.keys().isdisjoint(OUTPUT_FIELDS)


def _batch_reply(fields: Mapping[str, Any], output: Any) -> Any:
    result = fields.get("result")
    if output is None and isinstance(result, dict):  # Anthropic's form
        output, failure = result.get("message"), result.get("error") or result.get("type")
    elif isinstance(output, dict) and "body" in output:
        status, body = output.get("status_code", 200), output["body"]
        error = body.get("error") if isinstance(body, dict) else body
        output, failure = body if status == 200 else None, fields.get("error") or error or status
    else:
        failure = fields.get("error")
    if output is None and failure:
        reason = failure.get("message", failure) if isinstance(failure, dict) else failure
        raise XtmlError("response", f"the request failed: {brief(reason, 200)}")
    return output


def _decode_line(line: str | bytes) -> Any:
    try:
        return {
            name: _decode_request(raw) if name in _REQUEST_FIELDS else _decode(raw)
            for name, raw in _members(line).items()
        }
    except ValueError:  # it may be JSON as clients write it, with a NaN or half an emoji
        return jsontext.parse(line)


def _request(text: str | bytes) -> Any:
    try:
        return _decode_request(text)
    except ValueError:
        return jsontext.parse(text)


def _decode_request(raw: msgspec.Raw | str | bytes) -> Any:
    try:
        fields = _members(raw)
    except msgspec.ValidationError:
        return _decode(raw)
    # Tools repeat from line to line. Left as bytes, they are found in a cache without being read.
    keeps = "tools" if memoryview(fields.get("tools", b""))[:1] == b"[" else None
    return {name: value if name == keeps else _decode(value) for name, value in fields.items()}
