"""Puts our grammar into the sampling parameters of SGLang's requests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import REASONING
from xtml_grammar.request import read_request

from ..servers.service import Service, chat_fields, is_own_tag


class Constraint(NamedTuple):
    # None where the client's own grammar applies.
    ebnf: str | None
    stop_id: int


def constrain(request: Any, render: Callable[[], Any], service: Service) -> Any:
    """Render a chat request, and attach its constraint. Every API of SGLang comes through here."""
    if request.stream_options and request.stream_options.include_internal_content:
        raise RequestError("stream_options.include_internal_content", "is not supported")
    fields = chat_fields(request)
    client_grammar = next((name for name in ("regex", "ebnf") if getattr(request, name)), None)
    if is_own_tag(request.response_format):
        client_grammar = "response_format"
    if read_request(fields).named_tool:
        # SGLang would not tell the model that it has to make a call.
        kwargs = request.chat_template_kwargs or {}
        request.chat_template_kwargs = {"tool_choice": "required"} | kwargs

    result = render()
    ebnf = service.constraint(fields, result.prompt_ids, client_grammar)
    result.tool_call_constraint = Constraint(ebnf, service.stop_id)
    result.require_reasoning = service.opening(result.prompt_ids).field == REASONING
    request._prompt_closed_reasoning = not result.require_reasoning
    return result


def sampling_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    constraint = kwargs.get("tool_call_constraint")
    if not isinstance(constraint, Constraint):
        return original(request, *args, **kwargs)
    params = original(request, *args, **kwargs | {"tool_call_constraint": None})
    if constraint.ebnf is not None:
        # Our grammar holds the answer's schema. The flag applies it from the first token.
        params.pop("json_schema", None)
        params |= {"regex": None, "ebnf": constraint.ebnf, "ebnf_full_assistant": True}
    params["stop_token_ids"] = list({*(params.get("stop_token_ids") or ()), constraint.stop_id})
    return params
