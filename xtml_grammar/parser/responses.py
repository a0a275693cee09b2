"""Reads an OpenAI response that a provider parsed, and recovers XTML that leaked into it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.problems import Problems
from xtml_grammar.parser.turn import Turn, parse_channels, turn_of
from xtml_grammar.problem import Problem
from xtml_grammar.renderer.arguments import past_calls
from xtml_grammar.request import Request, content_parts, read_object

_PLACE = "output"


def parse_response(response: Any, request: Request) -> Turn:
    """Takes a whole response (its first choice), a choice, or a message."""
    choice = read_object(response, _PLACE)
    if "choices" in choice:
        choices = choice["choices"]
        first = choices[0] if isinstance(choices, list) and choices else None
        choice = read_object(first, f"{_PLACE}.choices[0]")
    if "message" not in choice and isinstance(choice.get("text"), str):
        stop_reason = choice.get("finish_reason")
        return parse_channels(choice["text"], request.format, request.channels, None, stop_reason)
    message = read_object(choice.get("message", choice), f"{_PLACE}.message")
    if not {"role", CONTENT, CALLS} & message.keys():
        read_object(None, f"{_PLACE}.message")
    reasoning, content = (
        "".join(part or "" for part in content_parts(message, name, _PLACE))
        for name in (REASONING, CONTENT)
    )
    is_cut = choice.get("finish_reason") == "length"
    turn = _content_turn(content, request, is_cut)
    problems, calls = list(turn.problems), list(turn.calls)
    if leak := request.format.marker_pattern.search(reasoning):
        problems.append(Problem("leaked_markup", 0, f"{leak[0]} is in the reasoning", "plain text"))
    for past in past_calls(message, _PLACE):
        call = Call(past.name, len(content), problems, None)
        call.id = past.id or call.id
        text = (
            past.arguments if isinstance(past.arguments, str) else jsontext.spaced(past.arguments)
        )
        call.adopt(text if text.strip() else "{}")
        calls += [] if call.is_broken else [call]
    merged = turn.message | {REASONING: reasoning + turn.message[REASONING]}
    merged |= {CALLS: [call.as_openai() for call in calls]} if calls else {}
    finish_reason = "length" if is_cut else CALLS if calls else "stop"
    return replace(
        turn,
        message=merged,
        finish_reason=finish_reason,
        problems=Problems(problems, turn.problems.output),
        calls=calls,
    )


def _content_turn(content: str, request: Request, is_cut: bool) -> Turn:
    format = request.format
    leak = format.marker_pattern.search(content)
    if leak:
        thinking = format.channel(REASONING)
        channels = format.turn_channels(f"{format.markers.close}{thinking.tag}" in content)
        turn = parse_channels(content, format, channels, None, "length" if is_cut else "stop")
        # The provider took some tags away, so only the faults inside calls still say something.
        turn.problems[:] = [
            Problem("leaked_markup", leak.start(), "XTML is in the content", "plain text"),
            *(problem for problem in turn.problems if problem.tool is not None),
        ]
    else:
        machine = TurnMachine(format, (format.channel(CONTENT),))
        machine.consume([content])
        turn = turn_of(machine, [content], True)
    if is_cut:
        turn.problems.append(Problem("truncated", len(content), "the turn is cut off", "its end"))
    return turn
