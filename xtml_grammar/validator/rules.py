"""Checks a parsed turn against what its request and the compile options ask of it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CONTENT
from xtml_grammar.limits import MAX_VALIDATION_STEPS, Budget
from xtml_grammar.options import Options
from xtml_grammar.parser import Call, Turn
from xtml_grammar.problem import HALF_CHARACTER, Problem
from xtml_grammar.request import Tool
from xtml_grammar.request.contract import Contract, Holds, Plan, ValueSpec, is_blank
from xtml_grammar.validator.schema import checker

# The options that change what is valid, with the default of each in `validate`.
DEFAULTS: dict[str, Any] = {
    name: getattr(Options.for_verdicts({}), name)
    for name in Options.__struct_fields__
    if name not in ("exact", "length_limit")
}
_STEPS_PER_CHARACTER = 20


class Rules:
    """One output's checks. They share a budget, which grows with the text that they read."""

    def __init__(self, options: Options) -> None:
        self._keeps_order = options.key_order == "schema"
        self._closes_objects = options.undeclared_keys == "forbid"
        self._budget = Budget(MAX_VALIDATION_STEPS)

    def _budget_for(self, text: str) -> Budget:
        budget = self._budget
        budget.steps = max(budget.steps, budget.spent) + _STEPS_PER_CHARACTER * (len(text) + 100)
        return budget

    def check_call(self, call: Call, number: int, contract: Contract) -> list[Problem]:
        """`number` is the call's place in its turn, from 1."""
        name, at, request = call.name, call.position, contract.request
        tool = request.tools.get(name)
        found: list[tuple[str, str, str]] = []
        if number == 2 and not contract.plan.parallel:
            why = "tool_choice names one tool" if request.named_tool else "calls are not parallel"
            found.append(("too_many_calls", why, "one call"))
        if request.tool_choice == "none":
            found.append(("call_forbidden", "tool_choice is none", "no call"))
        elif tool and not contract.offers(name):
            allowed = contract.offered
            names = " or ".join(map(brief, islice(allowed, 5))) + " …" * (len(allowed) > 5)
            found.append(("wrong_tool", "tool_choice does not allow it", names or "no call"))
        if tool is None:
            found.append(("undeclared_tool", "no such tool is declared", "a declared tool"))
        if contract.plan.numbers_calls and call.index not in (None, str(number)):
            found.append(("wrong_index", f"its index is {brief(call.index)}", f"index {number}"))
        problems = [Problem(code, at, message, expected, name) for code, message, expected in found]
        if tool is None:
            return problems
        schema, field, input_format = contract.arguments(tool)
        for violation in checker(schema, field).violations(
            call.values, self._budget_for(call.arguments), self._closes_objects, is_call=True
        ):
            code, path, message, expected = violation
            position = call.positions.get(str(path[0]), at) if path else at
            problems.append(Problem(code, position, message, expected, name, violation.pointer))
        if input_format and isinstance(call.values.get("input"), str):
            problems += _check_input(call, tool)
        return problems

    def check_turn(self, turn: Turn, plan: Plan, end: int | None, is_whole: bool) -> list[Problem]:
        """All but the calls. `end` is where a missing call is shown, if not at the text's end.

        `is_whole` says that the parser had nothing to repair or leave out.
        """
        problems = []
        written = plan.written(CONTENT)
        answer = written + turn.message[CONTENT]
        holds = plan.before_calls if turn.calls else plan.without_calls
        if holds is None:
            end, expected = len(turn.text) if end is None else end, "a call, as tool_choice says"
            problems.append(Problem("call_required", end, "there is no call", expected))
            holds = Holds.JSON if plan.answer else Holds.ANY_TEXT
        if plan.answer and (holds is Holds.JSON or (holds is Holds.JSON_OR_NOTHING and answer)):
            problems += self._check_answer(answer, plan.answer, turn, len(written))
        elif holds is Holds.SOME_TEXT and is_whole and is_blank(answer, plan.format):
            at, expected = turn.content_position, "an answer or a call"
            problems.append(Problem("empty_response", at, "the turn is empty", expected))
        return problems

    def _check_answer(
        self, answer: str, wanted: ValueSpec, turn: Turn, written: int
    ) -> Iterator[Problem]:
        at = turn.content_position
        try:
            value, repeated = jsontext.loads(answer)
        except ValueError as error:
            at += max(getattr(error, "pos", 0) - written, 0)
            expected = "JSON, as response_format says"
            yield Problem("invalid_json", at, "the answer is not JSON", expected)
            return
        if (offset := jsontext.lone_surrogate(answer)) is not None:
            yield Problem("bad_unicode", at + max(offset - written, 0), *HALF_CHARACTER)
        if repeated is not None:
            yield Problem("repeated_key", at, f"{brief(repeated)} is repeated", "each key once")
        for violation in checker(wanted.schema, wanted.field).violations(
            value, self._budget_for(answer), self._closes_objects, self._keeps_order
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
