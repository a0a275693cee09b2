"""`parse`: a model's output, or a provider's reply, as an OpenAI assistant message."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from xtml_grammar.format.definition import Format
from xtml_grammar.parser.lexer import Chunk
from xtml_grammar.parser.recovery import turn_of_reply
from xtml_grammar.parser.replies import Choice, is_reply, read_choices
from xtml_grammar.parser.result import Turn, parse_generated
from xtml_grammar.request import Request, read_request

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer

# Text, token ids, or a reply of Chat Completions, Responses or Anthropic's Messages.
Output = str | Iterable[int] | Mapping[str, Any] | Any


def parse(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
) -> Turn:
    """Parse what a model generated after the prompt, or a whole message with its start tag.

    A model's faults never raise an error: what had to be repaired or left out is in `problems`.
    Of a reply with several choices this parses the first; `parse_choices` parses them all.
    """
    checked = read_request({} if request is None else request, format)
    if is_reply(output):
        return _parse_choice(next(read_choices(output)), checked, stop_reason)
    return parse_generated(cast(Chunk, output), checked, tokenizer, stop_reason)


def parse_choices(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
) -> list[Turn]:
    """As `parse`, with a turn for each of a reply's `choices`."""
    checked = read_request({} if request is None else request, format)
    if is_reply(output):
        choices = read_choices(output)
        return [_parse_choice(choice, checked, stop_reason) for choice in choices]
    return [parse_generated(cast(Chunk, output), checked, tokenizer, stop_reason)]


def _parse_choice(choice: Choice, request: Request, stop_reason: str | None) -> Turn:
    if choice.finish_reason is None and stop_reason == "length":
        choice = choice._replace(finish_reason=stop_reason)
    if isinstance(choice.message, str):
        return parse_generated(choice.message, request, None, choice.finish_reason or stop_reason)
    return turn_of_reply(choice.message, choice.finish_reason, choice.unfinished, request)
