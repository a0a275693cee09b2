"""The result of `inspect_tools`: as data, as text for a terminal, and as HTML for a notebook."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.cells import cell_len

from xtml_grammar.problem import printable
from xtml_grammar.relaxation import ADMITS, BLOCKS, Code, Effect
from xtml_grammar.study.markup import Html, element, page, table

_WIDTH, _WIDEST_NAME, _MOST_PLACES, _MOST_TOOLS_SHOWN = 100, 60, 3, 5000
_HEADINGS = {ADMITS: "Invalid output can pass", BLOCKS: "Some valid output is blocked"}


class ToolReport(NamedTuple):
    name: str
    # The tokens that its declaration takes in the prompt.
    tokens: int
    # Why it can't be called; None if it can.
    fault: str | None
    # The engines that let it be called with invalid arguments, or that refuse it.
    inexact_on: tuple[str, ...]


class Place(NamedTuple):
    # None for the answer's schema, and for the turn as a whole.
    tool: str | None
    pointer: str
    keyword: str
    engines: tuple[str, ...]


class Note(NamedTuple):
    """One kind of relaxation, and all the places where an engine makes it."""

    reason: str
    effect: Effect
    advice: str
    places: tuple[Place, ...]
    code: Code

    @property
    def keywords(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place.keyword for place in self.places))

    @property
    def engines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(engine for place in self.places for engine in place.engines))


@dataclass(frozen=True, repr=False)
class Inspection:
    # The most costly first.
    tools: list[ToolReport]
    # The tokens of the messages that declare the tools, with their wording and tags.
    tokens: int
    is_estimate: bool
    # Those that admit invalid output first, and among them those on the most engines.
    notes: list[Note]
    # The engines that were asked, and why any other could not be.
    engines: tuple[str, ...]
    skipped: dict[str, str]

    @property
    def uncallable(self) -> list[ToolReport]:
        return [tool for tool in self.tools if tool.fault]

    def as_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        notes = [n._asdict() | {"places": [p._asdict() for p in n.places]} for n in self.notes]
        return vars(self) | {"tools": [tool._asdict() for tool in self.tools], "notes": notes}

    def __repr__(self) -> str:
        return f"<Inspection of {len(self.tools):,} tools, with {len(self.notes):,} notes>"

    def __str__(self) -> str:
        lines = _wrapped(self._summary(), "")
        names = [printable(tool.name) for tool in self.tools]
        width = min(max(map(cell_len, [*names, "tool"])), _WIDEST_NAME)
        if self.tools:
            lines += ["", f"  tokens  {'tool':<{width}}  its schema is enforced"]
        for name, tool in zip(names, self.tools, strict=True):
            padding = " " * (width - cell_len(name))
            lines.append(f"{tool.tokens:>8,}  {name}{padding}  {self._status(tool)}")
        if self.uncallable:
            lines += ["", "Tools that can't be called"]
        for tool in self.uncallable:
            lines += _wrapped(f"{tool.name}: {tool.fault}", "  ")
        for heading, notes in self._by_effect():
            lines += ["", heading]
            for note in notes:
                lines += _wrapped(f"{', '.join(note.keywords)}: {note.reason}", "  ")
                for engines, places in self._where(note):
                    lines += [f"    on {engines}", *(f"      {printable(at)}" for at in places)]
                lines += _wrapped(f"fix: {note.advice}", "    ", 4)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = (
            (f"{tool.tokens:,}", tool.name, element("span", self._status(tool), kind=_kind(tool)))
            for tool in self.tools
        )
        header = ("tokens", "tool", "its schema is enforced")
        parts = [element("p", self._summary()), table(header, rows, _MOST_TOOLS_SHOWN)]
        if self.uncallable:
            parts.append(element("p", element("b", "Tools that can't be called", kind=ADMITS)))
            parts.append(table(("tool", "why"), ((t.name, t.fault) for t in self.uncallable)))
        for heading, notes in self._by_effect():
            parts.append(element("p", element("b", heading, kind=notes[0].effect)))
            parts.append(table(("what", "where", "fix"), map(self._note_cells, notes)))
        return page(*parts)

    def _note_cells(self, note: Note) -> tuple[Html, Html, str]:
        what = element("span", element("b", ", ".join(note.keywords)), f": {note.reason}")
        where = (
            element("div", element("b", on), *(f"\n{place}" for place in at))
            for on, at in self._where(note)
        )
        return what, element("div", *where), note.advice

    def _where(self, note: Note) -> list[tuple[str, list[str]]]:
        """Each set of engines, with some of the places that it concerns."""
        places: dict[tuple[str, ...], dict[str, None]] = {}
        for tool, pointer, _, engines in note.places:
            named = places.setdefault(engines, {})
            if tool is not None or pointer:
                named[f"{tool or 'the answer'} {pointer}".rstrip()] = None
        return [(self._named(on), _some_of(list(at))) for on, at in places.items()]

    def _summary(self) -> str:
        tools = "1 tool takes" if len(self.tools) == 1 else f"{len(self.tools):,} tools take"
        sentences = [f"{tools} {'about ' * self.is_estimate}{self.tokens:,} tokens of the prompt."]
        sentences += ["Give a tokenizer for exact counts."] * self.is_estimate
        sentences += (f"Not asked: {engine}: {why}." for engine, why in self.skipped.items())
        return " ".join(sentences)

    def _status(self, tool: ToolReport) -> str:
        if tool.fault:
            return "never: it can't be called"
        return f"only in part on {self._named(tool.inexact_on)}" if tool.inexact_on else "in full"

    def _named(self, engines: tuple[str, ...]) -> str:
        return "every engine" if engines == self.engines and engines[1:] else ", ".join(engines)

    def _by_effect(self) -> list[tuple[str, list[Note]]]:
        groups = [
            (title, [n for n in self.notes if n.effect == e]) for e, title in _HEADINGS.items()
        ]
        return [(title, notes) for title, notes in groups if notes]


def _kind(tool: ToolReport) -> str:
    return ADMITS if tool.fault or tool.inexact_on else ""


def _some_of(places: list[str]) -> list[str]:
    more = len(places) - _MOST_PLACES
    return [*places[:_MOST_PLACES], f"and {more:,} more places"] if more > 1 else places


def _wrapped(text: str, indent: str, hanging: int = 2) -> list[str]:
    deeper = indent + " " * hanging * bool(indent)
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=deeper,
        break_on_hyphens=False,
    )
