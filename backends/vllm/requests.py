"""Teaches vLLM's requests what it drops or refuses before a parser sees them.

That is tools on messages, `thinking`, OpenAI's efforts, continued messages, and the forms of
`servers.dialect`.
"""

from __future__ import annotations

import asyncio
import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

from pydantic import BaseModel
from vllm.entrypoints.openai.chat_completion.protocol import (
    ChatCompletionRequest,
    ChatCompletionToolsParam,
)
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request

from ..servers import dialect, hooks
from ..servers.hooks import hook
from ..servers.service import Service, can_continue, read_chat, read_responses, service_for

_CHAT = "vllm.entrypoints.openai.chat_completion.protocol.ChatCompletionRequest"
_K3 = "vllm.renderers.kimi_k3"
# The key of the library's reading, or of its refusal, among a request's private attributes.
_CHECKED = "_xtml_request"
_CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}


def service_of(renderer: Any) -> Service:
    return service_for(renderer.tokenizer, renderer.model_config.hf_config.model_type)


@contextmanager
def as_bad_request() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise VLLMValidationError(str(error), parameter=error.field) from None


def checked_request(request: Any) -> Request:
    """vLLM's request as the library reads it. It is read once, before we change any field."""
    private = request.__pydantic_private__
    with as_bad_request():
        if _CHECKED not in private:
            read = read_responses if isinstance(request, ResponsesRequest) else read_chat
            private[_CHECKED] = read(dict(request))
        checked: Request | RequestError = private[_CHECKED]
        if isinstance(checked, RequestError):
            raise checked
    return checked


def declare_message_tools(request: Any) -> None:
    """vLLM discards the calls of a request without `tools`. Call this after the rendering."""
    if not request.tools:
        lists = checked_request(request).tool_lists.values()
        tools = (tool for found in lists for tool in json.loads(found.declarations))
        request.tools = [ChatCompletionToolsParam(**tool) for tool in tools] or None


def _read_body(original: Any, body: Any, validate: Any) -> Any:
    hooks.unreached.discard(f"{_CHAT}.__log_extra_fields__")
    if not isinstance(body, dict):
        return original(body, validate)
    try:
        checked = read_chat(body)
        if dialect.needs_translation(body):
            body = dialect.translated(body, checked)
    except RequestError as error:
        # Raised here, it would end a whole batch file. The handler raises it for this request.
        request = original({"messages": [{"role": "user", "content": ""}]}, validate)
        request.__pydantic_private__[_CHECKED] = error
        return request
    request = original(body | _CONTINUING if checked.prefill else body, validate)
    # The Anthropic handler adds its tools and its format later, so it is read again then.
    if checked.tools:
        request.__pydantic_private__[_CHECKED] = checked
    return request


def _check_tools(original: Any, body: Any) -> Any:
    """vLLM's check knows top-level tools only, and without them turns "auto" into "none"."""
    hooks.unreached.discard(f"{_CHAT}.check_tool_usage")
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


def _hook_validators() -> None:
    """Pydantic keeps validators apart from the class. The first encloses all of the validation."""
    validators = ChatCompletionRequest.__pydantic_decorators__.model_validators
    for name, wrapper in (("__log_extra_fields__", _read_body), ("check_tool_usage", _check_tools)):
        with hooks.naming_what_moved(f"{_CHAT}.{name}"):
            validators[name].func = partial(wrapper, validators[name].func)
        hooks.unreached.add(f"{_CHAT}.{name}")
    ChatCompletionRequest.model_rebuild(force=True)
    # A model that holds a chat request, as those of the derender routes do, copied its validators.
    for model in BaseModel.__subclasses__():
        annotations = (field.annotation for field in model.model_fields.values())
        if any(ChatCompletionRequest in get_args(annotation) for annotation in annotations):
            model.model_rebuild(force=True)


_hook_validators()


@hook(f"{_CHAT}.build_chat_params")
def _chat_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    params, checked = original(request, *args, **kwargs), checked_request(request)
    thinking: Mapping[str, Any] = getattr(request, "thinking", None) or {}
    template = dict(params.chat_template_kwargs)
    if thinking.get("type") or thinking.get("effort"):
        template["thinking"] = checked.effort is not None
    if thinking.get("effort") and checked.effort:
        template["thinking_effort"] = thinking["effort"]
    return dataclasses.replace(
        params,
        chat_template_kwargs=template,
        tool_choice=checked.tool_choice if checked.tools else None,
        # vLLM would hand the schema over under a name of its own.
        response_format=jsontext.plain(params.response_format),
    )


@hook("vllm.entrypoints.openai.responses.protocol.ResponsesRequest.build_chat_params")
def _responses_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM would tell the model neither of the answer's format nor that it has to call a tool."""
    params, checked = original(request, *args, **kwargs), checked_request(request)
    response_format = None
    if checked.answer:
        spec = jsontext.plain(request.text.format)
        response_format = {"type": spec.pop("type")} | ({"json_schema": spec} if spec else {})
    choice = checked.tool_choice if checked.tools else None
    return dataclasses.replace(params, tool_choice=choice, response_format=response_format)


@hook("vllm.entrypoints.anthropic.serving.AnthropicServingMessages.to_chat_completion_request")
def _anthropic_request(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Anthropic's API continues a final assistant message without being asked."""
    request = original(*args, **kwargs)
    if request.messages and can_continue(request.messages[-1]):
        request.continue_final_message, request.add_generation_prompt = True, False
    return request


@hook("vllm.renderers.online_renderer.OnlineRenderer.preprocess_chat")
async def _preprocess(original: Any, online: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(request, "stream", False) and (checked := checked_request(request)).answer:
        with as_bad_request():
            await asyncio.to_thread(service_of(online.renderer).check, checked)
    return await original(online, request, *args, **kwargs)


@hook(f"{_K3}.KimiK3Renderer.resolve_chat_params")
def _map_effort(original: Any, renderer: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM knows only the model's own levels. The profile maps OpenAI's tiers onto them."""
    params = original(renderer, *args, **kwargs)
    efforts, template = service_of(renderer).format.profile.efforts, params.chat_template_kwargs
    renderer._thinking_efforts = tuple(dict.fromkeys(efforts.values()))
    levels = {
        name: efforts.get(template[name], template[name])
        for name in ("reasoning_effort", "thinking_effort")
        if isinstance(template.get(name), str)
    }
    return dataclasses.replace(params, chat_template_kwargs=template | levels)


@hook(f"{_K3}._prepare_k3_conversation")
def _conversation(original: Any, messages: list[Any], conversation: list[Any], *rest: Any) -> None:
    original(messages, conversation, *rest)
    for sent, message in zip(messages, conversation, strict=True):
        if message["role"] in ("system", "developer"):
            message["role"] = "system"
            message.pop("tools", None)
            if sent.get("tools"):
                message.update(tools=sent["tools"], content="")


@hook(f"{_K3}.KimiK3Renderer._apply_chat_template")
def _prompt(original: Any, renderer: Any, conversation: list[Any], params: Any) -> Any:
    template = params.chat_template_kwargs
    if not (template.get("continue_final_message") and can_continue(conversation[-1])):
        return original(renderer, conversation, params)
    new_turn = template | {name: not value for name, value in _CONTINUING.items()}
    params = dataclasses.replace(params, chat_template_kwargs=new_turn)
    prompt_ids = original(renderer, conversation[:-1], params)
    with as_bad_request():
        return service_of(renderer).continued(prompt_ids, conversation[-1])


@hook(
    "vllm.renderers.online_derenderer.OnlineDerenderer._resolve_chat_template_kwargs",
    on_trial=False,
)
def _derender(original: Any, derenderer: Any, request: Any) -> Any:
    """The derender routes read a request anew, and parse a reply to it without rendering it."""
    _refuse_other_calls(request)
    declare_message_tools(request)
    return original(derenderer, request)


@hook("vllm.entrypoints.scale_out.render.serving.ServingRender.render_chat_request", on_trial=False)
def _render(original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    _refuse_other_calls(request)
    return original(handler, request, *args, **kwargs)


def _refuse_other_calls(request: Any) -> None:
    if dialect.has_other_calls(checked_request(request)):
        with as_bad_request():
            raise RequestError(
                "tools", "vLLM's render and derender routes know only function tools"
            )
