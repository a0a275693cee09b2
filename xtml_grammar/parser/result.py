"""A parsed turn with its problems, and the reader that makes one of text or ids."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CALLS, CONTENT, Format
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.draft import MessageDraft, with_calls
from xtml_grammar.parser.lexer import Chunk, Lexer
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.members import without_repeats
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.problem import Problem
from xtml_grammar.request import Request
from xtml_grammar.request.contract import Contract
from xtml_grammar.request.model import LEGACY_CALL
from xtml_grammar.tokenizer import Tokenizer


class Source(NamedTuple):
    """An output as it was read: text, with its control tokens at the odd places."""

    pieces: list[str]
    format: Format
    # The field of the channel that is open at the start.
    first_field: str | None


class Problems(list[Problem]):
    """A plain list that also knows the output, so that the faults can be shown in it."""

    _text: str | None = None

    def __init__(self, problems: Iterable[Problem] = (), output: Source | None = None) -> None:
        self.extend(problems)
        self.output = output

    @property
    def text(self) -> str:
        """The text that positions refer to."""
        if self._text is None:
            self._text = "".join(self.output.pieces) if self.output else ""
        return self._text

    def _repr_html_(self) -> str:
        from xtml_grammar.study.turns import problems_html

        return problems_html(self, self.output)


@dataclass
class Turn:
    # An assistant message of Chat Completions.
    message: dict[str, Any]
    # "stop", "tool_calls" or "length"; "function_call" where the request has legacy `functions`.
    finish_reason: str
    problems: Problems
    calls: list[Call] = field(repr=False, compare=False)
    content_position: int = field(repr=False, compare=False)
    # Every call that the output began, the broken ones too.
    attempts: list[Call] = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        """The output that positions refer to."""
        return self.problems.text

    def _repr_html_(self) -> str:
        from xtml_grammar.study.turns import turn_html

        calls = [(call.name, call.arguments) for call in self.calls]
        problems = self.problems
        return turn_html(self.message, calls, self.finish_reason, problems, problems.output)


def parse_generated(
    output: Chunk, contract: Contract, tokenizer: Tokenizer | str | None, stop_reason: str | None
) -> Turn:
    plan, format = contract.plan, contract.format
    machine = TurnMachine.following(plan, MessageDraft(format, plan.channels[0].field))
    scanner, lexer = Scanner(format, machine), Lexer(format, tokenizer)
    pieces = lexer.split(output)
    scanner.consume(pieces)
    return finish_turn(lexer, scanner, machine, pieces, contract.request, stop_reason)


def finish_turn(
    lexer: Lexer,
    scanner: Scanner,
    machine: TurnMachine,
    pieces: list[str],
    request: Request,
    stop_reason: str | None,
) -> Turn:
    """End the input of all three steps. `pieces` is all that the lexer has given."""
    has_stopped = stop_reason in ("stop", CALLS)
    broken_character = lexer.flush_bytes()
    # If the output was cut off, an ending that looks like half a marker most likely is one.
    kept = lexer.held if has_stopped or machine.has_ended else ""
    if broken_character or kept:
        scanner.consume([broken_character + kept])
    machine.finish(scanner)
    if lexer.held and not kept:
        message = f"{brief(lexer.held)} may begin a marker, and is dropped"
        machine.report("stray_marker", scanner.position, message, "a whole marker")
    pieces[-1] += broken_character + lexer.held
    if lexer.has_replaced:
        at, message = "".join(pieces).find("\ufffd"), "bytes that are no UTF-8 become U+FFFD"
        machine.draft.problems.append(Problem("bad_unicode", at, message, "whole characters"))
    is_whole = (machine.has_ended or has_stopped) and not machine.has_cut_call
    return turn_of(machine.draft, pieces, is_whole, request)


def written_answer(request: Request) -> str:
    """The beginning of the content, where the request continues a message."""
    return request.prefill.text if request.prefill and request.prefill.field == CONTENT else ""


def turn_of(
    draft: MessageDraft, pieces: list[str], is_whole: bool, request: Request | None
) -> Turn:
    message: dict[str, Any] = {"role": "assistant"}
    if draft.name:
        message["name"] = draft.name
    for name, parts in draft.texts.items():
        message[name] = "".join(parts)
    if request and request.answer and message[CONTENT]:
        message[CONTENT], repeated = without_repeats(message[CONTENT], written_answer(request))
        if repeated is not None:
            said = f"{brief(repeated)} is repeated, and the first one counts"
            problem = Problem("repeated_key", draft.content_position, said, "each key once")
            draft.problems.append(problem)
    finish_reason = "stop"
    if draft.calls:
        message = with_calls(message, draft.calls, request)
        finish_reason = LEGACY_CALL if LEGACY_CALL in message else CALLS
    if not is_whole:
        finish_reason = "length"
    problems = Problems(draft.problems, Source(pieces, draft.format, draft.first_field))
    calls, attempts = draft.calls, draft.attempts
    return Turn(message, finish_reason, problems, calls, draft.content_position, attempts)
