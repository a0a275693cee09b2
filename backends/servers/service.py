"""The front end's part of a plugin: it reads a request, and writes a ticket for the engine.

All of this may run on the server's event loop, so it compiles nothing, except in `check`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import xtml_grammar
from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import REASONING
from xtml_grammar.request import Prefill, Request, read_request
from xtml_grammar.tokenizer import Tokenizer

from .settings import operator_settings
from .tickets import Sampling, Terms, write_ticket

# The server renders the prompt, so only the fields that shape the grammar are read here.
_SHARED_FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "thinking_token_budget")
_CHAT_FIELDS = (
    *_SHARED_FIELDS,
    *("messages", "functions", "function_call", "response_format", "thinking"),
)
_RESPONSES_FIELDS = (*_SHARED_FIELDS, "text")


class Opening(NamedTuple):
    """Where a prompt leaves the turn."""

    thinking: bool
    # The text that the open channel holds already.
    prefill: Prefill | None


def read_chat(body: dict[str, Any], model_type: str | None = None) -> Request:
    fields = {name: body.get(name) for name in _CHAT_FIELDS}
    if is_own_tag(fields["response_format"]):
        del fields["response_format"]
    return read_request(fields, operator_settings().format(model_type), api="chat")


def read_responses(body: dict[str, Any], model_type: str | None = None) -> Request:
    fields = {name: body.get(name) for name in _RESPONSES_FIELDS}
    fields["input"] = []
    return read_request(fields, operator_settings().format(model_type), api="responses")


def is_own_tag(response_format: Any) -> bool:
    """Both servers take a client's structural tag as a kind of `response_format`."""
    if isinstance(response_format, dict):
        return response_format.get("type") == "structural_tag"
    return getattr(response_format, "type", None) == "structural_tag"


def check_own_grammar(request: Request, field: str) -> None:
    """A client's own grammar, in `field`, replaces ours."""
    if request.tool_choice == "required":
        raise RequestError(field, "can't be combined with a tool_choice that forces a call")


def with_strict_tools(request: Request) -> Request:
    """For a server's own switch that enforces every tool's schema. It leaves answers alone."""
    tools = {name: tool._replace(strict=True) for name, tool in request.tools.items()}
    return replace(request, tools=tools)


class Service:
    """It holds nothing of any request, so threads can share it."""

    def __init__(self, tokenizer: Tokenizer, model_type: str | None) -> None:
        self.tokenizer = tokenizer
        self.model_type = model_type
        self.settings = operator_settings()
        self.format = format = self.settings.format(model_type)
        self._open, close, self._sep, self.stop_id = tokenizer.marker_ids(format)
        self.end_tag = [close, *tokenizer.encode(format.end_name(format.assistant)), self._sep]

    def opening(self, prompt_ids: Sequence[int]) -> Opening:
        """The server renders the prompt, with defaults of its own, so the request can't tell."""
        controls = self.tokenizer.control_ids
        places = (i for i in reversed(range(len(prompt_ids))) if prompt_ids[i] in controls)
        end, start = next(places, -1), next(places, -1)
        if start >= 0 and (prompt_ids[start], prompt_ids[end]) == (self._open, self._sep):
            tag = self.tokenizer.decode(prompt_ids[start + 1 : end])
            for thinking in (True, False):
                channel = self.format.turn_channels(thinking)[0]
                if tag == channel.tag:
                    text = self.tokenizer.decode(prompt_ids[end + 1 :])
                    return Opening(thinking, Prefill(channel.field, text) if text else None)
        reason = "the server's prompt does not end inside an assistant's reasoning or answer"
        raise RequestError("messages", reason)

    def ticket(self, request: Request, opening: Opening, sampling: Sampling) -> str | None:
        """None for a request that needs no grammar. Even one would slow its whole batch."""
        settings = self.settings
        if request.prefill and request.prefill.text and not opening.prefill:
            reason = "this server continues a message only under `continue_final_message`"
            raise RequestError("messages.partial", reason)
        request = replace(
            request,
            effort=self.format.profile.default_effort if opening.thinking else None,
            thinking_budget=request.thinking_budget if opening.thinking else None,
            prefill=opening.prefill,
        )
        budgets = (request.thinking_budget, settings.options.get("thinking_budget"))
        reasons = any(channel.field == REASONING for channel in request.channels)
        has_budget = reasons and budgets != (None, None)
        if not (request.tools or request.answer or has_budget or settings.always_constrain):
            return None
        terms = Terms(settings.options, sampling, settings.definition, settings.profile)
        return write_ticket(terms, request)

    def check(self, request: Request) -> None:
        """Raise now if nothing fits the answer's schema. Call it in a thread.

        The engine finds that too, but by then a stream has sent its status line.
        """
        if request.answer and request.answer.schema:
            answer_only = replace(request, tool_choice="none", named_tool=None, allowed_tools=())
            xtml_grammar.compile_request(
                answer_only, tokenizer=self.tokenizer, **self.settings.options
            )


@owned(bounded(1))
def _converted(server_tokenizer: Any) -> Tokenizer:
    return Tokenizer.from_huggingface(server_tokenizer, operator_settings().format())


@owned(bounded(4))
def service_for(server_tokenizer: Any, model_type: str | None) -> Service:
    return Service(_converted(server_tokenizer), model_type)
