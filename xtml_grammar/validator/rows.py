"""Finds what the model wrote in a row of a batch, among padding, a prompt and tool results.

Padding is control tokens other than tags at either end of the row, the -100 of labels, and any one
token that repeats after the last stop token.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import REASONING, Element, Format
from xtml_grammar.format.tags import tag_reader
from xtml_grammar.request import Request
from xtml_grammar.tokenizer import Tokenizer, read_ids

# The name of a negative id, with which labels are padded.
_IGNORED = "<pad>"


class PaddedRow:
    """Text or ids, as a list of units: ids, or else control tokens and the texts between them."""

    def __init__(self, row: Any, format: Format, tokenizer: Tokenizer | None) -> None:
        self.format, self.is_text = format, isinstance(row, str)
        self._tokenizer = tokenizer
        self._names: dict[Any, str]
        self.units: list[Any]
        if self.is_text:
            # Text may come from a tokenizer that we weren't given, and that pads with `<pad>`.
            _, stop, rest = row.rpartition(format.markers.end)
            pad = stop and re.fullmatch(r"(<[^<>\s]+>)\1*", rest)
            known = (*_controls(format, tokenizer), *format.markers, *(pad.groups() if pad else ()))
            self._names = {name: name for name in known if name in row}
            pattern = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
            self.units = [*filter(None, re.split(f"({pattern})", row) if pattern else [row])]
        else:
            self.units = read_ids(row, "output")
            if tokenizer is None:
                raise SetupError("tokenizer", "is needed to read token ids")
            seen = set(self.units)
            self._names = {t: tokenizer.tokens[t].decode() for t in seen & tokenizer.control_ids}
            self._names |= {token: _IGNORED for token in seen if token < 0}
        self.start, self.end = 0, len(self.units)
        while self.start < self.end and self._may_pad(self.start):
            self.start += 1
        while self.start < self.end and self._may_pad(self.end - 1):
            self.end -= 1
        self._keep_stop()

    def name(self, at: int) -> str | None:
        """The control token at a place, if there is one."""
        return self._names.get(self.units[at]) if at < len(self.units) else None

    def _may_pad(self, at: int) -> bool:
        markers = self.format.markers
        return self.name(at) not in (None, markers.open, markers.close, markers.sep)

    def _keep_stop(self) -> None:
        """End the row after its last turn's own stop token, whichever token pads it."""
        units, stop = self.units, self.format.markers.end
        if self.name(self.end) == stop and self.start < self.end:
            self.end += 1
        elif not self.is_text:
            run = self.end
            while run > self.start and units[run - 1] == units[self.end - 1]:
                run -= 1
            if run > self.start and self.name(run - 1) == stop:
                self.end = run

    def part(self, start: int, end: int) -> str | list[int]:
        return "".join(self.units[start:end]) if self.is_text else self.units[start:end]

    def text(self, start: int, end: int) -> str:
        part = self.part(start, end)
        if isinstance(part, str):
            return part
        assert self._tokenizer
        return self._tokenizer.decode([t for t in part if 0 <= t < self._tokenizer.vocab_size])

    def messages(self) -> list[tuple[int, int]]:
        """The start and the end of each stretch that a stop token or the row's end closes."""
        stop, names = self.format.markers.end, self._names
        units = enumerate(self.units[self.start : self.end - 1], self.start + 1)
        cuts = [after for after, unit in units if names.get(unit) == stop]
        return list(pairwise([self.start, *cuts, self.end]))

    def start_tag(self, start: int, end: int) -> tuple[tuple[Element, ...], int]:
        """The elements that a start tag at `start` may open, and the place after it."""
        markers = self.format.markers
        if self.name(start) == markers.open:
            sep = next((at for at in range(start + 1, end) if self.name(at)), None)
            if sep is not None and self.name(sep) == markers.sep:
                return tag_reader(self.format).read(self.text(start + 1, sep)).fits, sep + 1
        return (), start

    def begins_with_prompt(self) -> bool:
        """Whether the row's first control token opens a message that is not the assistant's."""
        first = next((at for at in range(self.start, self.end) if self.name(at)), self.end)
        opened = self.start_tag(first, self.end)[0]
        is_message = any(element in opened for element in self.format.messages)
        return is_message and self.format.assistant not in opened

    def after_prefix(self, start: int, end: int, request: Request) -> int | None:
        """Where the model took over in an assistant's message, or None if it is another's.

        A message that does not begin with the request's generation prefix is taken whole.
        """
        opened, at = self.start_tag(start, end)
        if self.format.assistant not in opened:
            return None
        opened, at = self.start_tag(at, end)
        return at if request.channels[0] in opened and not request.prefill else start

    def has_reasoning(self, start: int, end: int) -> bool:
        """Whether an assistant's message opens with the think channel."""
        channels, _ = self.start_tag(self.start_tag(start, end)[1], end)
        return self.format.channel(REASONING) in channels

    def is_padding_from(self, at: int) -> bool:
        """A single last token, such as an EOS, is the model's, unless it is named as padding."""
        rest = range(at, len(self.units))
        if not all(map(self._may_pad, rest)):
            return False
        is_run = len(rest) > 1 and self.units[at] == self.units[at + 1]
        return not rest or is_run or "pad" in str(self.name(at)).lower()


def is_bare(output: Any, format: Format, tokenizer: Tokenizer | None) -> bool:
    """A quick test for the usual output: one whole turn, with nothing before or after it."""
    if type(output) is str:
        turn = output.removesuffix(format.markers.end)
        is_alone = turn.endswith(format.markers.sep) and format.markers.end not in turn
        return is_alone and not turn.startswith(tuple(_controls(format, tokenizer)))
    if tokenizer and type(output) is list and output and type(first := output[0]) is int:
        stop = tokenizer.marker_ids(format)[-1]
        is_alone = output[-1] == stop and output.count(stop) == 1
        return is_alone and first >= 0 and first not in tokenizer.control_ids
    return False


def _controls(format: Format, tokenizer: Tokenizer | None) -> Mapping[str, int]:
    return tokenizer.control_tokens if tokenizer else format.profile.control_tokens
