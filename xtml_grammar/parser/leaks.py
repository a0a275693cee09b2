"""Recovers the XTML that a provider's parser left in a reply's content or reasoning.

A provider gives text, in which a marker may be a leak or part of what the model says. So only three
things count as leaks, and only outside Markdown's quoting:

- a block of whole calls that ends the text;
- channel and message tags at the text's two edges;
- the tags between reasoning and response, once.

Everything else stays text. With O and C for start and end tags,

    Hm.C(think)O(response)Write `O(tools)`.C(response)O(tools)O(call …)C(call)

gives the reasoning "Hm.", the content "Write `O(tools)`." and one call.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Format
from xtml_grammar.format.tags import tag_reader
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.draft import MessageDraft
from xtml_grammar.parser.machine import TurnMachine
from xtml_grammar.parser.quoting import Quoting
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.problem import Problem

# The problems with which the machine leaves text out.
_LOSSES = frozenset({"malformed_call", "invalid_json", "unknown_tag", "after_end"})


@dataclass
class Recovery:
    reasoning: str = ""
    content: str = ""
    content_position: int = 0
    calls: list[Call] = field(default_factory=list)
    # Only the faults inside calls. A tag that is missing elsewhere may be the provider's doing.
    problems: list[Problem] = field(default_factory=list)
    # Where the first marker outside quotes stands.
    leak_position: int | None = None


class _Run(NamedTuple):
    """Tags of the envelope with only whitespace between them, each as its opener and its name."""

    start: int
    end: int
    tags: list[tuple[str, str]]


def recover(text: str, own_field: str, format: Format, may_hold_reasoning: bool) -> Recovery:
    """`own_field` is the field in which the provider gave the text.

    The seam is the run of tags that ends the reasoning and opens the response.
    """
    found = Recovery()
    runs, block_start = _scan(text, format, found)
    start, end = 0, block_start
    if runs and not text[: runs[0].start].strip():
        start = runs[0].end
    if runs and _is_trailing(runs[-1], text, block_start):
        end = runs[-1].start
    seam_tags = {
        (format.markers.close, format.channel(REASONING).tag),
        (format.markers.open, format.channel(CONTENT).tag),
    }
    seams = (run for run in runs if seam_tags.intersection(run.tags) and not _is_word(run, text))
    seam = next(seams, None)
    if seam and own_field == CONTENT:
        # The text before a seam becomes reasoning, so a stray last tag must not count as one.
        is_complete = seam_tags.issubset(seam.tags)
        is_followed = seam.end < end or bool(found.calls)
        is_seam = (any if may_hold_reasoning else all)((is_complete, is_followed))
        seam = seam if is_seam else None
    answer_end = (format.markers.close, format.channel(CONTENT).tag)
    if seam:
        found.reasoning, found.content = text[start : seam.start], text[seam.end : end]
        found.content_position = seam.end
    elif own_field == CONTENT or (end < block_start and answer_end in runs[-1].tags):
        found.content, found.content_position = text[start:end], start
    else:
        found.reasoning = text[start:end]
    return found


def _is_word(run: _Run, text: str) -> bool:
    """A single tag after a space is a word of a sentence."""
    return len(run.tags) == 1 and text.endswith(" ", 0, run.start)


def _is_trailing(run: _Run, text: str, block_start: int) -> bool:
    has_block = block_start < len(text)
    return not text[run.end : block_start].strip() and (has_block or not _is_word(run, text))


def _scan(text: str, format: Format, found: Recovery) -> tuple[list[_Run], int]:
    """The runs of envelope tags, and where the final block of calls begins or the text ends."""
    markers, quoting = format.markers, Quoting(text, format.marker_pattern)
    envelope = {format.assistant.tag, *(channel.tag for channel in format.channels)}
    block_tags = (format.channel(CALLS).tag, format.call.tag)
    tags = tag_reader(format)
    runs: list[_Run] = []
    at = 0
    while marker := quoting.next_unquoted(at):
        start, at = marker.span()
        if found.leak_position is None:
            found.leak_position = start
        name, end = "", at
        if marker[0] in (markers.open, markers.close):
            following = format.marker_pattern.search(text, at)
            head = text[at : following.start() if following else len(text)]
            tag = (tags.read if marker[0] == markers.open else tags.read_end)(head)
            is_fused = any(tag.rest.startswith(block_tag) for block_tag in block_tags)
            if (marker[0] == markers.open and tag.name in block_tags) or is_fused:
                at = _read_block(text, start, format, found)
                if found.calls:
                    return runs, start
                continue
            if tag.name not in envelope or tag.rest[:1] not in ("", "\n", "\r"):
                continue
            name, end = tag.name, at + len(head) - len(tag.rest)
            if following and following[0] == markers.sep and not tag.rest:
                end = following.end()
        elif marker[0] != markers.end:
            continue
        if not runs or text[runs[-1].end : start].strip():
            runs.append(_Run(start, end, []))
        runs[-1].tags.append((marker[0], name))
        runs[-1], at = runs[-1]._replace(end=end), end
    return runs, len(text)


def _read_block(text: str, start: int, format: Format, found: Recovery) -> int:
    """Take the calls from `start` on, if nothing else follows. Returns how far it has read."""
    draft = MessageDraft(format, CONTENT)
    machine = TurnMachine(draft, format.channels[format.channels.index(format.channel(CONTENT)) :])
    scanner = Scanner(format, machine, start)
    at, is_clean = start, True
    # Reading stops at the first fault, so many blocks in a row take linear time.
    while is_clean and at < len(text):
        marker = format.marker_pattern.match(text, at)
        assert marker
        following = format.marker_pattern.search(text, marker.end())
        last, at = marker.end(), following.start() if following else len(text)
        known = len(draft.problems)
        scanner.consume(["", marker[0], text[last:at]])
        if at == len(text):
            machine.finish(scanner)
            found.problems = [problem for problem in draft.problems if problem.tool is not None]
        codes = (problem.code for problem in draft.problems[known:])
        is_clean = _LOSSES.isdisjoint(codes) and not _has_text(draft)
    tags, tail = tag_reader(format), text[last:at]
    ends_in_prose = scanner.opener and tags.read_end(tail).rest and not tags.begins_name(tail)
    if is_clean and not machine.has_cut_call and not ends_in_prose:
        found.calls = draft.calls
    # The text that ended the block may open a quote, so the scan goes on before it.
    return last


def _has_text(draft: MessageDraft) -> bool:
    """Whether text has reached a field. Padding is taken out, so that none is looked at twice."""
    for parts in draft.texts.values():
        if not all(map(str.isspace, parts)):
            return True
        parts.clear()
    return False
