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
from vllm.parser.abstract_parser import Parser
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

from ..servers.replies import CallPart, Reply
from ..servers.service import service_for
from .constraints import constrain
from .contract import as_bad_request


class XtmlParser(Parser):
    tool_strict_level: Any = None

    def __init__(self, tokenizer: Any, *args: Any, model_config: Any = None, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, model_config=model_config, **kwargs)
        self._service = service_for(tokenizer, model_config and model_config.hf_config.model_type)
        self._prompt_ids: Sequence[int] = ()
        self._reply: Reply | None = None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        strict = self.tool_strict_level == ToolStrictLevel.PARAMETER
        with as_bad_request():
            constrain(request, self._prompt_ids, self._service, strict)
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
        part = self._new_reply(request).feed(self._without_stop(ids, request), finished=True)
        calls = [FunctionCall(id=c.id, name=c.name, arguments=c.arguments) for c in part.calls]
        return part.reasoning or None, part.content or None, calls or None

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
        ids = self._without_stop(delta_token_ids, request) if finished else delta_token_ids
        part = self._reply.feed(ids, finished)
        fields = {
            "reasoning": request.include_reasoning and part.reasoning,
            "content": part.content,
            "tool_calls": [_delta_call(call) for call in part.calls],
        }
        # vLLM sends every field that is set, even to None.
        fields = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**fields) if fields else None

    def _new_reply(self, request: Any) -> Reply:
        if self._prompt_ids:
            thinking = self._service.opening(self._prompt_ids).thinking
        else:
            # The derender endpoints may have no prompt; the template's arguments then decide.
            thinking = not self.is_reasoning_end([])
        return Reply(
            self._service,
            thinking,
            stops=None if request.include_stop_str_in_output else request.stop,
            unstopped=request.min_tokens,
            runs_on=bool(request.ignore_eos or request.min_tokens),
            has_tools=bool(request.tools),
        )

    def _without_stop(self, ids: Sequence[int], request: Any) -> Sequence[int]:
        """vLLM leaves a client's stop token out of its text, but not out of the ids."""
        if request.include_stop_str_in_output or not ids or ids[-1] == self._service.stop_id:
            return ids
        return ids[:-1] if ids[-1] in (request.stop_token_ids or ()) else ids


def _delta_call(call: CallPart) -> Any:
    if call.id is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=call.arguments))
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
