"""Judges the assistant messages of a conversation, as a data set for training holds it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xtml_grammar.format.definition import CALLS
from xtml_grammar.options import Options
from xtml_grammar.parser import Problems
from xtml_grammar.problem import Problem
from xtml_grammar.renderer.render import render
from xtml_grammar.request import Request, Tool, past_calls
from xtml_grammar.request.calls import arguments_text, chat_call
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.validator.judgement import Judgement, judge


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
        is_left_out = bool(request.prefill) if is_last else last_turn_only
        if is_left_out or message.get("weight") == 0:
            continue
        in_force = replace(request if is_last else earlier, tools=tools)
        reply = as_reply(message, f"messages[{position}]")
        judgements += (
            _in_turn(found, number) for found in judge(reply, in_force, tokenizer, options)
        )
    return judgements


def as_reply(message: Mapping[str, Any], place: str) -> dict[str, Any]:
    """A stored message in a reply's form, where calls have ids and their arguments are text."""
    calls = [
        chat_call(f"call_{number}", call.name, arguments_text(call))
        for number, call in enumerate(past_calls(message, place))
    ]
    return {**message, CALLS: calls} if calls else dict(message)


def _in_turn(judgement: Judgement, number: int) -> Judgement:
    def named(problems: list[Problem]) -> list[Problem]:
        return [p._replace(message=f"turn {number}: {p.message}") for p in problems]

    problems = Problems(named(judgement.problems), judgement.problems.output)
    return Judgement(problems, [(call, named(own)) for call, own in judgement.calls])
