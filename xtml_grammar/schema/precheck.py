"""Refuses a schema that is past the limits, mostly without parsing it.

Counting bytes gives upper bounds: a schema has no more subschemas than opening braces, and nests
no deeper than its braces do. Only where such a bound is over a limit is the schema really read.
"""

from __future__ import annotations

import importlib

from xtml_grammar import limits
from xtml_grammar.schema.dialect import upgrade

_ALL_BUT_QUOTES_AND_BRACES = bytes(byte for byte in range(256) if byte not in b'"{}')
# Each link in a chain of schemas that apply to one value is a keyword that holds one of these.
_LINKS = (b'"$ref"', b'Of"', b'"not"', b'"if"', b'"then"', b'"else"', b'"depend', b'"nullable"')


def check_limits(data: bytes, field: str) -> None:
    """Raise the RequestError that `upgrade` would raise for this compact JSON text, if any."""
    if not _is_surely_within_limits(data):
        upgrade(data, field)


def _is_surely_within_limits(data: bytes) -> bool:
    objects = data.count(b"{")
    # `nullable` can turn one schema into three.
    if len(data) > limits.MAX_SCHEMA_BYTES or 3 * objects > limits.MAX_SUBSCHEMAS:
        return False
    if references := data.count(b'"$ref"'):
        # Imported now, so that compiling in the middle of a turn doesn't wait for it.
        importlib.import_module("xtml_grammar.schema.references")
        is_local = references == data.count(b'"$ref":"#')
        if not is_local or sum(map(data.count, _LINKS)) >= limits.MAX_SCHEMA_DEPTH:
            return False
    if b'"$dynamic' in data or b'"$recursive' in data:
        return False
    return objects <= limits.MAX_SCHEMA_DEPTH or _is_shallow(data)


def _is_shallow(data: bytes) -> bool:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    marks = unescaped.translate(None, _ALL_BUT_QUOTES_AND_BRACES).replace(b'""', b"")
    braces = b"".join(marks.split(b'"')[::2])  # the odd pieces lie inside strings
    for _ in range(limits.MAX_SCHEMA_DEPTH):
        braces = braces.replace(b"{}", b"")  # one level of nesting
        if not braces:
            return True
    return False
