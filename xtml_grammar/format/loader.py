"""Reads a definition and a profile into a `Format`.

The reader starts at `start` and takes each rule in one of the forms that a `Format` can hold. Any
other form, and any rule that it never reaches, is an error. So no edit goes unnoticed: `call~1..3`
becomes the format's `call_count`, and `notes*` is refused with its line.
"""

from __future__ import annotations

import os

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import (
    CALLS,
    CONTENT,
    MOST_COUNTED_CALLS,
    REASONING,
    Channel,
    Count,
    Element,
    Format,
    Message,
)
from xtml_grammar.format.elements import read_element, read_tag_shape, refuse_lookalikes
from xtml_grammar.format.lark_rules import (
    Expression,
    LarkChoice,
    LarkName,
    LarkRepeat,
    LarkRules,
    alternatives_of,
    items_of,
    spell,
)
from xtml_grammar.format.profile import PACKAGED_PROFILES, Profile, load_profile, read_file
from xtml_grammar.format.profile import packaged as packaged
from xtml_grammar.format.profile import profile_for_model as profile_for_model
from xtml_grammar.format.texts import TextReader, check_escapes, read_markers
from xtml_grammar.regular.barring import opening

_MESSAGES = ("option", "system", "user", "assistant", "result")
_MESSAGE_HOLES = {"option": ("OPTION",), "result": ("TOOL INDEX", "INDEX TOOL")}
_ROLE_HOLES = ("NAME?", "NAME", "")
_USUAL_FIELDS = {"think": REASONING, "response": CONTENT, "tools": CALLS}
# A message has these keys already, so a new channel can't fill them.
_TAKEN_FIELDS = ("role", "name", "reasoning", "refusal", "function_call", "partial", "weight")

# These outlive `clear_caches`. Formats are compared by identity, and a request that was read for
# one must keep fitting it.
_packaged_formats: dict[str, Format] = {}


def default_format() -> Format:
    """Kimi K3's format."""
    return _packaged_formats.get("k3") or load_format()


def load_format(
    definition: str | os.PathLike[str] | None = None, profile: str | os.PathLike[str] | None = None
) -> Format:
    """Load your own definition or profile; K3's stands in for the one that you leave out.

    `profile` is a path, or the name of a packaged profile: "k3" or "k3.1".
    """
    for name, given in (("definition", definition), ("profile", profile)):
        if not isinstance(given, str | os.PathLike | None):
            raise SetupError(name, f"must be a path, not {brief(given)}")
    profile = profile or "k3"
    if definition or not (isinstance(profile, str) and profile in PACKAGED_PROFILES):
        source = read_file(definition) if definition else packaged("xtml.lark")
        return _Reader(source, load_profile(profile)).format()
    if profile not in _packaged_formats:
        format = _Reader(packaged("xtml.lark"), load_profile(profile)).format()
        _packaged_formats.setdefault(profile, format)
    return _packaged_formats[profile]


class _Reader:
    def __init__(self, source: str, profile: Profile) -> None:
        check_escapes(profile)
        self.source = source
        self.profile = profile
        self.notation = LarkRules(source)
        self.markers = read_markers(self.notation, profile)
        self.texts = TextReader(self.notation, self.markers, profile)
        self.call_count = Count(1, None)

    def format(self) -> Format:
        notation = self.notation
        shape = read_tag_shape(notation, self.markers)
        self.texts.check_fixed_holes()
        messages = {rule: self.message(rule) for rule in self.start() if rule != "assistant"}
        assistant, inside = read_element(notation, "assistant", ("NAME?",), is_message=True)
        channels = self.channels(inside)
        call, argument, unsplit = self.call()
        outer: dict[str, Element] = {"assistant": assistant, **messages}
        inner: dict[str, Element] = {"call": call, "argument": argument, "unsplit": unsplit}
        refuse_lookalikes(notation, outer, inner | channels)
        format = Format(
            source=self.source,
            profile=self.profile,
            markers=self.markers,
            **shape._asdict(),
            index=self.texts.index(),
            type_names=self.texts.type_names(),
            option=messages["option"],
            roles=self.roles(messages),
            assistant=assistant,
            result=messages["result"],
            channels=tuple(channels.values()),
            call_count=self.call_count,
            call=call,
            argument=argument,
            unsplit=unsplit,
        )
        self.check_fixed_values(format, outer | inner | channels)
        notation.refuse_unused()
        return format

    def start(self) -> list[str]:
        """The rules of all messages."""
        match self.notation["start"]:
            case LarkRepeat(item, 0, None):
                choices = alternatives_of(item)
                rules = [c.name for c in choices if isinstance(c, LarkName) and not c.arguments]
                if len(rules) == len(choices) and set(_MESSAGES) <= set(rules):
                    return list(dict.fromkeys([*_MESSAGES, *rules]))
        form = f"`({' | '.join(_MESSAGES)})*`"
        self.notation.refuse("start", f"must be {form}, with one more rule for each new role")

    def message(self, rule: str) -> Message:
        holes = _MESSAGE_HOLES.get(rule, _ROLE_HOLES)
        element, inside = read_element(self.notation, rule, holes, is_message=True)
        return Message(element.tag, element.attributes, self.texts.body(inside, rule))

    def roles(self, messages: dict[str, Message]) -> dict[str, Message]:
        """A request names a new role as its `role` attribute does, or else as its rule."""
        roles = {"system": messages["system"], "user": messages["user"]}
        label = next((a.name for a in roles["user"].attributes if a.value), "role")
        for rule, message in messages.items():
            if rule not in _MESSAGES:
                values = (a.value for a in message.attributes if a.name == label and a.value)
                role = next(values, rule)
                if role in (*roles, "assistant", "tool", "function"):
                    self.notation.refuse(rule, f"needs a role of its own; `{role}` is taken")
                roles[role] = message
        return roles

    def channels(self, inside: Expression) -> dict[str, Channel]:
        refuse = self.notation.refuse
        channels: dict[str, Channel] = {}
        for use in items_of(inside):
            match use:
                case LarkName(rule, ()) | LarkRepeat(LarkName(rule, ()), 0, 1) if (
                    rule not in channels
                ):
                    channels[rule] = self.channel(rule, isinstance(use, LarkRepeat))
                case _:
                    allowed = "each channel once, as `name` or `name?`, since it fills one field"
                    refuse("assistant", f"can't hold {spell(use)}; it holds {allowed}")
        fields = [channel.field for channel in channels.values()]
        for position, (rule, field) in enumerate(zip(channels, fields, strict=True)):
            if field in (*_TAKEN_FIELDS, "tools", *fields[:position]):
                refuse(rule, f"the field `{field}` is taken; hold a rule with another name")
        usual = list(_USUAL_FIELDS.values())
        if [field for field in fields if field in usual] != usual:
            reason = f"needs channels for {REASONING}, {CONTENT} and {CALLS}, in this order"
            refuse("assistant", f"{reason}; the rule inside a channel names its field")
        first = next(iter(channels.values()))
        if first.optional and first.field != REASONING:
            reason = "the prompt opens the first channel, so a new one there can't be optional"
            refuse("assistant", f"{reason}; require it, or put it after the reasoning")
        return channels

    def channel(self, rule: str, is_optional: bool) -> Channel:
        element, inside = read_element(self.notation, rule, ("",))
        field, owner = _USUAL_FIELDS.get(rule, rule), rule
        match inside:
            case LarkName("call") | LarkRepeat(LarkName("call" | "tool_calls")):
                pass
            case LarkName(name) | LarkRepeat(LarkName(name), 0, 1) if name.islower():
                field = owner = name
        if field == CALLS:
            self.call_count = self.count_calls(
                self.notation[owner] if owner != rule else inside, owner
            )
            inside = LarkRepeat(LarkName("TEXT"), 0, 1)
        body = self.texts.body(inside, rule)
        return Channel(element.tag, element.attributes, field, is_optional, body)

    def count_calls(self, expression: Expression, rule: str) -> Count:
        counts = []
        for item in items_of(expression):
            match item:
                case LarkName("call", ()):
                    counts.append(Count(1, 1))
                case LarkRepeat(LarkName("call", ()), least, most):
                    counts.append(Count(least, most))
                case _:
                    counts.append(Count(MOST_COUNTED_CALLS + 1, None))
        limits = [count.most for count in counts if count.most is not None]
        total = Count(
            sum(c.least for c in counts), sum(limits) if len(limits) == len(counts) else None
        )
        if total.most == 0 or max(total.least, total.most or 0) > MOST_COUNTED_CALLS:
            forms = "`call`, `call?`, `call+`, `call*`, `call~2` or `call~1..3`"
            self.notation.refuse(rule, f"must count calls, up to {MOST_COUNTED_CALLS}: {forms}")
        return total

    def call(self) -> tuple[Element, Element, Element]:
        call, inside = read_element(self.notation, "call", ("TOOL INDEX",))
        wanted = {LarkRepeat(LarkName("argument"), 0, None), LarkName("unsplit")}
        if not isinstance(inside, LarkChoice) or set(inside.items) != wanted:
            reason = "must hold `(argument* | unsplit)`; a tool's schema says which arguments"
            self.notation.refuse("call", reason)
        elements = []
        for rule, holes in (("argument", "key TYPE"), ("unsplit", "")):
            element, value = read_element(self.notation, rule, (holes,))
            self.texts.check_value(value, rule)
            elements.append(element)
        return call, elements[0], elements[1]

    def check_fixed_values(self, format: Format, elements: dict[str, Element]) -> None:
        for rule, element in elements.items():
            for value in filter(None, (attribute.value for attribute in element.attributes)):
                if format.escape(value) != value or opening(self.markers) in value:
                    reason = "a fixed value may hold any text that needs no escape and no marker"
                    self.notation.refuse(rule, f"can't hold {brief(value)}; {reason}")
