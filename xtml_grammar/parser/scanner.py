"""Joins the lexer's markers and text into tags, and repairs tags that are badly delimited.

The scanner is either outside a tag, or inside one and waiting for its separator. It stops waiting
at the next marker, or once the text is too long for a tag. So `<|open|>responseHello…` is the start
tag `response` without its separator, and then the text `Hello…`.
"""

from __future__ import annotations

from typing import Protocol

from xtml_grammar.caching import bounded
from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CALLS, CONTENT, Format
from xtml_grammar.format.tags import LONGEST_PLAIN_TAG, Tag, TagReader, tag_reader

# No run of tags without text between them is longer in a turn.
_MOST_FUSED_TAGS = 6


class Listener(Protocol):
    """Each `at` is where the thing begins in the output."""

    def text(self, text: str, at: int) -> None: ...

    def tag(self, tag: Tag, is_start: bool, at: int, end: int, is_separated: bool) -> None: ...

    def stop(self, at: int) -> None: ...

    def junk(self, code: str, at: int, message: str) -> None:
        """A marker or tag that means nothing in any place."""


class Scanner:
    def __init__(self, format: Format, listener: Listener, position: int = 0) -> None:
        self.position = position
        # The marker that opened the tag being read, or None outside a tag.
        self.opener: str | None = None
        self._format = format
        self._tags, self._plain_tags = _readers(format)
        self._listener = listener
        self._head: list[str] = []
        self._head_length = 0
        self._tag_at = 0

    def consume(self, pieces: list[str]) -> None:
        """Take the lexer's output."""
        start, _, sep, _ = self._format.markers
        listener, plain_tags = self._listener, self._plain_tags
        if pieces[0]:
            self._text(pieces[0])
        index, count = 1, len(pieces)
        while index < count:
            marker, text = pieces[index], pieces[index + 1]
            index += 2
            # Nearly every tag comes whole and well formed, and goes straight to the listener.
            tag = None
            if index < count and pieces[index] == sep and self.opener is None:
                tag = plain_tags.get((marker, text))
                if tag is None and marker == start and len(text) <= LONGEST_PLAIN_TAG:
                    tag = self._tags.read(text)
            if tag is not None and tag.name and not tag.rest:
                at = self.position
                end = self.position = at + len(marker) + len(text) + len(sep)
                listener.tag(tag, marker == start, at, end, True)
                text = pieces[index + 1]
                index += 2
                if text:
                    self.position = end + len(text)
                    listener.text(text, end)
            else:
                self._marker(marker)
                if text:
                    self._text(text)

    def finish(self) -> str | None:
        """End the input. Returns the name of the start tag that it cuts, if there is one."""
        if self.opener is None:
            return None
        head = "".join(self._head)
        tag = self._read(self.opener == self._format.markers.open, head)
        runs_into_text = tag.rest and any(c.tag == tag.name for c in self._format.channels)
        if not self._tags.begins_name(head) and (tag.name is None or runs_into_text):
            self._end_head(False)
        return tag.name if self.opener == self._format.markers.open else None

    def _read(self, is_start: bool, head: str) -> Tag:
        return self._tags.read(head) if is_start else self._tags.read_end(head)

    def _text(self, text: str) -> None:
        if self.opener is None:
            at = self.position
            self.position = at + len(text)
            self._listener.text(text, at)
            return
        room = LONGEST_PLAIN_TAG + 1 - self._head_length
        head, tail = (text[:room], text[room:]) if room > 0 else (text, "")
        self._head.append(head)
        self._head_length += len(head)
        self.position += len(head)
        if len(head) == room and not self._may_be_long("".join(self._head)):
            self._end_head(False)
        if tail:
            self._text(tail)

    def _may_be_long(self, head: str) -> bool:
        """Only the attributes of a start tag make a head longer than `LONGEST_PLAIN_TAG`."""
        is_start = self.opener == self._format.markers.open
        last, is_start = self._fused(self._read(is_start, head), is_start)[-1]
        return is_start and last.name in self._tags.with_attributes

    def _marker(self, marker: str) -> None:
        start, end, sep, stop = self._format.markers
        if self.opener is not None:
            if marker == sep:
                self.position += len(sep)
                self._end_head(True)
                return
            self._end_head(False)
        at = self.position
        self.position += len(marker)
        if marker in (start, end):
            self.opener, self._head, self._head_length, self._tag_at = marker, [], 0, at
        elif marker == stop:
            self._listener.stop(at)
        else:
            self._listener.junk("stray_marker", at, f"{brief(marker)} is dropped")

    def _end_head(self, is_separated: bool) -> None:
        opener, self.opener = self.opener, None
        assert opener
        self._tag(opener, "".join(self._head), is_separated)

    def _tag(self, opener: str, head: str, is_separated: bool) -> None:
        is_start = opener == self._format.markers.open
        tag = self._read(is_start, head)
        if tag.rest and is_separated:
            self._odd_tag(opener, head, tag)
            return
        self.position -= len(tag.rest)
        if tag.name is None:
            self._listener.junk("stray_marker", self._tag_at, f"{brief(opener)} is dropped")
        else:
            self._listener.tag(tag, is_start, self._tag_at, self.position, is_separated)
        if tag.rest:
            self._text(tag.rest)

    def _odd_tag(self, opener: str, head: str, tag: Tag) -> None:
        """What stands between the two markers is more than a name and its attributes."""
        listener, at, markers = self._listener, self._tag_at, self._format.markers
        is_start = opener == markers.open
        fused = self._fused(tag, is_start)
        if len(fused) > 1 and not fused[-1][0].rest:
            head_end = self.position - len(markers.sep)
            for part, starts in fused:
                end = head_end - len(part.rest) if part.rest else self.position
                listener.tag(part, starts, at, end, not part.rest)
                at = end
        elif tag.name in self._tags.with_attributes and tag.rest[0].isspace():
            listener.tag(tag._replace(is_garbled=True), is_start, at, self.position, True)
        elif len(head.split()) <= 1 or self._format.equals in head:
            listener.junk("unknown_tag", at, f"the tag {brief(head)} is dropped")
        else:
            # Several words are prose, and the separator after them does not belong to the tag.
            self.position -= len(markers.sep)
            self._tag(opener, head, False)
            self._marker(markers.sep)

    def _fused(self, first: Tag, is_start: bool) -> list[tuple[Tag, bool]]:
        """The tags in a head that lost the markers between them, such as `toolscall tool="f"`.

        Each comes with whether it is a start tag. Only tags that may be neighbours are split.
        """
        tags = [(first, is_start)]
        while len(tags) < _MOST_FUSED_TAGS and (last := tags[-1][0]).rest[:1].strip():
            neighbours = _neighbours(self._format).get((last.name, tags[-1][1]), ())
            for name, starts in neighbours:
                tag = self._read(starts, last.rest)
                # Attributes tell a call's start tag from its end tag.
                has_attributes = tag.attributes or tag.rest[:1].isspace()
                takes_attributes = starts and name in self._tags.with_attributes
                if tag.name == name and bool(has_attributes) == takes_attributes:
                    tags.append((tag, starts))
                    break
            else:
                break
        return tags


@bounded(16)
def _readers(format: Format) -> tuple[TagReader, dict[tuple[str, str], Tag]]:
    """The format's reader, and its result for each tag without attributes, by opener and head."""
    reader, markers = tag_reader(format), format.markers
    plain = {(markers.open, channel.tag): reader.read(channel.tag) for channel in format.channels}
    for element in (format.assistant, *format.channels, format.call, format.argument):
        head = format.end_name(element)
        plain[markers.close, head] = reader.read_end(head)
    return reader, plain


@bounded(16)
def _neighbours(format: Format) -> dict[tuple[str | None, bool], list[tuple[str, bool]]]:
    """The tags that may directly follow each tag, as a name and whether it is a start tag."""
    calls, call, argument = format.channel(CALLS).tag, format.call.tag, format.argument.tag
    in_call = [(argument, True), (call, False)]
    neighbours: dict[tuple[str | None, bool], list[tuple[str, bool]]] = {
        (calls, True): [(call, True)],
        (call, True): in_call,
        (argument, False): in_call,
        (call, False): [(call, True), (calls, False)],
    }
    for number, channel in enumerate(format.channels, 1):
        later = [(other.tag, True) for other in format.channels[number:]]
        may_be_last = channel.field in (CONTENT, CALLS)
        neighbours[channel.tag, False] = later + [(format.assistant.tag, False)] * may_be_last
    return neighbours
