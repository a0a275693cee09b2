"""Reads the rules of a definition that declare tags: `attribute`, `close` and each element."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import combinations, product
from typing import NamedTuple

from xtml_grammar.format.definition import Attribute, Element, Markers
from xtml_grammar.format.lark_rules import (
    Expression,
    LarkName,
    LarkRepeat,
    LarkRules,
    LarkString,
    items_of,
    series,
    spell,
)

_TAG = re.compile(r"\w[\w.:-]{0,39}")
_LABEL = re.compile(r"[\w-]+")
_PUNCTUATION = re.compile(r"[^\w-].{0,7}", re.DOTALL)
_LONGEST_AFFIX = 8
_OPEN, _CLOSE, _SEP, _END = (LarkName(marker.upper()) for marker in Markers._fields)
_HOLES = {
    "OPTION": "option",
    "NAME": "name",
    "TOOL": "tool",
    "INDEX": "index",
    "TYPE": "type",
    "key": "key",
}


class TagShape(NamedTuple):
    lead: str
    equals: str
    quote: str
    end_prefix: str
    end_suffix: str


def read_tag_shape(notation: LarkRules, markers: Markers) -> TagShape:
    attribute, close = items_of(notation["attribute"]), items_of(notation["close"])
    match attribute, notation.parameters["attribute"]:
        case (
            LarkString(lead),
            LarkName(a),
            LarkString(equals),
            LarkName(b),
            LarkString(quote),
        ), names if (names == (a, b)) and all(map(_PUNCTUATION.fullmatch, (lead, equals, quote))):
            pass
        case _:
            form = '`attribute{label, filling}: " " label "=\\"" filling "\\""`'
            strings = "three strings of up to 8 characters that each begin with punctuation"
            notation.refuse("attribute", f"must have the form {form}, with any {strings}")
    tag = LarkName("".join(notation.parameters["close"]))
    middle = close[1:-1]
    position = middle.index(tag) if tag in middle else 0
    prefix, suffix = (_affix(part) for part in (middle[:position], middle[position + 1 :]))
    is_framed = close[:1] + close[-1:] == (_CLOSE, _SEP) and tag in middle
    if not is_framed or prefix is None or suffix is None:
        strings = f"a string of up to {_LONGEST_AFFIX} characters before or after `tag`"
        notation.refuse("close", f"must be `close{{tag}}: CLOSE tag SEP`, perhaps with {strings}")
    for rule, texts in (("attribute", (lead, equals, quote)), ("close", (prefix, suffix))):
        if any(markers.open[0] in text for text in texts):
            notation.refuse(rule, f"its strings may hold any character but {markers.open[0]}")
    return TagShape(lead, equals, quote, prefix, suffix)


def _affix(items: tuple[Expression, ...]) -> str | None:
    strings = [item.text for item in items if isinstance(item, LarkString)]
    text = "".join(strings)
    return text if len(strings) == len(items) and len(text) <= _LONGEST_AFFIX else None


def read_element(
    notation: LarkRules, rule: str, holes: tuple[str, ...], is_message: bool = False
) -> tuple[Element, Expression]:
    """The element that a rule declares, and what stands inside it.

    `holes` lists the sets of holes that are allowed, such as "TOOL INDEX" or "NAME?".
    """
    items = items_of(notation[rule])
    ending = (_END,) if is_message else ()
    match items:
        case (LarkName("OPEN", ()), LarkString(tag), *rest) if _SEP in rest:
            closing = (LarkName("close", (LarkString(tag),)), *ending)
        case _:
            form = 'OPEN "tag", its attributes, SEP, what it holds, and close{"tag"}'
            notation.refuse(rule, f"must be {form}{' END' * is_message}")
    if not _TAG.fullmatch(tag):
        notation.refuse(rule, "a tag's name has 1 to 40 letters, digits and characters of _.:-")
    if items[-len(closing) :] != closing:
        notation.refuse(rule, f"must end with {spell(series(closing))}")
    separator = items.index(_SEP)
    attributes = tuple(_attribute(notation, rule, use) for use in items[2:separator])
    if len({attribute.name for attribute in attributes}) < len(attributes):
        notation.refuse(rule, "each attribute needs a label of its own")
    written = {hole: name for name, hole in _HOLES.items()}
    found = " ".join(written[a.hole] + "?" * a.optional for a in attributes if a.hole)
    if found not in holes:
        allowed = " or ".join(f"`{names}`" if names else "nothing" for names in holes)
        notation.refuse(rule, f"besides fixed strings, its attributes must hold {allowed}")
    return Element(tag, attributes), series(items[separator + 1 : -len(closing)])


def _attribute(notation: LarkRules, rule: str, use: Expression) -> Attribute:
    is_optional = isinstance(use, LarkRepeat) and (use.least, use.most) == (0, 1)
    match use.item if isinstance(use, LarkRepeat) and is_optional else use:
        case LarkName("attribute", (LarkString(label), filling)) if _LABEL.fullmatch(label):
            if isinstance(filling, LarkString) and filling.text and not is_optional:
                return Attribute(label, filling.text, None, False)
            if isinstance(filling, LarkName) and filling.name in _HOLES:
                notation[filling.name]
                return Attribute(label, None, _HOLES[filling.name], is_optional)
    forms = f'attribute{{"label", "value"}}, or the same with one of {", ".join(_HOLES)} as value'
    reason = f"has {spell(use)} where an attribute belongs. Allowed is {forms}"
    notation.refuse(rule, f"{reason}; a label is one word, and only a NAME can be optional")


def refuse_lookalikes(
    notation: LarkRules, messages: Mapping[str, Element], inner: Mapping[str, Element]
) -> None:
    """A tag's name tells the elements of a turn apart, and its attributes tell messages apart."""
    owners = {element.tag: rule for rule, element in messages.items()}
    for rule, element in inner.items():
        if owners.setdefault(element.tag, rule) != rule:
            notation.refuse(rule, f"needs a tag of its own; `{owners[element.tag]}` has this one")
    for (first, one), (second, other) in combinations(messages.items(), 2):
        pairs = product(_attribute_lists(one), _attribute_lists(other))
        if one.tag == other.tag and any(_can_coincide(*pair) for pair in pairs):
            reason = f"its start tag can look like that of `{first}`"
            notation.refuse(second, f"{reason}; give one of them another tag or fixed attribute")


def _attribute_lists(element: Element) -> tuple[tuple[Attribute, ...], ...]:
    return element.attributes, tuple(a for a in element.attributes if not a.optional)


def _can_coincide(one: tuple[Attribute, ...], other: tuple[Attribute, ...]) -> bool:
    return len(one) == len(other) and all(
        a.name == b.name and (a.value == b.value or a.hole or b.hole)
        for a, b in zip(one, other, strict=True)
    )
