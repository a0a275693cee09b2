"""`parse`: a model's output, or a provider's reply, as an OpenAI assistant message."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options, Start
from xtml_grammar.parser.lexer import Chunk
from xtml_grammar.parser.recovery import turn_of_reply
from xtml_grammar.parser.result import Turn, parse_generated
from xtml_grammar.request import is_reply, read_choices, read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.tokenizer import Tokenizer

# Text, token ids, or a reply or stream of Chat Completions, Responses or Anthropic's Messages.
Output = str | Iterable[int] | Mapping[str, Any] | Any


def parse(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
    start: Start = "first_token",
) -> Turn:
    """Parse what a model generated after the prompt, or a whole message with its start tag.

    A model's faults never raise an error: what had to be repaired or left out is in `problems`.
    Of a reply with several choices this parses the first; `parse_choices` parses them all.
    """
    return next(turns_of(output, contract_for(request, format, start), tokenizer, stop_reason))


def parse_choices(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
    start: Start = "first_token",
) -> list[Turn]:
    """As `parse`, with a turn for each of a reply's `choices`."""
    return list(turns_of(output, contract_for(request, format, start), tokenizer, stop_reason))


def contract_for(request: Any, format: Format | None, start: Start) -> Contract:
    checked = read_request({} if request is None else request, format)
    if start == "first_token":
        return Contract(checked)
    return Contract(checked, Options.read({"start": start}))


def turns_of(
    output: Output, contract: Contract, tokenizer: Tokenizer | str | None, stop_reason: str | None
) -> Iterator[Turn]:
    if not is_reply(output):
        yield parse_generated(cast(Chunk, output), contract, tokenizer, stop_reason)
        return
    for choice in read_choices(output):
        message, reason = choice.message, choice.finish_reason
        if isinstance(message, str):
            yield parse_generated(message, contract, None, reason or stop_reason)
        else:
            if reason is None and stop_reason == "length":
                choice.finish_reason = stop_reason
            yield turn_of_reply(message, choice, contract.request)
