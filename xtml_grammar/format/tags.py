"""Reads what stands between a tag's two markers, forgiving padding and a missing separator."""

from __future__ import annotations

import re
from typing import NamedTuple

from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Attribute, Element, Format

# No tag without attributes is longer. Past this length, a missing separator is no longer awaited.
LONGEST_PLAIN_TAG = 64


class Tag(NamedTuple):
    # None if the text starts with no tag of the format.
    name: str | None
    attributes: dict[str, str]
    is_padded: bool
    # Whether an attribute is repeated or badly escaped.
    is_garbled: bool
    # What follows the attributes, unless it is blank.
    rest: str
    # The elements whose start tag this is, attributes and all.
    fits: tuple[Element, ...] = ()


class TagReader:
    def __init__(self, format: Format) -> None:
        self._format = format
        elements = (
            *format.messages,
            *format.channels,
            format.call,
            format.argument,
            format.unsplit,
        )
        names = sorted({element.tag for element in elements}, key=lambda n: (-len(n), n))
        self._elements = elements
        self.names = tuple(names)
        self.with_attributes = tuple({e.tag: None for e in elements if e.attributes})
        self._end_names = {format.end_name(element): element.tag for element in elements}
        lead, quote = re.escape(format.lead.strip()), re.escape(format.quote)
        equals = r"\s*+".join(map(re.escape, "".join(format.equals.split())))
        # Space that the format itself writes before a value is no part of the value.
        equals += re.escape(format.equals[len(format.equals.rstrip()) :]) if equals else r"\s"
        self._attribute = re.compile(rf"\s*+{lead}\s*+([\w-]++)\s*{equals}(.*?){quote}", re.DOTALL)
        self._name = re.compile(rf"\s*+({'|'.join(map(re.escape, names))})")
        self._read_short = bounded(4096)(self._read)

    def read(self, text: str) -> Tag:
        """Read a start tag."""
        return self._read_short(text) if len(text) < 400 else self._read(text)

    def read_end(self, text: str) -> Tag:
        """Read an end tag. One without the format's prefix or suffix is garbled."""
        prefix, suffix = self._format.end_prefix, self._format.end_suffix
        if not prefix and not suffix:
            return self.read(text)
        if text in self._end_names:
            return Tag(self._end_names[text], {}, False, False, "")
        bare = text.lstrip()
        for end_name in sorted(self._end_names, key=len, reverse=True):
            if bare.startswith(end_name.strip()):
                rest = bare[len(end_name.strip()) :]
                rest = rest if rest.strip() else ""
                return Tag(self._end_names[end_name], {}, end_name + rest != text, False, rest)
        tag = self.read(bare.removeprefix(prefix.strip()))
        return tag._replace(is_garbled=True) if tag.name else Tag(None, {}, False, False, text)

    def begins_name(self, text: str) -> bool:
        """Whether more text could make this the name in a start tag or an end tag."""
        bare = text.lstrip()
        return any(name.lstrip().startswith(bare) for name in (*self.names, *self._end_names))

    def _read(self, text: str) -> Tag:
        found = self._name.match(text)
        if not found:
            return Tag(None, {}, False, False, text)
        tag = self._read_loosely(text, found[1], found.end())
        if tag.fits and not (tag.is_padded or tag.is_garbled or tag.rest):
            return tag
        exact = (self._read_exactly(text, e) for e in self._elements if e.tag == tag.name)
        return next(filter(None, exact), tag)

    def _read_loosely(self, text: str, name: str, end: int) -> Tag:
        format = self._format
        tidy = [name]
        attributes: dict[str, str] = {}
        is_garbled = False
        while name in self.with_attributes and (found := self._attribute.match(text, end)):
            label, written = found.groups()
            value = format.unescape(written)
            is_garbled |= label in attributes or format.escape(value) != written
            attributes.setdefault(label, value)
            tidy.append(f"{format.lead}{label}{format.equals}{written}{format.quote}")
            end = found.end()
        rest = text[end:] if text[end:].strip() else ""
        fits = tuple(e for e in self._elements if e.tag == name and self._fits(e, attributes))
        return Tag(name, attributes, "".join(tidy) + rest != text, is_garbled, rest, fits)

    def _read_exactly(self, text: str, element: Element) -> Tag | None:
        """Read a tag whose value holds the format's quote, as `key='it's'` does.

        That is well formed where the quote has no escape. A tag has one free value at most, so
        the text around that value says where it ends.
        """
        format = self._format
        parts = [re.escape(element.tag)]
        for attribute in element.attributes:
            opening = re.escape(format.lead + attribute.name + format.equals)
            part = f"{opening}({self._value_pattern(attribute)}){re.escape(format.quote)}"
            parts.append(f"(?:{part})?" if attribute.optional else part)
        found = re.fullmatch("".join(parts), text, re.DOTALL)
        pairs = zip(element.attributes, found.groups(), strict=True) if found else ()
        written = {attribute.name: value for attribute, value in pairs if value is not None}
        values = {name: format.unescape(value) for name, value in written.items()}
        is_escaped = all(format.escape(values[name]) == written[name] for name in written)
        if not (found and is_escaped and self._fits(element, values)):
            return None
        return Tag(element.tag, values, False, False, "", (element,))

    def _value_pattern(self, attribute: Attribute) -> str:
        if attribute.value:
            return re.escape(attribute.value)
        return {"index": "[0-9]+", "type": r"[\w.:-]+"}.get(attribute.hole or "", ".*")

    def _fits(self, element: Element, values: dict[str, str]) -> bool:
        present = [a for a in element.attributes if a.name in values or not a.optional]
        return list(values) == [a.name for a in present] and all(
            a.value in (None, values[a.name])
            and (values[a.name] or a.hole == "key")
            and (a.hole != "index" or self._format.index.admits(values[a.name]))
            for a in present
        )


tag_reader = bounded(16)(TagReader)
