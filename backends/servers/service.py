"""The front end's part of a plugin: it reads a request, and writes a ticket for the engine.

All of this may run on the server's event loop, so it compiles nothing, except in `check`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import xtml_grammar
from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CALLS
from xtml_grammar.options import Options
from xtml_grammar.request import Prefill, Request, read_request
from xtml_grammar.request.contract import Contract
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


def can_continue(message: Mapping[str, Any]) -> bool:
    return message.get("role") == "assistant" and not message.get(CALLS)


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
        self.options = Options.read(self.settings.options)
        self._open, close, self._sep, self.stop_id = tokenizer.marker_ids(format)
        self.end_tag = [close, *tokenizer.encode(format.end_name(format.assistant)), self._sep]

    def opening(self, prompt_ids: Sequence[int]) -> Opening | None:
        """None if the prompt ends outside an assistant's reasoning and answer.

        The server renders the prompt, with defaults of its own, so the request can't tell.
        """
        markers = self._from_end(prompt_ids, self.tokenizer.control_ids)
        end, start = next(markers, -1), next(markers, -1)
        if start >= 0 and (prompt_ids[start], prompt_ids[end]) == (self._open, self._sep):
            tag = self.tokenizer.decode(prompt_ids[start + 1 : end])
            for thinking in (True, False):
                channel = self.format.turn_channels(thinking)[0]
                if tag == channel.tag:
                    text = self.tokenizer.decode(prompt_ids[end + 1 :])
                    return Opening(thinking, Prefill(channel.field, text) if text else None)
        return None

    def starts_in_reasoning(self, prompt_ids: Sequence[int]) -> bool:
        opening = self.opening(prompt_ids)
        return opening is not None and opening.thinking

    def continued(self, prompt_ids: list[int], message: Mapping[str, Any]) -> list[int]:
        """A prompt that opens a new turn, changed to leave `message` open instead.

        vLLM leaves that to the checkpoint's code, and SGLang would put an answer in the reasoning.
        """
        thinking = "enabled" if self.starts_in_reasoning(prompt_ids) else "disabled"
        body = {"messages": [{**message, "partial": True}], "thinking": {"type": thinking}}
        ids = xtml_grammar.render(body, format=self.format).token_ids(self.tokenizer)
        # Both keep what follows the end of their last whole message.
        kept, start = (next(self._from_end(p, {self.stop_id}), -1) + 1 for p in (prompt_ids, ids))
        return prompt_ids[:kept] + ids[start:]

    @staticmethod
    def _from_end(ids: Sequence[int], sought: Container[int]) -> Iterator[int]:
        return (place for place in reversed(range(len(ids))) if ids[place] in sought)

    def ticket(self, request: Request, opening: Opening | None, sampling: Sampling) -> str | None:
        """None for a request that needs no grammar. Even one would slow its whole batch."""
        always = self.settings.always_constrain
        if opening is None:
            if always or request.answer or (request.tools and request.tool_choice != "none"):
                reason = "a grammar needs a prompt that ends in an assistant's reasoning or answer"
                raise RequestError("messages", reason)
            return None
        effort = self.format.profile.default_effort if opening.thinking else None
        budget = request.thinking_budget if opening.thinking else None
        request = replace(request, effort=effort, thinking_budget=budget, prefill=opening.prefill)
        plan = Contract(request, self.options).plan
        if always or request.tools or plan.answer or plan.thinking_budget is not None:
            return write_ticket(Terms(self.settings.stated, sampling), request)
        return None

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
