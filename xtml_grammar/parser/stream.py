"""`StreamParser`: a model's output as the deltas of a Chat Completions stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import CONTENT, REASONING, Format
from xtml_grammar.options import Start
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.complete import contract_for
from xtml_grammar.parser.draft import Delta, StreamedDraft
from xtml_grammar.parser.lexer import Chunk, Lexer
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.members import FirstMembers
from xtml_grammar.parser.result import Turn, finish_turn, written_answer
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.tokenizer import Tokenizer


class StreamParser:
    """Turns chunks of text or ids into OpenAI deltas. In the end, `turn` is as `parse` gives."""

    def __init__(
        self,
        request: Any = None,
        *,
        tokenizer: Tokenizer | str | None = None,
        format: Format | None = None,
        start: Start = "first_token",
    ) -> None:
        contract = contract_for(request, format, start)
        self._request = checked = contract.request
        self._answer = FirstMembers(written_answer(checked)) if checked.answer else None
        self._draft = StreamedDraft(contract, self._answer)
        self._machine = TurnMachine.following(contract.plan, self._draft)
        self._scanner = Scanner(checked.format, self._machine)
        self._lexer = Lexer(checked.format, tokenizer)
        self._marker_start = checked.format.markers.open[0]
        self._pieces: list[str] = []
        self._since_marker: list[str] = []
        self._has_begun = False
        # Nearly every token is plain text for the open channel or value, and goes straight there.
        self._open_text: list[str] | None = None
        self._open_value: Call | None = None
        self._field = CONTENT
        self._filter: Callable[[str], str] | None = None
        self._turn: Turn | None = None

    def feed(self, chunk: Chunk) -> list[Delta]:
        if type(chunk) is not str:
            text = self._lexer.plain_text(chunk)
        else:
            text = "" if self._marker_start in chunk else chunk
        if text and (parts := self._open_text) is not None:
            parts.append(text)
            self._scanner.position += len(text)
            self._since_marker.append(text)
            if self._filter and not (text := self._filter(text)):
                return []
            return [{self._field: text}]
        if text and (call := self._open_value):
            call.add_text(text)
            self._scanner.position += len(text)
            self._since_marker.append(text)
            return self._take_deltas()
        if self._turn:
            raise SetupError("feed", "the stream is finished")
        pieces = self._lexer.split(chunk)
        self._since_marker.append(pieces[0])
        if len(pieces) > 1:
            self._pieces += ["".join(self._since_marker), *pieces[1:-1]]
            self._since_marker = [pieces[-1]]
        self._scanner.consume(pieces)
        deltas = self._take_deltas()
        self._open_text = self._open_value = None
        if self._has_begun and self._scanner.opener is None and self._lexer.is_idle:
            if field := self._draft.sink:
                self._field, self._open_text = field, self._draft.texts[field]
                self._filter = self._answer.feed if self._answer and field == CONTENT else None
            elif (call := self._machine.call) and call.in_value:
                self._open_value = call
        return deltas

    def finish(self, stop_reason: str | None = None) -> list[Delta]:
        """`stop_reason` is the engine's: "stop", or "length" where a limit cut the turn."""
        if self._turn is None:
            pieces = [*self._pieces, "".join(self._since_marker)]
            self._turn = finish_turn(
                self._lexer, self._scanner, self._machine, pieces, self._request, stop_reason
            )
            self._open_text = self._open_value = None
            if self._answer and (rest := self._answer.flush()):
                self._draft.deltas.append({CONTENT: rest})
        return self._take_deltas(always=True)

    @property
    def turn(self) -> Turn:
        if self._turn is None:
            raise SetupError("turn", "call finish() first")
        return self._turn

    @property
    def in_reasoning(self) -> bool:
        """Whether the reasoning's channel is open."""
        channel = self._machine.channel
        return channel is not None and channel.field == REASONING

    @property
    def has_broken_call(self) -> bool:
        """Whether the deltas began a call that they will never complete."""
        call = self._machine.call
        is_pending = call is not None and call.is_streamed and not call.is_broken
        return self._draft.calls_sent > len(self._draft.calls) + is_pending

    def _take_deltas(self, always: bool = False) -> list[Delta]:
        deltas, self._draft.deltas = self._draft.deltas, []
        if not self._has_begun and (deltas or always):
            self._has_begun = True
            empty = {"role": "assistant", **dict.fromkeys(self._draft.texts, "")}
            deltas[:1] = [empty | deltas[0] if deltas else empty]
        return deltas
