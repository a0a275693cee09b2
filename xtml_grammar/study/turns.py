"""Prompts, turns and problems as HTML: indented by tag, in colour, with each fault in its place.

Each start tag begins a line, one step deeper than the element around it. An end tag stays on the
line of its start tag, unless other elements stand between the two:

    <|open|>call tool="f" index="1"<|sep|>
      <|open|>argument key="city" type="string"<|sep|>Oslo<|close|>argument<|sep|>
    <|close|>call<|sep|>

The lines and their indentation are layout only: no character is added to the text.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Format
from xtml_grammar.format.tags import tag_reader
from xtml_grammar.problem import Problem
from xtml_grammar.study.markup import MOST_ROWS, Html, element, page, table

_LONGEST_SHOWN = 4000
# A broken output may open elements without end.
_DEEPEST = 8

# A stretch of text, and whether it is a control token.
Piece = tuple[str, bool]


class Output(Protocol):
    """A model's output as the parser read it."""

    @property
    def pieces(self) -> Sequence[str]:
        """Its text, with the control tokens at the odd places."""

    @property
    def format(self) -> Format: ...

    @property
    def first_field(self) -> str | None:
        """The field of the channel that is open at the start."""


def prompt_html(pieces: Iterable[Piece], format: Format) -> str:
    return page(_Lines(format, None, ()).write(pieces))


def turn_html(
    message: Mapping[str, Any],
    calls: Iterable[tuple[str, str]],
    finish_reason: str,
    problems: Sequence[Problem],
    output: Output | None,
) -> str:
    """Each of `calls` is a tool's name and its arguments as JSON."""
    rows = [(name, _shortened(str(v))) for name, v in message.items() if name != CALLS and v]
    rows += [("call", _shortened(f"{name} {arguments}")) for name, arguments in calls]
    rows.append(("finish_reason", finish_reason))
    return page(marked(problems, output), table(("field", "value"), rows))


def problems_html(problems: Sequence[Problem], output: Output | None) -> str:
    return page(marked(problems, output), "" if problems else element("p", "No problems."))


def marked(problems: Sequence[Problem], output: Output | None) -> Html:
    """The output with a number at each fault, and the table of those numbers."""
    parts = []
    if output:
        pieces = ((piece, bool(n % 2)) for n, piece in enumerate(output.pieces))
        parts.append(_Lines(output.format, output.first_field, problems).write(pieces))
    if problems:
        rows = (
            (element("span", n, kind="fault"), p.code, p.tool, p.pointer, p.message, p.expected)
            for n, p in enumerate(problems, 1)
        )
        parts.append(table(("", "code", "tool", "pointer", "problem", "expected"), rows))
    return Html("".join(parts))


class Token(NamedTuple):
    text: str
    is_control: bool
    is_refused: bool
    # What hovering over it shows.
    title: str


def tokens_html(tokens: Sequence[Token], format: Format, first_field: str) -> Html:
    """An output with a border after each of its tokens."""
    pieces = [(token.text, token.is_control) for token in tokens]
    return _TokenLines(format, first_field, tokens).write(pieces)


class _Open(NamedTuple):
    tag: str | None
    # The number of the line on which the element began.
    line: int


class _Lines:
    def __init__(self, format: Format, field: str | None, problems: Sequence[Problem]) -> None:
        self.format = format
        self.fields = {channel.tag: channel.field for channel in format.channels}
        numbered = enumerate(problems[:MOST_ROWS], 1)
        self.faults = deque(sorted(((p.position, n, p) for n, p in numbered), key=itemgetter(0)))
        self.position = 0
        # The prompt has opened the assistant's message and its first channel.
        begun = [format.assistant.tag, format.channel(field).tag] if field else []
        self.stack = [_Open(tag, depth - 1) for depth, tag in enumerate(begun)]
        self.lines: list[tuple[int, list[Html]]] = [(1 if field else 0, [])]

    def write(self, pieces: Iterable[Piece]) -> Html:
        markers, runs = self.format.markers, _joined(pieces)
        reader, in_tag = tag_reader(self.format), False
        for (text, is_marker), (following, _) in zip(runs, [*runs, ("", False)][1:], strict=True):
            if not is_marker:
                self.add(text, "tag" if in_tag else self.body_kind())
                continue
            in_tag = text in (markers.open, markers.close)
            if text == markers.open:
                self.open(reader.read(following).name)
            elif text == markers.close:
                self.close(reader.read_end(following).name)
            self.add(text, "marker")
            if text == markers.end:
                self.stack.clear()
                self.begin_line()
        while self.faults:
            self.flag()
        lines = (
            element("div", *spans, style=f"margin-left:{1.2 * depth:g}em" if depth else "")
            for depth, spans in self.lines
            if spans
        )
        return element("div", *lines, kind="turn")

    def open(self, tag: str | None) -> None:
        if tag == self.format.assistant.tag:
            self.stack.clear()
        del self.stack[_DEEPEST:]
        self.begin_line()
        self.stack.append(_Open(tag, len(self.lines) - 1))

    def close(self, tag: str | None) -> None:
        matching = [depth for depth, opened in enumerate(self.stack) if opened.tag == tag]
        # A wrong end tag takes the place of the innermost element's own.
        depth = matching[-1] if matching else max(len(self.stack) - 1, 0)
        is_leaf = depth < len(self.stack) and self.stack[depth].line == len(self.lines) - 1
        del self.stack[depth:]
        if not is_leaf:
            self.begin_line()

    def begin_line(self) -> None:
        self.lines.append((len(self.stack), []))

    def body_kind(self) -> str:
        fields = (self.fields.get(opened.tag or "") for opened in reversed(self.stack))
        field = next(filter(None, fields), None)
        return field if field in (REASONING, CONTENT, CALLS) else "other"

    def add(self, text: str, kind: str) -> None:
        end = self.position + len(text)
        while self.faults and self.faults[0][0] < end:
            # A fault inside a marker is shown before it, so that the marker stays whole.
            cut = 0 if kind == "marker" else max(self.faults[0][0] - self.position, 0)
            self.span(text[:cut], kind)
            self.flag()
            text, self.position = text[cut:], self.position + cut
        self.span(text, kind)
        self.position = end

    def span(self, text: str, kind: str) -> None:
        if text:
            self.lines[-1][1].append(element("span", _shortened(text), kind=kind))

    def flag(self) -> None:
        _, number, problem = self.faults.popleft()
        self.lines[-1][1].append(element("span", number, kind="fault", title=problem))


class _TokenLines(_Lines):
    def __init__(self, format: Format, field: str, tokens: Sequence[Token]) -> None:
        super().__init__(format, field, ())
        self.tokens = deque(tokens)

    def add(self, text: str, kind: str) -> None:
        left = len(text)
        while left > 0:
            token = self.tokens.popleft()
            kinds = f"token {kind}{' fault' * token.is_refused}"
            self.lines[-1][1].append(element("span", token.text, kind=kinds, title=token.title))
            left -= len(token.text)


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same text, with one piece between any two markers."""
    runs: list[Piece] = []
    for is_marker, group in groupby(pieces, itemgetter(1)):
        texts = [text for text, _ in group]
        runs += [(text, is_marker) for text in (texts if is_marker else ["".join(texts)])]
    return runs


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_SHOWN:
        return text
    half = _LONGEST_SHOWN // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"
