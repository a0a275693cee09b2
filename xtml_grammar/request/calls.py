"""Reads the calls of a past message, and splits their arguments one level deep."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS
from xtml_grammar.jsontext import TYPE_NAMES
from xtml_grammar.request.fields import (
    MAX_JSON_DEPTH,
    is_too_deep,
    read_name,
    read_object,
    read_objects,
    read_text,
    too_deep,
)
from xtml_grammar.request.model import INPUT, LEGACY_CALL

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


def past_calls(message: Mapping[str, Any], place: str, in_reply: bool = False) -> list[PastCall]:
    """The calls of a Chat message: function calls, custom calls, or one legacy `function_call`.

    A request may not hold a call with a faulty name or arguments. `in_reply`, that is the model's
    fault and no error: the name is then empty, and the arguments are JSON text.
    """
    entries, legacy = message.get(CALLS), message.get(LEGACY_CALL)
    calls = []
    if entries is not None:
        calls = [read_call(*entry, in_reply) for entry in read_objects(entries, f"{place}.{CALLS}")]
    if legacy and not calls:
        where = f"{place}.{LEGACY_CALL}"
        calls.append(read_call(read_object(legacy, where), where, in_reply))
    return calls


def read_call(call: Mapping[str, Any], place: str, in_reply: bool = False) -> PastCall:
    identity = call.get("id")
    if identity is not None and type(identity) is not str:
        identity = brief(identity) if isinstance(identity, dict | list) else str(identity)
    if call.get("custom") is not None:
        place = f"{place}.custom"
        custom = read_object(call["custom"], place)
        text = read_text(custom.get(INPUT), f"{place}.{INPUT}")
        tool = read_name(custom.get("name"), f"{place}.name")
        return PastCall(identity, tool, {INPUT: text}, f"{place}.{INPUT}")
    if (function := call.get("function")) is not None:
        place = f"{place}.function"
        call = function if type(function) is dict else read_object(function, place)
    elif "args" in call:
        raise RequestError(f"{place}.args", "a call's arguments belong in `function.arguments`")
    name, arguments, where = call.get("name"), call.get("arguments"), f"{place}.arguments"
    if name and type(name) is str and type(arguments) is str:
        return PastCall(identity, name, arguments, where)
    if in_reply and function is not None:
        if not isinstance(arguments, str | Mapping | None):
            arguments = _spaced(arguments, where)
        name = name if isinstance(name, str) else ""
    else:
        name = read_name(name, f"{place}.name")
    return PastCall(identity, name, read_arguments(arguments, where), where)


def chat_call(identity: Any, name: Any, arguments: Any) -> dict[str, Any]:
    return {"id": identity, "type": "function", "function": {"name": name, "arguments": arguments}}


def read_arguments(arguments: Any, place: str) -> str | dict[str, Any]:
    if isinstance(arguments, str):
        return arguments
    return {} if arguments is None else read_object(arguments, place)


def arguments_text(call: PastCall) -> str:
    arguments = call.arguments
    return arguments if isinstance(arguments, str) else _spaced(arguments, call.place)


def _spaced(value: Any, place: str) -> str:
    try:
        return jsontext.spaced(value)
    except RecursionError:
        raise too_deep(place) from None
    except (TypeError, ValueError) as error:
        raise RequestError(place, f"is not JSON: {error}") from None


def arguments_object(call: PastCall) -> dict[str, Any]:
    return read_object(call.arguments or {}, call.place)


def custom_input(call: PastCall) -> str:
    """The one argument of a custom tool. A call without it keeps what the model wrote."""
    written = arguments_object(call).get(INPUT)
    return written if isinstance(written, str) else arguments_text(call)


def split_arguments(call: PastCall) -> list[Argument] | None:
    """None for a string that is no JSON object, or is nested too deeply."""
    if isinstance(call.arguments, str):
        try:
            return _split_text(call.arguments, call.place)
        except (ValueError, RecursionError):
            return None
    return [_argument(str(key), value, None, call.place) for key, value in call.arguments.items()]


def _argument(key: str, value: Any, written: str | None, place: str) -> Argument:
    if isinstance(value, str):
        return Argument(key, "string", value)
    text = written or _spaced(value, place)
    if len(text) > MAX_JSON_DEPTH and is_too_deep(text.encode(errors="replace")):
        raise too_deep(place)
    return Argument(key, TYPE_NAMES.get(type(value)) or TYPE_NAMES[type(json.loads(text))], text)


def _split_text(text: str, place: str) -> list[Argument] | None:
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
        arguments.append(_argument(key, value, text[colon.end() : end], place))
        step = _NEXT.match(text, end)
    return arguments if step else None
