"""Reads the calls of a past message, and splits their arguments one level deep."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CALLS
from xtml_grammar.request import read_object

_value_at = json.JSONDecoder(strict=False).raw_decode
_OPENING = re.compile(r"[ \t\n\r]*\{[ \t\n\r]*(\})?")
_COLON = re.compile(r"[ \t\n\r]*:[ \t\n\r]*")
_NEXT = re.compile(r"[ \t\n\r]*(?:(\})|,[ \t\n\r]*)")


class PastCall(NamedTuple):
    id: str | None
    name: str
    arguments: str | dict[str, Any]
    place: str


class Argument(NamedTuple):
    key: str
    type: str
    text: str


def past_calls(message: Mapping[str, Any], place: str) -> list[PastCall]:
    entries = message.get(CALLS) or ()
    if not isinstance(entries, list | tuple):
        raise RequestError(f"{place}.{CALLS}", "must be a list")
    calls = []
    for position, entry in enumerate(entries):
        where = f"{place}.{CALLS}[{position}]"
        call = read_object(entry, where)
        function = read_object(call.get("function", call), f"{where}.function")
        name, arguments = function.get("name"), function.get("arguments")
        if not isinstance(name, str) or not name:
            raise RequestError(f"{where}.function.name", "must be a non-empty string")
        where += ".function.arguments"
        if not isinstance(arguments, str):
            arguments = {} if arguments is None else read_object(arguments, where)
        identity = None if call.get("id") is None else str(call["id"])
        calls.append(PastCall(identity, name, arguments, where))
    return calls


def split_arguments(call: PastCall) -> list[Argument] | None:
    """None for a string that is no JSON object."""
    if isinstance(call.arguments, str):
        try:
            return _split_text(call.arguments)
        except (ValueError, RecursionError):
            return None
    try:
        return [_argument(str(key), value, None) for key, value in call.arguments.items()]
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(call.place, f"is not JSON: {error}") from None


def _argument(key: str, value: Any, written: str | None) -> Argument:
    if isinstance(value, str):
        return Argument(key, "string", value)
    text = written or jsontext.spaced(value)
    return Argument(key, jsontext.TYPE_NAMES.get(type(value)) or _type_of(text), text)


def _type_of(text: str) -> str:
    return jsontext.TYPE_NAMES[type(json.loads(text))]


def _split_text(text: str) -> list[Argument] | None:
    """Values other than strings keep their bytes, repeated keys stay, and a tail is dropped."""
    arguments: list[Argument] = []
    if not text:
        return arguments
    step = _OPENING.match(text)
    while step and not step[1]:
        key, end = _value_at(text, step.end())
        colon = _COLON.match(text, end)
        if not isinstance(key, str) or not colon:
            return None
        value, end = _value_at(text, colon.end())
        arguments.append(_argument(key, value, text[colon.end() : end]))
        step = _NEXT.match(text, end)
    return arguments if step else None
