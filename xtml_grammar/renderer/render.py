"""`render`: a request as the prompt that the model reads, or as a sample to train on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtml_grammar.format.definition import Format
from xtml_grammar.renderer.messages import PromptWriter
from xtml_grammar.renderer.prompt import Prompt
from xtml_grammar.request import Request, read_request
from xtml_grammar.request.fields import prompt_json, too_deep


def render(
    request: Any,
    *,
    generation_prefix: bool = True,
    image_prompts: Sequence[str] | None = None,
    format: Format | None = None,
) -> Prompt:
    """Render a request. `image_prompts` replace its images in order, and may spell control tokens.

    A continued final message takes the place of the generation prefix. Without the prefix, the
    result is a training sample: it begins with the prompt that its last turn was generated from.
    """
    checked = read_request(request, format)
    try:
        checked = checked if generation_prefix else checked.finished()
        return _render(checked, generation_prefix, image_prompts)
    except RecursionError:
        raise too_deep("request") from None


def _render(
    checked: Request, generation_prefix: bool, image_prompts: Sequence[str] | None
) -> Prompt:
    writer = PromptWriter(checked, image_prompts)
    if -1 in checked.tool_lists and checked.tool_lists[-1].tools:
        writer.option("tools", checked.tool_lists[-1].prompt_json)
    if checked.effort:
        writer.option("effort", checked.effort)
    count = len(writer.messages)
    is_sample = checked.prefill or not generation_prefix
    turn = last_assistant(checked) if is_sample else None
    writer.history(range(count if turn is None else turn))
    write_turn_options(writer)
    if checked.prefill:
        writer.assistant(count - 1, stop_in=checked.channels[0])
    elif generation_prefix:
        writer.generation_prefix()
    elif turn is not None:
        writer.history(range(turn, count))
    return writer.finish()


def last_assistant(request: Request) -> int | None:
    messages = request.messages
    return next(
        (p for p in reversed(range(len(messages))) if messages[p]["role"] == "assistant"), None
    )


def write_turn_options(writer: PromptWriter) -> None:
    """The options that hold for one turn. They stand right before it, after the cached history."""
    request = writer.request
    if request.tool_choice != "auto":
        writer.option(request.tool_choice)
    if request.answer and request.answer.schema:
        writer.option("json_schema", prompt_json(request.answer.schema, request.answer.field))
    elif request.answer:
        writer.option("json_object")
