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
from vllm.parser.metrics import record_tool_parser_invocation
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

from xtml_grammar.errors import RequestError, SetupError

from ..servers.replies import CallPart, Reply, ReplyPart, StopStrings
from ..servers.service import check_own_grammar, is_own_tag, service_for, with_strict_tools
from ..servers.tickets import Sampling
from .outputs import HAS_STOPS
from .requests import as_bad_request, checked_request, declare_message_tools


class XtmlParser(Parser):
    tool_strict_level: Any = None
    # A server that skips the check at start-up gets no reply that might lack its grammar.
    is_on_trial_or_passed = False

    def __init__(self, tokenizer: Any, *args: Any, model_config: Any = None, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, model_config=model_config, **kwargs)
        self._service = service_for(tokenizer, model_config and model_config.hf_config.model_type)
        self._prompt_ids: Sequence[int] = ()
        self._reply: Reply | None = None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        if not self.is_on_trial_or_passed:
            raise SetupError("vllm", "the server started without init_app_state, which checks it")
        with as_bad_request():
            self._constrain(request)
        if request.stop or request.stop_token_ids:
            request.vllm_xargs = (request.vllm_xargs or {}) | {HAS_STOPS: 1}
        if not request.ignore_eos:
            request.stop_token_ids = list({*(request.stop_token_ids or ()), self._service.stop_id})
        # A caller of `parse` that has no ids gives it text, which must spell the markers exactly.
        request.skip_special_tokens = False
        if hasattr(request, "spaces_between_special_tokens"):
            request.spaces_between_special_tokens = False
        return request

    def _constrain(self, request: Any) -> None:
        checked, is_chat = checked_request(request), not isinstance(request, ResponsesRequest)
        if is_chat:
            declare_message_tools(request)
        if request.structured_outputs:
            return check_own_grammar(checked, "structured_outputs")
        if is_chat and is_own_tag(request.response_format):
            return check_own_grammar(checked, "response_format")
        if self.tool_strict_level == ToolStrictLevel.PARAMETER:
            checked = with_strict_tools(checked)
        stops = tuple(request.stop_token_ids or ())
        sampling = Sampling(request.ignore_eos, request.min_tokens, stops)
        ticket = self._service.ticket(checked, self._service.opening(self._prompt_ids), sampling)
        if not ticket:
            return None
        if getattr(request, "use_beam_search", False):
            raise RequestError("use_beam_search", "vLLM's beam search can't follow a grammar")
        params = StructuredOutputsParams(grammar=ticket)
        if is_chat:
            request.structured_outputs, request.response_format = params, None
        else:
            request._parser_structured_outputs = params
        # The grammar then applies from the first token, not after the reasoning.
        request._grammar_from_parser = True
        # vLLM's sampler would force the close marker even inside a character. The matcher waits.
        request.thinking_token_budget = None
        return None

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
        part = self._read(self._new_reply(request), ids, request, finished=True, streams=False)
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
        part = self._read(self._reply, delta_token_ids, request, finished=finished, streams=True)
        fields = {
            "reasoning": request.include_reasoning and part.reasoning,
            "content": part.content,
            "tool_calls": [_delta_call(call) for call in part.calls],
        }
        # vLLM sends every field that is set, even to None.
        fields = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**fields) if fields else None

    def _read(
        self, reply: Reply, ids: Sequence[int], request: Any, *, finished: bool, streams: bool
    ) -> ReplyPart:
        part = reply.feed(self._without_stop(ids, request) if finished else ids, finished)
        if finished:
            reply.record_faults()
        # As in vLLM's own parsers, the reasoning of a stream does not count.
        if request.tools and not (streams and reply.in_reasoning):
            called = bool(part.calls)
            record_tool_parser_invocation(
                is_tool_called=called, is_streaming=streams, request=request
            )
        return part

    def _new_reply(self, request: Any) -> Reply:
        if self._prompt_ids:
            thinking = self._service.starts_in_reasoning(self._prompt_ids)
        else:
            # The derender endpoints may have no prompt; the template's arguments then decide.
            thinking = not self.is_reasoning_end([])
        return Reply(
            self._service,
            thinking,
            stops=StopStrings(request.stop, request.include_stop_str_in_output, request.min_tokens),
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
