"""Judges each turn of a transcript against what was declared before it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xtml_grammar.errors import RequestError, SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_TOOLS
from xtml_grammar.options import Options
from xtml_grammar.parser import Call, Chunk, Problems, parse_transcript
from xtml_grammar.problem import Problem
from xtml_grammar.request import Request, Tool, read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.validator.judgement import Judgement, by_position, judge_turn
from xtml_grammar.validator.rules import Rules


def judge_transcript(
    transcript: Chunk, format: Format, tokenizer: Tokenizer | None, options: Options
) -> Judgement:
    if options.thinking_budget is not None:
        raise SetupError("thinking_budget", "applies to one turn, not to a transcript")
    parsed = parse_transcript(transcript, tokenizer=tokenizer, format=format)
    problems, calls = list(parsed.problems), []
    repaired_at = sorted(problem.position for problem in problems)
    rules, declared, messages = Rules(options), _Declarations(format), parsed.messages
    declared.add({"tools": parsed.request.get("tools")})
    starts = [turn.content_position for turn, _, _ in parsed.turns]
    read = 0
    for number, (turn, before, settings) in enumerate(parsed.turns):
        for message in messages[read:before]:
            if "tools" in message:
                declared.add({"messages": [message]})
        read, at = before, starts[number]
        problems += _block_problems(turn.calls)
        later = bisect_left(repaired_at, at)
        end = starts[number + 1] if number + 1 < len(starts) else len(parsed.problems.text) + 1
        is_whole = later == len(repaired_at) or repaired_at[later] >= end
        try:
            contract = Contract(declared.request(settings), options)
            found, own = judge_turn(turn, contract, rules, at, is_whole)
        except RequestError as error:
            found, own = [Problem("bad_declaration", at, str(error), "a valid request")], []
        problems += found
        calls += own
    return Judgement(Problems(sorted(problems, key=by_position), parsed.problems.output), calls)


class _Declarations:
    """The tools declared so far. Each declaration is read once, however many turns follow it."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._tools: dict[str, Tool] = {}
        self._fault: tuple[str, str] | None = None

    def add(self, request: dict[str, Any]) -> None:
        try:
            tools = read_request({"messages": [], **request}, self._format).tools
            if twice := [name for name in tools if name in self._tools]:
                raise RequestError("tools", f"the tool {brief(twice[0])} is declared twice")
            if len(self._tools) + len(tools) > MAX_TOOLS:
                raise RequestError("tools", f"is over the limit of {MAX_TOOLS:,} tools")
            self._tools.update(tools)
        except RequestError as error:
            self._fault = self._fault or (error.field, error.reason)

    def request(self, settings: dict[str, Any]) -> Request:
        if self._fault:
            raise RequestError(*self._fault)
        choice = settings.get("tool_choice", "auto")
        if choice == "required" and not self._tools:
            raise RequestError("tool_choice", '"required" needs at least one tool')
        plain = read_request({"messages": [], **settings, "tool_choice": None}, self._format)
        return replace(plain, tools=self._tools, tool_choice=choice)


def _block_problems(calls: list[Call]) -> Iterator[Problem]:
    """A transcript keeps a JSON block as it is; here it has to be an object."""
    for call in calls:
        if not (call.positions or call.values):
            known = len(call.problems)
            call.adopt(call.arguments)
            yield from call.problems[known:]
