"""`validate` and `validate_transcript`: all that is wrong with an output, given its request."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT, Format
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.lexer import Chunk
from xtml_grammar.parser.transcript import parse_transcript
from xtml_grammar.parser.turn import Output, Turn, parse
from xtml_grammar.problem import Problem, Problems
from xtml_grammar.request import SCHEMA_FIELD, Request, read_request
from xtml_grammar.validator.schema import checker, pointer_of

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer


def validate(
    output: Output | Turn,
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    strict: bool | None = None,
) -> Problems:
    """An output's problems in order, or none if it is valid. `strict` overrides the request's."""
    checked = read_request(request, format)
    turn = output if isinstance(output, Turn) else parse(output, checked, tokenizer=tokenizer)
    found = [*turn.problems, *_check_turn(turn, checked, strict, len(turn.text))]
    return Problems(sorted(found, key=attrgetter("position")), turn.problems.output)


def validate_transcript(
    transcript: Chunk,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    strict: bool | None = None,
) -> Problems:
    """Check each turn against the tools declared before it, and each result against its call."""
    parsed = parse_transcript(transcript, tokenizer=tokenizer, format=format)
    found = list(parsed.problems)
    messages = parsed.messages
    declarations: list[dict[str, Any]] = []
    read = 0
    for turn, before, options in parsed.turns:
        declarations += (message for message in messages[read:before] if "tools" in message)
        read = before
        request = {"tools": parsed.request.get("tools"), "messages": declarations, **options}
        turn.calls[:] = _with_values(turn.calls, found)
        try:
            found += _check_turn(turn, read_request(request, format), strict, turn.content_position)
        except RequestError as error:
            found.append(
                Problem("bad_declaration", turn.content_position, str(error), "a valid request")
            )
    return Problems(sorted(found, key=attrgetter("position")), parsed.problems.output)


def _with_values(calls: list[Call], problems: list[Problem]) -> Iterator[Call]:
    """A transcript keeps an unsplit block as it is; here it has to be a JSON object."""
    for call in calls:
        if not call.positions:
            text, call = call.arguments, Call(call.name, call.position, problems, None)
            call.adopt(text)
        if not call.is_broken:
            yield call


def _check_turn(turn: Turn, request: Request, strict: bool | None, end: int) -> Iterator[Problem]:
    if request.tool_choice == "required" and not turn.calls:
        yield Problem("call_required", end, "there is no call", "a call, as tool_choice says")
    if not request.parallel and len(turn.calls) > 1:
        second = turn.calls[1]
        message = "parallel_tool_calls is false"
        yield Problem("too_many_calls", second.position, message, "one call", second.name)
    for call in turn.calls:
        yield from _check_call(call, request, strict)
    prefill = request.prefill
    written = prefill.text if prefill and prefill.field == CONTENT else ""
    answer = written + turn.message[CONTENT]
    if request.answer and (answer or not turn.calls):
        yield from _check_answer(answer, request.answer.enforced(strict), turn, len(written))


def _check_call(call: Call, request: Request, strict: bool | None) -> Iterator[Problem]:
    name, at = call.name, call.position
    tool = request.tools.get(name)
    if request.tool_choice == "none":
        yield Problem("call_forbidden", at, "tool_choice is none", "no call", name)
    elif tool and request.named_tool not in (None, name):
        yield Problem(
            "wrong_tool", at, "tool_choice names another", brief(request.named_tool), name
        )
    if tool is None:
        yield Problem("undeclared_tool", at, "no such tool is declared", "a declared tool", name)
    elif tool.parameters and (tool.strict if strict is None else strict):
        for code, path, message, expected in checker(tool.parameters, tool.field).violations(
            call.values
        ):
            position = call.positions.get(str(path[0]), at) if path else at
            yield Problem(code, position, message, expected, name, pointer_of(path))


def _check_answer(answer: str, schema: bytes, turn: Turn, written: int) -> Iterator[Problem]:
    at = turn.content_position
    try:
        value, repeated = jsontext.loads(answer)
    except ValueError as error:
        at += max(getattr(error, "pos", 0) - written, 0)
        yield Problem("invalid_json", at, "the answer is not JSON", "JSON, as response_format says")
        return
    if repeated is not None:
        yield Problem("repeated_key", at, f"{brief(repeated)} is repeated", "each key once")
    for code, path, message, expected in checker(schema, SCHEMA_FIELD).violations(value):
        yield Problem(code, at, message, expected, None, pointer_of(path))
