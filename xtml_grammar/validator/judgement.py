"""Judges an output: each of its choices, and each call in them."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import msgspec

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import REASONING
from xtml_grammar.options import Options
from xtml_grammar.parser import Call, Output, Problems, Turn
from xtml_grammar.parser.complete import turns_of
from xtml_grammar.problem import HALF_CHARACTER, Problem
from xtml_grammar.request import Request, is_reply
from xtml_grammar.request.contract import Contract
from xtml_grammar.tokenizer import Tokenizer, read_ids
from xtml_grammar.validator.rules import Rules

by_position = attrgetter("position")


class Judgement(msgspec.Struct):
    """One turn's problems, and each call that it attempted with that call's own."""

    problems: Problems
    calls: list[tuple[Call, list[Problem]]]

    def locate(self, problem: Problem) -> tuple[str, int]:
        """The text that shows a problem, and its place there."""
        text, plain = self.problems.text, problem._replace(choice=None)
        for call, problems in self.calls:
            # A call that a provider has parsed is no part of the text.
            if call.position >= len(text) and call.arguments and plain in problems:
                return f"{call.name}({call.arguments})", 0
        return text, problem.position

    def describe(self, problem: Problem) -> str:
        text, position = self.locate(problem)
        return f"{problem}\n{problem._replace(position=position).excerpt(text)}"


def judge(
    output: Output | Turn, request: Request, tokenizer: Tokenizer | None, options: Options
) -> list[Judgement]:
    """One judgement for each of a reply's choices."""
    contract = Contract(request, options)
    budget = contract.plan.thinking_budget
    if budget is not None and (isinstance(output, Turn) or is_reply(output)):
        # A provider takes the request's own budget as a target, so its replies may pass that.
        budget = options.thinking_budget
    if tokenizer is None and options.thinking_budget is not None:
        raise SetupError("thinking_budget", "needs a tokenizer, to count the reasoning's tokens")
    if budget is not None and hasattr(output, "tolist"):
        output = read_ids(output, "output")
    turns = [output] if isinstance(output, Turn) else [*turns_of(output, contract, tokenizer, None)]
    rules, judgements = Rules(options), []
    for choice, turn in enumerate(turns):
        found, calls = judge_turn(turn, contract, rules, None, not turn.problems)
        found[:0] = turn.problems
        if not (text := turn.text).isascii():
            found += _check_characters(text)
        if (tokenizer or turn is output) and not contract.spells_markers:
            found += _check_spelling(turn)
        if budget is not None and tokenizer:
            found = _under_budget(found, output, turn, tokenizer, budget)
        if len(turns) > 1:
            found = [problem._replace(choice=choice) for problem in found]
        found.sort(key=by_position)
        judgements.append(Judgement(Problems(found, turn.problems.output), calls))
    return judgements


def judge_turn(
    turn: Turn, contract: Contract, rules: Rules, end: int | None, is_whole: bool
) -> tuple[list[Problem], list[tuple[Call, list[Problem]]]]:
    """The problems that the parser has not reported, and each call with all of its own."""
    found, calls = rules.check_turn(turn, contract.plan, end, is_whole), []
    for number, call in enumerate(turn.attempts, 1):
        own = [] if call.is_broken else rules.check_call(call, number, contract)
        found += own
        calls.append((call, [*call.problems, *own]))
    return found, calls


def all_problems(judgements: list[Judgement]) -> Problems:
    """The problems of all choices. Their `text` is that of the first choice that has any."""
    if len(judgements) == 1:
        return judgements[0].problems
    faulty = [judgement.problems for judgement in judgements if judgement.problems]
    source = (faulty or [judgements[0].problems])[0].output
    return Problems((problem for problems in faulty for problem in problems), source)


def _check_characters(text: str) -> list[Problem]:
    try:
        text.encode("utf-16")  # It fails on the same text as UTF-8, and is twice as fast.
    except UnicodeEncodeError as error:
        return [Problem("bad_unicode", error.start, *HALF_CHARACTER)]
    return []


def _check_spelling(turn: Turn) -> list[Problem]:
    """Only ids can leave a marker's spelling in the text between control tokens."""
    if (source := turn.problems.output) is None:
        return []
    search, pieces = source.format.marker_pattern.search, source.pieces
    if not search("\n".join(pieces[::2])):
        return []
    number, found = next((n, f) for n in range(0, len(pieces), 2) if (f := search(pieces[n])))
    at = sum(map(len, pieces[:number])) + found.start()
    return [Problem("spelled_marker", at, f"text spells {found[0]}", "text without a marker")]


def _under_budget(
    found: list[Problem], output: Any, turn: Turn, tokenizer: Tokenizer, budget: int
) -> list[Problem]:
    """The turn's problems, given that its reasoning has a budget."""
    reasoning = turn.message.get(REASONING) or ""
    count = len(tokenizer.encode(reasoning))
    if reasoning and isinstance(output, list | tuple) and turn.text.startswith(reasoning):
        # A model may sample other ids for a text than the tokenizer would give.
        markers = set(tokenizer.control_tokens.values())
        ids = read_ids(output, "output")
        count = next((place for place, token in enumerate(ids) if token in markers), len(ids))
        # Masks let the reasoning finish its last character, in up to three more tokens.
        over = [tokenizer.tokens[token] for token in ids[budget:count]]
        if over and len(over) <= 3 and all(b"\x80" <= token < b"\xc0" for token in over):
            count = budget
        # llguidance cuts that character instead, which is no fault of the model's.
        if count == budget and reasoning.endswith("\ufffd") and turn.text.count("\ufffd") == 1:
            found = [p for p in found if p[:2] != ("bad_unicode", len(reasoning) - 1)]
    if count <= budget:
        return found
    message = f"the reasoning takes {count:,} tokens"
    return [*found, Problem("over_budget", 0, message, f"at most {budget:,}")]
