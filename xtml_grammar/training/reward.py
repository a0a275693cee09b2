"""A reward for turns that `validate` finds no fault in."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.options import Options
from xtml_grammar.parser import parse_transcript
from xtml_grammar.problem import Problem
from xtml_grammar.request import Request, read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer
from xtml_grammar.training.completions import model_turns
from xtml_grammar.validator.turn import validate

# The columns of a data set that are read as fields of a row's request.
_REQUEST_FIELDS = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "thinking",
    "reasoning_effort",
    "chat_template_kwargs",
)


def _all_or_nothing(problems: list[Problem]) -> float:
    return 0.0 if problems else 1.0


class ValidityReward:
    """A reward function: 1.0 for a valid completion and 0.0 for any other.

    `request` serves the rows that have none of their own. With a `tokenizer`, of this library or
    of Hugging Face, the sampled ids are judged in place of their text. `score` turns a completion's
    problems into another reward. `options` are those of `validate`.
    """

    # TRL logs a reward under this name.
    __name__ = "validity"

    def __init__(
        self,
        request: Any = None,
        *,
        tokenizer: Any = None,
        format: Format | None = None,
        score: Callable[[list[Problem]], float] = _all_or_nothing,
        **options: Any,
    ) -> None:
        Options.read(options)
        self._format = format or default_format()
        self._request = None if request is None else _decoded(request, "request")
        if self._request is not None:
            read_request(self._request, self._format)
        self._tokenizer = None if tokenizer is None else _loaded(tokenizer, self._format)
        self._score = score
        self._options = options

    def __call__(
        self,
        completions: Sequence[Any] | None = None,
        *,
        prompts: Sequence[Any] | None = None,
        completion_ids: Sequence[Any] | None = None,
        **columns: Any,
    ) -> list[float]:
        """A reward for each completion. Each column has a value for each of them."""
        if completion_ids is not None and (self._tokenizer or completions is None):
            completions = completion_ids
        if completions is None or isinstance(completions, str | Mapping):
            raise SetupError("completions", "must be a list with one completion for each row")
        given = {name: columns.get(name) for name in ("request", *_REQUEST_FIELDS)}
        used = {name: c for name, c in (given | {"prompts": prompts}).items() if c is not None}
        for name, column in used.items():
            if isinstance(column, str | Mapping) or len(column) != len(completions):
                raise SetupError(name, f"must be a list of {len(completions)}, as completions is")
        rewards = []
        previous, request = None, None
        for number, completion in enumerate(completions):
            row = {name: column[number] for name, column in used.items()}
            # The completions of one prompt come in a run, and share its request.
            if request is None or row != previous:
                previous, request = row, self._row_request(row)
            # A completion without an assistant's message counts as an empty output.
            turns = list(model_turns(completion, self._format, self._tokenizer)) or [""]
            problems = [
                problem
                for turn in turns
                for problem in validate(turn, request, tokenizer=self._tokenizer, **self._options)
            ]
            rewards.append(float(self._score(problems)))
        return rewards

    def _row_request(self, row: dict[str, Any]) -> Request:
        if row.get("request") is not None:
            return read_request(_decoded(row["request"], "request"), self._format)
        fields = {
            name: _decoded(row[name], name) for name in _REQUEST_FIELDS if row.get(name) is not None
        }
        shared, prompt = self._request, row.get("prompts")
        if shared is not None and not fields:
            return read_request(shared, self._format)
        if isinstance(shared, list | tuple):
            shared = {"tools": shared}
        elif shared is None and isinstance(prompt, list | tuple):
            shared = {"messages": prompt}
        elif shared is None and isinstance(prompt, str) and self._format.markers.open in prompt:
            start = prompt.index(self._format.markers.open)  # a template may put BOS before it
            shared = parse_transcript(prompt[start:], format=self._format).request
        if not isinstance(shared, Mapping | None):
            raise SetupError("request", f"must be a dict to take the columns {', '.join(fields)}")
        return read_request({**(shared or {}), **fields}, self._format)


def _decoded(value: Any, field: str) -> Any:
    """Data sets store objects of varying shape as JSON text."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return jsontext.parse(value)
    except ValueError as error:
        raise RequestError(field, f"is not JSON: {error}") from None


def _loaded(tokenizer: Any, format: Format) -> Tokenizer:
    if isinstance(tokenizer, Tokenizer) or tokenizer == "builtin":
        return read_tokenizer(tokenizer, format)
    if isinstance(tokenizer, str | os.PathLike):
        return Tokenizer.from_pretrained(tokenizer, format)
    return Tokenizer.from_huggingface(tokenizer, format)


def validity_reward(completions: Sequence[Any] | None = None, **columns: Any) -> list[float]:
    """`ValidityReward` with its defaults, to be passed to a trainer as it is."""
    return ValidityReward()(completions, **columns)
