"""Finds the request and the output in a log's record, which is a JSON line or a table's row."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, SetupError, XtmlError, brief
from xtml_grammar.request import FailedRequest, read_capture
from xtml_grammar.request.fields import Fields
from xtml_grammar.validator import exports
from xtml_grammar.validator.paths import decoded, lookup, prefixes

OUTPUT_FIELDS = ("output", "response")
ID_FIELDS = ("id", "custom_id", "request_id")
_REQUEST_FIELDS = ("body", "params", "request")
CONVERSATION_FIELDS = ("messages", "input")
_STATUS_FIELDS = frozenset({"status", "status_code", "statusCode", "http_status", "level"})
_ERROR_FIELDS = ("error", "error_str", "statusMessage", "status_message", "statusText")
_ERROR_STATUS = re.compile(r"[45]\d\d\b|(error|errored|failed|failure)$", re.IGNORECASE)
# The parts of a request that tables and exports keep beside its messages, and where they do.
_SETTINGS = ("tools", "functions", "tool_choice", "parallel_tool_calls", "response_format")
_SETTINGS_HOLDERS = ("metadata", "modelParameters", "model_parameters")
_SIGN_OF_OUTPUT = re.compile(r"""<\|\w+\|>|["'](assistant|choices|stop_reason)\\*["']""")
# A line as it was read, or a row.
type Entry = str | bytes | Mapping[str, Any]

_Members = dict[str, msgspec.Raw]
_members = msgspec.json.Decoder(_Members).decode
_decode = msgspec.json.decode


# Each batch has a reader of its own, and making a decoder takes as long as several records.
@bounded(8)
def _line_decoder(names: frozenset[str]) -> Callable[[str | bytes], dict[str, Any]]:
    """It skips all other fields, and splits a request into its members in the same pass."""
    kinds = dict.fromkeys(names, Any) | dict.fromkeys(_REQUEST_FIELDS, _Members | str | None)
    return msgspec.json.Decoder(TypedDict("Line", kinds, total=False)).decode  # type: ignore[operator]


class LogRecord(msgspec.Struct):
    request: Any
    # None where the request is a whole conversation, or has failed.
    output: Any
    # Why the request failed, if the record says that it did.
    failure: FailedRequest | None = None
    # Whether only the request's messages were logged, so that its tools are unknown.
    lacks_tools: bool = False

    @property
    def is_conversation(self) -> bool:
        return self.output is None and self.failure is None


class RecordReader:
    """`by` is a field to group by. `has_request` says that one request serves all records."""

    def __init__(
        self,
        request_field: str | None = None,
        output_field: str | None = None,
        by: str | None = None,
        has_request: bool = False,
    ) -> None:
        self._request_field, self._output_field = request_field, output_field
        self._has_request, self._has_paths = has_request, bool(request_field or output_field)
        for name, path in {"request_field": request_field, "output_field": output_field}.items():
            if not isinstance(path, str | None):
                raise SetupError(name, f"must be a field's name, not {brief(path)}")
        self._columns = {*OUTPUT_FIELDS, *ID_FIELDS, *_REQUEST_FIELDS, *_STATUS_FIELDS}
        self._columns |= {*_ERROR_FIELDS, *exports.MARKS, *_SETTINGS, "object", "type"}
        self._columns.update(prefixes(by) if by else ())
        self._decode = _line_decoder(frozenset(self._columns))

    def needed(self, names: Collection[str]) -> list[str]:
        """Those of a table's columns that have to be loaded."""
        is_plain = self._is_plain(dict.fromkeys(names))
        return [name for name in names if name in self._columns or not is_plain]

    def fields(self, entry: Any) -> Fields:
        """A line's or a row's fields. Those that no one will look at may be left out."""
        if isinstance(entry, (bytes, str)):
            entry = jsontext.read_line(entry, self._decode_line)
        elif isinstance(entry, XtmlError):
            raise entry
        if type(entry) is not dict and not isinstance(entry, Mapping):
            raise XtmlError("line", f"is no JSON object, but {brief(entry)}")
        return entry

    def _is_plain(self, fields: Fields) -> bool:
        """Whether the request and the output are in their usual fields, and nothing else counts."""
        return (
            ("output" in fields or "response" in fields)
            and ("request" in fields or (self._has_request and exports.MARKS.isdisjoint(fields)))
            and not self._has_paths
        )

    def _decode_line(self, line: str | bytes) -> Any:
        """Of a plain record or a batch's input, only the known fields. Any other line is whole."""
        try:
            fields = self._decode(line)
            is_input = "custom_id" in fields and ("body" in fields or "params" in fields)
            is_plain = self._is_plain(fields) and not _is_reply(fields)
            if is_plain or (is_input and not self._has_paths):
                for name in _REQUEST_FIELDS:
                    if type(fields.get(name)) is dict:
                        fields[name] = _decode_members(fields[name])
                return fields
        except ValueError:  # it may have another shape, or a NaN or half an emoji
            pass
        return jsontext.parse(line)

    def record(self, fields: Fields, request: Any = None) -> LogRecord:
        """`request` stands in where the record has none."""
        own, output = fields.get("request"), fields.get("output", fields.get("response"))
        if self._is_usual(fields, own, output):
            return LogRecord(own, output)
        export = exports.recognise(fields)
        request_field = self._request_field or export.request_field
        output_field = self._output_field or export.output_field
        if not output_field and _is_reply(fields):
            return LogRecord(request, fields)
        own, lacks_tools = _own_request(fields, request_field, request is None)
        # A request that stands in is better than the record's own messages without their tools.
        if own is None or (lacks_tools and request is not None):
            lacks_tools = False
        else:
            request = own
        whole = None
        if not output_field and "output" not in fields and "response" not in fields:
            whole = self._conversation(fields, own)
            if "assistant" in (lookup(whole, f"{name}.-1.role") for name in CONVERSATION_FIELDS):
                return LogRecord(whole, None)
        try:
            output = _output(fields, output_field, export)
        except FailedRequest as failure:
            return LogRecord(request, None, failure)
        if output is not None:
            return LogRecord(request, output, None, lacks_tools)
        if output_field:
            raise XtmlError("line", f"has no output in {brief(output_field)}")
        if whole and not self._hides_output(fields):
            return LogRecord(whole, None)
        raise XtmlError("line", "has neither `output` nor `response`")

    def _is_usual(self, fields: Fields, request: Any, output: Any) -> bool:
        """A shortcut for most records: a whole request, and a model's turn or a whole reply."""
        if type(request) is not dict or "url" in request or self._has_paths:
            return False
        is_turn = type(output) is str and output.endswith("|>")
        is_reply = type(output) is dict and (
            "choices" in output or "stop_reason" in output or output.get("object") == "response"
        )
        return (is_turn or is_reply) and _STATUS_FIELDS.isdisjoint(fields)

    def _conversation(self, fields: Fields, own: Any) -> Any:
        """The record itself if it has messages, or else the request that it holds."""
        is_request = not (self._request_field or fields.keys().isdisjoint(CONVERSATION_FIELDS))
        return fields if is_request else own or decoded(batch_request(fields))

    def _hides_output(self, fields: Fields) -> bool:
        """A log whose outputs have another name must not be judged by its requests' histories."""
        parts = (*CONVERSATION_FIELDS, *_REQUEST_FIELDS, *_SETTINGS, self._request_field)
        others = (value for name, value in fields.items() if name not in parts)
        return any(_SIGN_OF_OUTPUT.search(str(value)) for value in others)

    def of_file(self, content: Any, request: Any) -> LogRecord:
        """A file's content is one record, or an output alone."""
        names = (*OUTPUT_FIELDS, *CONVERSATION_FIELDS, "request")
        is_record = isinstance(content, dict) and content.get("type") != "tool_use"
        if is_record and (self._output_field or not content.keys().isdisjoint(names)):
            return self.record(content, request)
        return read_record({"output": content}, request)


read_record = RecordReader().record


def batch_request(fields: Fields) -> Any:
    """The request in a line of a batch's input file, OpenAI's or Anthropic's, or else None."""
    if "custom_id" not in fields:
        return None
    return next((fields[name] for name in _REQUEST_FIELDS if fields.get(name) is not None), None)


def _is_reply(fields: Fields) -> bool:
    """A reply of the Responses API has an `output` too, but is no record."""
    if fields.get("request") is not None:
        return False
    if fields.get("object") == "response" or fields.get("type") == "message":
        return True
    return "choices" in fields and fields.keys().isdisjoint(OUTPUT_FIELDS)


def _own_request(fields: Fields, path: str | None, is_needed: bool) -> tuple[Any, bool]:
    """The record's request or None, and whether its tools are unknown.

    `is_needed` says that no other request stands in, so that a field `messages` has to serve.
    A request that was taken apart gets back the settings that stand beside it.
    """
    own = lookup(fields, path) if path else fields.get("request")
    if own is None and is_needed and not path:
        own = fields.get("messages")
    if own is None:
        return None, False
    if isinstance(own, str | bytes):
        try:
            own = _request_of_text(own)
        except ValueError as error:
            raise RequestError(path or "request", f"is text, but no JSON: {error}") from None
    if isinstance(own, list) and own and lookup(own[0], "role"):
        own = {"messages" if all(lookup(item, "role") for item in own) else "input": own}
    elif not (path and isinstance(own, dict)):
        return own, False
    is_partial = len(own) == 1 and not own.keys().isdisjoint(CONVERSATION_FIELDS)
    holders = [*(decoded(fields.get(name)) for name in _SETTINGS_HOLDERS), fields]
    beside = {
        name: decoded(value)
        for holder in holders
        for name in _SETTINGS
        if (value := lookup(holder, name)) is not None
    }
    if own.keys().isdisjoint(CONVERSATION_FIELDS) and fields.get("messages"):
        beside["messages"] = decoded(fields["messages"])
    return beside | own, is_partial and beside.keys().isdisjoint(("tools", "functions"))


def _output(fields: Fields, path: str | None, export: exports.Export) -> Any:
    """The record's output or None. Raises FailedRequest if the record tells of a failure."""
    _check_status(fields)
    if path:
        for prefix in prefixes(path)[:-1]:
            if isinstance(holder := decoded(lookup(fields, prefix)), Mapping):
                _check_status(holder)
        output = lookup(fields, path)
    elif (output := fields.get("output")) is None:
        output = fields.get("response")
    output = decoded(export.unwrap(output, fields))
    if isinstance(output, dict):
        _check_status(output)
        # An HTTP response, as a batch's output or a proxy's log has it.
        output = decoded(output.get("body", output))
    if (error := fields.get("error")) and isinstance(output, str | dict | None) and not output:
        raise FailedRequest("error", _reason(error))
    if isinstance(output, str) and _is_broken_reply(output):
        raise XtmlError(path or "output", "looks like a reply, but is cut off or no JSON")
    return None if output is None else read_capture(output)


def _check_status(holder: Fields) -> None:
    for name in sorted(_STATUS_FIELDS.intersection(holder)):
        status = holder[name]
        is_status = status == "ERROR" if name == "level" else isinstance(status, (int, str, float))
        if is_status and status != 200 and _ERROR_STATUS.match(str(status)):
            errors = (lookup(holder, path) for path in (*_ERROR_FIELDS, "body.error"))
            error = next(filter(None, errors), None)
            raise FailedRequest(name, f"is {status}" + (f": {_reason(error)}" if error else ""))


def _reason(error: Any) -> str:
    return brief(lookup(error, "message") or lookup(error, "error.message") or error, 200)


def _is_broken_reply(text: str) -> bool:
    """A spreadsheet cuts a long cell, and pandas writes a dict in Python's notation."""
    return text.startswith(("{", "[")) and "<|" not in text and bool(_SIGN_OF_OUTPUT.search(text))


def _request_of_text(text: str | bytes) -> Any:
    with suppress(ValueError):
        return _decode_members(_members(text))
    return decoded(jsontext.parse(text))


def _decode_members(request: _Members) -> dict[str, Any]:
    # Tools repeat from line to line. Left as bytes, they are found in a cache without being read.
    return {name: raw if name == "tools" else _decode(raw) for name, raw in request.items()}
