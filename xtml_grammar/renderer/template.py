"""Writes a Jinja chat template for stacks that take nothing else."""

from __future__ import annotations

import json
from collections.abc import Iterator

from xtml_grammar.format.definition import Element, Format
from xtml_grammar.format.loader import default_format, packaged

_MESSAGES = ("option", "system", "user", "assistant", "result")
_INSIDE = ("call", "argument", "unsplit")


def chat_template(format: Format | None = None) -> str:
    """The template's text. It can't parse JSON or keep spelled markers apart; `render` can."""
    format = format or default_format()
    return "\n".join([*_preamble(format), packaged("chat_template.jinja")])


def _literal(value: object) -> str:
    # Jinja reads JSON's literals, but `}}` would end an expression in some implementations.
    return json.dumps(value, ensure_ascii=False, indent=1)


def _preamble(format: Format) -> Iterator[str]:
    profile = format.profile
    variables = {
        "image_placeholder": profile.image_placeholder,
        "efforts": profile.efforts,
        "default_effort": profile.default_effort,
        "options": profile.options,
        "thinking_channels": _channels(format, True),
        "plain_channels": _channels(format, False),
    }
    for name in (*_MESSAGES, *_INSIDE):
        ending = format.markers.end if name in _MESSAGES else ""
        variables[f"end_{name}"] = format.end_text(getattr(format, name)) + ending
    for name, value in variables.items():
        yield f"{{%- set {name} = {_literal(value)} -%}}"
    for name in (*_MESSAGES, *_INSIDE):
        yield _start_macro(format, name, getattr(format, name))


def _channels(format: Format, thinking: bool) -> list[dict[str, object]]:
    return [
        {
            "field": channel.field,
            "required": format.is_required(channel),
            "start": format.start_text(channel),
            "end": format.end_text(channel),
        }
        for channel in format.turn_channels(thinking)
    ]


def _start_macro(format: Format, name: str, element: Element) -> str:
    escapes = "".join(
        f" | replace({_literal(character)}, {_literal(escaped)})"
        for character, escaped in format.profile.attribute_escapes
    )
    pieces = [_literal(format.markers.open + element.tag)]
    for label, fixed, hole, optional in element.attributes:
        value = f"({hole}{escapes})" if hole else _literal(format.escape(fixed or ""))
        text = (
            f"{_literal(format.lead + label + format.equals)} + {value} + {_literal(format.quote)}"
        )
        pieces.append(f'({text} if {hole} else "")' if optional and hole else text)
    pieces.append(_literal(format.markers.sep))
    holes = ", ".join(attribute.hole for attribute in element.attributes if attribute.hole)
    body = " + ".join(pieces)
    return f"{{%- macro start_{name}({holes}) -%}}{{{{- {body} -}}}}{{%- endmacro -%}}"
