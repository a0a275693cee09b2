"""JSON in and out, in the few spellings that the format uses."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import msgspec

from xtml_grammar.errors import RequestError, XtmlError
from xtml_grammar.limits import MAX_LINE_BYTES

TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
    dict: "object",
    list: "array",
}

_compact_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode
quote = json.encoder.encode_basestring
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f]..))", re.IGNORECASE)


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")


class _RepeatedKey(Exception):
    pass


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members


_decode = json.JSONDecoder(parse_constant=refuse_constant).decode
_decode_distinct = json.JSONDecoder(
    parse_constant=refuse_constant, object_pairs_hook=_distinct
).decode


def loads(text: str) -> tuple[Any, str | None]:
    """Strict JSON, and a key that one of its objects repeats. Raises ValueError."""
    try:
        try:
            return _decode_distinct(text), None
        except _RepeatedKey as repeated:
            return _decode(text), repeated.args[0]
    except RecursionError:
        raise ValueError("nested too deeply") from None


def lone_surrogate(text: str) -> int | None:
    """Where JSON text escapes half a character, such as `\\ud83d` without its other half."""
    if "\\ud" not in text and "\\uD" not in text:
        return None
    return next((found.start() for found in _ESCAPE.finditer(text) if found["lone"]), None)


def parse(data: str | bytes) -> Any:
    """JSON as clients write it. Raises ValueError.

    Python writes NaN, and JavaScript escapes half an emoji where it has cut a string. Neither is
    JSON, yet neither should spoil a request. Half a character becomes U+FFFD.
    """
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeEncodeError):
            return _mended(json.loads(data))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def mend(text: str) -> str:
    """Text that UTF-8 can hold: each lone surrogate becomes U+FFFD, as in a tokenizer."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mended(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, dict):
        return {_mended(key): _mended(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(item) for item in value]
    return mend(value) if isinstance(value, str) else value


def is_absent(value: Any) -> bool:
    """Null, the NaN that fills a gap in a table, or an SDK's mark for an omitted field."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("Omit", "NotGiven")


def plain(value: Any) -> Any:
    """A pydantic object as a dict of the fields that were set; other mappings and arrays too."""
    if type(value) in TYPE_NAMES or isinstance(value, type):
        return value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if is_absent(value) else value


def _convert(value: Any) -> Any:
    converted = plain(value)
    if converted is value:
        raise TypeError(f"{type(value).__name__} is not JSON")
    return converted


encode = msgspec.json.Encoder(enc_hook=_convert).encode
spaced = json.JSONEncoder(ensure_ascii=False, default=_convert).encode


def freeze(value: Any, field: str) -> bytes:
    """Request data as bytes: a cache key, and a copy that the caller can't change later."""
    try:
        try:
            return encode(value)
        except UnicodeEncodeError:
            return encode(_mended(value))
    except RecursionError:
        raise RequestError(field, "is nested too deeply") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise RequestError(field, f"is not JSON: {error}") from None


def thaw(data: bytes, field: str) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        raise RequestError(field, "is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise RequestError(field, f"is not JSON: {error}") from None


def read_line(line: str | bytes, decode: Callable[[str | bytes], Any] = parse) -> Any:
    """One line of a JSON Lines file."""
    if len(line) > MAX_LINE_BYTES:
        raise XtmlError("line", f"is over the limit of {MAX_LINE_BYTES:,} bytes")
    try:
        return decode(line)
    except (ValueError, RecursionError) as error:
        raise XtmlError("line", f"is no JSON object in UTF-8: {error}") from None


def sorted_text(data: bytes, field: str) -> str:
    """Compact, with keys sorted at every depth, as a prompt shows tools and schemas."""
    try:
        return _compact_sorted(thaw(data, field))
    except RecursionError:
        raise RequestError(field, "is nested too deeply") from None


def pointer_to(parent: str, key: str | int) -> str:
    if type(key) is str and ("~" in key or "/" in key):
        key = key.replace("~", "~0").replace("/", "~1")
    return f"{parent}/{key}"
