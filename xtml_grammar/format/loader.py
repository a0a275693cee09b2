"""Reads a definition and a profile into a `Format`. No other module sees a Lark tree."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from xtml_grammar.errors import DefinitionError
from xtml_grammar.format.definition import (
    CALLS,
    CONTENT,
    REASONING,
    Attribute,
    Channel,
    Element,
    Format,
    Markers,
    Profile,
    Wording,
)

_HOLES: dict[str, list[str]] = {
    "option": ["option"],
    "system": ["name"],
    "user": ["name"],
    "assistant": ["name"],
    "result": ["tool", "index"],
    "call": ["tool", "index"],
    "argument": ["key", "type"],
    "unsplit": [],
}
_OPTIONS = ("tools", "more_tools", "effort", "required", "none", "json_object", "json_schema")


def packaged(name: str) -> str:
    return resources.files("xtml_grammar.grammars").joinpath(name).read_text(encoding="utf-8")


@cache
def default_format() -> Format:
    """Kimi K3's format."""
    return load_format()


def load_format(
    definition: str | os.PathLike[str] | None = None, profile: str | os.PathLike[str] | None = None
) -> Format:
    """Load your own definition or profile; K3's stands in for the one that you leave out."""
    source = _read(definition) if definition else packaged("xtml.lark")
    settings = _read(profile) if profile else packaged("k3.toml")
    return _Reader(source).format(_profile(settings))


def _read(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DefinitionError(os.fspath(path), str(error)) from None


def _profile(text: str) -> Profile:
    try:
        data = tomllib.loads(text)
        options = {}
        for name in _OPTIONS:
            before, _, after = data["options"][name]["text"].partition("{}")
            options[name] = Wording(data["options"][name]["type"], before, after)
        escapes = tuple((character, escaped) for character, escaped in data["attribute_escapes"])
        tables: dict[str, Any] = data | {"options": options, "attribute_escapes": escapes}
        vocabulary = tables.pop("vocabulary")
        if data["default_effort"] not in data["efforts"].values():
            raise ValueError("default_effort is none of the efforts that a prompt can state")
        return Profile(**{f.name: (tables | vocabulary)[f.name] for f in fields(Profile)})
    except KeyError as error:
        raise DefinitionError("profile", f"lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise DefinitionError("profile", str(error)) from None


class _Symbol(NamedTuple):
    """A literal, or the name of a rule or terminal; a template's use also has arguments."""

    text: str
    literal: bool = False
    optional: bool = False
    arguments: tuple[_Symbol, ...] = ()


class _Reader:
    def __init__(self, source: str) -> None:
        from lark.exceptions import LarkError
        from lark.load_grammar import load_grammar

        try:
            grammar, _ = load_grammar(source, "definition", [], False)  # type: ignore[no-untyped-call]
        except (LarkError, OSError) as error:
            raise DefinitionError("syntax", str(error)) from None
        self.source = source
        self.rules = {str(name): (names, tree) for name, names, tree, _ in grammar.rule_defs}
        self.terminals = {str(name): tree for name, (tree, _) in grammar.term_defs}

    def format(self, profile: Profile) -> Format:
        markers = Markers(*(self.terminal(name.upper()) for name in Markers._fields))
        first = markers.open[0]
        if any(m[0] != first or first in m[1:] or m[1:2] != markers.open[1:2] for m in markers):
            reason = "must share their first two characters, and the first must not recur"
            raise DefinitionError("markers", reason)
        for marker in markers:
            if marker not in profile.control_tokens:
                raise DefinitionError("profile", f"has no id for the marker {marker}")
        punctuation = [symbol.text for symbol in self.symbols("attribute") if symbol.literal]
        if len(punctuation) != 3:
            raise DefinitionError("attribute", "must be a literal, label, literal, value, literal")
        lead, equals, quote = punctuation
        elements = {name: self.element(name, holes)[0] for name, holes in _HOLES.items()}
        return Format(
            self.source,
            profile,
            markers,
            lead,
            equals,
            quote,
            self.terminal("INDEX"),
            channels=self.channels(),
            **elements,
        )

    def channels(self) -> tuple[Channel, ...]:
        channels = []
        for use in self.element("assistant", _HOLES["assistant"])[1]:
            element, body = self.element(use.text, [])
            if len(body) != 1 or body[0].literal or body[0].text not in self.rules:
                raise DefinitionError(use.text, "must hold one rule, named after a message field")
            channels.append(Channel(element.tag, element.attributes, body[0].text, use.optional))
        fields = [channel.field for channel in channels]
        if [f for f in fields if f in (REASONING, CONTENT, CALLS)] != [REASONING, CONTENT, CALLS]:
            reason = f"needs channels for {REASONING}, {CONTENT} and {CALLS}, in this order"
            raise DefinitionError("assistant", reason)
        if not len(fields) == len(set(fields)) == len({channel.tag for channel in channels}):
            raise DefinitionError("assistant", "two channels share a tag or a field")
        if channels[fields.index(CONTENT)].optional:
            raise DefinitionError("assistant", f"the channel for {CONTENT} can't be optional")
        return tuple(channels)

    def element(self, rule: str, holes: list[str]) -> tuple[Element, list[_Symbol]]:
        """The element that a rule declares, and the symbols of its body."""
        symbols = [symbol for symbol in self.symbols(rule) if symbol != _Symbol("END")]
        if symbols[:1] != [_Symbol("OPEN")] or _Symbol("SEP") not in symbols[2:]:
            raise DefinitionError(rule, 'must start with OPEN "tag", its attributes and SEP')
        tag, separator = symbols[1], symbols.index(_Symbol("SEP"))
        if not tag.literal or symbols[-1] != _Symbol("close", arguments=(tag,)):
            raise DefinitionError(rule, f'must end with close{{"{tag.text}"}}')
        attributes = []
        for use in symbols[2:separator]:
            if use.text != "attribute":
                raise DefinitionError(rule, f"has {use.text} where an attribute belongs")
            label, filling = use.arguments
            fixed, hole = (filling.text, None) if filling.literal else (None, filling.text.lower())
            attributes.append(Attribute(label.text, fixed, hole, use.optional))
        if [attribute.hole for attribute in attributes if attribute.hole] != holes:
            raise DefinitionError(rule, f"its attributes must have the holes {holes}, in order")
        return Element(tag.text, tuple(attributes)), symbols[separator + 1 : -1]

    def symbols(self, rule: str) -> list[_Symbol]:
        if rule not in self.rules:
            raise DefinitionError(rule, "no such rule is defined")
        return list(_flatten(self.rules[rule][1]))

    def terminal(self, name: str) -> str:
        symbols = list(_flatten(self.terminals[name])) if name in self.terminals else []
        if len(symbols) != 1 or not symbols[0].literal:
            raise DefinitionError(name, "must be defined as one string or regular expression")
        return symbols[0].text


def _flatten(tree: Any) -> Iterator[_Symbol]:
    kind = getattr(tree, "data", None)
    if kind is None:
        yield _Symbol(str(tree.name))
    elif kind == "literal":
        from lark.load_grammar import eval_escaping

        token = tree.children[0]
        text = token[1:-1] if token.type == "REGEXP" else eval_escaping(token[1:-1])  # type: ignore[no-untyped-call]
        yield _Symbol(text, literal=True)
    elif kind == "template_usage":
        name, *arguments = (symbol for child in tree.children for symbol in _flatten(child))
        yield name._replace(arguments=tuple(arguments))
    elif kind in ("expr", "maybe"):
        optional = kind == "maybe" or tree.children[1] in ("?", "*")
        yield from (symbol._replace(optional=optional) for symbol in _flatten(tree.children[0]))
    else:
        for child in tree.children:
            yield from _flatten(child)
