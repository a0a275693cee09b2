"""What the file of an API provides, and the little that those files share."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS
from xtml_grammar.request.calls import PastCall
from xtml_grammar.request.fields import Fields
from xtml_grammar.request.model import LEGACY_CALL, Conversation, Request

type Json = dict[str, Any]

# The name of a reply in an error's message.
OUTPUT = "output"
STORED = "relies on what a server has stored; send the whole conversation instead"
# One table for Chat and Anthropic, since routers pass on either API's words.
FINISH_REASONS = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys((CALLS, LEGACY_CALL, "tool_use"), CALLS),
    # Whatever else ends a turn from outside cuts it, as a token limit does.
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded", "abort"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "repetition", "pause_turn"), "length"),
    "schema_enforcement_failed": "length",
}


class Refusal(NamedTuple):
    """A field with which no prompt can be written, unless it has one of the `harmless` values."""

    reason: str
    harmless: tuple[Any, ...] = ()


class FieldTable(NamedTuple):
    """What becomes of each field of an API. A test holds it against the types of the API's SDK.

    The last three tables list words under the name of the field that holds them, which is "" for
    the body itself. A word is a field, or in angle brackets the `type` of an item, block or tool.
    """

    # Paths such as `reasoning.effort`. The module `settings` acts on them in a body of any API.
    switches: tuple[str, ...]
    efforts: tuple[str, ...]
    budgets: tuple[str, ...]
    answer_formats: tuple[str, ...]
    refusals: Mapping[str, Refusal]
    # What the API's reader, or the reader of tools, takes into the prompt, grammar or reply.
    honoured: Mapping[str, str]
    # What they refuse.
    refused: Mapping[str, str]
    # What means nothing to K3, or is the business of whoever samples, stores or bills.
    without_effect: Mapping[str, str]


class FailedRequest(RequestError):
    """What came back is a server's or a proxy's error, so there is no output to judge."""

    def __str__(self) -> str:
        return f"failed request: {self.field}: {self.reason}"


def check_no_error(error: Any, place: str) -> None:
    if error:
        said = error.get("message") or error if isinstance(error, dict) else error
        raise FailedRequest(place, f"is an error and no reply: {brief(said)}")


class ReplyChoice(msgspec.Struct):
    """One turn of a provider's reply."""

    # A Chat message, or the raw text of the Completions API.
    message: Json | str
    # "stop", "tool_calls", "length", or None where the reply does not say.
    finish_reason: str | None
    # The ids of the calls that the reply shows to be cut.
    unfinished: tuple[Any, ...] = ()
    # Whether each call must have an id of its own.
    needs_ids: bool = True
    # The positions of the calls whose arguments are an object, where the API has JSON text.
    object_arguments: Container[int] = ()


class WrittenTurn(NamedTuple):
    """A parsed turn that is to go to a client."""

    # In Chat form.
    message: Json
    calls: list[PastCall]
    finish_reason: str | None


class Usage(NamedTuple):
    prompt_tokens: int
    output_tokens: int
    # Those of the output's tokens that are reasoning.
    reasoning_tokens: int = 0


class ApiModule(Protocol):
    FIELDS: FieldTable

    def read_conversation(self, fields: Fields, conversation: Conversation) -> None:
        """Add a body's messages to the conversation, in Chat form."""

    def is_reply(self, output: Json) -> bool: ...

    def read_reply(self, reply: Json) -> Iterator[ReplyChoice]: ...

    def is_chunk(self, output: Json) -> bool: ...

    def join_chunks(self, chunks: list[Json]) -> Json:
        """The reply that a stream adds up to. One that stops early reads as cut off."""

    def write_call(self, request: Request, call: PastCall) -> Json: ...

    def write_message(self, request: Request, turn: WrittenTurn) -> Json: ...

    def write_reply(
        self, request: Request, turn: WrittenTurn, model: str, usage: Usage
    ) -> Json: ...

    def write_chunks(self, reply: Json) -> Iterator[Json]:
        """The stream of a finished reply, with one delta for each of its parts."""

    def write_error(self, message: str, status: int, field: str | None) -> Json: ...


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()
