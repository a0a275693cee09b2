"""What a parser can't do for vLLM's replies: report a cut call, and return a custom tool's call."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionResponse
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.v1.engine.output_processor import RequestState

from xtml_grammar.request import Request

from ..servers import dialect
from ..servers.replies import Reply, drop_cut_call
from ..servers.service import service_for
from .contract import checked_request
from .engine import has_ticket
from .wrapping import wrap


def install() -> None:
    wrap(RequestState, "from_new_request", _watch_stops)
    wrap(AnthropicServingMessages, "messages_full_converter", _anthropic_message)
    wrap(OpenAIServingChat, "create_chat_completion", _chat_completion)


def _watch_stops(
    original: Any, cls: Any, tokenizer: Any, request: Any, *args: Any, **kwargs: Any
) -> Any:
    """Every API takes its finish reason from this state's outputs, so it is corrected here."""
    state, params = original(cls, tokenizer, request, *args, **kwargs), request.sampling_params
    if has_ticket(params):
        service = service_for(tokenizer, None)
        if params.stop or set(params.stop_token_ids or ()) - {service.stop_id}:
            # An error here fails this request. In the output loop it would fail them all.
            reply = Reply(
                service,
                service.opening(request.prompt_token_ids).thinking,
                stops=None if params.include_stop_str_in_output else params.stop,
                unstopped=params.min_tokens,
                runs_on=params.ignore_eos,
            )
            state._new_completion_output = partial(_output, state, reply, service.stop_id)
    return state


def _output(state: Any, reply: Reply, stop_id: int, *args: Any, **kwargs: Any) -> Any:
    output = RequestState._new_completion_output(state, *args, **kwargs)
    if output.finish_reason == "stop" and output.stop_reason not in (None, stop_id):
        ids = list(state.detokenizer.output_token_ids)
        reply.feed(ids[:-1] if isinstance(output.stop_reason, int) else ids, finished=True)
        if reply.has_cut_call:
            output.finish_reason = "length"
    return output


def _anthropic_message(original: Any, handler: Any, completion: Any) -> Any:
    drop_cut_call(completion)
    return original(handler, completion)


class _DeclaredCompletion(ChatCompletionResponse):
    """vLLM's classes hold only function calls, so the others take their form on the way out."""

    _request: Request

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return dialect.declared_completion(super().model_dump(**options), self._request)


async def _chat_completion(
    original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any
) -> Any:
    result = await original(handler, request, *args, **kwargs)
    is_whole = isinstance(result, ChatCompletionResponse)
    if not (is_whole or isinstance(result, AsyncGenerator)):
        return result
    checked = checked_request(request)
    if not dialect.has_other_calls(checked):
        return result
    if not is_whole:
        return dialect.declared_events(result, checked)
    completion = _DeclaredCompletion(**dict(result))
    completion._request = checked
    return completion
