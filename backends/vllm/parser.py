"""vLLM's per-request parser: it constrains the request, and reads the output's token ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import Parser

from xtml_grammar.format.definition import REASONING

from ..servers.replies import CallPart, Reply
from ..servers.service import service_for
from . import logger
from .constraints import constrain_chat, constrain_responses
from .contract import as_bad_request


class XtmlParser(Parser):
    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._service = service_for(tokenizer, "structural_tag", logger)
        self._prompt_ids: Sequence[int] = ()
        self._reply: Reply | None = None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        constrain = constrain_responses if isinstance(request, ResponsesRequest) else constrain_chat
        with as_bad_request():
            constrain(request, self._prompt_ids, self._service)
        if not request.ignore_eos:
            request.stop_token_ids = list({*(request.stop_token_ids or ()), self._service.stop_id})
        # Stop strings are then sought in the same text by vLLM and by us.
        request.skip_special_tokens = False
        if hasattr(request, "spaces_between_special_tokens"):
            request.spaces_between_special_tokens = False
        return request

    def is_reasoning_end(self, input_ids: list[int]) -> bool:
        return bool(self.reasoning_parser.is_reasoning_end(input_ids))

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return int(self.reasoning_parser.count_reasoning_tokens(token_ids))

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[Any] | None]:
        ids = model_output_token_ids or self._service.tokenizer.encode_marked(model_output)
        step = self._new_reply(request).feed(ids, finished=True)
        calls = [FunctionCall(id=c.id, name=c.name, arguments=c.arguments) for c in step.calls]
        return step.reasoning or None, step.content or None, calls or None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._reply is None:
            self._prompt_ids = prompt_token_ids or self._prompt_ids
            self._reply = self._new_reply(request)
        step = self._reply.feed(delta_token_ids, finished)
        fields = {
            "reasoning": request.include_reasoning and step.reasoning,
            "content": step.content,
            "tool_calls": [_delta_call(call) for call in step.calls],
        }
        # vLLM sends every field that is set, even to None.
        fields = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**fields) if fields else None

    def _new_reply(self, request: Any) -> Reply:
        if self._prompt_ids:
            thinking = self._service.opening(self._prompt_ids).field == REASONING
        else:
            # The derender endpoints may have no prompt; the template's arguments then decide.
            thinking = not self.is_reasoning_end([])
        stops = None if request.include_stop_str_in_output else request.stop
        return Reply(self._service.tokenizer, thinking, stops)


def _delta_call(call: CallPart) -> Any:
    if call.id is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=call.arguments))
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
