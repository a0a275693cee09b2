"""Writes a Jinja chat template for stacks that take nothing else.

The template is a preamble of variables and macros that spell the format, such as `start_call` and
`end_call`, and then the fixed logic of `grammars/chat_template.jinja`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from xtml_grammar.format.body import Body
from xtml_grammar.format.definition import REASONING, Channel, Element, Format, Message
from xtml_grammar.format.loader import default_format, packaged

_MESSAGES = ("option", "assistant", "result")
# The order in which the template passes holes to a macro, whatever their order in the tag.
_HOLE_ORDER = ("option", "name", "tool", "index", "key", "type")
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
        "type_names": format.type_names,
        "roles": {role: _role(format, message) for role, message in format.roles.items()},
        "requires_thinking": not format.channel(REASONING).optional,
        "least_calls": format.call_count.least,
        "most_calls": format.call_count.most or 0,
        "counts_up_to": format.counts_up_to,
        "index_body": _automaton(format.index),
        "option_body": _automaton(format.option.body),
        "result_body": _automaton(format.result.body),
    }
    for mode, thinking in (("thinking", True), ("plain", False)):
        channels = [c for c in format.channels if thinking or c.field != REASONING]
        variables[f"{mode}_channels"] = [_channel(format, c, thinking) for c in channels]
        variables[f"{mode}_prefix"] = format.start_text(format.turn_channels(thinking)[0])
    for name in (*_MESSAGES, *_INSIDE):
        ending = format.markers.end if name in _MESSAGES else ""
        variables[f"end_{name}"] = format.end_text(getattr(format, name)) + ending
    for name, value in variables.items():
        yield f"{{%- set {name} = {_literal(value)} -%}}"
    for name in (*_MESSAGES, *_INSIDE):
        element = getattr(format, name)
        holes = sorted((a.hole for a in element.attributes if a.hole), key=_HOLE_ORDER.index)
        yield _macro(f"start_{name}({', '.join(holes)})", _start_tag(format, element))
    tags = (
        f"{{%- if role == {_literal(role)} -%}}{_start_tag(format, message)}{{%- endif -%}}"
        for role, message in format.roles.items()
    )
    yield _macro("start_role(role, name)", "\n".join(tags))


def _automaton(body: Body) -> dict[str, object]:
    """What the `checked` macro needs. It is empty for a body that admits any text."""
    if body.is_anything:
        return {}
    return {
        "spelling": body.spelling,
        "least": body.text.least,
        "most": body.text.most or 0,
        "moves": body.moves,
        "accepting": [n for n, state in enumerate(body.machine.states) if state.accepting],
    }


def _role(format: Format, message: Message) -> dict[str, object]:
    name = message.name_attribute
    return {
        "name": "none" if name is None else "optional" if name.optional else "required",
        "body": _automaton(message.body),
        "end": format.end_text(message) + format.markers.end,
    }


def _channel(format: Format, channel: Channel, thinking: bool) -> dict[str, object]:
    return {
        "field": channel.field,
        "always": format.is_always_written(channel, thinking),
        "body": _automaton(channel.body),
        "start": format.start_text(channel),
        "end": format.end_text(channel),
    }


def _macro(signature: str, body: str) -> str:
    return f"{{%- macro {signature} -%}}{body}{{%- endmacro -%}}"


def _start_tag(format: Format, element: Element) -> str:
    """A Jinja statement that prints the tag, given a variable for each of its holes."""
    escapes = "".join(
        f" | replace({_literal(character)}, {_literal(escaped)})"
        for character, escaped in format.profile.attribute_escapes
    )
    pieces = [_literal(format.markers.open + element.tag)]
    for label, fixed, hole, optional in element.attributes:
        value = f"({hole}{escapes})" if hole else _literal(format.escape(fixed or ""))
        opening = _literal(format.lead + label + format.equals)
        text = f"{opening} + {value} + {_literal(format.quote)}"
        pieces.append(f'({text} if {hole} else "")' if optional and hole else text)
    pieces.append(_literal(format.markers.sep))
    return f"{{{{- {' + '.join(pieces)} -}}}}"
