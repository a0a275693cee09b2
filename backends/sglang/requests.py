"""Reads SGLang's requests of every API, and puts a ticket into their sampling parameters.

SGLang turns each into its own chat request. On the way it reads an omitted `strict` as false, drops
`allowed_tools`, namespaces, thinking budgets and `partial`, and refuses the forms of
`servers.dialect`.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from typing import Any, NamedTuple

import jsonschema_rs
from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from sglang.srt.entrypoints.openai import serving_chat
from sglang.srt.entrypoints.openai.protocol import (
    ChatCompletionResponse,
    ResponsesRequest,
    ResponseToolState,
    Tool,
)
from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.runtime_context import get_serving

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request
from xtml_grammar.request.model import flat_name

from ..servers import dialect
from ..servers.hooks import hook
from ..servers.service import (
    Opening,
    Service,
    can_continue,
    check_own_grammar,
    is_own_tag,
    read_chat,
    read_responses,
    with_strict_tools,
)
from ..servers.tickets import Sampling, check_signature, is_ticket
from .engine import THINKS

_OPENAI = "sglang.srt.entrypoints.openai"
CHAT_HANDLER = f"{_OPENAI}.serving_chat.OpenAIServingChat"
ANTHROPIC_HANDLER = "sglang.srt.entrypoints.anthropic.serving.AnthropicServing"
_RESPONSES_HANDLER = f"{_OPENAI}.serving_responses.OpenAIServingResponses"
_RESPONSES = f"{_OPENAI}.protocol.ResponsesRequest"
# The key of the library's reading, in a request's private attributes and in its HTTP scope.
_CHECKED = "_xtml_request"
_BUDGET = "thinking_token_budget"


def checked_request(request: Any) -> Request:
    """SGLang's request as the library reads it."""
    private = request.__pydantic_private__
    if _CHECKED not in private:
        read = read_responses if isinstance(request, ResponsesRequest) else read_chat
        private[_CHECKED] = read(dict(request))
    checked: Request = private[_CHECKED]
    return checked


@hook("sglang.srt.entrypoints.http_server.ORJSONRequest.json")
async def _read_body(original: Any, http: Any) -> Any:
    """FastAPI calls this before SGLang's classes see the body."""
    body = await original(http)
    if not (isinstance(body, dict) and http.scope["path"].endswith("/chat/completions")):
        return body
    messages = body.get("messages")
    last = messages[-1] if messages and isinstance(messages, list) else None
    is_partial = isinstance(last, dict) and last.get("partial")
    is_translated = dialect.needs_translation(body)
    try:
        if is_translated or is_partial or body.get(_BUDGET) is not None:
            http.scope[_CHECKED] = read_chat(body)
        if is_partial:
            body = body | {"continue_final_message": True}
        return dialect.translated(body, http.scope[_CHECKED]) if is_translated else body
    except RequestError as error:
        raise HTTPException(400, str(error)) from None


@hook(f"{CHAT_HANDLER}.handle_request")
async def _handle_chat(original: Any, handler: Any, request: Any, http: Any) -> Any:
    checked = http and http.scope.get(_CHECKED)
    if checked:
        request.__pydantic_private__[_CHECKED] = checked
    result = await original(handler, request, http)
    if checked and dialect.has_other_calls(checked):
        if isinstance(result, StreamingResponse):
            events: Any = result.body_iterator
            result.body_iterator = dialect.declared_events(events, checked)
        elif isinstance(result, ChatCompletionResponse):
            completion = result.model_dump(mode="json", by_alias=True)
            return JSONResponse(dialect.declared_completion(completion, checked))
    return result


@hook(f"{_RESPONSES_HANDLER}.create_responses")
async def _handle_responses(original: Any, handler: Any, request: Any, http: Any = None) -> Any:
    budget = (await http.json()).get(_BUDGET) if http else None
    try:
        checked = read_responses(dict(request) | {_BUDGET: budget})
        for tool in checked.tools.values():
            if tool.kind == "tool_search":
                raise RequestError(tool.field, "SGLang has no tool search for this model")
    except RequestError as error:
        return handler.create_error_response(str(error), param=error.field)
    request.__pydantic_private__[_CHECKED] = checked
    # From this state SGLang echoes the choice, and gives each call its namespace and its form.
    members = {name: tool for name, tool in checked.tools.items() if tool.namespace}
    request._tool_state = ResponseToolState(
        public_choice=request.tool_choice,
        names={n: {"namespace": t.namespace, "name": t.client_name} for n, t in members.items()},
        discovered_custom_names=frozenset(n for n, t in members.items() if t.kind == "custom"),
    )
    return await original(handler, request, http)


@hook(f"{_RESPONSES_HANDLER}._response_tools_to_chat_tools")
def _responses_tools(original: Any, handler: Any, request: Any) -> list[Any]:
    tool_lists = checked_request(request).tool_lists.values()
    return [Tool(**tool) for found in tool_lists for tool in json.loads(found.declarations)]


@hook(f"{_RESPONSES}.effective_tool_choice")
def _responses_tool_choice(original: Any, request: Any) -> str:
    """The prompt needs only the mode. The grammar narrows the calls."""
    return checked_request(request).tool_choice


@hook(f"{_RESPONSES_HANDLER}._normalize_response_message_for_chat")
def _responses_item(original: Any, cls: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
    """A past call of a namespace's member gets the name that the model knows it by."""
    fields = item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else item
    if isinstance(fields, dict) and fields.get("namespace") and fields.get("name"):
        item = fields | {"name": flat_name(fields["namespace"], fields["name"])}
    return original(cls, item, *args, **kwargs)


@hook(f"{_RESPONSES}.chat_response_format")
def _response_format(original: Any, request: Any) -> Any:
    """It goes into a chat request, whose validator can only read a dict."""
    return jsontext.plain(original(request))


@hook(f"{ANTHROPIC_HANDLER}._convert_to_chat_completion_request")
def _anthropic_request(original: Any, handler: Any, request: Any) -> Any:
    budget = request.thinking and request.thinking.budget_tokens
    if budget is not None:
        # SGLang would log that the budget is not enforced.
        thinking = request.thinking.model_copy(update={"budget_tokens": None})
        request = request.model_copy(update={"thinking": thinking})
    chat = original(handler, request)
    stated = {tool.name for tool in request.tools or () if "strict" in tool.model_fields_set}
    for function in (tool.function for tool in chat.tools or ()):
        if function.name not in stated and not function.strict:
            function.strict = None
    # Anthropic's API continues a final assistant message without being asked.
    chat.continue_final_message = any(can_continue(dict(last)) for last in chat.messages[-1:])
    chat.__pydantic_private__[_CHECKED] = replace(checked_request(chat), thinking_budget=budget)
    return chat


class _Rendered(NamedTuple):
    """What rendering hands on, in the place of SGLang's own constraint."""

    service: Service
    opening: Opening | None


@hook(f"{CHAT_HANDLER}._process_messages")
def _render(original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """Every API of SGLang renders its prompt through here."""
    if request.stream_options and request.stream_options.include_internal_content:
        raise RequestError("stream_options.include_internal_content", "is not supported")
    if not isinstance(request.tool_choice, str):
        # SGLang would not tell the model that it has to call the named function.
        template = request.chat_template_kwargs or {}
        request.chat_template_kwargs = {"tool_choice": "required"} | template
    service, messages = handler.encoding_adapter.output.service, request.messages
    continues = request.continue_final_message and request.input_ids is None
    if continues and can_continue(last := messages[-1].model_dump(exclude_none=True)):
        request.messages, request.continue_final_message = messages[:-1], False
        result = original(handler, request, *args, **kwargs)
        request.messages, result.prompt_ids = messages, service.continued(result.prompt_ids, last)
    else:
        result = original(handler, request, *args, **kwargs)
    opening = service.opening(result.prompt_ids)
    result.tool_call_constraint = _Rendered(service, opening)
    result.require_reasoning = opening is not None and opening.thinking
    request._prompt_closed_reasoning = not result.require_reasoning
    return result


@hook(f"{_OPENAI}.protocol.ChatCompletionRequest.to_sampling_params")
@hook(f"{_RESPONSES}.to_sampling_params")
def _sampling_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """`request` is the client's own here, also for the Responses API."""
    rendered = kwargs.get("tool_call_constraint")
    if not isinstance(rendered, _Rendered):
        return original(request, *args, **kwargs)
    (service, opening), checked = rendered, checked_request(request)
    params = original(request, *args, **kwargs | {"tool_call_constraint": None})
    stops = tuple(params.get("stop_token_ids") or ())
    params["stop_token_ids"] = list({*stops, service.stop_id})
    if params.get("stop") or params.get("stop_regex"):
        thinks = opening is not None and opening.thinking
        params["custom_params"] = (params.get("custom_params") or {}) | {THINKS: thinks}
    if field := _own_grammar_field(request):
        check_own_grammar(checked, field)
        if checked.thinking_budget is not None:
            raise RequestError(field, "can't be combined with a thinking budget")
        return params
    if envs.SGLANG_TOOL_STRICT_LEVEL.get() >= ToolStrictLevel.PARAMETER:
        checked = with_strict_tools(checked)
    ignore_eos, min_tokens = bool(params.get("ignore_eos")), params.get("min_new_tokens") or 0
    sampling = Sampling(ignore_eos, min_tokens, () if ignore_eos else stops)
    if ticket := service.ticket(_with_own_budget(checked, params), opening, sampling):
        # Our grammar holds the answer's schema. The flag applies it from the first token.
        params.pop("json_schema", None)
        params |= {"regex": None, "ebnf": ticket, "ebnf_full_assistant": True}
        # SGLang's sampler would bar the stop token even where it is the only legal one.
        params["min_new_tokens"] = 0
    return params


def _own_grammar_field(request: Any) -> str | None:
    if is_own_tag(getattr(request, "response_format", None)):
        return "response_format"
    return next((name for name in ("regex", "ebnf") if getattr(request, name, None)), None)


def _with_own_budget(request: Request, params: dict[str, Any]) -> Request:
    """SGLang's own budgets act on its reasoning gate, which our grammar does not pass through."""
    custom = dict(params.get("custom_params") or {})
    own = custom.pop("thinking_budget", None)
    if own is not None:
        # A logit processor would force the close marker even inside a character.
        params["custom_params"] = custom
    elif get_serving().enable_strict_thinking:
        own = envs.SGLANG_MAX_THINK_TOKENS.get()
    budgets = [b for b in (request.thinking_budget, own) if isinstance(b, int) and b >= 0]
    return replace(request, thinking_budget=min(budgets)) if budgets else request


@hook("sglang.srt.sampling.sampling_params.SamplingParams.verify")
def _check_ticket(original: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    """The requests of every route pass here, those of /generate too."""
    if is_ticket(params.ebnf):
        check_signature(params.ebnf, "ebnf")
    return original(params, *args, **kwargs)


class _QuickSchemaCheck:
    """SGLang checks every tool against the meta-schema, in Python and on its event loop.

    With many tools that would be most of the time to the first token. A native validator passes
    the sound schemas, and SGLang's own still judges the others and words the refusal.
    """

    def __init__(self, own_validator: Any) -> None:
        self._own_validator = own_validator
        # jsonschema-rs carries this document, and fetches nothing for it.
        meta_schema = {"$ref": "https://json-schema.org/draft/2020-12/schema"}
        self._native = jsonschema_rs.Draft202012Validator(meta_schema, validate_formats=True)

    def check_schema(self, schema: Any) -> None:
        with contextlib.suppress(ValueError):
            if self._native.is_valid(schema):
                return
        self._own_validator.check_schema(schema)


serving_chat.Draft202012Validator = _QuickSchemaCheck(serving_chat.Draft202012Validator)
