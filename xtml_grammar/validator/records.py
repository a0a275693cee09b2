"""Reads a log's record: a JSON line, a row of a table, or the result of a provider's batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, XtmlError, brief

OUTPUT_FIELDS = ("output", "response")
ID_FIELDS = ("id", "custom_id", "request_id")
_REQUEST_FIELDS = ("body", "params", "request")
# Every field that reading a record looks at.
COLUMNS: tuple[str, ...] = (*OUTPUT_FIELDS, *ID_FIELDS, *_REQUEST_FIELDS, "error", "result")
COLUMNS += ("choices", "object", "type")
# A line as it was read, or a row.
Entry = str | bytes | Mapping[str, Any]

_Members = dict[str, msgspec.Raw]
_members = msgspec.json.Decoder(_Members).decode
_decode = msgspec.json.decode


class Record(NamedTuple):
    request: Any
    output: Any


def read_fields(entry: Entry, columns: tuple[str, ...] = COLUMNS) -> Mapping[str, Any]:
    """Fields that `columns` does not name may be left out."""
    if not isinstance(entry, str | bytes):
        return entry
    fields = jsontext.read_line(entry, _line_decoder(columns))
    if not isinstance(fields, dict):
        raise XtmlError("line", f"is no JSON object, but {brief(fields)}")
    return fields


def read_record(fields: Mapping[str, Any], request: Any = None) -> Record:
    """`request` stands in where the record has none."""
    if _is_reply(fields):
        return Record(request, fields)
    output = fields.get("output")
    output = fields.get("response") if output is None else output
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


@bounded(16)
def _line_decoder(columns: tuple[str, ...]) -> Callable[[str | bytes], Any]:
    """It skips the fields that no one asks for, and reads a request's members in the same pass."""
    kinds = dict.fromkeys(columns, Any) | dict.fromkeys(_REQUEST_FIELDS, _Members | str | None)
    decode = msgspec.json.Decoder(TypedDict("Line", kinds, total=False)).decode  # type: ignore[operator]

    def decode_line(line: str | bytes) -> Any:
        try:
            fields = decode(line)
            for name in _REQUEST_FIELDS:
                if type(fields.get(name)) is dict:
                    fields[name] = _decode_members(fields[name])
            if not _is_reply(fields):
                return fields
        except ValueError:  # it may have another shape, or a NaN or half an emoji
            pass
        return jsontext.parse(line)

    return decode_line


def _request(text: str | bytes) -> Any:
    try:
        return _decode_members(_members(text))
    except ValueError:
        return jsontext.parse(text)


def _decode_members(request: _Members) -> dict[str, Any]:
    # Tools repeat from line to line. Left as bytes, they are found in a cache without being read.
    return {name: raw if name == "tools" else _decode(raw) for name, raw in request.items()}
