"""A reward for the turns that the masks admit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.options import Options
from xtml_grammar.parser import parse_transcript
from xtml_grammar.parser.result import parse_generated
from xtml_grammar.problem import Problem
from xtml_grammar.request import Request, is_reply, read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.request.fields import read_value
from xtml_grammar.tokenizer import load_tokenizer
from xtml_grammar.training.completions import ModelTurn, model_turns
from xtml_grammar.validator.conversation import as_reply
from xtml_grammar.validator.judgement import all_problems, judge

# The fields of a request that a data set may hold as columns beside its messages.
_REQUEST_FIELDS = (
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("thinking", "reasoning_effort", "chat_template_kwargs"),
)
_NO_TOOLS_KNOWN = (
    "nothing says which tools exist, and the reward can't see the trainer's. "
    "Pass ValidityReward(tools=...), with tools=[] if there are none, or add a `tools` column"
)


def _all_or_nothing(problems: list[Problem]) -> float:
    return 0.0 if problems else 1.0


class ValidityReward:
    """A reward function: 1.0 for a valid completion and 0.0 for any other.

    `request` serves the rows that have none of their own. With a `tokenizer`, of this library or
    of Hugging Face, the sampled ids are judged in place of their text. `score` turns a completion's
    problems into another reward. `settings` are fields of the request, such as `tools`, and the
    options of the masks, with the masks' defaults.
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
        **settings: Any,
    ) -> None:
        self._fields, options = split_settings(settings)
        self._options = Options.read(options)
        # The default format stays None, so that each worker uses its own and shares its caches.
        self._format = format
        self._request = read_value(request, "request")
        if _says_tools(self._request) or "tools" in self._fields:
            read_request(_with_fields(self._request, self._fields), format, sample=True)
        self._tokenizer = None if tokenizer is None else load_tokenizer(tokenizer, format)
        self._score = score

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
            row = {name: jsontext.plain(column[number]) for name, column in used.items()}
            # The completions of one prompt come in a run, and share its request.
            if request is None or row != previous:
                previous, request = row, read_request(self._body(row), self._format, sample=True)
            rewards.append(float(self._score([*self._problems(completion, request)])))
        return rewards

    def _body(self, row: dict[str, Any]) -> Any:
        """A row's request. Unless one is given whole, it is the prompt's, with the given fields."""
        request, fields = read_value(row.get("request"), "request"), {}
        if request is None:
            columns = {name: row[name] for name in _REQUEST_FIELDS if row.get(name) is not None}
            request, fields = self._request, self._fields | columns
        body = _with_fields(request, fields)
        if _says_tools(request):
            return body
        prompt, format = row.get("prompts"), self._format or default_format()
        if isinstance(prompt, str) and format.markers.open in prompt:
            start = prompt.index(format.markers.open)  # a template may put BOS before it
            return {**parse_transcript(prompt[start:], format=format).request, **body}
        messages = prompt if isinstance(prompt, list | tuple) else []
        declared = (m.get("tools") for m in messages if isinstance(m, Mapping))
        # In a column of tools, a null stands for a row that has none.
        if "tools" in row or "tools" in fields or any(tools is not None for tools in declared):
            return {**body, "messages": messages}
        raise SetupError("tools", _NO_TOOLS_KNOWN)

    def _problems(self, completion: Any, request: Request) -> Iterator[Problem]:
        # A completion without an assistant's message counts as an empty output.
        first, *later = [*model_turns(completion, request, self._tokenizer)] or [ModelTurn("")]
        yield from self._judge(first.output, request, self._options)
        for turn in later:
            options = msgspec.structs.replace(self._options, start="first_token")
            in_force = replace(request if turn.must_call else after_call(request), prefill=None)
            yield from self._judge(turn.output, in_force, options)

    def _judge(self, output: Any, request: Request, options: Options) -> list[Problem]:
        if isinstance(output, str) and is_reply(output):
            # The model wrote what looks like a provider's stream, but it is the model's own text.
            output = parse_generated(output, Contract(request, options), self._tokenizer, None)
        is_message = isinstance(output, Mapping) and ("role" in output or "tool_calls" in output)
        try:
            reply = as_reply(output, "output") if is_message else output
            return all_problems(judge(reply, request, self._tokenizer, options))
        except RequestError as error:
            # A trainer's parser passes on whatever the model wrote, such as a name of 5.
            if not (is_message and error.field.startswith("output")):
                raise
            said = f"{error.field} {error.reason}"
            return [Problem("malformed_call", 0, said, "a valid message")]


def after_call(request: Request) -> Request:
    """A required call binds one turn only, or else no rollout could end with an answer."""
    if request.named_tool:
        request = replace(request, named_tool=None, allowed_tools=None, parallel=True)
    return replace(request, tool_choice="auto") if request.tool_choice == "required" else request


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords that are fields of a request, and the others."""
    fields = {n: v for n, v in settings.items() if n in _REQUEST_FIELDS and v is not None}
    return fields, {n: v for n, v in settings.items() if n not in _REQUEST_FIELDS}


def _says_tools(request: Any) -> bool:
    """A request with a conversation is whole, so one that lists no tools has none."""
    if not isinstance(request, Mapping):
        return request is not None
    return any(request.get(n) is not None for n in ("tools", "functions", "messages", "input"))


def _with_fields(request: Any, fields: dict[str, Any]) -> Any:
    if request is not None and not fields:
        return request
    if isinstance(request, list | tuple):
        request = {"tools": request}
    if not isinstance(request, Mapping | None):
        raise SetupError("request", f"must be a dict to take {', '.join(fields)}")
    return {**(request or {}), **fields}


def validity_reward(completions: Sequence[Any] | None = None, **columns: Any) -> list[float]:
    """`ValidityReward` with its defaults, to be passed to a trainer as it is."""
    return ValidityReward()(completions, **columns)
