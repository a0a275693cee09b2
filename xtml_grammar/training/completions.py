"""Finds the model's turns in a completion, which may be padded or span several messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import CONTENT, Format
from xtml_grammar.format.tags import tag_reader
from xtml_grammar.tokenizer import Tokenizer, read_ids

_FIELD = "completions"


def model_turns(completion: Any, format: Format, tokenizer: Tokenizer | None) -> Iterator[Any]:
    """Each turn as an output for `validate`.

    What follows a stop token is not the model's, but for further assistant messages: a trainer
    puts padding and the results of tools there.
    """
    if _is_message(completion):
        completion = [completion]
    if isinstance(completion, str):
        yield from _text_turns(completion, format, tokenizer)
    elif isinstance(completion, list | tuple) and completion and _is_message(completion[0]):
        for message in completion:
            if not isinstance(message, Mapping):
                yield message
            elif message.get("role", "assistant") != "assistant":
                continue
            # Without a parser of its own, TRL puts the raw text into `content`.
            elif message.keys() <= {"role", CONTENT} and isinstance(message.get(CONTENT), str):
                yield from _text_turns(message[CONTENT], format, tokenizer)
            else:
                yield message
    else:
        yield from _id_turns(read_ids(completion, _FIELD), format, tokenizer)


def _is_message(entry: Any) -> bool:
    return isinstance(entry, Mapping) or hasattr(entry, "model_dump")


def _text_turns(text: str, format: Format, tokenizer: Tokenizer | None) -> Iterator[str]:
    controls = tokenizer.control_tokens if tokenizer else format.profile.control_tokens
    pads = [name for name in controls if name not in format.markers]
    start, end = 0, len(text)
    for pad in pads:
        while text.startswith(pad, start):
            start += len(pad)
    endings = tuple(pads)
    while text.endswith(endings, start, end):
        end -= next(len(pad) for pad in pads if text.endswith(pad, start, end))
    first, *others = text[start:end].split(format.markers.end)
    yield first + format.markers.end * bool(others)
    yield from (message for message in others if _is_assistants(message, format))


def _id_turns(ids: list[int], format: Format, tokenizer: Tokenizer | None) -> Iterator[list[int]]:
    if tokenizer is None:
        raise SetupError("tokenizer", "is needed to reward token ids")
    *tag_ids, stop = tokenizer.marker_ids(format)
    # Padding is a control token, the stop token itself, or the -100 of labels.
    pads = tokenizer.control_ids.difference(tag_ids)
    kept = [at for at, token in enumerate(ids) if token >= 0 and token not in pads]
    ids = ids[kept[0] : kept[-1] + 1] if kept else []
    stops = [at + 1 for at, token in enumerate(ids) if token == stop]
    first, *others = (ids[a:b] for a, b in zip([0, *stops], [*stops, None], strict=True))
    yield first
    for message in others:
        if message[:1] == tag_ids[:1] and _is_assistants(tokenizer.decode(message), format):
            yield message


def _is_assistants(message: str, format: Format) -> bool:
    head = message.removeprefix(format.markers.open).partition(format.markers.sep)[0]
    return format.assistant in tag_reader(format).read(head).fits
