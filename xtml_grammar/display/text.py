"""Prompts, turns, problems and explanations: channels and markers in colour, faults in place."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from xtml_grammar.display.markup import MOST_ROWS, Html, element, page, table
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Format
from xtml_grammar.format.tags import tag_reader
from xtml_grammar.problem import Problem, Problems

if TYPE_CHECKING:
    from xtml_grammar.backends.sampling.explanation import Explanation
    from xtml_grammar.parser.turn import Turn
    from xtml_grammar.renderer.prompt import Prompt

_LONGEST_SHOWN = 4000


def prompt_html(prompt: Prompt) -> str:
    pieces = ((segment.text, segment.kind == "marker") for segment in prompt.segments)
    return page(_colored(pieces, prompt.format, None, []))


def turn_html(turn: Turn) -> str:
    rows: list[tuple[str, object]] = [(k, v) for k, v in turn.message.items() if k != CALLS and v]
    rows += [("call", f"{call.name} {call.arguments}") for call in turn.calls]
    rows.append(("finish_reason", turn.finish_reason))
    return page(*_marked(turn.problems), table(("field", "value"), rows))


def problems_html(problems: Problems) -> str:
    return page(*_marked(problems), *([] if problems else [element("p", "No problems.")]))


def explanation_html(explanation: Explanation) -> str:
    steps = explanation.steps
    tokens = [
        element(
            "span",
            step.text,
            kind=f"token {'fault' if not step.accepted else 'marker' if step.is_control else ''}",
            title=f"{step.allowed:,} allowed: {step.choices}",
        )
        for step in steps
    ]
    rows = [(n, repr(s.text), f"{s.allowed:,}", s.choices) for n, s in enumerate(steps)]
    header = ("step", "token", "allowed", "such as")
    every_step = element("details", element("summary", "Every step"), table(header, rows))
    last_steps = Html("") if explanation.is_accepted else table(header, rows[-4:])
    return page(element("pre", *tokens), element("p", explanation.verdict), last_steps, every_step)


def _marked(problems: Problems) -> Iterator[Html]:
    output = problems.output
    if output:
        pieces = ((piece, bool(n % 2)) for n, piece in enumerate(output.pieces))
        yield _colored(pieces, output.format, output.first_field, problems)
    if problems:
        rows = (
            (element("span", n, kind="fault"), p.code, p.tool, p.pointer, p.message, p.expected)
            for n, p in enumerate(problems, 1)
        )
        yield table(("", "code", "tool", "pointer", "problem", "expected"), rows)


def _colored(
    pieces: Iterable[tuple[str, bool]], format: Format, field: str | None, problems: list[Problem]
) -> Html:
    """Each piece is a text and whether it is a control token. `field` is the open channel's."""
    fields = {channel.tag: channel.field for channel in format.channels}
    faults = deque(sorted((p.position, n, p) for n, p in enumerate(problems[:MOST_ROWS], 1)))
    spans: list[object] = []
    position, opener, head = 0, None, ""

    def flag() -> None:
        _, number, problem = faults.popleft()
        spans.append(element("span", number, kind="fault", title=str(problem)))

    for text, is_marker in pieces:
        if is_marker and opener:
            name = tag_reader(format).read(head).name
            if name in fields or name == format.assistant.tag:
                field = fields.get(name) if opener == format.markers.open else None
        if is_marker:
            opener, head = text if text in format.markers[:2] else None, ""
        elif opener:
            head += text
        body = field if field in (REASONING, CONTENT, CALLS) else "other"
        kind = "marker" if is_marker else "tag" if opener else body
        end = position + len(text)
        while faults and faults[0][0] < end:
            cut = max(faults[0][0] - position, 0)
            spans.append(element("span", _shortened(text[:cut]), kind=kind))
            flag()
            text, position = text[cut:], position + cut
        spans.append(element("span", _shortened(text), kind=kind) if text else "")
        spans.append("\n" if is_marker and text == format.markers.end else "")
        position = end
    while faults:
        flag()
    return element("pre", *spans)


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_SHOWN:
        return text
    half = _LONGEST_SHOWN // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"
