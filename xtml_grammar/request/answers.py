"""The format of the answer: Chat's `response_format`, and the other APIs' fields for it."""

from __future__ import annotations

from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.request import padding, python_types
from xtml_grammar.request.fields import Fields, read_flag, read_name, read_object
from xtml_grammar.request.model import Answer

# `text_format` and `output_format` are what the SDKs' `parse` methods take.
ANSWER_FIELDS = frozenset(
    ("response_format", "text", "text_format", "output_config", "output_format")
)
_SECTIONS = ("text", "output_config")


def read_answer(fields: Fields) -> Answer | None:
    if ANSWER_FIELDS.isdisjoint(fields):
        return None
    answers = []
    for name in sorted(ANSWER_FIELDS.intersection(fields)):
        field, spec = name, fields[name]
        if name in _SECTIONS:
            field, spec = f"{name}.format", read_object(spec, name).get("format")
        if spec is not None and (answer := _read_format(spec, field)):
            answers.append(answer)
    if any(other[:2] != answers[0][:2] for other in answers[1:]):
        raise RequestError(answers[1].field, f"contradicts {answers[0].field}")
    return answers[0] if answers else None


def _read_format(spec: Any, field: str) -> Answer | None:
    is_python_type = callable(spec)
    spec = python_types.response_format(spec, field) if is_python_type else read_object(spec, field)
    kind = spec.get("type")
    if kind in ("text", "json_object"):
        return Answer(None, True) if kind == "json_object" else None
    if kind != "json_schema":
        expected = '"text", "json_object" or "json_schema"'
        raise RequestError(f"{field}.type", f"must be {expected}, not {brief(kind)}")
    # Anthropic's formats have no name, and only Chat nests its own.
    needs_name = not field.startswith("output_")
    if field == "response_format" and not is_python_type:
        field = f"{field}.json_schema"
        spec = read_object(spec.get("json_schema"), field)
    if needs_name:
        read_name(spec.get("name"), f"{field}.name")
    strict = read_flag(spec.get("strict"), f"{field}.strict", True)
    field = f"{field}.schema"
    data = jsontext.freeze(read_object(spec.get("schema"), field), field)
    if padding.may_be_padded(data):
        schema = jsontext.thaw(data, field)
        padding.strip_nulls(schema, is_schema=True)
        data = jsontext.freeze(schema, field)
    return Answer(data, strict, field)
