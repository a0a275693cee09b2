"""Chat requests in forms that the servers don't know: custom tools, `allowed_tools`, `functions`.

The server gets the same request with function tools only, and renders that. The grammar follows
the request as it was sent, and the calls go back in the form that it declared. For example, the
custom tool `patch` is shown as a function, and its call `{"input": "+x"}` returns as the text `+x`.

Histories are mended too, where a server would lose a proxy's reasoning or misname a result.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import pairwise
from typing import Any

from xtml_grammar.format.definition import CALLS, REASONING
from xtml_grammar.request import Request, client_call, past_calls
from xtml_grammar.request.parts import REASONING_FIELDS, joined_text

from .replies import is_whole_call

Json = dict[str, Any]
_LEGACY_FIELDS = ("functions", "function_call")
_PROXY_FIELDS = frozenset(REASONING_FIELDS) - {REASONING, "reasoning"}


def needs_translation(body: Json) -> bool:
    """A quick look that takes any JSON. What is malformed is left to the request's reader."""
    forms = [*_objects(body.get("tools")), *_objects([body.get("tool_choice")])]
    messages = _objects(body.get("messages"))
    return (
        any(form.get("type", "function") != "function" for form in forms)
        or any(body.get(name) for name in _LEGACY_FIELDS)
        or any(_has_other_form(m) or not _PROXY_FIELDS.isdisjoint(m) for m in messages)
        or any(m.get(CALLS) and then.get("role") == "assistant" for m, then in pairwise(messages))
    )


def translated(body: Json, request: Request) -> Json:
    """`body`, which was read into `request`, with function tools only."""
    own_tools = request.tool_lists.get(-1)
    choice: str | Json = request.tool_choice
    if request.named_tool:
        choice = {"type": "function", "function": {"name": request.named_tool}}
    return {name: value for name, value in body.items() if name not in _LEGACY_FIELDS} | {
        "messages": list(_history(request)),
        "tools": (own_tools and json.loads(own_tools.declarations)) or None,
        "tool_choice": choice,
    }


def _history(request: Request) -> Iterator[Json]:
    # The tool of each call since a user last spoke. A server looks only at the latest message's.
    tools: dict[str, str] = {}
    for position, sent in enumerate(request.conversation.messages):
        message, place = _with_function_calls(dict(sent), position), f"messages[{position}]"
        if message["role"] == "user":
            tools.clear()
        elif message["role"] == "assistant":
            calls = past_calls(message, place)
            uses = Counter(call.id for call in calls)
            tools |= {call.id: call.name for call in calls if call.id and uses[call.id] == 1}
            if not _PROXY_FIELDS.isdisjoint(message):
                message[REASONING] = joined_text(message, REASONING, place)
        elif name := tools.get(str(message.get("tool_call_id"))):
            message["name"] = name
        yield message


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _has_other_form(message: Json) -> bool:
    if message.get("role") == "function" or message.get("function_call"):
        return True
    return CALLS in message and any("custom" in call for call in _objects(message[CALLS]))


def _with_function_calls(message: Json, position: int) -> Json:
    if not _has_other_form(message):
        return message
    calls = []
    for call in past_calls(message, f"messages[{position}]"):
        text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        function = {"name": call.name, "arguments": text}
        # A legacy call has no id, and a blank one would match the blank id of its result.
        identity = call.id or f"call_{position}"
        calls.append({"id": identity, "type": "function", "function": function})
    message.pop("function_call", None)
    return message | {CALLS: calls}


def has_other_calls(request: Request) -> bool:
    """Whether the client expects some calls in another form than a function's."""
    return any(tool.kind != "function" for tool in request.tools.values())


def declared_completion(completion: Json, request: Request) -> Json:
    for choice in completion.get("choices", ()):
        _DeclaredCalls(request).rewrite(choice, choice["message"])
        for call in choice["message"].get(CALLS) or ():
            call.pop("index", None)
    return completion


async def declared_events(
    events: AsyncGenerator[str, None], request: Request
) -> AsyncGenerator[str, None]:
    """Rewrites the server-sent events of a stream."""
    choices: dict[int, _DeclaredCalls] = {}
    async with aclosing(events):
        async for event in events:
            if event.startswith("data: {"):
                chunk = json.loads(event.removeprefix("data: "))
                for choice in chunk.get("choices", ()):
                    calls = choices.setdefault(choice["index"], _DeclaredCalls(request))
                    calls.rewrite(choice, choice.get("delta") or choice.setdefault("delta", {}))
                event = f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"
            yield event


class _DeclaredCalls:
    """One choice's calls. Raw input can't show that it was cut, so a custom call is sent whole."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._is_legacy = any(tool.kind == "legacy" for tool in request.tools.values())
        self._custom_call: Json | None = None
        self._arguments: list[str] = []

    def rewrite(self, choice: Json, message: Json) -> None:
        """`message` is the choice's whole message, or its next delta."""
        parts = message.pop(CALLS, None) or []
        if self._is_legacy:
            for part in parts:
                message["function_call"] = {
                    k: v for k, v in part["function"].items() if v is not None
                }
            if choice.get("finish_reason") == CALLS:
                choice["finish_reason"] = "function_call"
            return
        calls = [call for part in parts for call in self._take(part)]
        if choice.get("finish_reason"):
            calls += self._finish_custom_call()
        if calls:
            message[CALLS] = calls

    def _take(self, part: Json) -> Iterator[Json]:
        if part.get("id"):
            yield from self._finish_custom_call()
            tool = self._request.tools.get(part["function"]["name"])
            self._custom_call = part if tool and tool.kind == "custom" else None
        if self._custom_call:
            self._arguments.append(part["function"].get("arguments") or "")
        else:
            yield part

    def _finish_custom_call(self) -> Iterator[Json]:
        call, arguments = self._custom_call, "".join(self._arguments)
        self._custom_call, self._arguments = None, []
        if call and is_whole_call(arguments):
            function = call["function"] | {"arguments": arguments}
            declared = client_call(self._request, call | {"function": function})
            yield {"index": call.get("index"), **declared}
