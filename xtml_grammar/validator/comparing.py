"""JSON Schema's view of JSON values: their types, their equality, and bounds on them.

Numbers are read as a client's JSON parser reads them: integers exactly, and all others as doubles.
So `1e400` is infinite: it is above every maximum, and what else is asked of it can't be checked.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from xtml_grammar.jsontext import quote
from xtml_grammar.schema.shapes import rational

_INFINITE = "\0"  # quoted strings escape this character, so it marks a number alone


def is_integer(number: int | float) -> bool:
    return isinstance(number, int) or number.is_integer() or math.isinf(number)


def canonical(value: Any) -> str:
    """Text that is equal for equal values, such as 1 and 1.0, but not for 1 and true.

    Python's hash of text is salted, so no choice of values makes a set of these slow.
    """
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, float):
        if math.isinf(value):
            return f"{_INFINITE}{value}"
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, list):
        return f"[{','.join(map(canonical, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{quote(key)}:{canonical(value[key])}' for key in sorted(value))}}}"
    return str(value)


def are_distinct(texts: list[str]) -> bool | None:
    """Whether canonical texts all differ. None if only infinite numbers could make two equal."""
    if len(set(texts)) == len(texts):
        return True
    finite = [text for text in texts if _INFINITE not in text]
    return None if len(set(finite)) == len(finite) else False


def _is_multiple(number: int | float, step: int | float) -> bool | None:
    if isinstance(number, float) and math.isinf(number):
        return None
    return rational(number) % rational(step) == 0


def _at_least(value: Any, count: int) -> bool:
    return len(value) >= count


def _at_most(value: Any, count: int) -> bool:
    return len(value) <= count


# For each type, the keywords that compare a value with a number. None means "can't tell".
BOUNDS: dict[str, dict[str, Callable[[Any, Any], bool | None]]] = {
    "number": {
        "minimum": operator.ge,
        "maximum": operator.le,
        "exclusiveMinimum": operator.gt,
        "exclusiveMaximum": operator.lt,
        "multipleOf": _is_multiple,
    },
    "string": {"minLength": _at_least, "maxLength": _at_most},
    "array": {"minItems": _at_least, "maxItems": _at_most},
    "object": {"minProperties": _at_least, "maxProperties": _at_most},
    "boolean": {},
    "null": {},
}
