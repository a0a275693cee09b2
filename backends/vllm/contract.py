"""Teaches vLLM's chat requests what K3's API adds to OpenAI's: tools on messages, and `thinking`.

vLLM drops both before a parser sees the request, and has no hook for either.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, partialmethod
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.renderers import kimi_k3

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request, read_request

from ..servers.service import chat_fields


def install() -> None:
    validator = ChatCompletionRequest.__pydantic_decorators__.model_validators["check_tool_usage"]
    validator.func = partial(_check_tools, validator.func)
    ChatCompletionRequest.model_rebuild(force=True)
    ChatCompletionRequest.build_chat_params = partialmethod(
        _chat_params, ChatCompletionRequest.build_chat_params
    )
    kimi_k3._prepare_k3_conversation = partial(_conversation, kimi_k3._prepare_k3_conversation)


@contextmanager
def as_bad_request() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise VLLMValidationError(str(error), parameter=error.field) from None


def _check_tools(original: Callable[[Any], Any], data: Any) -> Any:
    """vLLM's check knows top-level tools only, and without them turns "auto" into "none"."""
    if not isinstance(data, dict):
        return original(data)
    with as_bad_request():
        request = read_request(chat_fields(data))
    if not _has_message_tools(request):
        return original(data)
    # vLLM refuses a system message whose content is null.
    messages = [m | {"content": ""} if m.get("tools") else m for m in data["messages"]]
    return data | {
        "messages": messages,
        "tools": data.get("tools") or None,
        "tool_choice": data.get("tool_choice") or "auto",
    }


def _has_message_tools(request: Request) -> bool:
    return any(found.tools for position, found in request.tool_lists.items() if position >= 0)


def _chat_params(request: Any, original: Callable[[Any], Any]) -> Any:
    params = original(request)
    with as_bad_request():
        checked = read_request(chat_fields(request))
    thinking: Mapping[str, Any] = getattr(request, "thinking", None) or {}
    kwargs = dict(params.chat_template_kwargs)
    if thinking.get("type") or thinking.get("effort"):
        kwargs["thinking"] = checked.effort is not None
    if thinking.get("effort") and checked.effort:
        kwargs["thinking_effort"] = checked.effort
    return dataclasses.replace(
        params,
        chat_template_kwargs=kwargs,
        tool_choice=checked.tool_choice if checked.tools else None,
        # vLLM would hand the schema over under a name of its own.
        response_format=jsontext.plain(params.response_format),
    )


def _conversation(
    original: Callable[..., None], messages: list[Any], conversation: list[Any], *rest: Any
) -> None:
    original(messages, conversation, *rest)
    for sent, message in zip(messages, conversation, strict=True):
        if message["role"] in ("system", "developer"):
            message["role"] = "system"
            message.pop("tools", None)
            if sent.get("tools"):
                message.update(tools=sent["tools"], content="")
