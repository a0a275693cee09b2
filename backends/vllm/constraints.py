"""Puts a ticket on a request of vLLM's Chat Completions or Responses API."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.sampling_params import StructuredOutputsParams

from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request

from ..servers.service import Service, check_own_grammar, is_own_tag, with_strict_tools
from ..servers.tickets import Sampling
from .contract import checked_request


def constrain(request: Any, prompt_ids: Sequence[int], service: Service, strict: bool) -> None:
    """`strict` is the operator's wish to enforce the schema of every tool."""
    if getattr(request, "use_beam_search", False):
        raise RequestError("use_beam_search", "vLLM's beam search can't follow a grammar")
    checked, opening = checked_request(request), service.opening(prompt_ids)
    is_chat = not isinstance(request, ResponsesRequest)
    if is_chat and not request.tools:
        _declare_message_tools(request, checked)
    if request.structured_outputs:
        check_own_grammar(checked, "structured_outputs")
    elif is_chat and is_own_tag(request.response_format):
        check_own_grammar(checked, "response_format")
    else:
        stops = tuple(request.stop_token_ids or ())
        sampling = Sampling(request.ignore_eos, request.min_tokens, stops)
        ticket = service.ticket(
            with_strict_tools(checked) if strict else checked, opening, sampling
        )
        if ticket:
            _attach(request, StructuredOutputsParams(grammar=ticket))


def _attach(request: Any, params: Any) -> None:
    if isinstance(request, ResponsesRequest):
        request._parser_structured_outputs = params
    else:
        request.structured_outputs, request.response_format = params, None
    # The grammar then applies from the first token, not after the reasoning.
    request._grammar_from_parser = True
    # vLLM's sampler would force the close marker even inside a character. The matcher waits.
    request.thinking_token_budget = None


def _declare_message_tools(request: Any, checked: Request) -> None:
    """vLLM discards the calls of a request without `tools`. The prompt is rendered by now."""
    tools = (
        tool for found in checked.tool_lists.values() for tool in json.loads(found.declarations)
    )
    request.tools = [ChatCompletionToolsParam(**tool) for tool in tools] or None
