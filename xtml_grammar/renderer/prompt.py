"""A rendered prompt: pieces of text that are tokenized one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypedDict

from xtml_grammar import jsontext
from xtml_grammar.caching import bounded, owned
from xtml_grammar.format.definition import Format
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer


class PromptPiece(NamedTuple):
    text: str
    # A "marker" is a control token, and an "image" prompt may spell some. The rest is plain text.
    kind: Literal["marker", "tag", "option", "text", "image"]
    # Whether training counts its loss.
    is_assistant: bool = False


class TrainingRow(TypedDict):
    """One sample, under the column names that TRL reads."""

    input_ids: list[int]
    assistant_masks: list[int]


@dataclass(frozen=True)
class Prompt:
    segments: list[PromptPiece]
    format: Format
    # The position in `segments` at which the last assistant message starts.
    last_turn: int = 0

    @cached_property
    def text(self) -> str:
        """For reading. Joined, a marker that a user spelled looks like a real one, so send ids."""
        return jsontext.mend("".join([piece.text for piece in self.segments]))

    def token_ids(self, tokenizer: Tokenizer) -> list[int]:
        ids: list[int] = []
        for piece_ids in self._encode(tokenizer):
            ids += piece_ids
        return ids

    def assistant_mask(self, tokenizer: Tokenizer, *, last_turn_only: bool = False) -> list[int]:
        """For each of `token_ids`, 1 where an assistant wrote it."""
        return self.training_row(tokenizer, last_turn_only=last_turn_only)["assistant_masks"]

    def training_row(self, tokenizer: Tokenizer, *, last_turn_only: bool = False) -> TrainingRow:
        """`token_ids` and `assistant_mask` together, from one pass of the tokenizer."""
        ids: list[int] = []
        mask: list[int] = []
        first = self.last_turn if last_turn_only else 0
        for position, piece_ids in enumerate(self._encode(tokenizer)):
            ids += piece_ids
            is_trained = self.segments[position].is_assistant and position >= first
            mask += [int(is_trained)] * len(piece_ids)
        return {"input_ids": ids, "assistant_masks": mask}

    def _encode(self, tokenizer: Tokenizer) -> list[Sequence[int]]:
        tokenizer = read_tokenizer(tokenizer, self.format)
        marker_ids = zip(self.format.markers, tokenizer.marker_ids(self.format), strict=True)
        encoders: dict[str, Callable[[str], Sequence[int]]] = {
            "marker": {marker: (token,) for marker, token in marker_ids}.__getitem__,
            "tag": tokenizer.encode_segment,
            "option": partial(_encode_option, tokenizer),
            "text": tokenizer.encode,
            "image": tokenizer.encode_marked,
        }
        return [encoders[kind](text) for text, kind, _ in self.segments]

    def __repr__(self) -> str:
        return f"<Prompt of {len(self.text):,} characters>"

    def _repr_html_(self) -> str:
        from xtml_grammar.study.turns import prompt_html

        return prompt_html(((p.text, p.kind == "marker") for p in self.segments), self.format)


@owned(bounded(16))
def _encode_option(tokenizer: Tokenizer, text: str) -> Sequence[int]:
    """An agent declares the same tools in every request."""
    return tokenizer.encode(text)
