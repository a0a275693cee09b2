"""`parse` and `StreamParser`: a model's output as an OpenAI assistant message."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import CALLS, Channel, Format
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.lexer import Chunk, Lexer
from xtml_grammar.parser.machine import Delta, TurnMachine
from xtml_grammar.parser.problems import Problems, Source
from xtml_grammar.request import read_request

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer

# Text, token ids, or an OpenAI response, choice or message.
Output = str | Iterable[int] | Mapping[str, Any] | Any


@dataclass(frozen=True)
class Turn:
    message: dict[str, Any]
    # "stop", "tool_calls" or "length".
    finish_reason: str
    problems: Problems
    calls: list[Call] = field(repr=False, compare=False)
    content_position: int = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        """The output that positions refer to."""
        return self.problems.text

    def _repr_html_(self) -> str:
        from xtml_grammar.display.text import turn_html

        return turn_html(self)


def parse(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
) -> Turn:
    """Parse what a model generated after the prompt, or a whole message with its start tag.

    No output raises an error: what had to be repaired or left out is in `problems`.
    """
    checked = read_request({} if request is None else request, format)
    if isinstance(output, Mapping) or hasattr(output, "model_dump"):
        from xtml_grammar.parser.responses import parse_response

        return parse_response(output, checked)
    return parse_channels(output, checked.format, checked.channels, tokenizer, stop_reason)


def parse_choices(
    output: Output,
    request: Any = None,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    stop_reason: str | None = None,
) -> list[Turn]:
    """As `parse`, with a turn for each of a reply's `choices`."""
    is_reply = isinstance(output, Mapping) and output.get("choices")
    choices = output["choices"] if is_reply else [output]
    return [
        parse(choice, request, tokenizer=tokenizer, format=format, stop_reason=stop_reason)
        for choice in choices
    ]


def parse_channels(
    output: Chunk,
    format: Format,
    channels: tuple[Channel, ...],
    tokenizer: Tokenizer | None = None,
    stop_reason: str | None = None,
) -> Turn:
    machine, lexer = TurnMachine(format, channels), Lexer(format, tokenizer)
    pieces = lexer.split(output)
    machine.consume(pieces)
    return _finish(machine, lexer, pieces, stop_reason)


class StreamParser:
    """Turns chunks of text or ids into OpenAI deltas. In the end, `turn` is as `parse` gives."""

    def __init__(
        self,
        request: Any = None,
        *,
        tokenizer: Tokenizer | None = None,
        format: Format | None = None,
    ) -> None:
        checked = read_request({} if request is None else request, format)
        self._machine = TurnMachine(checked.format, checked.channels, streams=True)
        self._lexer = Lexer(checked.format, tokenizer)
        self._first = checked.format.markers.open[0]
        self._pieces: list[str] = []
        self._since_marker: list[str] = []
        self._has_begun = False
        # The field that plain text can go straight to: the common case, kept short.
        self._shortcut: str | None = None
        self._turn: Turn | None = None

    def feed(self, chunk: Chunk) -> list[Delta]:
        field, machine = self._shortcut, self._machine
        if field and type(chunk) is str and chunk and self._first not in chunk:
            machine.texts[field].append(chunk)
            machine.position += len(chunk)
            self._since_marker.append(chunk)
            return [{field: chunk}]
        if self._turn:
            raise SetupError("feed", "the stream is finished")
        pieces = self._lexer.split(chunk)
        self._since_marker.append(pieces[0])
        if len(pieces) > 1:
            self._pieces += ["".join(self._since_marker), *pieces[1:-1]]
            self._since_marker = [pieces[-1]]
        machine.consume(pieces)
        deltas = self._take_deltas()
        self._shortcut = machine.sink if self._has_begun and self._lexer.is_idle else None
        return deltas

    def finish(self, stop_reason: str | None = None) -> list[Delta]:
        """`stop_reason` is the engine's: "stop", or "length" where a limit cut the turn."""
        if self._turn is None:
            pieces = [*self._pieces, "".join(self._since_marker)]
            self._turn = _finish(self._machine, self._lexer, pieces, stop_reason)
            self._shortcut = None
        return self._take_deltas(always=True)

    @property
    def turn(self) -> Turn:
        if self._turn is None:
            raise SetupError("turn", "call finish() first")
        return self._turn

    def _take_deltas(self, always: bool = False) -> list[Delta]:
        deltas, self._machine.deltas = self._machine.deltas or [], []
        if not self._has_begun and (deltas or always):
            self._has_begun = True
            empty = {"role": "assistant", **dict.fromkeys(self._machine.texts, "")}
            deltas[:1] = [empty | deltas[0] if deltas else empty]
        return deltas


def _finish(machine: TurnMachine, lexer: Lexer, pieces: list[str], stop_reason: str | None) -> Turn:
    has_stopped = stop_reason in ("stop", CALLS)
    broken_character = lexer.flush_bytes()
    # Cut off, a text that ends like the beginning of a marker most likely is one.
    kept = lexer.held if has_stopped or machine.has_ended else ""
    machine.consume([broken_character + kept])
    machine.finish()
    if lexer.held and not kept:
        message = f"{brief(lexer.held)} may begin a marker, and is dropped"
        machine.report("stray_marker", machine.position, message, "a whole marker")
    pieces[-1] += broken_character + lexer.held
    return turn_of(machine, pieces, has_stopped)


def turn_of(machine: TurnMachine, pieces: list[str], has_stopped: bool) -> Turn:
    message: dict[str, Any] = {"role": "assistant"}
    if machine.name:
        message["name"] = machine.name
    for name, parts in machine.texts.items():
        message[name] = "".join(parts)
    if machine.calls:
        message[CALLS] = [call.as_openai() for call in machine.calls]
    is_whole = machine.has_ended or has_stopped
    finish_reason = "length" if not is_whole else CALLS if machine.calls else "stop"
    problems = Problems(machine.problems, Source(pieces, machine.format, machine.first_field))
    return Turn(message, finish_reason, problems, machine.calls, machine.content_position)
