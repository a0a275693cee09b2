"""The typed view of a format: its elements, attributes and channels, and its model's profile."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xtml_grammar.errors import RequestError
from xtml_grammar.format.body import Body
from xtml_grammar.format.profile import Profile as Profile

REASONING, CONTENT, CALLS = "reasoning_content", "content", "tool_calls"
JSON_TYPES = ("string", "number", "boolean", "null", "object", "array")
# The largest count that a definition may give calls, and that `exact_index` numbers.
MOST_COUNTED_CALLS = 64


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
class Message(Element):
    """A message that holds only text, which is every kind but an assistant's."""

    body: Body

    @cached_property
    def name_attribute(self) -> Attribute | None:
        return next((attribute for attribute in self.attributes if attribute.hole == "name"), None)


@dataclass(frozen=True, eq=False)
class Channel(Element):
    field: str
    optional: bool
    # The channel for calls holds no text; `Format.call_count` describes it.
    body: Body


class Count(NamedTuple):
    """How many calls a channel holds."""

    least: int
    most: int | None

    def admits(self, calls: int) -> bool:
        return self.least <= calls and (self.most is None or calls <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"{self.least} or more calls"
        counts = self.most if self.least == self.most else f"{self.least} to {self.most}"
        return f"{counts} call{'s' * (counts != 1)}"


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
    # An end tag holds end_prefix + tag + end_suffix.
    end_prefix: str
    end_suffix: str
    index: Body
    # Each of JSON_TYPES, and its name in an argument's type attribute.
    type_names: dict[str, str]
    option: Message
    # "system", "user" and each role that the definition adds.
    roles: dict[str, Message]
    assistant: Element
    result: Message
    channels: tuple[Channel, ...]
    call_count: Count
    call: Element
    argument: Element
    unsplit: Element

    @property
    def system(self) -> Message:
        return self.roles["system"]

    @property
    def user(self) -> Message:
        return self.roles["user"]

    @property
    def messages(self) -> tuple[Element, ...]:
        return self.assistant, self.option, self.result, *self.roles.values()

    @cached_property
    def json_types(self) -> dict[str, str]:
        """The JSON type for each name that a type attribute may have."""
        return {name: json_type for json_type, name in self.type_names.items()}

    @cached_property
    def counts_up_to(self) -> int:
        """How far an index can count from 1 without a gap, up to MOST_COUNTED_CALLS."""
        numbers = range(1, MOST_COUNTED_CALLS)
        return next((n for n in numbers if not self.index.admits(str(n + 1))), MOST_COUNTED_CALLS)

    def channel(self, field: str) -> Channel:
        return next(channel for channel in self.channels if channel.field == field)

    def turn_channels(self, thinking: bool) -> tuple[Channel, ...]:
        """The channels of a turn, from the one that a prompt opens."""
        return self._turn_channels[thinking]

    @cached_property
    def _turn_channels(self) -> dict[bool, tuple[Channel, ...]]:
        return {thinking: self._find_turn_channels(thinking) for thinking in (False, True)}

    def _find_turn_channels(self, thinking: bool) -> tuple[Channel, ...]:
        channels = [c for c in self.channels if thinking or not c.optional or c.field != REASONING]
        first = next(i for i, c in enumerate(channels) if self.is_required(c) or c.field == CONTENT)
        return tuple(channels[first:])

    def check_thinking(self, thinking: bool) -> None:
        if not thinking and not self.channel(REASONING).optional:
            raise RequestError("thinking", "can't be off, since the definition requires reasoning")

    @staticmethod
    def is_required(channel: Channel) -> bool:
        """For one of `turn_channels`. Reasoning is among those only if thinking is on."""
        return not channel.optional or channel.field == REASONING

    def is_always_written(self, channel: Channel, thinking: bool) -> bool:
        """Whether a past turn has the channel even if it is empty, as the model had to write it."""
        if not channel.optional:
            return True
        was_due = channel.field == REASONING or channel is self.turn_channels(thinking)[0]
        return was_due and channel.body.admits("")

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

    def end_name(self, element: Element) -> str:
        """The one segment between an end tag's markers."""
        return self.end_prefix + element.tag + self.end_suffix

    def end_text(self, element: Element) -> str:
        return f"{self.markers.close}{self.end_name(element)}{self.markers.sep}"

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        return re.compile("(" + "|".join(map(re.escape, self.markers)) + ")")
