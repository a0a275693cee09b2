"""Reads what stands between a tag's two markers, forgiving padding and a missing separator."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Element, Format

# A tag without attributes is never longer, so more text than this can't be waiting for a separator.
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
        messages = (format.option, format.system, format.user, format.assistant, format.result)
        elements = (*messages, *format.channels, format.call, format.argument, format.unsplit)
        names = sorted({element.tag for element in elements}, key=lambda n: (-len(n), n))
        self._elements = elements
        self.names = tuple(names)
        self.with_attributes = tuple({e.tag: None for e in elements if e.attributes})
        lead, quote = re.escape(format.lead.strip()), re.escape(format.quote)
        equals = r"\s*+".join(map(re.escape, format.equals))
        self._attribute = re.compile(rf"\s*+{lead}([\w-]++)\s*+{equals}(.*?){quote}", re.DOTALL)
        self._name = re.compile(rf"\s*+({'|'.join(map(re.escape, names))})")
        self._read_short = lru_cache(4096)(self._read)
        self._index = re.compile(format.index_pattern)

    def read(self, text: str) -> Tag:
        return self._read_short(text) if len(text) < 400 else self._read(text)

    def _read(self, text: str) -> Tag:
        format = self._format
        found = self._name.match(text)
        if not found:
            return Tag(None, {}, False, False, text)
        name = tidy = found[1]
        attributes: dict[str, str] = {}
        end, is_garbled = found.end(), False
        while name in self.with_attributes and (found := self._attribute.match(text, end)):
            label, written = found.groups()
            value = format.unescape(written)
            is_garbled |= label in attributes or format.escape(value) != written
            attributes.setdefault(label, value)
            tidy += f"{format.lead}{label}{format.equals}{written}{format.quote}"
            end = found.end()
        rest = text[end:] if text[end:].strip() else ""
        fits = tuple(e for e in self._elements if e.tag == name and self._fits(e, attributes))
        return Tag(name, attributes, tidy + rest != text, is_garbled, rest, fits)

    def _fits(self, element: Element, values: dict[str, str]) -> bool:
        present = [a for a in element.attributes if a.name in values or not a.optional]
        return list(values) == [a.name for a in present] and all(
            a.value in (None, values[a.name])
            and (values[a.name] or a.hole == "key")
            and (a.hole != "index" or self._index.fullmatch(values[a.name]))
            for a in present
        )


tag_reader = bounded(16)(TagReader)
