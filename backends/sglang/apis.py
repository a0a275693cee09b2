"""Keeps what SGLang loses when it turns a request of any API into its own chat request.

It reads an omitted `strict` as false, ignores `allowed_tools`, namespaces and thinking budgets,
and refuses the Chat forms of `servers.dialect`.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from sglang.srt.entrypoints.openai.protocol import (
    ChatCompletionResponse,
    ResponsesRequest,
    ResponseToolState,
    Tool,
)

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.request import Request
from xtml_grammar.request.model import flat_name

from ..servers import dialect
from ..servers.replies import drop_cut_call
from ..servers.service import read_chat, read_responses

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


async def read_body(original: Any, http: Any) -> Any:
    """FastAPI calls this before SGLang's classes see the body."""
    body = await original(http)
    if not (isinstance(body, dict) and http.scope["path"].endswith("/chat/completions")):
        return body
    is_translated = dialect.needs_translation(body)
    try:
        if is_translated or body.get(_BUDGET) is not None:
            http.scope[_CHECKED] = read_chat(body)
        return dialect.translated(body, http.scope[_CHECKED]) if is_translated else body
    except RequestError as error:
        raise HTTPException(400, str(error)) from None


async def handle_chat(original: Any, handler: Any, request: Any, http: Any) -> Any:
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


async def handle_responses(original: Any, handler: Any, request: Any, http: Any = None) -> Any:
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


def responses_tools(original: Any, handler: Any, request: Any) -> list[Any]:
    tool_lists = checked_request(request).tool_lists.values()
    return [Tool(**tool) for found in tool_lists for tool in json.loads(found.declarations)]


def responses_tool_choice(original: Any, request: Any) -> str:
    """The prompt needs only the mode. The grammar narrows the calls."""
    return checked_request(request).tool_choice


def responses_item(original: Any, cls: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
    """A past call of a namespace's member gets the name that the model knows it by."""
    fields = item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else item
    if isinstance(fields, dict) and fields.get("namespace") and fields.get("name"):
        item = fields | {"name": flat_name(fields["namespace"], fields["name"])}
    return original(cls, item, *args, **kwargs)


def response_format(original: Any, request: Any) -> Any:
    """It goes into a chat request, whose validator can only read a dict."""
    return jsontext.plain(original(request))


def anthropic_request(original: Any, handler: Any, request: Any) -> Any:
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
    chat.__pydantic_private__[_CHECKED] = replace(checked_request(chat), thinking_budget=budget)
    return chat


def anthropic_message(original: Any, handler: Any, completion: Any) -> Any:
    drop_cut_call(completion)
    return original(handler, completion)
