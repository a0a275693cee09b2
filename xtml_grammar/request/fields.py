"""Reads single values of a request, in the Python types that SDKs and data sets use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief

# A request's top-level fields, without those that are null or omitted.
type Fields = Mapping[str, Any]

# Each Python gives up on nested data at another depth. Up to this one, all write the same prompt.
MAX_JSON_DEPTH = 400
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# Turns each bracket into the signed byte by which it changes the depth, and drops all else.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def read_flag(value: Any, field: str, default: bool) -> bool:
    if value is None:
        return default
    if type(value) is not bool:
        raise RequestError(field, f"must be true or false, not {brief(value)}")
    return value


def read_name(value: Any, field: str) -> str:
    if not isinstance(value, str) or not value:
        raise RequestError(field, f"must be a non-empty string, not {brief(value)}")
    return value


def read_text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise RequestError(field, f"must be a string, not {brief(value)}")
    return value


def read_object(value: Any, field: str) -> dict[str, Any]:
    """A dict, another mapping, a pydantic object, or an object as JSON text."""
    if type(value) is dict:
        return value
    value = read_value(value, field)
    if not isinstance(value, dict):
        raise RequestError(field, f"must be an object, not {brief(value)}")
    return value


def read_list(value: Any, field: str) -> Sequence[Any]:
    """A list, a tuple, an array, or a list as JSON text. Null and blank text are empty."""
    if type(value) is list or value is None:
        return value or ()
    value = read_value(value, field)
    if not isinstance(value, list | tuple | None):
        raise RequestError(field, f"must be a list, not {brief(value)}")
    return value or ()


def read_objects(value: Any, field: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each object of a list, with its place."""
    for position, entry in enumerate(read_list(value, field)):
        place = f"{field}[{position}]"
        yield entry if type(entry) is dict else read_object(entry, place), place


def is_too_deep(data: bytes) -> bool:
    """Brackets in strings don't count. Taking strings out is slow, so all are counted first."""
    return _depth(data) > MAX_JSON_DEPTH and _depth(_STRINGS.sub(b"", data)) > MAX_JSON_DEPTH


def _depth(data: bytes) -> int:
    steps = memoryview(data.translate(_DEPTH_STEPS, _NO_BRACKETS)).cast("b")
    return max(accumulate(steps), default=0)


def too_deep(field: str) -> RequestError:
    return RequestError(field, f"is nested too deeply; the limit is {MAX_JSON_DEPTH} levels")


def prompt_json(data: bytes, field: str) -> str:
    """Tools or a schema as a prompt shows them."""
    if is_too_deep(data):
        raise too_deep(field)
    return jsontext.sorted_text(data, field)


def read_value(value: Any, field: str) -> Any:
    """JSON text as the object or list that it spells, and any other value in plain types.

    Data sets store objects as text, or else Arrow would give those of all rows the same keys.
    """
    if isinstance(value, msgspec.Raw):
        value = _parsed(bytes(value), field)
    if not isinstance(value, str):
        return jsontext.plain(value)
    start = value.lstrip()[:5]
    if start in ("", "null"):
        return None
    return _parsed(value, field) if start[0] in "[{" else value


def _parsed(text: str | bytes, field: str) -> Any:
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise RequestError(field, f"is text, but not JSON: {error}") from None
