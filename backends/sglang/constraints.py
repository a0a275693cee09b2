"""Puts a ticket into the sampling parameters of SGLang's requests."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.runtime_context import get_serving

from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request

from ..servers.service import Opening, Service, check_own_grammar, is_own_tag, with_strict_tools
from ..servers.tickets import Sampling
from .apis import checked_request


class _Rendered(NamedTuple):
    """What rendering hands on, in the place of SGLang's own constraint."""

    service: Service
    opening: Opening


def process_messages(original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """Every API of SGLang renders its prompt through here."""
    if request.stream_options and request.stream_options.include_internal_content:
        raise RequestError("stream_options.include_internal_content", "is not supported")
    if not isinstance(request.tool_choice, str):
        # SGLang would not tell the model that it has to call the named function.
        template = request.chat_template_kwargs or {}
        request.chat_template_kwargs = {"tool_choice": "required"} | template
    result = original(handler, request, *args, **kwargs)
    service = handler.encoding_adapter.output.service
    opening = service.opening(result.prompt_ids)
    result.tool_call_constraint = _Rendered(service, opening)
    result.require_reasoning = opening.thinking
    request._prompt_closed_reasoning = not opening.thinking
    return result


def sampling_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """`request` is the client's own here, also for the Responses API."""
    rendered = kwargs.get("tool_call_constraint")
    if not isinstance(rendered, _Rendered):
        return original(request, *args, **kwargs)
    service, checked = rendered.service, checked_request(request)
    params = original(request, *args, **kwargs | {"tool_call_constraint": None})
    stops = tuple(params.get("stop_token_ids") or ())
    params["stop_token_ids"] = list({*stops, service.stop_id})
    if field := _own_grammar_field(request):
        check_own_grammar(checked, field)
        if checked.thinking_budget is not None:
            raise RequestError(field, "can't be combined with a thinking budget")
        return params
    # SGLang prepares only these requests in a thread.
    if request.stream and not getattr(request, "_is_anthropic_messages", True):
        service.check(checked)
    if envs.SGLANG_TOOL_STRICT_LEVEL.get() >= ToolStrictLevel.PARAMETER:
        checked = with_strict_tools(checked)
    ignore_eos, min_tokens = bool(params.get("ignore_eos")), params.get("min_new_tokens") or 0
    sampling = Sampling(ignore_eos, min_tokens, () if ignore_eos else stops)
    if ticket := service.ticket(_with_own_budget(checked, params), rendered.opening, sampling):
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
