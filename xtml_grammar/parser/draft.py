"""The message as far as it is parsed: its texts, calls and problems, and the deltas to send."""

from __future__ import annotations

from typing import Any

from xtml_grammar.format.definition import CALLS, CONTENT, Format
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.lexer import marker_beginnings
from xtml_grammar.parser.members import FirstMembers
from xtml_grammar.problem import Problem
from xtml_grammar.request import Request, client_call, client_message
from xtml_grammar.request.contract import Contract
from xtml_grammar.request.model import LEGACY_CALL

Delta = dict[str, Any]


def declared_kind(name: str, request: Request | None) -> str:
    """Only Chat's own kinds of call are written here; `client_message` converts the other APIs'."""
    tool = request.tools.get(name) if request and request.api == "chat" else None
    return tool.kind if tool else "function"


def with_calls(
    message: dict[str, Any], calls: list[Call], request: Request | None
) -> dict[str, Any]:
    """The message with its calls, in the form that the client declared their tools in."""
    message[CALLS] = [call.as_openai() for call in calls]
    for call in calls:
        if declared_kind(call.name, request) != "function":
            return client_message(request, message)
    return message


class MessageDraft:
    def __init__(self, format: Format, first_field: str) -> None:
        self.format = format
        self.first_field = first_field
        self.name: str | None = None
        self.texts: dict[str, list[str]] = {
            channel.field: [] for channel in format.channels if channel.field != CALLS
        }
        self.calls: list[Call] = []
        self.attempts: list[Call] = []
        self.problems: list[Problem] = []
        self.content_position = 0
        # The field that text goes to as it is. None wherever text needs a closer look.
        self.sink: str | None = first_field

    def add_text(self, field: str, text: str) -> None:
        self.texts[field].append(text)

    def direct_text_to(self, field: str, at: int) -> None:
        self.sink = field
        parts = self.texts[field]
        if field == CONTENT and not parts:
            self.content_position = at
        # Text that resumes after a dropped tag must not join up into a marker.
        if parts and "".join(parts[-32:]).endswith(marker_beginnings(self.format.markers)):
            self.add_text(field, " ")

    def begin_call(self, name: str, at: int) -> Call:
        self.attempts.append(Call(name, at, self.problems, None))
        return self.attempts[-1]

    def add_call(self, call: Call) -> None:
        self.calls.append(call)


class StreamedDraft(MessageDraft):
    """Also writes each addition as a delta of a Chat Completions stream.

    `answer` filters the content, where that is JSON.
    """

    def __init__(self, contract: Contract, answer: FirstMembers | None) -> None:
        super().__init__(contract.format, contract.plan.channels[0].field)
        self.deltas: list[Delta] = []
        self.answer = answer
        self.calls_sent = 0
        self._request = contract.request
        # The length of `tool_calls` in the client's message.
        self._entries = 0
        self._is_legacy_call = False

    def add_text(self, field: str, text: str) -> None:
        self.texts[field].append(text)
        if self.answer and field == CONTENT:
            text = self.answer.feed(text)
        if text:
            self.deltas.append({field: text})

    def begin_call(self, name: str, at: int) -> Call:
        kind = declared_kind(name, self._request)
        # Unlike JSON, raw input does not show that it was cut, so it is sent once it is whole.
        if not name or kind == "custom":
            return super().begin_call(name, at)
        call = Call(name, at, self.problems, self._send_arguments)
        self.attempts.append(call)
        self.calls_sent += 1
        function = {"name": name, "arguments": "{"}
        self._is_legacy_call = kind == "legacy" and self.calls_sent == 1
        if self._is_legacy_call:
            self.deltas.append({LEGACY_CALL: function})
        else:
            self._announce({"id": call.id, "type": "function", "function": function})
        return call

    def add_call(self, call: Call) -> None:
        self.calls.append(call)
        if not call.is_streamed:
            self.calls_sent += 1
            self._announce(client_call(self._request, call.as_openai()))

    def _announce(self, entry: dict[str, Any]) -> None:
        self.deltas.append({CALLS: [{"index": self._entries, **entry}]})
        self._entries += 1

    def _send_arguments(self, arguments: str) -> None:
        function = {"arguments": arguments}
        if self._is_legacy_call:
            self.deltas.append({LEGACY_CALL: function})
        else:
            self.deltas.append({CALLS: [{"index": self._entries - 1, "function": function}]})
