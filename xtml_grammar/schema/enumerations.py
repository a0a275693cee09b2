"""The shapes of the values that `enum` and `const` list."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from xtml_grammar import limits
from xtml_grammar.schema.claims import ClaimReader
from xtml_grammar.schema.document import Schema
from xtml_grammar.schema.shapes import Constant, Number, Rational, Shape, Shapes, String, as_read

# From this length on, consecutive integers become one range.
_LONG_RUN = 64
_STRINGS = frozenset({str})


def enumerations(schema: Schema) -> Iterator[tuple[str, list[Any]]]:
    if "const" in schema.keywords:
        yield "const", [schema.keywords["const"]]
    if "enum" in schema.keywords:
        yield "enum", schema.keywords["enum"]


def numbers_among(values: list[Any]) -> list[Rational]:
    return list(dict.fromkeys(as_read(value) for value in values if type(value) in (int, float)))


def listed_shapes(reader: ClaimReader, keyword: str, values: list[Any]) -> Shapes:
    """Past a limit, the values of one type give way to a shape that covers them all."""
    if _STRINGS.issuperset(map(type, values)):
        return tuple(_strings(reader, keyword, values))
    shapes = [*_strings(reader, keyword, values), *_numbers(reader, keyword, values)]
    for value in values:
        if isinstance(value, bool | None):
            shapes.append(Constant(value))
        elif isinstance(value, dict | list):
            shapes += reader.shapes(reader.normalizer.constant(value, reader.schema.pointer))
    return tuple(dict.fromkeys(shapes))


def _strings(reader: ClaimReader, keyword: str, values: list[Any]) -> list[Shape]:
    strings = tuple({value: None for value in values if type(value) is str})
    if not strings:
        return []
    if len(strings) > limits.MAX_ENUM_STRINGS:
        reader.relax(keyword, f"has over {limits.MAX_ENUM_STRINGS:,} strings", "too_many_values")
    elif max(map(len, strings)) > limits.MAX_CONSTANT_LENGTH:
        reader.relax(
            keyword,
            f"has a string of over {limits.MAX_CONSTANT_LENGTH:,} characters",
            "too_many_values",
        )
    else:
        return [String(values=strings)]
    return [String()]


def _numbers(reader: ClaimReader, keyword: str, values: list[Any]) -> list[Shape]:
    numbers = numbers_among(values)
    shapes: list[Shape] = []
    if len(numbers) >= _LONG_RUN:
        integers = sorted(number for number in numbers if number.denominator == 1)
        numbers = [number for number in numbers if number.denominator != 1]
        # Within a run, each integer exceeds its position by the same amount.
        for _, pairs in groupby(enumerate(integers), lambda pair: pair[1] - pair[0]):
            run = [integer for _, integer in pairs]
            if len(run) >= _LONG_RUN:
                shapes.append(Number(low=run[0], high=run[-1], step=1))
            else:
                numbers += run
    if len(numbers) <= limits.MAX_ENUM_NUMBERS:
        return [*shapes, *(Number(low=number, high=number) for number in numbers)]
    reader.relax(
        keyword,
        f"has over {limits.MAX_ENUM_NUMBERS:,} numbers, so only its range holds",
        "too_many_values",
    )
    step = 1 if all(number.denominator == 1 for number in numbers) else None
    return [*shapes, Number(low=min(numbers), high=max(numbers), step=step)]
