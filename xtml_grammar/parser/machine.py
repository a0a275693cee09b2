"""The one state machine behind `parse`, `StreamParser` and transcripts.

Invariants:
- The result does not depend on how the input is cut into chunks.
- Every repair is a problem, and a turn without problems is one that the definition admits.
- Text reaches a field of the message, unless it is padding, part of a broken call or after the end.
- A call stands only once a tag has ended it.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Channel, Element, Format
from xtml_grammar.format.tags import LONGEST_PLAIN_TAG, Tag, tag_reader
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.lexer import marker_beginnings
from xtml_grammar.problem import Problem

Delta = dict[str, Any]


class TurnMachine:
    """`channels` are those that the turn may have; the first is open already."""

    def __init__(
        self,
        format: Format,
        channels: tuple[Channel, ...],
        streams: bool = False,
        in_transcript: bool = False,
    ) -> None:
        self.format = format
        self.problems: list[Problem] = []
        self.texts: dict[str, list[str]] = {
            c.field: [] for c in format.channels if c.field != CALLS
        }
        self.calls: list[Call] = []
        self.name: str | None = None
        self.deltas: list[Delta] | None = [] if streams else None
        self.position = 0
        self.first_field = channels[0].field
        self.content_position = 0
        self.has_ended = False
        # The field that text goes to as it is. None wherever text needs a closer look.
        self.sink: str | None = channels[0].field
        self._tags = tag_reader(format)
        self._by_tag = {channel.tag: channel for channel in format.channels}
        self._expected = channels
        self._channel: Channel | None = channels[0]
        self._seen = 1
        self._in_transcript = in_transcript
        self._call: Call | None = None
        self._calls_sent = 0
        self._calls_before = 0
        self._opener: str | None = None
        self._tag_text: list[str] = []
        self._paused: str | None = None
        self._tag_length = 0
        self._tag_at = 0
        self._blank: list[str] = []
        self._has_stopped = False
        self._has_complained = False

    def consume(self, pieces: list[str]) -> None:
        """Take the lexer's output."""
        start, end, sep, _ = self.format.markers
        if pieces[0]:
            self._text(pieces[0])
        index, count = 1, len(pieces)
        while index < count:
            marker, text = pieces[index], pieces[index + 1]
            is_whole_tag = index + 2 < count and pieces[index + 2] == sep and marker in (start, end)
            if is_whole_tag and self._opener is None and len(text) <= LONGEST_PLAIN_TAG:
                self._tag_at = self.position
                self.position += len(marker) + len(text) + len(sep)
                self._tag(marker, text, True)
                index += 2
                text = pieces[index + 1]
            else:
                self._marker(marker)
            if text:
                self._text(text)
            index += 2

    def finish(self) -> None:
        if self._opener is not None:
            text = "".join(self._tag_text)
            tag = self._tags.read(text)
            is_cut = any(name.startswith(text.lstrip()) for name in self._tags.names)
            if not is_cut and (tag.name is None or (tag.rest and tag.name in self._by_tag)):
                self._resolve_tag(False)
        self._flush_blank(self.position)
        if not self.has_ended:
            self._abandon("the turn is cut off")

    def report(self, code: str, at: int, message: str, expected: str) -> None:
        self.problems.append(
            Problem(code, at, message, expected, self._call.name if self._call else None)
        )

    # Text

    def _text(self, text: str) -> None:
        if self._opener is not None:
            self._add_tag_text(text)
            return
        at = self.position
        self.position += len(text)
        call = self._call
        if self.sink:
            self._append(self.sink, text)
        elif call and call.in_argument:
            call.add_text(text)
        elif text.isspace():
            self._blank.append(text)
        else:
            self._stray_text(text, at)

    def _append(self, field: str, text: str) -> None:
        self.texts[field].append(text)
        if self.deltas is not None:
            self.deltas.append({field: text})

    def _stray_text(self, text: str, at: int) -> None:
        blank, self._blank = "".join(self._blank), []
        at -= len(blank)
        if self.has_ended:
            self._after_end(at)
        elif self._call:
            self._call.spoil(
                at,
                "text stands outside its arguments",
                self.format.start_text(self.format.argument),
            )
        else:
            self.report("stray_text", at, "text outside a channel is kept as content", "a tag")
            self._direct_text_to(CONTENT, at)
            self._append(CONTENT, blank + text)

    def _flush_blank(self, end: int) -> None:
        if self._blank:
            at = end - sum(map(len, self._blank))
            self._blank = []
            if not (self._has_complained or (self._call and self._call.is_broken)):
                self.report("padding", at, "whitespace between tags is dropped", "nothing")

    def _direct_text_to(self, field: str, at: int) -> None:
        self.sink = field
        parts = self.texts[field]
        if field == CONTENT and not parts:
            self.content_position = at
        # Text that resumes after a dropped tag must not join up into a marker.
        if parts and "".join(parts[-32:]).endswith(marker_beginnings(self.format.markers)):
            self._append(field, " ")

    def _after_end(self, at: int) -> None:
        if not self._has_complained:
            self.report("after_end", at, "what follows the message is left out", "nothing")
        self._has_complained = True

    # Markers and tags

    def _marker(self, marker: str) -> None:
        start, end, sep, stop = self.format.markers
        if self._opener is not None:
            if marker == sep:
                self.position += len(sep)
                self._resolve_tag(True)
                return
            self._resolve_tag(False)
        at = self.position
        self.position += len(marker)
        if marker in (start, end):
            self._opener, self._tag_text, self._tag_length, self._tag_at = marker, [], 0, at
            self.sink, self._paused = None, self.sink
            return
        self._flush_blank(at)
        if marker == stop and not self._has_stopped:
            if not self.has_ended:
                self._abandon("the turn stops early", at)
            self.has_ended = self._has_stopped = True
        else:
            self._drop("stray_marker", at, f"{brief(marker)} is dropped")

    def _add_tag_text(self, text: str) -> None:
        room = LONGEST_PLAIN_TAG + 1 - self._tag_length
        head, tail = (text[:room], text[room:]) if room > 0 else (text, "")
        self._tag_text.append(head)
        self._tag_length += len(head)
        self.position += len(head)
        if len(head) == room:
            name = self._tags.read("".join(self._tag_text)).name
            if self._opener != self.format.markers.open or name not in self._tags.with_attributes:
                self._resolve_tag(False)
        if tail:
            self._text(tail)

    def _resolve_tag(self, is_separated: bool) -> None:
        opener, self._opener, self.sink = self._opener, None, self._paused
        assert opener
        self._tag(opener, "".join(self._tag_text), is_separated)

    def _tag(self, opener: str, text: str, is_separated: bool) -> None:
        at, markers = self._tag_at, self.format.markers
        if self._blank:
            self._flush_blank(at)
        if self.has_ended:
            self._after_end(at)
            return
        tag = self._tags.read(text)
        rest = tag.rest
        if rest and is_separated:
            if not (tag.name in self._tags.with_attributes and rest[0].isspace()):
                if len(text.split()) <= 1 or self.format.equals in text:
                    self._drop("unknown_tag", at, f"the tag {brief(text)} is dropped")
                    return
                self.position -= len(markers.sep)
                self._tag(opener, text, False)
                self._marker(markers.sep)
                return
            tag, rest = tag._replace(is_garbled=True), ""
        self.position -= len(rest)
        if tag.name is None:
            self._drop("stray_marker", at, f"{brief(opener)} is dropped")
        else:
            if not is_separated:
                self.report("missing_separator", self.position, "the tag is not ended", markers.sep)
            if tag.is_padded:
                self.report("padding", at, "whitespace inside a tag is dropped", "nothing")
            if opener == markers.open:
                self._start_tag(tag, at)
            else:
                self._end_tag(tag, at)
        if rest:
            self._text(rest)

    def _drop(self, code: str, at: int, message: str) -> None:
        """Something that has no place here. Inside a call, the arguments can't be trusted then."""
        if self.has_ended:
            self._after_end(at)
        elif self._call:
            self._call.spoil(at, "it holds a stray marker or tag", "an argument or its value")
        else:
            self.report(code, at, message, self._awaited())
            if self.sink:
                self._direct_text_to(self.sink, at)

    def _start_tag(self, tag: Tag, at: int) -> None:
        format, call = self.format, self._call
        if call and tag.name == format.argument.tag:
            self._close_argument(at, False)
            self._check(tag, format.argument, at)
            key, kind = (tag.attributes.get(a.name) for a in format.argument.attributes if a.hole)
            call.open_argument(key, kind, at, self.position)
        elif tag.name == format.call.tag:
            self._open_call(tag, at)
        elif tag.name in self._by_tag:
            self._check(tag, self._by_tag[tag.name], at)
            self._open_channel(self._by_tag[tag.name], at)
        elif call and tag.name == format.unsplit.tag:
            self._close_argument(at, False)
            if not self._in_transcript:
                expected = self.format.start_text(format.argument)
                self.report("json_block", at, "a JSON block belongs in prompts only", expected)
            call.open_unsplit(at)
        elif tag.name == format.assistant.tag and self._is_at_beginning(at):
            self._check(tag, format.assistant, at)
            self.name = tag.attributes.get(format.assistant.attribute("name"))
            self._channel, self.sink, self._seen = None, None, 0
        else:
            self._drop("stray_tag", at, f"the start tag {brief(tag.name)} is dropped")

    def _end_tag(self, tag: Tag, at: int) -> None:
        format, call, channel = self.format, self._call, self._channel
        if tag.attributes or tag.is_garbled:
            self.report("bad_attributes", at, "an end tag has attributes", "none")
        if call and call.in_argument and tag.name in (format.argument.tag, format.unsplit.tag):
            self._close_argument(at, True)
        elif call and tag.name == format.call.tag:
            self._close_call(at, True)
        elif channel and tag.name == channel.tag:
            self._close_channel(at, True)
        elif tag.name == format.assistant.tag:
            self._close_channel(at, False)
            self._skip_to(len(self._expected), at)
            self.has_ended = True
        elif channel and channel.field == REASONING and tag.name == format.channel(CONTENT).tag:
            self._move_answer(at)
        else:
            self._drop("stray_tag", at, f"the end tag {brief(tag.name)} is dropped")

    def _check(self, tag: Tag, element: Element, at: int) -> None:
        if tag.is_garbled or element not in tag.fits:
            self.report(
                "bad_attributes",
                at,
                "attributes are missing, unknown or badly written",
                self.format.start_text(element),
            )

    def _is_at_beginning(self, at: int) -> bool:
        """Whether only padding came before; it is then dropped."""
        parts = self.texts.get(self._expected[0].field, [])
        if self._seen != 1 or self._channel is None or at != sum(map(len, parts)):
            return False
        if "".join(parts).strip():
            return False
        if parts:
            self.report("padding", 0, "whitespace before the message is dropped", "nothing")
            parts.clear()
        return True

    # Channels

    def _open_channel(self, channel: Channel, at: int) -> None:
        self._close_channel(at, False)
        if channel in self._expected[self._seen :]:
            self._skip_to(self._expected.index(channel), at)
            self._seen += 1
        else:
            message = f"{brief(channel.tag)} is repeated, out of order or not asked for"
            self.report("misplaced_channel", at, message, self._awaited())
        self._channel, self._calls_before = channel, self._calls_sent
        if channel.field != CALLS:
            self._direct_text_to(channel.field, self.position)

    def _close_channel(self, at: int, by_its_tag: bool) -> None:
        self._close_call(at, False)
        channel = self._channel
        if channel and not by_its_tag:
            self._report_unclosed(channel, at)
        if channel and channel.field == CALLS and self._calls_before == self._calls_sent:
            self.report(
                "empty_calls",
                at,
                "the channel holds no call",
                self.format.start_text(self.format.call),
            )
        self._channel = self.sink = None

    def _skip_to(self, index: int, at: int) -> None:
        for channel in self._expected[self._seen : index]:
            if self.format.is_required(channel) and not (self._in_transcript and channel.optional):
                self.report(
                    "missing_channel",
                    at,
                    f"there is no {brief(channel.tag)}",
                    self.format.start_text(channel),
                )
        self._seen = index

    def _move_answer(self, at: int) -> None:
        """The model answered inside its reasoning, and then closed the response."""
        assert self._channel
        self.report(
            "answer_in_reasoning", at, "the reasoning is taken as the answer", self._awaited()
        )
        answer, self.texts[REASONING] = "".join(self.texts[REASONING]), []
        self._direct_text_to(CONTENT, max(at - len(answer), 0))
        if answer:
            self._append(CONTENT, answer)
        self._seen = max(self._seen, self._expected.index(self.format.channel(CONTENT)) + 1)
        self._channel = self.sink = None

    # Calls

    def _open_call(self, tag: Tag, at: int) -> None:
        format = self.format
        self._close_call(at, False)
        if self._channel is None or self._channel.field != CALLS:
            channel = format.channel(CALLS)
            self.report(
                "missing_channel",
                at,
                "a call stands outside its channel",
                self.format.start_text(channel),
            )
            self._open_channel(channel, at)
        name = tag.attributes.get(format.call.attribute("tool"), "")
        self.sink = None
        self._call = Call(name, at, self.problems, None if self.deltas is None else self._send)
        self._check(tag, format.call, at)
        if not name:
            self._call.spoil(at, "it names no tool", self.format.start_text(format.call))
            return
        if self.deltas is not None:
            start = {"index": self._calls_sent, "id": self._call.id, "type": "function"}
            self.deltas.append({CALLS: [start | {"function": {"name": name, "arguments": "{"}}]})
        self._calls_sent += 1

    def _send(self, arguments: str) -> None:
        assert self.deltas is not None
        self.deltas.append(
            {CALLS: [{"index": self._calls_sent - 1, "function": {"arguments": arguments}}]}
        )

    def _close_argument(self, at: int, by_its_tag: bool) -> None:
        if self._call and self._call.in_argument:
            if not by_its_tag:
                self._report_unclosed(self.format.argument, at)
            self._call.close_argument()

    def _close_call(self, at: int, by_its_tag: bool) -> None:
        if self._call:
            self._close_argument(at, False)
            if not by_its_tag:
                self._report_unclosed(self.format.call, at)
            if self._call.finish(self._in_transcript):
                self.calls.append(self._call)
            self._call = None

    # Reports

    def _abandon(self, why: str, at: int | None = None) -> None:
        code, at = ("truncated", self.position) if at is None else ("missing_end_tag", at)
        left_out = ", and its unfinished call is left out" if self._call else ""
        self.report(code, at, why + left_out, self._awaited())
        self._call = self._channel = self.sink = None

    def _report_unclosed(self, element: Element, at: int) -> None:
        self.report(
            "missing_end_tag",
            at,
            f"{brief(element.tag)} is not closed",
            self.format.end_text(element),
        )

    def _awaited(self) -> str:
        format = self.format
        if self._call:
            return self.format.end_text(format.argument if self._call.in_argument else format.call)
        if self._channel:
            return self.format.end_text(self._channel)
        due = [channel for channel in self._expected[self._seen :] if format.is_required(channel)]
        return self.format.start_text(due[0]) if due else self.format.end_text(format.assistant)
