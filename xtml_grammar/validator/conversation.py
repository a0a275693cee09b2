"""Judges the assistant messages of a conversation, as a data set for training holds it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CALLS, Format
from xtml_grammar.options import Options
from xtml_grammar.parser import Problems
from xtml_grammar.problem import Problem
from xtml_grammar.renderer.render import render
from xtml_grammar.renderer.rollout import with_result_ids
from xtml_grammar.request import Request, Tool, past_calls, read_request
from xtml_grammar.validator.judgement import Judgement, judge

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer

# The fields of a request that a data set may hold as columns beside its messages.
REQUEST_FIELDS = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "thinking",
    "reasoning_effort",
    "chat_template_kwargs",
)


def read_sample(body: Any, format: Format | None = None) -> Request:
    """`read_request` for a data set's row: objects may be JSON text, and results need no id."""
    body = decoded(body, "request")
    if isinstance(body, Mapping):
        body = {
            **body,
            **{n: decoded(body[n], n) for n in ("messages", *REQUEST_FIELDS) if n in body},
        }
    return read_request(with_result_ids(body), format)


def decoded(value: Any, field: str) -> Any:
    """The object or array that `value` spells as JSON text, or else `value` itself.

    Data sets store objects as text, or else Arrow would give those of all rows the same keys.
    """
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return jsontext.parse(value)
    except ValueError as error:
        raise RequestError(field, f"is not JSON: {error}") from None


def judge_conversation(
    request: Request, tokenizer: Tokenizer | None, options: Options, *, last_turn_only: bool = False
) -> list[Judgement]:
    """One judgement for each whole assistant message whose loss counts.

    A turn is held to the tools declared before it. Only the last is held to `tool_choice` and
    `response_format`, since only there does a sample show them.
    """
    request = request.finished()
    render(request, generation_prefix=False)  # what no prompt can hold is an error, not a verdict
    messages = request.messages
    turns = [position for position, entry in enumerate(messages) if entry["role"] == "assistant"]
    earlier = replace(
        request,
        tool_choice="auto",
        named_tool=None,
        allowed_tools=None,
        parallel=True,
        answer=None,
        prefill=None,
    )
    tools: dict[str, Tool] = {}
    undeclared = sorted(request.tool_lists, reverse=True)
    judgements: list[Judgement] = []
    for number, position in enumerate(turns, 1):
        while undeclared and undeclared[-1] < position:
            tools.update(request.tool_lists[undeclared.pop()].tools)
        message, is_last = messages[position], number == len(turns)
        if message.get("weight") == 0 or (request.prefill if is_last else last_turn_only):
            continue
        in_force = replace(request if is_last else earlier, tools=tools)
        reply = as_reply(message, f"messages[{position}]")
        judgements += (
            _in_turn(found, number) for found in judge(reply, in_force, tokenizer, options)
        )
    return judgements


def as_reply(message: Mapping[str, Any], place: str) -> dict[str, Any]:
    """A stored message in a reply's form, where calls have ids and their arguments are text."""
    calls = []
    for number, call in enumerate(past_calls(message, place)):
        try:
            text = (
                call.arguments
                if isinstance(call.arguments, str)
                else jsontext.spaced(call.arguments)
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(call.place, f"is not JSON: {error}") from None
        function = {"name": call.name, "arguments": text}
        calls.append({"id": f"call_{number}", "type": "function", "function": function})
    return {**message, CALLS: calls} if calls else dict(message)


def _in_turn(judgement: Judgement, number: int) -> Judgement:
    def named(problems: list[Problem]) -> list[Problem]:
        return [p._replace(message=f"turn {number}: {p.message}") for p in problems]

    problems = Problems(named(judgement.problems), judgement.problems.output)
    return Judgement(problems, [(call, named(own)) for call, own in judgement.calls])
