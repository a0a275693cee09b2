"""A server's reply, parsed step by step from its token ids."""

from __future__ import annotations

import codecs
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from xtml_grammar.caching import bounded, owned
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.parser import Delta, StreamParser
from xtml_grammar.tokenizer import Tokenizer

from .service import Service


@dataclasses.dataclass
class CallPart:
    index: int
    # Only a call's first part has these two.
    id: str | None
    name: str | None
    arguments: str


@dataclasses.dataclass
class ReplyPart:
    """What some tokens add to the message."""

    reasoning: str = ""
    content: str = ""
    calls: list[CallPart] = dataclasses.field(default_factory=list)


class Reply:
    """One choice's output. A whole reply is a stream of one step, so one parse serves both.

    `stops` are the stop strings that the client must not see; the server does not look for them
    in the first `unstopped` tokens. `runs_on` says that sampling may go past the turn's end.
    """

    def __init__(
        self,
        service: Service,
        thinking: bool,
        *,
        stops: str | Iterable[str] | None = None,
        unstopped: int = 0,
        runs_on: bool = False,
        has_tools: bool = True,
    ) -> None:
        request = {"thinking": {"type": "enabled" if thinking else "disabled"}}
        self._parser = StreamParser(request, tokenizer=service.tokenizer, format=service.format)
        strings = [stop for stop in ([stops] if isinstance(stops, str) else stops or ()) if stop]
        self._stops = _StopStrings(service.tokenizer, strings, unstopped) if strings else None
        self._overrun = _Overrun(service) if runs_on else None
        self._has_tools = has_tools
        self.in_reasoning = thinking  # SGLang reads it
        self.is_finished = False
        self.token_count = 0

    def feed(self, ids: Sequence[int], finished: bool) -> ReplyPart:
        if self.is_finished:
            return ReplyPart()
        is_whole = finished and not self.token_count
        self.token_count += len(ids)
        if self._stops:
            ids = self._stops.text_before(ids, finished)
        later_text = ""
        if self._overrun:
            ids, later_text = self._overrun.split(ids, finished)
        deltas = self._parser.feed(ids)
        if finished:
            self.is_finished = True
            deltas += self._parser.finish()
        part = _merge(deltas)
        if is_whole:
            # A stream can't take back reasoning that proves to be the answer. A whole reply can.
            part.reasoning = self._parser.turn.message.get(REASONING) or ""
        part.content += later_text
        if not self._has_tools:
            part.calls = []
        self.in_reasoning &= not (part.content or part.calls)
        return part

    @property
    def has_cut_call(self) -> bool:
        """Whether the output ended inside a call, whose arguments are then no JSON."""
        return self.is_finished and self._has_tools and self._parser.has_broken_call


def is_whole_call(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except ValueError:
        return False
    return True


def drop_cut_call(completion: Any) -> None:
    """For a whole reply in Anthropic's API, where a call's input can only be a finished object."""
    for choice in completion.choices:
        calls = choice.message.tool_calls
        if calls and not is_whole_call(calls[-1].function.arguments):
            calls.pop()


class _StopStrings:
    """Servers cut a stop string from their text, but leave its tokens among the ids."""

    def __init__(self, tokenizer: Tokenizer, stops: list[str], unstopped: int) -> None:
        self._tokenizer = tokenizer
        self._stops = [stop.encode(errors="replace") for stop in stops]
        self._unstopped = unstopped
        self._held: list[int] = []

    def text_before(self, new_ids: Sequence[int], finished: bool) -> list[int]:
        """The ids that can't be part of a stop string. A token that one splits becomes bytes."""
        ids = [*self._held, *new_ids]
        pieces = [b"".join(self._tokenizer.tokens[token : token + 1]) for token in ids]
        data = b"".join(pieces)
        if finished:
            passed = sum(map(len, pieces[: self._unstopped]))
            starts = ((data.find(s, max(passed - len(s) + 1, 0)), s) for s in self._stops)
            found = [(start + len(stop), start) for start, stop in starts if start >= 0]
            room = min(found)[1] if found else len(data)
        else:
            room = len(data) - max(map(len, self._stops))
        count = 0
        while count < len(ids) and len(pieces[count]) <= room:
            room -= len(pieces[count])
            count += 1
        ready, self._held = ids[:count], ids[count:]
        self._unstopped = max(self._unstopped - count, 0)
        if finished and self._held and self._held[0] not in self._tokenizer.control_ids:
            byte_ids = _byte_ids(self._tokenizer)
            ready += (byte_ids[byte] for byte in pieces[count][:room])
        return ready


class _Overrun:
    """What a model writes after its turn has no structure. It goes to the client as text."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._recent: list[int] = []
        self._has_begun = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def split(self, ids: Sequence[int], finished: bool) -> tuple[Sequence[int], str]:
        """The ids of the turn, and the text after it without its control tokens."""
        end_tag, tokenizer = self._service.end_tag, self._service.tokenizer
        count = 0
        while count < len(ids) and not self._has_begun:
            self._recent = [*self._recent[1 - len(end_tag) :], ids[count]]
            self._has_begun = self._recent == end_tag or ids[count] == self._service.stop_id
            count += 1
        later = (token for token in ids[count:] if token not in tokenizer.control_ids)
        data = b"".join(piece for t in later for piece in tokenizer.tokens[t : t + 1])
        return ids[:count], self._decoder.decode(data, finished)


@owned(bounded(1))
def _byte_ids(tokenizer: Tokenizer) -> dict[int, int]:
    return {piece[0]: token for token, piece in enumerate(tokenizer.tokens) if len(piece) == 1}


def _merge(deltas: list[Delta]) -> ReplyPart:
    if len(deltas) == 1 and CALLS not in deltas[0]:
        return ReplyPart(deltas[0].get(REASONING, ""), deltas[0].get(CONTENT, ""))
    reasoning, content = ("".join(d.get(name, "") for d in deltas) for name in (REASONING, CONTENT))
    calls: dict[int, CallPart] = {}
    for call in (call for delta in deltas for call in delta.get(CALLS, ())):
        index, function = call["index"], call["function"]
        part = calls.setdefault(index, CallPart(index, call.get("id"), function.get("name"), ""))
        part.arguments += function["arguments"]
    return ReplyPart(reasoning, content, list(calls.values()))
