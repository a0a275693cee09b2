"""Finds the model's turns in a completion, which may be padded or span several messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from xtml_grammar.format.definition import CALLS, CONTENT, Format
from xtml_grammar.request import Request, is_reply
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.validator.rows import PaddedRow, is_bare


class ModelTurn(NamedTuple):
    # Text, ids or a parsed message.
    output: Any
    # Whether the rollout says right before this turn that it must call a tool.
    must_call: bool = False


def model_turns(
    completion: Any, request: Request, tokenizer: Tokenizer | None
) -> Iterator[ModelTurn]:
    if isinstance(completion, list | tuple) and not completion:
        return
    if isinstance(completion, str) or not is_reply(completion):
        yield from _raw_turns(completion, request, tokenizer)
        return
    for message in completion if isinstance(completion, list | tuple) else [completion]:
        if not isinstance(message, Mapping):
            yield ModelTurn(message)
        elif message.get("role", "assistant") != "assistant":
            continue
        # Without a parser of its own, TRL puts the raw text into `content`.
        elif message.keys() <= {"role", CONTENT} and isinstance(message.get(CONTENT), str):
            yield from _raw_turns(message[CONTENT], request, tokenizer)
        else:
            yield ModelTurn(message)


def _raw_turns(raw: Any, request: Request, tokenizer: Tokenizer | None) -> Iterator[ModelTurn]:
    """After the first stop token, only what follows a generation prefix is the model's."""
    format = request.format
    raw = _with_stops(raw, format) if isinstance(raw, str) else raw
    if is_bare(raw, format, tokenizer):
        yield ModelTurn(raw)
        return
    row = PaddedRow(raw, format, tokenizer)
    first, *others = row.messages()
    yield ModelTurn(row.part(*first))
    demand, must_call = format.profile.options["required"][1], False
    for start, end in others:
        at = row.after_prefix(start, end, request)
        if at is None:
            is_option = format.option in row.start_tag(start, end)[0]
            must_call |= is_option and demand in row.text(start, end)
        elif not row.is_padding_from(at):
            yield ModelTurn(row.part(at, end), must_call)
            must_call = False


def _with_stops(text: str, format: Format) -> str:
    """verl decodes a rollout without special tokens, so its messages lack their stop tokens."""
    markers, closed = format.markers, format.end_text(format.assistant)
    called = format.end_text(format.channel(CALLS)) + closed
    opened = markers.open + format.assistant.tag
    if markers.end in text or called + opened not in text:
        return text
    return text.replace(closed + opened, closed + markers.end + opened)
