"""Constraints in words, as a schema's author wrote them.

The IR holds only the language of a `format` or a `pattern`. Equal languages are one node, so each
keyword in the schema's source is read again, and found by its node:

    {"type": "string", "format": "date"}                 a date
    {"type": "string", "pattern": "^a", "maxLength": 9}  text matching /^a/ of up to 9 characters
    {"type": "integer", "minimum": 1, "maximum": 14}     an integer from 1 to 14
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from xtml_grammar import ir, jsontext
from xtml_grammar.format.lexemes import FORMATS, format_language
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.schema.shapes import Rational
from xtml_grammar.study.notation import quoted

_MOST_LISTED = 8


def count(least: int, most: int | None, unit: str) -> str:
    """Such as "1 to 5 items"; nothing where any number will do."""
    if most is None:
        return f"{least} or more {unit}s" if least else ""
    units = unit if most == 1 else f"{unit}s"
    if least == most:
        return f"{most} {units}"
    return f"{least} to {most} {units}" if least else f"up to {most} {units}"


def some_of(items: Sequence[str], most: int) -> str:
    """Such as "a, b and 7 more"."""
    more = len(items) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")


def numeral(value: Rational) -> str:
    is_short_integer = value.denominator == 1 and len(str(value).rstrip("0")) > len(str(value)) - 16
    return str(value) if is_short_integer else repr(float(value))


def number_phrase(shape: ir.NumberShape) -> str:
    is_whole = shape.step is not None and shape.step.denominator == 1
    bounds = []
    if shape.low is not None:
        low = numeral(shape.low)
        bounds.append(f"above {low}" if shape.low_open else f"of at least {low}")
    if shape.high is not None:
        high = numeral(shape.high)
        bounds.append(f"below {high}" if shape.high_open else f"of at most {high}")
    if len(bounds) == 2 and not (shape.low_open or shape.high_open):
        bounds = [f"from {low} to {high}"]
    clauses = [f"{'an integer' if is_whole else 'a number'} {' and '.join(bounds)}".rstrip()]
    if shape.step not in (None, 1):
        clauses.append(f"a multiple of {numeral(shape.step or 1)}")
    clauses += (
        "no integer" if step == 1 else f"no multiple of {numeral(step)}" for step in shape.not_steps
    )
    return ", ".join(clauses)


def array_phrase(array: ir.JsonArray) -> str:
    """What a list of the items does not show."""
    counts = (count(*counted, "item") for counted in array.contains)
    clauses = ["no item twice" * array.unique, *(f"`contains` fits {n}" for n in counts if n)]
    return ", ".join(filter(None, clauses))


class Strings:
    """Describes the strings of one schema."""

    def __init__(self, source: bytes) -> None:
        self._source = source

    def phrase(self, text: ir.JsonString, noun: str) -> str | None:
        """`noun` is such as "text" or "a key". None if no keyword gave the language."""
        parts = text.language.items if isinstance(text.language, ir.Intersection) else None
        length = count(text.least, text.most, "character")
        clauses = []
        for part in parts or (text.language,):
            if (counted := self._counted.get((part, text.least, text.most))) is not None:
                clauses.append(counted)
                length = ""
            elif (name := self._formats.get(part)) and noun in ("text", "a string"):
                named = name if noun == "text" else f"{name} string"
                noun = f"{'an' if name[0] in 'aeio' else 'a'} {named}"
            elif (clause := self._clause(part)) is not None:
                clauses.append(clause)
            else:
                return None
        words = [noun, " and ".join(filter(None, clauses)), length and f"of {length}"]
        phrase = " ".join(filter(None, words))
        return {"text": "any text", "a key": "any key"}.get(phrase, phrase)

    def _clause(self, language: ir.Node) -> str | None:
        if language is ir.ANY_TEXT:
            return ""
        if language in self._patterns:
            return f"matching /{self._patterns[language]}/"
        if language in self._formats:
            return f"in the format {self._formats[language]}"
        if isinstance(language, ir.Complement) and (values := _constants(language.item)):
            return f"other than {some_of(list(map(quoted, values)), _MOST_LISTED)}"
        if values := _constants(language):
            return f"among {', '.join(map(quoted, values))}"
        if isinstance(language, ir.Repeat) and language.item is ir.ANY_CHAR:
            return f"of {count(language.least, language.most, 'character')}"
        if isinstance(language, ir.Complement):
            clause = self._clause(language.item)
            return f"not {clause}" if clause else None
        if isinstance(language, ir.Choice | ir.Intersection):
            clauses = [self._clause(item) or "" for item in language.items]
            word = " or " if isinstance(language, ir.Choice) else " and "
            return f"({word.join(clauses)})" if all(clauses) else None
        return None

    @cached_property
    def _objects(self) -> list[dict[str, Any]]:
        return list(_objects_in(jsontext.thaw(self._source or b"{}", "schema")))

    @cached_property
    def _formats(self) -> dict[ir.Node, str]:
        names = (found.get("format") for found in self._objects)
        return {format_language(n): n for n in names if isinstance(n, str) and n in FORMATS}

    @cached_property
    def _patterns(self) -> dict[ir.Node, str]:
        patterns: dict[ir.Node, str] = {}
        for found in self._objects:
            keys = found.get("patternProperties")
            for pattern in (found.get("pattern"), *(keys if isinstance(keys, dict) else ())):
                if isinstance(pattern, str):
                    with suppress(PatternError):
                        patterns.setdefault(search_language(pattern), pattern)
        return patterns

    @cached_property
    def _counted(self) -> dict[tuple[ir.Node, int, int | None], str]:
        """The compiler moves the count of a pattern such as ^[a-z]{1,255}$ into the length."""
        return {
            (ir.repeat(language.item), language.least, language.most): f"matching /{pattern}/"
            for language, pattern in self._patterns.items()
            if isinstance(language, ir.Repeat) and language is not ir.ANY_TEXT
        }


def _constants(language: ir.Node) -> list[str]:
    """The strings of a language, if it is only a list of them."""
    nodes = ir.options(language)
    values = [node.text if isinstance(node, ir.Literal) else "" for node in nodes]
    return values if all(isinstance(n, ir.Literal) or n is ir.EMPTY for n in nodes) else []


def _objects_in(root: Any) -> Iterator[dict[str, Any]]:
    values = [root]
    for value in values:
        if isinstance(value, dict):
            yield value
            values += value.values()
        elif isinstance(value, list):
            values += value
