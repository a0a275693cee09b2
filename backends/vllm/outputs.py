"""What a parser can't do for vLLM's replies: stop the engine, and shape a call or a failure."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from openai.types.responses import ResponseFailedEvent
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionResponse
from vllm.exceptions import GenerationError, VLLMClientError

from xtml_grammar.request import Request

from ..servers import dialect
from ..servers.hooks import hook
from ..servers.launch import CLIENT_FAULT
from ..servers.replies import Reply, StopStrings, drop_cut_call
from ..servers.service import service_for
from .engine import ticket_of
from .requests import checked_request

# Among a request's extra arguments, this marks a chat turn that has stops of the client's own.
HAS_STOPS = "xtml_stops"
_CHAT = "vllm.entrypoints.openai.chat_completion.serving"
_RESPONSES = "vllm.entrypoints.openai.responses.serving"
_ANTHROPIC = "vllm.entrypoints.anthropic"


@hook("vllm.v1.engine.output_processor.RequestState.from_new_request")
def _watch_stops(
    original: Any, cls: Any, tokenizer: Any, request: Any, *args: Any, **kwargs: Any
) -> Any:
    state, params = original(cls, tokenizer, request, *args, **kwargs), request.sampling_params
    if params and HAS_STOPS in (params.extra_args or ()):
        _Watcher(state, params, service_for(tokenizer, None))
    return state


class _Watcher:
    """Parses a sequence as the engine sends it. Every API takes its finish reason from there."""

    def __init__(self, state: Any, params: Any, service: Any) -> None:
        self._stop_id = service.stop_id
        self._stops = StopStrings(params.stop, params.include_stop_str_in_output, params.min_tokens)
        self._reply = Reply(
            service,
            service.starts_in_reasoning(state.prompt_token_ids or ()),
            stops=self._stops,
            runs_on=bool(params.ignore_eos or params.min_tokens),
            has_tools=bool(ticket_of(params)),
        )
        # vLLM would seek the stop strings in the raw text.
        state.detokenizer.stop = []
        state.detokenizer.update = partial(self._update, state.detokenizer.update)
        state._new_completion_output = partial(self._output, state._new_completion_output)

    def _update(self, original: Any, ids: list[int], ends_with_stop_token: bool) -> str | None:
        before = self._reply.token_count
        self._reply.feed(ids[:-1] if ends_with_stop_token else ids, finished=False)
        if self._stops.matched:
            ids, ends_with_stop_token = ids[: self._reply.token_count - before], False
        original(ids, ends_with_stop_token)
        return self._stops.matched

    def _output(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        output = original(*args, **kwargs)
        if output.finish_reason == "stop" and output.stop_reason not in (None, self._stop_id):
            self._reply.feed([], finished=True)
            if self._reply.has_cut_call:
                output.finish_reason = "length"
        return output


@hook(f"{_ANTHROPIC}.serving.AnthropicServingMessages.messages_full_converter")
def _anthropic_message(original: Any, handler: Any, completion: Any) -> Any:
    drop_cut_call(completion)
    return original(handler, completion)


@hook(f"{_CHAT}.OpenAIServingChat.create_chat_completion")
async def _chat_completion(
    original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any
) -> Any:
    result, checked = await original(handler, request, *args, **kwargs), checked_request(request)
    if dialect.has_other_calls(checked):
        if isinstance(result, AsyncGenerator):
            return dialect.declared_events(result, checked)
        if isinstance(result, ChatCompletionResponse):
            _declare_calls(result, checked)
    return result


def _declare_calls(completion: Any, request: Request) -> None:
    """vLLM's classes hold only function calls. Extra fields take any form, and are written last."""
    declared = dialect.declared_completion(completion.model_dump(include={"choices"}), request)
    for choice, written in zip(completion.choices, declared["choices"], strict=True):
        choice.finish_reason, choice.message.tool_calls = written["finish_reason"], []
        choice.message.model_extra.update(written["message"])


@hook(f"{_RESPONSES}.OpenAIServingResponses.responses_stream_generator")
async def _responses_stream(original: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """vLLM would drop the connection when the engine fails the request."""
    first = last = None
    try:
        async with aclosing(original(*args, **kwargs)) as events:
            async for last in events:
                first = first or last
                yield last
    except Exception as raised:
        # vLLM's own handler of a GenerationError raises another error.
        error = raised if isinstance(raised, VLLMClientError) else raised.__context__
        if not (first and last and isinstance(error, VLLMClientError | GenerationError)):
            raise
        code = "invalid_prompt" if isinstance(error, VLLMClientError) else "server_error"
        failure = {"status": "failed", "error": {"code": code, "message": str(error)}}
        yield _FailedEvent(
            type="response.failed",
            sequence_number=last.sequence_number + 1,
            response=first.response.model_dump(mode="json", by_alias=True) | failure,
        )


class _FailedEvent(ResponseFailedEvent):
    # vLLM's response has other fields than OpenAI's.
    response: Any


def _is_no_client_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and CLIENT_FAULT in str(record.exc_info[1]))


# These log a traceback for each fault that they pass on to a client.
for _name in (_CHAT, f"{_ANTHROPIC}.serving", f"{_ANTHROPIC}.api_router"):
    logging.getLogger(_name).addFilter(_is_no_client_fault)
