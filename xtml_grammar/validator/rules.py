"""Checks a parsed turn against what its request and the compile options ask of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CONTENT
from xtml_grammar.limits import MAX_VALIDATION_STEPS, Budget
from xtml_grammar.options import Options
from xtml_grammar.parser import Call, Turn
from xtml_grammar.problem import Problem
from xtml_grammar.request import Answer, Request, Tool
from xtml_grammar.validator.schema import checker

# The compile options that change what is valid, with the validator's default for each. A grammar
# bars undeclared keys to keep a model on course, but JSON Schema allows them.
DEFAULTS: dict[str, Any] = {
    "undeclared_keys": "allow",
    **{
        name: getattr(Options(), name)
        for name in (
            "strict",
            "thinking_budget",
            "response_beside_calls",
            "allow_empty_response",
            "exact_index",
            "key_order",
        )
    },
}
_DEFAULT_OPTIONS = Options(**DEFAULTS)
_NO_ARGUMENTS = b'{"type":"object","additionalProperties":false}'
_STEPS_PER_CHARACTER = 20


def read_options(given: Mapping[str, Any]) -> Options:
    return Options.read(DEFAULTS | dict(given)) if given else _DEFAULT_OPTIONS


class Rules:
    """One output's checks. They share a budget, which grows with the text that they read."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._closes_objects = options.undeclared_keys == "forbid"
        self._budget = Budget(MAX_VALIDATION_STEPS)

    def _budget_for(self, text: str) -> Budget:
        budget = self._budget
        budget.steps = max(budget.steps, budget.spent) + _STEPS_PER_CHARACTER * (len(text) + 100)
        return budget

    def check_call(self, call: Call, number: int, request: Request) -> list[Problem]:
        """`number` is the call's place in its turn, from 1."""
        name, at = call.name, call.position
        tool, allowed = request.tools.get(name), request.allowed_tools
        found: list[tuple[str, str, str]] = []
        if number == 2 and not request.parallel:
            reason = (
                "tool_choice names one tool" if request.named_tool else "calls are not parallel"
            )
            found.append(("too_many_calls", reason, "one call"))
        if request.tool_choice == "none":
            found.append(("call_forbidden", "tool_choice is none", "no call"))
        elif tool and allowed is not None and name not in allowed:
            names = " or ".join(map(brief, allowed[:5])) + " …" * (len(allowed) > 5)
            found.append(("wrong_tool", "tool_choice does not allow it", names or "no call"))
        if tool is None:
            found.append(("undeclared_tool", "no such tool is declared", "a declared tool"))
        if self._options.exact_index and call.index not in (None, str(number)):
            found.append(("wrong_index", f"its index is {brief(call.index)}", f"index {number}"))
        problems = [Problem(code, at, message, expected, name) for code, message, expected in found]
        if tool is None or self._options.strict is False:
            return problems
        schema = tool.parameters or (_NO_ARGUMENTS if self._closes_objects else None)
        if schema:
            budget = self._budget_for(call.arguments)
            for violation in checker(schema, tool.field).violations(
                call.values, budget, self._closes_objects, is_call=True
            ):
                code, path, message, expected = violation
                position = call.positions.get(str(path[0]), at) if path else at
                problems.append(Problem(code, position, message, expected, name, violation.pointer))
        if tool.input_format and isinstance(call.values.get("input"), str):
            problems += _check_input(call, tool)
        return problems

    def check_turn(
        self, turn: Turn, request: Request, end: int | None, is_whole: bool
    ) -> list[Problem]:
        """All but the calls. `end` is where a missing call is shown, if not at the text's end.

        `is_whole` says that the parser had nothing to repair or leave out.
        """
        problems = []
        options, prefill = self._options, request.prefill
        written = prefill.text if prefill and prefill.field == CONTENT else ""
        answer = written + turn.message[CONTENT]
        if request.tool_choice == "required" and not turn.calls:
            end, expected = len(turn.text) if end is None else end, "a call, as tool_choice says"
            problems.append(Problem("call_required", end, "there is no call", expected))
        if request.answer:
            beside_calls = options.response_beside_calls
            if not turn.calls or beside_calls == "json" or (answer and beside_calls != "text"):
                problems += self._check_answer(answer, request.answer, turn, len(written))
        elif is_whole and not (answer or turn.calls or problems or options.allow_empty_response):
            at, expected = turn.content_position, "an answer or a call"
            problems.append(Problem("empty_response", at, "the turn is empty", expected))
        return problems

    def _check_answer(
        self, answer: str, wanted: Answer, turn: Turn, written: int
    ) -> Iterator[Problem]:
        at = turn.content_position
        try:
            value, repeated = jsontext.loads(answer)
        except ValueError as error:
            at += max(getattr(error, "pos", 0) - written, 0)
            expected = "JSON, as response_format says"
            yield Problem("invalid_json", at, "the answer is not JSON", expected)
            return
        if repeated is not None:
            yield Problem("repeated_key", at, f"{brief(repeated)} is repeated", "each key once")
        keeps_order = self._options.key_order == "schema"
        schema = wanted.enforced(self._options.strict is not False)
        for violation in checker(schema, wanted.field).violations(
            value, self._budget_for(answer), self._closes_objects, keeps_order
        ):
            code, _, message, expected = violation
            yield Problem(code, at, message, expected, None, violation.pointer)


def _check_input(call: Call, tool: Tool) -> Iterator[Problem]:
    """A custom tool's input, against its regex or its Lark grammar."""
    from xtml_grammar.compiler.custom_matching import input_fault

    if fault := input_fault(tool, call.values["input"]):
        code = "schema_violation" if fault.checked else "unchecked"
        at = call.positions.get("input", call.position)
        yield Problem(code, at, fault.reason, "input in the tool's format", call.name, "/input")
