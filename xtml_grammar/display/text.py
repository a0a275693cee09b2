"""Reads the parser's and the renderer's objects for `turns`."""

from __future__ import annotations

from typing import Any

from xtml_grammar.display import turns


def prompt_html(prompt: Any) -> str:
    return turns.prompt_html(((s.text, s.kind == "marker") for s in prompt.segments), prompt.format)


def turn_html(turn: Any) -> str:
    calls = [(call.name, call.arguments) for call in turn.calls]
    problems = turn.problems
    return turns.turn_html(turn.message, calls, turn.finish_reason, problems, problems.output)


def problems_html(problems: Any) -> str:
    return turns.problems_html(problems, problems.output)
