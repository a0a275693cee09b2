"""Teaches vLLM's requests what it drops or refuses before a parser sees them.

That is tools on messages, `thinking`, OpenAI's efforts, and the forms of `servers.dialect`.
"""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.renderers import kimi_k3
from vllm.renderers.online_renderer import OnlineRenderer

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request

from ..servers import dialect
from ..servers.service import read_chat, read_responses, service_for
from ..servers.settings import operator_settings
from .wrapping import wrap

# The key of the library's reading among a request's private attributes.
_CHECKED = "_xtml_request"


def install() -> None:
    validators = ChatCompletionRequest.__pydantic_decorators__.model_validators
    # The first of these encloses all of the model's validation.
    for name, wrapper in (("__log_extra_fields__", _read_body), ("check_tool_usage", _check_tools)):
        validators[name].func = partial(wrapper, validators[name].func)
    ChatCompletionRequest.model_rebuild(force=True)
    wrap(ChatCompletionRequest, "build_chat_params", _chat_params)
    wrap(ResponsesRequest, "build_chat_params", _responses_params)
    wrap(OnlineRenderer, "preprocess_chat", _preprocess)
    wrap(kimi_k3.KimiK3Renderer, "resolve_chat_params", _map_effort)
    wrap(kimi_k3, "_prepare_k3_conversation", _conversation)


@contextmanager
def as_bad_request() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise VLLMValidationError(str(error), parameter=error.field) from None


def checked_request(request: Any) -> Request:
    """vLLM's request as the library reads it. It is read once, before we change any field."""
    private = request.__pydantic_private__
    if _CHECKED not in private:
        read = read_responses if isinstance(request, ResponsesRequest) else read_chat
        with as_bad_request():
            private[_CHECKED] = read(dict(request))
    checked: Request = private[_CHECKED]
    return checked


def _read_body(original: Any, body: Any, validate: Any) -> Any:
    if not isinstance(body, dict):
        return original(body, validate)
    with as_bad_request():
        checked = read_chat(body)
        if dialect.needs_translation(body):
            body = dialect.translated(body, checked)
    request = original(body, validate)
    # The Anthropic handler adds its tools and its format later, so it is read again then.
    if checked.tools:
        request.__pydantic_private__[_CHECKED] = checked
    return request


def _check_tools(original: Any, body: Any) -> Any:
    """vLLM's check knows top-level tools only, and without them turns "auto" into "none"."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if not (isinstance(messages, list) and any(map(_declares_tools, messages))):
        return original(body)
    # vLLM refuses a system message whose content is null.
    messages = [m | {"content": ""} if _declares_tools(m) else m for m in messages]
    return body | {
        "messages": messages,
        "tools": body.get("tools") or None,
        "tool_choice": body.get("tool_choice") or "auto",
    }


def _declares_tools(message: Any) -> bool:
    return isinstance(message, dict) and bool(message.get("tools"))


def _chat_params(original: Any, request: Any) -> Any:
    params, checked = original(request), checked_request(request)
    thinking: Mapping[str, Any] = getattr(request, "thinking", None) or {}
    kwargs = dict(params.chat_template_kwargs)
    if thinking.get("type") or thinking.get("effort"):
        kwargs["thinking"] = checked.effort is not None
    if thinking.get("effort") and checked.effort:
        kwargs["thinking_effort"] = thinking["effort"]
    return dataclasses.replace(
        params,
        chat_template_kwargs=kwargs,
        tool_choice=checked.tool_choice if checked.tools else None,
        # vLLM would hand the schema over under a name of its own.
        response_format=jsontext.plain(params.response_format),
    )


def _responses_params(original: Any, request: Any) -> Any:
    """vLLM would tell the model neither of the answer's format nor that it has to call a tool."""
    params, checked = original(request), checked_request(request)
    response_format = None
    if checked.answer:
        spec = jsontext.plain(request.text.format)
        response_format = {"type": spec.pop("type")} | ({"json_schema": spec} if spec else {})
    choice = checked.tool_choice if checked.tools else None
    return dataclasses.replace(params, tool_choice=choice, response_format=response_format)


async def _preprocess(original: Any, online: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(request, "stream", False) and (checked := checked_request(request)).answer:
        service = service_for(online.renderer.tokenizer, online.model_config.hf_config.model_type)
        with as_bad_request():
            await asyncio.to_thread(service.check, checked)
    return await original(online, request, *args, **kwargs)


def _map_effort(original: Any, renderer: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM knows only the model's own levels. The profile maps OpenAI's tiers onto them."""
    params = original(renderer, *args, **kwargs)
    format = operator_settings().format(renderer.model_config.hf_config.model_type)
    efforts, template = format.profile.efforts, params.chat_template_kwargs
    renderer._thinking_efforts = tuple(dict.fromkeys(efforts.values()))
    levels = {
        name: efforts.get(template[name], template[name])
        for name in ("reasoning_effort", "thinking_effort")
        if isinstance(template.get(name), str)
    }
    return dataclasses.replace(params, chat_template_kwargs=template | levels)


def _conversation(original: Any, messages: list[Any], conversation: list[Any], *rest: Any) -> None:
    original(messages, conversation, *rest)
    for sent, message in zip(messages, conversation, strict=True):
        if message["role"] in ("system", "developer"):
            message["role"] = "system"
            message.pop("tools", None)
            if sent.get("tools"):
                message.update(tools=sent["tools"], content="")
