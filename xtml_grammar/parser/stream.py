"""`StreamParser`: a model's output as the deltas of a Chat Completions stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import CONTENT, REASONING, Format
from xtml_grammar.parser.draft import Delta, StreamedDraft
from xtml_grammar.parser.lexer import Chunk, Lexer
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.members import FirstMembers
from xtml_grammar.parser.result import Turn, finish_turn, written_answer
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.request import read_request

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer


class StreamParser:
    """Turns chunks of text or ids into OpenAI deltas. In the end, `turn` is as `parse` gives."""

    def __init__(
        self,
        request: Any = None,
        *,
        tokenizer: Tokenizer | str | None = None,
        format: Format | None = None,
    ) -> None:
        self._request = checked = read_request({} if request is None else request, format)
        self._answer = FirstMembers(written_answer(checked)) if checked.answer else None
        self._draft = StreamedDraft(checked, self._answer)
        self._machine = TurnMachine(self._draft, checked.channels, checked.prefill)
        self._scanner = Scanner(checked.format, self._machine)
        self._lexer = Lexer(checked.format, tokenizer)
        self._marker_start = checked.format.markers.open[0]
        self._pieces: list[str] = []
        self._since_marker: list[str] = []
        self._has_begun = False
        # The field that plain text can go straight to. Nearly every token takes this shortcut.
        self._shortcut: str | None = None
        self._turn: Turn | None = None

    def feed(self, chunk: Chunk) -> list[Delta]:
        field = self._shortcut
        if field:
            if type(chunk) is str:
                text = "" if self._marker_start in chunk else chunk
            else:
                text = self._lexer.plain_text(chunk)
            if text:
                self._draft.texts[field].append(text)
                self._scanner.position += len(text)
                self._since_marker.append(text)
                if self._answer and field == CONTENT and not (text := self._answer.feed(text)):
                    return []
                return [{field: text}]
        if self._turn:
            raise SetupError("feed", "the stream is finished")
        pieces = self._lexer.split(chunk)
        self._since_marker.append(pieces[0])
        if len(pieces) > 1:
            self._pieces += ["".join(self._since_marker), *pieces[1:-1]]
            self._since_marker = [pieces[-1]]
        self._scanner.consume(pieces)
        deltas = self._take_deltas()
        is_plain = self._has_begun and self._scanner.opener is None and self._lexer.is_idle
        self._shortcut = self._draft.sink if is_plain else None
        return deltas

    def finish(self, stop_reason: str | None = None) -> list[Delta]:
        """`stop_reason` is the engine's: "stop", or "length" where a limit cut the turn."""
        if self._turn is None:
            pieces = [*self._pieces, "".join(self._since_marker)]
            self._turn = finish_turn(
                self._lexer, self._scanner, self._machine, pieces, self._request, stop_reason
            )
            self._shortcut = None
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
