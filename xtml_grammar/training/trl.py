"""Hooks that let TRL's `GRPOTrainer` write, sample and parse XTML in its own tool loop."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import CALLS, Element, Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.parser import parse_transcript
from xtml_grammar.renderer.template import chat_template
from xtml_grammar.request import Request, read_request
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.training.reward import after_call, split_settings
from xtml_grammar.validator.rows import PaddedRow


def prepare_tokenizer(tokenizer: Any, format: Format | None = None) -> None:
    """Set the chat template, the response template and the EOS. They are saved with it."""
    format = format or default_format()
    Tokenizer.from_huggingface(tokenizer, format)  # refuses one that lacks the markers
    tokenizer.chat_template = chat_template(format)
    tokenizer.response_template = _response_template(format)
    tokenizer.eos_token = format.markers.end


def _response_template(format: Format) -> dict[str, Any]:
    """What `parse_response` in transformers needs to read a well-formed turn."""
    verbatim = {"strip": False}
    texts = [channel for channel in format.channels if channel.field != CALLS]
    fields: dict[str, Any] = {
        channel.field: {
            "open": format.start_text(channel),
            "close": format.end_text(channel),
            "content_args": verbatim,
        }
        for channel in texts
    }
    argument_end = re.escape(format.end_text(format.argument))
    fields[CALLS] = {
        "open_pattern": _start_pattern(format, format.call, "tool"),
        "close": format.end_text(format.call),
        "repeats": True,
        "content": "xml-inline",
        "content_args": {
            "tag_pattern": _start_pattern(format, format.argument, "key", "type")
            + f"(?P<value>.*?){argument_end}",
            "value_parser": {"name": "json"},
            "value_parser_by": {
                "group": "type",
                "parsers": {format.type_names["string"]: {"name": "text", "args": verbatim}},
            },
        },
        "transform": {"type": "function", "function": {"name": "{tool}", "arguments": "{content}"}},
    }
    # The reward takes a message with only a role and a content for raw text, so all fields are set.
    defaults = {"role": "assistant", **{channel.field: "" for channel in texts}}
    return {
        "defaults": defaults,
        "start_anchor": format.start_text(format.assistant),
        "fields": fields,
    }


def _start_pattern(format: Format, element: Element, *captured: str) -> str:
    value = f"[^{re.escape(format.quote)}]*"
    parts = [
        re.escape(text) if hole is None else f"(?P<{hole}>{value})" if hole in captured else value
        for text, hole in format.head(element)
    ]
    return re.escape(format.markers.open) + "".join(parts) + re.escape(format.markers.sep)


def sample_under_masks(trainer: Any, *, format: Format | None = None, **settings: Any) -> None:
    """Make a `GRPOTrainer` hold each turn of a rollout to the request that its prompt shows.

    `settings` are as for `ValidityReward`: fields that replace the prompt's, and options.
    """
    if trainer.use_vllm or trainer.use_transformers_continuous_batching:
        reason = "must sample with `generate`, not with vLLM or continuous batching"
        raise SetupError("trainer", reason)
    trainer._generate_single_turn = _MaskedSampler(trainer, format or default_format(), settings)


class _MaskedSampler:
    """Stands in for the trainer's method that samples a turn, which takes no logits processor."""

    def __init__(self, trainer: Any, format: Format, settings: dict[str, Any]) -> None:
        self._trainer = trainer
        self._format = format
        self._tokenizer = Tokenizer.from_huggingface(trainer._tokenizer, format)
        self._fields, self._options = split_settings(settings)

    def __call__(self, prompts: list[list[int]], *arguments: Any, **keywords: Any) -> Any:
        from unittest.mock import patch

        trainer, candidates = self._trainer, _Candidates(self._trainer.top_k)
        model = trainer.accelerator.unwrap_model(trainer.model_wrapped)
        generate = partial(model.generate, logits_processor=[self._masks(prompts), candidates])
        with patch.object(model, "generate", generate):
            sample = type(trainer)._generate_single_turn
            turns, log_probabilities, _ = sample(trainer, prompts, *arguments, **keywords)
        return turns, log_probabilities, candidates.of(turns)

    def _masks(self, prompts: list[list[int]]) -> Any:
        from xtml_grammar.backends import staged
        from xtml_grammar.backends.processor import LogitsProcessor

        tokenizer, rows = self._tokenizer, [*map(tuple, prompts)]
        starts = {
            p: staged.matcher(self._request(p), tokenizer, **self._options) for p in set(rows)
        }
        stop = tokenizer.marker_ids(self._format)[-1]
        return LogitsProcessor([starts[p] for p in rows], tokenizer.vocab_size, stop)

    def _request(self, prompt: tuple[int, ...]) -> Request:
        format, tokenizer = self._format, self._tokenizer
        row = PaddedRow(prompt, format, tokenizer)
        ids = row.part(row.start, row.end)
        shown = parse_transcript(ids, tokenizer=tokenizer, format=format).request
        request = read_request(shown | self._fields, format, sample=True)
        if row.after_prefix(*row.messages()[-1], request) != row.end:
            reason = "must be XTML, and end in the generation prefix of these settings"
            raise SetupError("prompt", reason)
        follows_result = shown["messages"] and shown["messages"][-1]["role"] == "tool"
        return after_call(request) if follows_result and "tool_choice" not in shown else request


class _Candidates:
    """A logits processor that notes the `top_k` allowed tokens of each step, and changes nothing.

    TRL takes them as the set that a token was drawn from, so its loss is that of the masked model.
    Without `top_k`, a set could be the whole vocabulary, which is too large to keep for each token.
    """

    def __init__(self, top_k: int | None) -> None:
        self._top_k = top_k
        self._steps: list[list[list[int]]] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self._top_k:
            best = scores.topk(min(self._top_k, scores.shape[-1]))
            self._steps.append(best.indices.masked_fill(best.values.isinf(), -1).tolist())
        return scores

    def of(self, turns: list[list[int]]) -> list[list[list[int]]] | None:
        """For each token of each turn. A tie for the last place can leave the drawn token out."""
        if not self._top_k:
            return None
        return [
            [[*{*step[row], token} - {-1}] for step, token in zip(self._steps, turn, strict=False)]
            for row, turn in enumerate(turns)
        ]
