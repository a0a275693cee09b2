"""The typed view of a format: its elements, attributes and channels, and its model's profile."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

REASONING, CONTENT, CALLS = "reasoning_content", "content", "tool_calls"


class Markers(NamedTuple):
    open: str
    close: str
    sep: str
    end: str


class Attribute(NamedTuple):
    """Holds either a fixed `value`, or whatever fills the `hole` of that name."""

    name: str
    value: str | None
    hole: str | None
    optional: bool


@dataclass(frozen=True, eq=False)
class Element:
    tag: str
    attributes: tuple[Attribute, ...]

    def attribute(self, hole: str) -> str:
        return next(a.name for a in self.attributes if a.hole == hole)


@dataclass(frozen=True, eq=False)
class Channel(Element):
    field: str
    optional: bool


class Wording(NamedTuple):
    """An option message: its type, and its text around the one place that varies."""

    type: str
    before: str
    after: str


@dataclass(frozen=True, eq=False)
class Profile:
    control_tokens: dict[str, int]
    ranks: int
    size: int
    pattern: str
    longest_text: int
    longest_run: int
    efforts: dict[str, str]
    default_effort: str
    options: dict[str, Wording]
    attribute_escapes: tuple[tuple[str, str], ...]
    image_placeholder: str


@dataclass(frozen=True, eq=False)
class Format:
    """A loaded definition. `load_format` makes one."""

    source: str
    profile: Profile
    markers: Markers
    # An attribute is written lead + name + equals + value + quote.
    lead: str
    equals: str
    quote: str
    index_pattern: str
    option: Element
    system: Element
    user: Element
    assistant: Element
    result: Element
    channels: tuple[Channel, ...]
    call: Element
    argument: Element
    unsplit: Element

    def channel(self, field: str) -> Channel:
        return next(channel for channel in self.channels if channel.field == field)

    def turn_channels(self, thinking: bool) -> tuple[Channel, ...]:
        """The channels of a turn, from the one that a prompt opens."""
        channels = [c for c in self.channels if thinking or c.field != REASONING]
        first = next(i for i, c in enumerate(channels) if self.is_required(c))
        return tuple(channels[first:])

    @staticmethod
    def is_required(channel: Channel) -> bool:
        """Among a turn's channels; the request alone decides whether there is reasoning."""
        return not channel.optional or channel.field == REASONING

    def escape(self, value: str) -> str:
        for character, escaped in self.profile.attribute_escapes:
            value = value.replace(character, escaped)
        return value

    def unescape(self, value: str) -> str:
        for character, escaped in reversed(self.profile.attribute_escapes):
            value = value.replace(escaped, character)
        return value

    def head(self, element: Element, **holes: str | None) -> list[tuple[str, str | None]]:
        """The segments between a start tag's markers, each with the hole that it fills.

        An optional attribute without a value is left out; a required one is left empty.
        """
        segments: list[tuple[str, str | None]] = [(element.tag, None)]
        for name, fixed, hole, optional in element.attributes:
            value = holes.get(hole) if hole else fixed
            if value is not None or not optional:
                segments += [(self.lead + name, None), (self.equals, None)]
                segments += [(self.escape(value or ""), hole), (self.quote, None)]
        return segments

    def start_text(self, element: Element) -> str:
        """A start tag as text, with an ellipsis in each hole."""
        head = "".join(text or "…" for text, _ in self.head(element))
        return f"{self.markers.open}{head}{self.markers.sep}"

    def end_text(self, element: Element) -> str:
        return f"{self.markers.close}{element.tag}{self.markers.sep}"

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        return re.compile("(" + "|".join(map(re.escape, self.markers)) + ")")
