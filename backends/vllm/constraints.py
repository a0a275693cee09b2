"""Puts our grammar on a request of vLLM's Chat Completions or Responses API."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts
from vllm.sampling_params import StructuredOutputsParams

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import read_request

from ..servers.service import Service, chat_fields, is_own_tag


def constrain_chat(request: Any, prompt_ids: Sequence[int], service: Service) -> None:
    if request.use_beam_search:
        raise RequestError("use_beam_search", "vLLM's beam search can't follow a grammar")
    fields = chat_fields(request)
    client_grammar = "structured_outputs" if request.structured_outputs else None
    if is_own_tag(request.response_format):
        client_grammar = "response_format"
    tag = service.constraint(fields, prompt_ids, client_grammar)
    if tag is not None:
        request.structured_outputs = StructuredOutputsParams(structural_tag=tag)
        request.response_format = None
        request._grammar_from_parser = True
    if not request.tools:
        # vLLM discards the calls of a request without tools. The prompt is rendered by now.
        tool_lists = read_request(fields).tool_lists.values()
        declarations = (tool for found in tool_lists for tool in json.loads(found.declarations))
        request.tools = [ChatCompletionToolsParam(**tool) for tool in declarations] or None


def constrain_responses(request: Any, prompt_ids: Sequence[int], service: Service) -> None:
    tools = construct_tool_dicts(request.tools, request.tool_choice) or []
    choice = jsontext.plain(request.tool_choice)
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        allowed = {tool.get("name") for tool in choice["tools"]}
        tools = [tool for tool in tools if tool["function"]["name"] in allowed]
        choice = choice["mode"]
    elif isinstance(choice, dict) and choice["type"] == "custom":
        choice |= {"type": "function"}
    answer = jsontext.plain(request.text.format) if request.text else None
    fields = {
        "tools": tools,
        "tool_choice": choice,
        "parallel_tool_calls": request.parallel_tool_calls,
        "response_format": answer and {"type": answer["type"], "json_schema": answer},
    }
    client_grammar = "structured_outputs" if request.structured_outputs else None
    tag = service.constraint(fields, prompt_ids, client_grammar)
    if tag is not None:
        request._parser_structured_outputs = StructuredOutputsParams(structural_tag=tag)
        request._grammar_from_parser = True
