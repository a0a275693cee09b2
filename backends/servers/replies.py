"""A server's reply, parsed step by step from its token ids."""

from __future__ import annotations

import codecs
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.parser import Delta, StreamParser

from . import metrics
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

    `runs_on` says that sampling may go past the turn's end.
    """

    def __init__(
        self,
        service: Service,
        thinking: bool,
        *,
        stops: StopStrings | None = None,
        runs_on: bool = False,
        has_tools: bool = True,
    ) -> None:
        request = {"thinking": {"type": "enabled" if thinking else "disabled"}}
        self._parser = StreamParser(request, tokenizer=service.tokenizer, format=service.format)
        self._stops = stops if stops and stops.strings else None
        self._overrun = _Overrun(service) if runs_on else None
        self._has_tools = has_tools
        self.in_reasoning = thinking  # SGLang reads it
        self.is_finished = False
        # The tokens that were read. Those after a stop string are not.
        self.token_count = 0

    def feed(self, ids: Sequence[int], finished: bool) -> ReplyPart:
        if self.is_finished:
            return ReplyPart()
        is_whole, self.is_finished = finished and not self.token_count, finished
        if stops := self._stops:
            deltas = []
            for token in ids:
                if not stops.matched:
                    deltas += stops.cut(self._read([token], False), self.token_count)
            if finished:
                deltas += stops.cut(self._read([], True), self.token_count) + stops.release()
        else:
            deltas = self._read(ids, finished)
        part = _merge(deltas)
        if is_whole:
            # A stream can't take back reasoning that proves to be the answer. A whole reply can.
            part.reasoning = self._parser.turn.message.get(REASONING) or ""
        if not self._has_tools:
            part.calls = []
        self.in_reasoning &= not (part.content or part.calls)
        return part

    def _read(self, ids: Sequence[int], finished: bool) -> list[Delta]:
        self.token_count += len(ids)
        ids, later_text = self._overrun.split(ids, finished) if self._overrun else (ids, "")
        deltas = self._parser.feed(ids)
        if finished:
            deltas += self._parser.finish()
        return [*deltas, {CONTENT: later_text}] if later_text else deltas

    def record_faults(self) -> None:
        """Count a finished reply's faults. A client's own limit is none of the model's."""
        if self.has_cut_call:
            metrics.record("cut_calls")
        for problem in self._parser.turn.problems:
            if problem.code != "truncated":
                metrics.record("repairs", problem.code)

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


class StopStrings:
    """Ends the content at a client's stop string. Reasoning, tags and calls never match one.

    `keeps_stop` leaves the string in the content. None is sought in the first `min_tokens`.
    """

    def __init__(
        self, strings: str | Iterable[str] | None, keeps_stop: bool, min_tokens: int = 0
    ) -> None:
        self.strings = list(filter(None, [strings] if isinstance(strings, str) else strings or ()))
        self.matched: str | None = None
        self._keeps_stop = keeps_stop
        self._min_tokens = min_tokens
        self._longest = max(map(len, self.strings), default=0)
        # The end of the content, where a stop string may have begun. The client has not got it.
        self._held = ""

    def cut(self, deltas: list[Delta], token_count: int) -> list[Delta]:
        """What the client may have of the deltas that the token with this number brought."""
        passed: list[Delta] = []
        for delta in deltas:
            if self.matched:
                break
            if text := delta.get(CONTENT):
                delta = {**delta, CONTENT: self._cut_text(text, token_count > self._min_tokens)}
            passed.append(delta)
            if CALLS in delta:
                passed += self.release()
        return passed

    def release(self) -> list[Delta]:
        """The held text, once the content has ended."""
        held, self._held = self._held, ""
        return [{CONTENT: held}] if held else []

    def _cut_text(self, new_text: str, may_stop: bool) -> str:
        text, searched = self._held + new_text, len(self._held)
        starts = ((text.find(s, max(searched - len(s) + 1, 0)), s) for s in self.strings)
        found = [(start + len(stop), start, stop) for start, stop in starts if start >= 0]
        if found and may_stop:
            end, start, self.matched = min(found)
            self._held = ""
            return text[: end if self._keeps_stop else start]
        safe = max(len(text) - self._longest + 1, 0)
        self._held = text[safe:]
        return text[:safe]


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
