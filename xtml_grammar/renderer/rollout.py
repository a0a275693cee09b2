"""`extend_ids`: the next prompt of a rollout, which keeps the ids that the model really sampled.

A model may sample `hel` and `lo` where the tokenizer would write `hello`. Rendering the whole
conversation again would then train it on ids that it never produced. So only the messages after
its turn are rendered, and their ids are appended.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.renderer.messages import PromptWriter
from xtml_grammar.renderer.prompt import TrainingRow
from xtml_grammar.renderer.render import last_assistant, write_turn_options
from xtml_grammar.request import read_request
from xtml_grammar.tokenizer import Tokenizer, read_ids, read_tokenizer


def extend_ids(
    prompt_ids: Iterable[int],
    sampled_ids: Iterable[int],
    request: Any,
    *,
    tokenizer: Tokenizer,
    mask: Iterable[int] | None = None,
    generation_prefix: bool = True,
    image_prompts: Sequence[str] | None = None,
    format: Format | None = None,
) -> TrainingRow:
    """A prompt, the turn that was sampled after it, and the messages that follow that turn.

    `request` is the whole conversation. Its last assistant message stands for `sampled_ids`, and
    only names the results after it. The mask is 1 on sampled ids; `mask` is that of `prompt_ids`,
    from the step before. `image_prompts` are for the images in the new messages.
    """
    checked = read_request(request, format, sample=True).finished()
    tokenizer = read_tokenizer(tokenizer, checked.format)
    turn = last_assistant(checked)
    if turn is None:
        raise RequestError("messages", "must hold the sampled turn, as an assistant message")
    ids = [*read_ids(prompt_ids, "prompt_ids")]
    bits = [0] * len(ids) if mask is None else [*read_ids(mask, "mask")]
    if len(bits) != len(ids):
        raise SetupError("mask", f"has {len(bits):,} entries for {len(ids):,} prompt_ids")
    sampled, ending = _whole_turn(read_ids(sampled_ids, "sampled_ids"), tokenizer, checked.format)
    writer = PromptWriter(checked, image_prompts)
    writer.await_results(turn)
    writer.history(range(turn + 1, len(writer.messages)))
    if generation_prefix:
        write_turn_options(writer)
        writer.generation_prefix()
    added = ending + writer.finish().token_ids(tokenizer)
    return {
        "input_ids": ids + sampled + added,
        "assistant_masks": bits + [int(writer.is_trained(turn))] * len(sampled) + [0] * len(added),
    }


def _whole_turn(
    ids: list[int], tokenizer: Tokenizer, format: Format
) -> tuple[list[int], list[int]]:
    """The turn without a batch's padding, and the stop token if a server has taken it off."""
    _, close, sep, stop = tokenizer.marker_ids(format)
    if stop in ids:
        length = ids.index(stop) + 1
        if len(set(ids[length:])) > 1:
            reason = f"must be one turn, but go on after {format.markers.end}"
            raise SetupError("sampled_ids", reason)
        return ids[:length], []
    if ids[-1:] == [sep] and close in ids:
        last_tag = ids[len(ids) - 1 - ids[::-1].index(close) :]
        if tokenizer.decode(last_tag) == format.end_text(format.assistant):
            return ids, [stop]
    reason = f"the turn is cut off; end the rollout, or append {format.markers.end} to go on anyway"
    raise SetupError("sampled_ids", reason)
