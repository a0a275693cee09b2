"""Dotted paths into a record, such as `response.choices.0`. They also lead into JSON text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

from xtml_grammar import jsontext

_JSON_ENDS = {"{": "}", "[": "]", '"': '"'}


def decoded(value: Any) -> Any:
    """The object or array that JSON text spells, as tables store them, or else `value` itself."""
    if isinstance(value, str) and (end := _JSON_ENDS.get(value.lstrip()[:1])):
        with suppress(ValueError):
            # An export may have encoded text that was JSON already.
            inner = decoded(jsontext.parse(value)) if value.rstrip().endswith(end) else value
            return value if isinstance(inner, str) else inner
    return value


def prefixes(path: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return list(accumulate(path.split("."), "{}.{}".format))


def lookup(holder: Any, path: str) -> Any:
    """The value at a path, or None. A field's own name may have dots, as in a flattened table."""
    holder = decoded(holder)
    if isinstance(holder, list):
        step, _, rest = path.partition(".")
        if step.removeprefix("-").isdecimal() and -len(holder) <= int(step) < len(holder):
            return lookup(holder[int(step)], rest) if rest else holder[int(step)]
    elif isinstance(holder, (dict, Mapping)):
        if path in holder or "." not in path:
            return holder.get(path)
        for name in prefixes(path):
            if name in holder:
                return lookup(holder[name], path[len(name) + 1 :])
    return None


def field_paths(holder: Mapping[str, Any], levels: int = 3) -> Iterator[str]:
    """The paths of a record's fields, down to a request, a reply or a plain value."""
    for name, value in holder.items():
        is_wrapper = isinstance(value, Mapping) and 0 < len(value) < 12 and levels > 1
        if is_wrapper and value.keys().isdisjoint(("messages", "choices", "role")):
            yield from (f"{name}.{path}" for path in field_paths(value, levels - 1))
        else:
            yield str(name)
