"""A server's reply, parsed step by step. As in `serving`, the core loads only when it is used."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import xtml_grammar
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING

if TYPE_CHECKING:
    from xtml_grammar.parser.machine import Delta
    from xtml_grammar.tokenizer import Tokenizer


@dataclasses.dataclass
class CallPart:
    index: int
    # Only a call's first part has these two.
    id: str | None
    name: str | None
    arguments: str


@dataclasses.dataclass
class Step:
    """What some tokens add to the message."""

    reasoning: str = ""
    content: str = ""
    calls: list[CallPart] = dataclasses.field(default_factory=list)


class Reply:
    """One choice's output. A whole reply is a stream of one step, so the two can't disagree.

    `stops` are the stop strings that the client must not see.
    """

    def __init__(
        self, tokenizer: Tokenizer, thinking: bool, stops: str | Iterable[str] | None = None
    ) -> None:
        request = {"thinking": {"type": "enabled" if thinking else "disabled"}}
        self._parser = xtml_grammar.StreamParser(request, tokenizer=tokenizer)
        self._tokenizer = tokenizer
        stops = [stops] if isinstance(stops, str) else stops or ()
        self._stops = [stop.encode(errors="replace") for stop in stops if stop]
        self._held: list[int] = []
        self._calls_begun = 0
        self.in_reasoning = thinking  # SGLang reads it
        self.is_finished = False
        self.token_count = 0

    def feed(self, ids: Sequence[int], finished: bool) -> Step:
        if self.is_finished:
            return Step()
        self.token_count += len(ids)
        if self._stops:
            ids = self._before_stop(ids, finished)
        deltas = self._parser.feed(ids)
        if finished:
            self.is_finished = True
            deltas += self._parser.finish()
        step = _merge(deltas)
        self._calls_begun += sum(call.id is not None for call in step.calls)
        self.in_reasoning &= not (step.content or step.calls)
        return step

    @property
    def has_cut_call(self) -> bool:
        """Whether the output ended inside a call, whose arguments are then no JSON."""
        return self.is_finished and len(self._parser.turn.calls) < self._calls_begun

    def _before_stop(self, new_ids: Sequence[int], finished: bool) -> list[int]:
        """Servers cut a stop string from their text, but leave its tokens among the ids."""
        ids = [*self._held, *new_ids]
        pieces = [b"".join(self._tokenizer.tokens[token : token + 1]) for token in ids]
        data = b"".join(pieces)
        if finished:
            found = [(at + len(s), at) for s in self._stops if (at := data.find(s)) >= 0]
            room = min(found)[1] if found else len(data)
        else:
            room = len(data) - max(map(len, self._stops))
        count = 0
        while count < len(ids) and len(pieces[count]) <= room:
            room -= len(pieces[count])
            count += 1
        ready, self._held = ids[:count], ids[count:]
        if finished and self._held and self._held[0] not in self._tokenizer.control_ids:
            byte_ids = _byte_ids(self._tokenizer)
            ready += (byte_ids[byte] for byte in pieces[count][:room])
        return ready


@bounded(8)
def _byte_ids(tokenizer: Tokenizer) -> dict[int, int]:
    return {piece[0]: token for token, piece in enumerate(tokenizer.tokens) if len(piece) == 1}


def _merge(deltas: list[Delta]) -> Step:
    reasoning, content = ("".join(d.get(name, "") for d in deltas) for name in (REASONING, CONTENT))
    calls: dict[int, CallPart] = {}
    for call in (call for delta in deltas for call in delta.get(CALLS, ())):
        index, function = call["index"], call["function"]
        part = calls.setdefault(index, CallPart(index, call.get("id"), function.get("name"), ""))
        part.arguments += function["arguments"]
    return Step(reasoning, content, list(calls.values()))
