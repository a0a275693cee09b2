"""Walks some JSON once for a vocabulary, so that no turn waits for the tables that all turns need.

These are the masks of free text near a bound, of escapes, of numbers, of punctuation and of the
commonest formats. Nothing here changes a mask: whatever it leaves out is worked out on first use.
"""

from __future__ import annotations

import json
from typing import Any

from xtml_grammar import charset, ir
from xtml_grammar.compiler.schemas import compile_schema, settings_of
from xtml_grammar.format.lexemes import format_language
from xtml_grammar.options import DEFAULT_OPTIONS
from xtml_grammar.regular import classes

from .json.translation import Scope
from .positions import ENDED, Position
from .program import Program
from .states import scan_all

_FORMATS = {
    "date-time": "2000-01-31T10:20:30.456Z",
    "date": "2000-01-31",
    "email": "ab.c@de-f.gh",
    "uri": "ab://cd.e/fg?h#i",
    "uuid": "00000000-0000-0000-0000-000000000000",
}
_SCALARS = {"string": "é\n<字\x01", "integer": -1234567890123, "number": -12.3456, "boolean": True}


def rehearse(program: Program) -> None:
    leaves, tags = program.tags.leaves, program.tags
    # The first pattern with a Unicode property, or that ignores case, builds a table of characters.
    classes.unicode_property("L")
    classes.in_any_case(charset.LOWER, False)
    for room in leaves.json.widths:
        string = ir.JsonString(ir.ANY_TEXT, 0, room)
        leaves.text(string, leaves.raw).scan(program.vocabulary.whole, [])
        text = leaves.text(string, leaves.json)
        scan_all((text, leaves.closing_quote), program.vocabulary.whole, [])

    members: dict[str, Any] = {name: {"type": name} for name in _SCALARS}
    members |= {name: {"type": "string", "format": name} for name in _FORMATS}
    inner = {"type": "object", "properties": {"a": {"enum": ["b"]}, "c": {"type": "string"}}}
    members |= {"items": {"type": "array", "items": inner}, "any": {}}
    schema = {"type": "object", "properties": members}
    value = _SCALARS | _FORMATS | {"items": [{"a": "b"}, {"c": "", "a": "b"}, {"a": "b", "c": ""}]}
    value["any"] = {"d": [0, 1.5, "", [], [""], {}], "e": {"f": ""}}

    settings = settings_of(tags.format, DEFAULT_OPTIONS)
    unit = compile_schema(json.dumps(schema).encode(), "", settings, None, False).value
    assert isinstance(unit, ir.Unit) and isinstance(unit.body, ir.JsonAnswer)
    for syntax in (tags.in_answers, tags.in_arguments):
        start = program.graph.stack((Scope(syntax, unit).value(unit.body.value),), ENDED)
        _walk(program, start, json.dumps(value, ensure_ascii=False))
        _walk(program, start, json.dumps(value, separators=(",", ":")))
    free = leaves.text(ir.ANY_STRING, leaves.raw)
    _walk(program, program.graph.stack((free,), ENDED), f"é字😀{tags.format.markers.open[0]}.")
    for name, example in _FORMATS.items():
        raw = leaves.text(ir.JsonString(format_language(name), 0, None), leaves.raw)
        _walk(program, program.graph.stack((raw,), ENDED), example)


def _walk(program: Program, position: Position | None, text: str) -> None:
    for byte in text.encode():
        assert position
        program.vetoes.mask(position)
        position = program.vetoes.advance(position, bytes([byte]), None)
