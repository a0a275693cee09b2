"""Requests that once crashed, stalled or misled a matcher, with the turn that a model attempts."""

import json
from typing import NamedTuple

from tests.servers.chat import USER
from tests.servers.clients import Reply
from tests.servers.turns import element, turn

_TYPES = {str: "string", int: "number", list: "array", dict: "object"}
_INTEGER = {"type": "integer"}


class Case(NamedTuple):
    requests: list
    script: str | int = 0
    expected: Reply | None = None
    token_limit: int = 200
    may_be_refused: bool = False
    # Whether jsonschema can judge its finished calls.
    is_exact: bool = True
    # What the script holds, and the reply must not.
    barred: str | None = None


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def _tool(parameters):
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    return {"tools": [tool], "tool_choice": "required"}


def _answer(schema, **fields):
    spec = {"name": "answer", "schema": schema} | fields
    return {"response_format": {"type": "json_schema", "json_schema": spec}}


def _call(**arguments):
    body = "".join(
        element(
            "argument",
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":")),
            f' key="{key}" type="{_TYPES[type(value)]}"',
        )
        for key, value in arguments.items()
    )
    calls = element("tools", element("call", body, ' tool="f" index="1"'))
    return turn("Hm", "").replace("<|close|>message", f"{calls}<|close|>message")


def _passes(parameters, **arguments):
    expected = Reply("Hm", "", [("f", arguments)])
    return Case([_tool(parameters)], _call(**arguments), expected, token_limit=20_000)


def _answers(request, text):
    return Case([request], turn("Hm", text), Reply("Hm", text, []), token_limit=20_000)


def _chain(length, link):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{(n + 1) % length}"}) for n in range(length)}
    return {"$defs": definitions} | _object(a={"$ref": "#/$defs/d0"})


def _continued(text, rest):
    messages = [USER, {"role": "assistant", "content": text, "partial": True}]
    request = _answer({"type": "array"}) | {"messages": messages}
    return Case([request], turn(None, rest), Reply("", rest, []))


def _lark(rules, text):
    grammar = {"syntax": "lark", "definition": rules}
    tool = {"name": "f", "format": {"type": "grammar", "grammar": grammar}}
    request = {"tools": [{"type": "custom", "custom": tool}]}
    return Case([request], _call(input=text), Reply("Hm", "", [("f", text)]), is_exact=False)


def _nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def _tuple(length):
    return _object(a={"type": "array", "prefixItems": [{}] * length})


_LIST = {"type": "array", "items": _INTEGER}
_WORDS = {"type": "string", "pattern": r"^$|(^(?:\S+\s+){0,99}\S+$)", "maxLength": 5000}
_LETTERS = {"type": "string", "pattern": r"^[\p{L}\p{N}\s]+$"}
_CLOSED = {"additionalProperties": False}
_TWO_KEYS = {"type": "object", "patternProperties": {"^[ab]$": _INTEGER}, "minProperties": 3}
_WIDE = {f"o{n}": {"properties": dict.fromkeys("abcdefghij", _INTEGER)} for n in range(2000)}
_PLURAL = '%import common.WORD\nstart: e\ne: WORD "s" | "(" e ")"'
_RANGE = '%import common.INT\n%import common.NUMBER\nstart: INT ".." INT | NUMBER'
_MAY_FAIL = {"may_be_refused": True}

HOSTILE = {
    "3,000 prefixItems": _passes(_tuple(3000), a=[1, 2]),
    "24,000 prefixItems": Case([_tool(_tuple(24_000))], _call(a=[1, 2]), **_MAY_FAIL),
    "a chain of 900 $defs": Case(
        [_tool(_chain(900, lambda ref: {"type": "array", "items": ref}))],
        _call(a=[[]]),
        **_MAY_FAIL,
    ),
    "1,500 recursive $defs": Case(
        [_answer(_chain(1500, lambda ref: {"properties": {"b": ref}}))], **_MAY_FAIL
    ),
    "2,000 objects of 10 members": Case([_answer({"properties": _WIDE})], **_MAY_FAIL),
    "an anyOf of 1,000 objects": _answers(
        _answer({"anyOf": [_object(**{f"k{n}": _INTEGER}) for n in range(1000)]}), '{"k999":1}'
    ),
    "a list nested 990 deep": Case([_tool(_object(a={"const": _nested(990)}))], **_MAY_FAIL),
    "1,500 integers": _passes(_object(a=_LIST), a=[7] * 1500),
    "1,200 small objects": _passes(_object(a={"items": {"type": "object"}}), a=[{}] * 1200),
    "an array under a root anyOf": _passes(
        {"type": "object", "anyOf": [_object(a=_LIST), _object(b=_LIST)]}, a=[7] * 300
    ),
    "an array under dependentRequired": _passes(
        _object(a=_LIST, b=_INTEGER) | {"dependentRequired": {"a": ["b"]}}, a=[7] * 300, b=1
    ),
    "many undeclared arguments": _passes(
        {"type": "object", "additionalProperties": True}, **{f"k{n}": 1 for n in range(60)}
    ),
    "a pattern under many lengths": Case(
        [_tool(_object(a=_LETTERS | {"maxLength": 300 + n})) for n in range(8)],
        _call(a="Så 1"),
        Reply("Hm", "", [("f", {"a": "Så 1"})]),
        is_exact=False,
    ),
    "a hundred words": _passes(_object(a=_WORDS), a="one two three"),
    "too few possible keys": Case([_tool(_TWO_KEYS | _CLOSED)], _call(a=1, b=2), **_MAY_FAIL),
    "a repeated item": Case([_tool(_object(a=_LIST | {"uniqueItems": True}))], _call(a=[1, 1])),
    "a repeated key": Case(
        [_tool(_object(a={"type": "object", "additionalProperties": True, "minProperties": 2}))],
        _call(a={"k": 1, "j": 2}).replace('"j"', '"k"'),
    ),
    "a $ref to nowhere": _passes(_object(a={"$ref": "#/nowhere"}), a=1)._replace(is_exact=False),
    "a huge integer": _passes(_object(a=_INTEGER | {"maximum": 2**128 - 1}), a=10**21),
    "an optional enum": _answers(_answer({"type": ["string", "null"], "enum": ["a"]}), '"a"'),
    "an intersection": Case(
        [
            _answer(
                _object(a={"allOf": [_object(b=_INTEGER) | _CLOSED, _object(c=_INTEGER) | _CLOSED]})
            )
        ],
        **_MAY_FAIL,
    ),
    "an array that is not strict": _answers(_answer(_LIST, strict=False), "[1]"),
    "line breaks after an answer": _answers(_answer(_LIST), "[1]\n\n"),
    "an integer with a point": Case([_answer(_INTEGER)], turn("Hm", "1500.0"), barred="."),
    "a lone surrogate": Case(
        [_answer({"type": "string"})], turn("Hm", r'"\ud83d"'), barred='ud83d"'
    ),
    "a cut inside an escape": _continued('["\\u00', 'e9"]'),
    "4,000 continued objects": _continued("[" + '{"a":1},' * 4000, "1]"),
    "a Lark word before its suffix": _lark(_PLURAL, "(cats)"),
    "a Lark range or number": _lark(_RANGE, "1..2"),
}
