"""A rendered prompt: segments that are tokenized one by one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from xtml_grammar.tokenizer import Tokenizer


class Segment(NamedTuple):
    text: str
    # Only a "marker" becomes a control token, and those that a caller's "image" prompt spells.
    kind: Literal["marker", "tag", "option", "text", "image"]
    # Whether training counts its loss.
    is_assistant: bool = False


@dataclass(frozen=True)
class Prompt:
    segments: list[Segment]
    format: Format

    @cached_property
    def text(self) -> str:
        """For reading. Joined, a marker that a user spelled looks like a real one, so send ids."""
        return "".join([segment.text for segment in self.segments])

    def token_ids(self, tokenizer: Tokenizer) -> list[int]:
        ids: list[int] = []
        for piece in self._pieces(tokenizer):
            ids += piece
        return ids

    def assistant_mask(self, tokenizer: Tokenizer) -> list[int]:
        """For each of `token_ids`, 1 where an assistant wrote it."""
        mask: list[int] = []
        for segment, piece in zip(self.segments, self._pieces(tokenizer), strict=True):
            mask += [int(segment.is_assistant)] * len(piece)
        return mask

    def _pieces(self, tokenizer: Tokenizer) -> Iterator[Sequence[int]]:
        markers = dict(
            zip(self.format.markers, zip(tokenizer.marker_ids(self.format)), strict=True)
        )
        for text, kind, _ in self.segments:
            if kind == "tag":
                yield tokenizer.encode_segment(text)
            elif kind == "marker":
                yield markers[text]
            elif kind == "text":
                yield tokenizer.encode(text)
            elif kind == "option":
                yield _encode_option(tokenizer, text)
            else:
                yield tokenizer.encode_marked(text)

    def __repr__(self) -> str:
        return f"<Prompt of {len(self.text):,} characters>"

    def _repr_html_(self) -> str:
        from xtml_grammar.display.text import prompt_html

        return prompt_html(self)


@bounded(16)
def _encode_option(tokenizer: Tokenizer, text: str) -> Sequence[int]:
    """An agent declares the same tools in every request."""
    return tokenizer.encode(text)
