"""Parses a whole transcript back into a request: its messages, tools and options."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CONTENT, REASONING, Element, Format, Message
from xtml_grammar.format.loader import default_format
from xtml_grammar.format.tags import Tag, tag_reader
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.channels import body_problems
from xtml_grammar.parser.draft import MessageDraft
from xtml_grammar.parser.lexer import Chunk, Lexer
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.result import Problems, Source, Turn, turn_of
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.problem import Problem
from xtml_grammar.tokenizer import Tokenizer


class TurnInContext(NamedTuple):
    turn: Turn
    # The number of messages before it, and the options that stand right before it.
    after_messages: int
    options: dict[str, Any]


@dataclass(frozen=True)
class Transcript:
    # A chat request that renders to this transcript.
    request: dict[str, Any]
    problems: Problems
    turns: list[TurnInContext] = field(repr=False)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.request["messages"])


def parse_transcript(
    transcript: Chunk, *, tokenizer: Tokenizer | str | None = None, format: Format | None = None
) -> Transcript:
    """Parse text or ids from the first message on. It may end with the generation prefix."""
    format = format or default_format()
    lexer = Lexer(format, tokenizer)
    pieces = lexer.split(transcript)
    pieces[-1] += lexer.held + lexer.flush_bytes()
    reader = _TranscriptReader(format)
    for message in _split_messages(pieces, format.markers.end):
        reader.read(message)
    request = {"messages": reader.messages, "thinking": {"type": "disabled"}} | reader.settings
    request |= reader.fresh_options or reader.last_options
    problems = Problems(reader.problems, Source(pieces, format, None))
    return Transcript(request, problems, reader.turns)


def _split_messages(pieces: list[str], end: str) -> Iterator[list[str]]:
    start = 0
    for index in range(1, len(pieces), 2):
        if pieces[index] == end:
            yield [*pieces[start : index + 1], ""]
            start = index + 1
    if pieces[start:] != [""]:
        yield pieces[start:]


def _moved(problem: Problem, distance: int) -> Problem:
    return problem._replace(position=problem.position + distance)


class _TranscriptReader:
    def __init__(self, format: Format) -> None:
        self.format = format
        self.messages: list[dict[str, Any]] = []
        self.settings: dict[str, Any] = {}
        self.turns: list[TurnInContext] = []
        self.problems: list[Problem] = []
        self.position = 0
        # An option such as `tool_choice` holds for one turn: the next one, or else the last one.
        self.fresh_options: dict[str, Any] = {}
        self.last_options: dict[str, Any] = {}
        # The latest turn's calls, and the number of results that have followed it.
        self.calls: list[Call] = []
        self.results = 0
        # By tool, the calls since the last user message that have no result yet.
        self.unanswered: defaultdict[str, deque[Call]] = defaultdict(deque)
        # Whether some of those were left from earlier turns, as when each call is a message.
        self.spans_turns = False

    def report(self, code: str, message: str, expected: str, tool: str | None = None) -> None:
        self.problems.append(Problem(code, self.position, message, expected, tool))

    def read(self, pieces: list[str]) -> None:
        format, markers = self.format, self.format.markers
        if pieces[0]:
            code = "padding" if pieces[0].isspace() else "stray_text"
            self.report(code, f"{brief(pieces[0])} stands between messages", "a start tag")
            self.position += len(pieces[0])
            pieces = ["", *pieces[1:]]
        has_tag = len(pieces) > 4 and (pieces[1], pieces[3]) == (markers.open, markers.sep)
        tag = tag_reader(format).read(pieces[2]) if has_tag else None
        element = next((e for e in format.messages if tag and e in tag.fits), None)
        if element is format.assistant:
            self.assistant(pieces)
        elif tag and isinstance(element, Message):
            if tag.is_padded or tag.is_garbled or tag.rest:
                self.report("bad_attributes", "the start tag is badly written", "no padding")
            body = self.body(element, pieces[4:])
            self.problems += body_problems(element, body, self.position + sum(map(len, pieces[:4])))
            self.plain(element, tag, body)
        elif len(pieces) > 1:
            self.report("unknown_message", "this is no message of the format", "a start tag")
        self.position += sum(map(len, pieces))

    def body(self, element: Element, pieces: list[str]) -> str:
        markers = self.format.markers
        ending = [markers.close, self.format.end_name(element), markers.sep, "", markers.end, ""]
        if pieces[-6:] == ending:
            pieces = pieces[:-6]
        else:
            self.report("missing_end_tag", "the message is not closed", "".join(ending))
            pieces = pieces[:-2] if pieces[-2:] == ending[-2:] else pieces
        if any(marker in markers for marker in pieces[1::2]):
            self.report("stray_marker", "the message holds a marker, kept as text", "plain text")
        return "".join(pieces)

    def assistant(self, pieces: list[str]) -> None:
        channels = self.format.channels
        machine = TurnMachine(
            MessageDraft(self.format, channels[0].field), channels, in_transcript=True
        )
        scanner = Scanner(self.format, machine)
        scanner.consume(pieces)
        machine.finish(scanner)
        turn = turn_of(machine.draft, pieces, machine.has_ended and not machine.has_cut_call, None)
        if (self.format.markers.open, self.format.channel(REASONING).tag) in pairwise(pieces):
            self.settings.setdefault("thinking", {"type": "enabled"})
        self.last_options = self.fresh_options
        # A generation prefix is two start tags, and its only fault is that it is cut off.
        is_prefix = len(pieces) == 9 and not machine.has_ended and not pieces[-1]
        if is_prefix and len(turn.problems) == 1:
            return
        self.problems += (_moved(problem, self.position) for problem in turn.problems)
        for call in turn.attempts:
            call.problems = [_moved(problem, self.position) for problem in call.problems]
            call.position += self.position
            call.positions = {key: at + self.position for key, at in call.positions.items()}
        position = turn.content_position + self.position
        turn = replace(turn, problems=Problems(), content_position=position)
        self.turns.append(TurnInContext(turn, len(self.messages), self.fresh_options))
        self.messages.append(turn.message)
        self.fresh_options, self.calls, self.results = {}, turn.calls, 0
        self.spans_turns = bool(self.unanswered)
        for call in turn.calls:
            self.unanswered[call.name].append(call)

    def plain(self, element: Element, tag: Tag, body: str) -> None:
        format = self.format
        holes = {a.hole: tag.attributes.get(a.name) for a in element.attributes if a.hole}
        if element is format.option:
            self.option(holes["option"], body)
        elif element is format.result:
            self.result(holes["tool"] or "", holes["index"], body)
        else:
            named = {"name": holes["name"]} if holes.get("name") else {}
            role = next(name for name, message in format.roles.items() if message is element)
            self.messages.append({"role": role, **named, CONTENT: body})
            if element is format.user:
                self.unanswered.clear()

    def result(self, tool: str, index: str | None, body: str) -> None:
        self.results += 1
        call = self.calls[self.results - 1] if self.results <= len(self.calls) else None
        if waiting := self.unanswered.get(tool):
            oldest = waiting.popleft()
            call = oldest if self.spans_turns else call
            if not waiting:
                del self.unanswered[tool]
        if call is None or call.name != tool or index != str(self.results):
            expected = f"{brief(call.name)} with index {self.results}" if call else "no result"
            message = f"the result of {brief(tool)} with index {index} matches no call"
            self.report("result_mismatch", message, expected, tool)
        identity = call.id if call and call.name == tool else "unmatched"
        self.messages.append(
            {"role": "tool", "tool_call_id": identity, "name": tool, CONTENT: body}
        )

    def option(self, kind: str | None, body: str) -> None:
        for name, (own_kind, before, after) in self.format.profile.options.items():
            rest = body[len(before) :]
            fits = kind == own_kind and body.startswith(before) and rest.endswith(after)
            try:
                if fits and self.apply(name, rest.removesuffix(after)):
                    return
            except (ValueError, RecursionError):
                break
        said = f"the {brief(kind)} message has other wording"
        self.report("unknown_option", said, "the profile's")
        self.messages.append({"role": "system", CONTENT: body})

    def apply(self, name: str, filling: str) -> bool:
        if name == "more_tools":
            self.messages.append({"role": "system", "tools": json.loads(filling)})
        elif name == "tools":
            self.settings["tools"] = json.loads(filling)
        elif name == "effort":
            self.settings["thinking"] = {"type": "enabled", "effort": filling}
        elif name == "json_schema":
            spec = {"name": "answer", "schema": json.loads(filling)}
            self.fresh_options["response_format"] = {"type": name, name: spec}
        elif filling:
            return False
        elif name == "json_object":
            self.fresh_options["response_format"] = {"type": name}
        else:
            self.fresh_options["tool_choice"] = name
        return True
