"""SGLang's output adapter: reads the token ids of Chat Completions and Responses replies."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from sglang.srt.entrypoints.openai.chat_encoding_adapters import select_new_output_ids
from sglang.srt.entrypoints.openai.protocol import (
    ChatCompletionResponseStreamChoice,
    ChatCompletionStreamResponse,
    DeltaMessage,
    FunctionResponse,
    ToolCall,
)
from sglang.srt.entrypoints.openai.sse_utils import build_sse_content
from sglang.srt.entrypoints.openai.usage_processor import UsageProcessor
from sglang.srt.function_call.core_types import ToolCallItem
from sglang.srt.runtime_context import get_serving

from ..servers.hooks import hook
from ..servers.launch import CLIENT_FAULT
from ..servers.replies import CallPart, Reply, ReplyPart, StopStrings, drop_cut_call
from ..servers.service import Service
from .requests import ANTHROPIC_HANDLER, CHAT_HANDLER, checked_request

# The engine's account of why a choice ended, or None while it runs.
Finish = dict[str, Any] | None


class _Choice(Reply):
    def __init__(self, service: Service, request: Any, thinking: bool) -> None:
        self._keeps_stop = getattr(request, "no_stop_trim", False)
        super().__init__(
            service,
            thinking,
            stops=StopStrings(request.stop, self._keeps_stop),
            runs_on=any(getattr(request, name, None) for name in ("ignore_eos", "min_tokens")),
            has_tools=bool(checked_request(request).tools),
        )

    def read(self, ids: list[int], finish: Finish) -> ReplyPart:
        if finish and ids and ids[-1] == finish.get("matched") and not self._keeps_stop:
            ids = ids[:-1]
        was_finished, part = self.is_finished, self.feed(ids, finished=finish is not None)
        if self.is_finished and not was_finished:
            self.record_faults()
        if finish and finish["type"] == "stop" and self.has_cut_call:
            # Every API's handler reads its finish reason from this object afterwards.
            finish["type"] = "length"
        return part

    def read_event(self, event: dict[str, Any], finish: Finish) -> ReplyPart:
        ids = select_new_output_ids(
            output_ids=event["output_ids"],
            num_consumed_tokens=self.token_count,
            completion_tokens=event["meta_info"]["completion_tokens"],
            finish_reason_type=finish and finish["type"],
            incremental=get_serving().incremental_streaming_output,
        )
        return self.read(ids, finish)

    def step(self, event: dict[str, Any], finish: Finish) -> tuple[str, str, list[Any]]:
        """What the Responses handler calls for each event."""
        return _responses_parts(self.read_event(event, finish))


class XtmlOutput:
    def __init__(self, service: Service) -> None:
        self.service = service

    def parse_chat_response(
        self, *, request: Any, output_ids: list[int], finish_reason: dict[str, Any]
    ) -> tuple[str | None, str, list[Any] | None, dict[str, Any]]:
        choice = self._chat_choice(request)
        part = choice.read(output_ids, finish_reason)
        if part.calls and finish_reason["type"] == "stop":
            finish_reason = {**finish_reason, "type": "tool_calls", "matched": None}
        calls = [_tool_call(call, call.arguments) for call in part.calls]
        return part.reasoning or None, part.content, calls or None, finish_reason

    async def stream_chat(
        self,
        handler: Any,
        *,
        content: dict[str, Any],
        index: int,
        request: Any,
        created: int,
        parser_dict: dict[int, _Choice],
        has_tool_calls: dict[int, bool],
        choice_logprobs: dict[str, Any] | None,
        continuous_usage_stats: bool,
        wire: Any,
        **_: Any,
    ) -> AsyncIterator[str]:
        """One event's chunks. The adapter's own streaming method gets no `wire` to shape them."""
        if index not in parser_dict:
            parser_dict[index] = self._chat_choice(request)
        choice, meta = parser_dict[index], content["meta_info"]
        part = choice.read_event(content, meta.get("finish_reason"))
        if part.calls:
            has_tool_calls[index] = True
        usage = _usage(handler, content) if continuous_usage_stats else None
        shared = {"created": created, "model": request.model, "usage": usage}
        chunk_id = wire.response_id(meta["id"])

        texts: list[dict[str, Any]] = []
        if part.reasoning:
            texts.append({"reasoning_content": part.reasoning})
        if wire.ends_reasoning(index, choice, part.reasoning, finishing=choice.is_finished):
            texts.append({"reasoning_content": ""})
        if part.content:
            texts.append({"content": part.content})
        if choice_logprobs is not None:
            texts[:1] = [{"logprobs": choice_logprobs, **(texts[0] if texts else {})}]
        for text in texts:
            yield build_sse_content(
                chunk_id, index=index, omit_null_reasoning=wire.omit_null_delta, **shared, **text
            )
        for call in _call_deltas(part.calls):
            delta = DeltaMessage(tool_calls=[call])
            choices = [ChatCompletionResponseStreamChoice(index=index, delta=delta)]
            chunk = ChatCompletionStreamResponse(id=chunk_id, choices=choices, **shared)
            yield f"data: {chunk.model_dump_json(context=wire.serialization_context)}\n\n"

    def parse_responses_output(
        self,
        *,
        request: Any,
        require_reasoning: bool,
        output_ids: list[int],
        finish_reason: Finish,
        **_: Any,
    ) -> tuple[str, str, list[Any]]:
        choice = _Choice(self.service, request, require_reasoning)
        return _responses_parts(choice.read(output_ids, finish_reason or {}))

    def new_responses_stream(self, *, request: Any, require_reasoning: bool, **_: Any) -> _Choice:
        return _Choice(self.service, request, require_reasoning)

    def _chat_choice(self, request: Any) -> _Choice:
        return _Choice(self.service, request, not request._prompt_closed_reasoning)


@hook(f"{CHAT_HANDLER}._generate_stream_content")
def _stream_content(original: Any, handler: Any, **step: Any) -> Any:
    return handler.encoding_adapter.output.stream_chat(handler, **step)


@hook("sglang.srt.entrypoints.openai.kimi_k3_wire.KimiK3WireResponse.check_abort", on_trial=False)
def _give_reason(original: Any, wire: Any, finish: dict[str, Any], **kwargs: Any) -> None:
    """K3's stream would end as `server_interrupted`, and the client would try again."""
    if CLIENT_FAULT in finish.get("message", ""):
        wire.errors_end_choices = False
    original(wire, finish, **kwargs)


@hook(f"{ANTHROPIC_HANDLER}._convert_response")
def _anthropic_message(original: Any, handler: Any, completion: Any) -> Any:
    drop_cut_call(completion)
    return original(handler, completion)


def _tool_call(call: CallPart, arguments: str) -> Any:
    function = FunctionResponse(name=call.name, arguments=arguments)
    return ToolCall(id=call.id, index=call.index, function=function)


def _call_deltas(calls: list[CallPart]) -> Iterator[Any]:
    """K3's stream opens each call with empty arguments."""
    for call in calls:
        if call.id is not None:
            yield _tool_call(call, "")
        yield _tool_call(CallPart(call.index, None, None, ""), call.arguments)


def _responses_parts(part: ReplyPart) -> tuple[str, str, list[Any]]:
    calls = [
        ToolCallItem(tool_index=c.index, name=c.name, parameters=c.arguments) for c in part.calls
    ]
    return part.reasoning, part.content, calls


def _usage(handler: Any, event: dict[str, Any]) -> Any:
    meta = event["meta_info"]
    return UsageProcessor.calculate_token_usage(
        prompt_tokens=handler._reported_prompt_tokens(meta),
        reasoning_tokens=meta.get("reasoning_tokens", 0),
        completion_tokens=meta["completion_tokens"],
        cached_tokens=handler._continuous_usage_cached_details(event),
    ).model_dump()
