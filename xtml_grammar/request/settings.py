"""The settings that each API spells in its own way: thinking, and the format of the answer.

Each API's table gives the paths of its fields. All of them are read in a body of any API, so one
that mixes two APIs loses nothing.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.request import padding, python_types
from xtml_grammar.request.apis import APIS
from xtml_grammar.request.fields import Fields, read_flag, read_name, read_object
from xtml_grammar.request.model import Answer, Conversation

_TABLES = [api.FIELDS for api in APIS.values()]
_SWITCHES = [path for table in _TABLES for path in table.switches]
_EFFORTS = [path for table in _TABLES for path in table.efforts]
_BUDGETS = [path for table in _TABLES for path in table.budgets]
_FORMATS = sorted(path for table in _TABLES for path in table.answer_formats)
_REFUSALS = {path: refusal for table in _TABLES for path, refusal in table.refusals.items()}
_READ_PATHS = (*_SWITCHES, *_EFFORTS, *_BUDGETS, *_FORMATS)
_SECTIONS = {path.partition(".")[0] for path in (*_READ_PATHS, *_REFUSALS) if "." in path}
READ_FIELDS = frozenset(path.partition(".")[0] for path in _READ_PATHS)
SETTING_FIELDS = READ_FIELDS.union(path.partition(".")[0] for path in _REFUSALS)

# vLLM reads `between_tools` as thinking that is off at the start of a turn.
_THINKING_TYPES = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}
# vLLM writes no budget as -1. A budget that no turn could reach is none either.
_UNLIMITED = -1
_BEYOND_REACH = 10**9


def read_settings(
    fields: Fields, conversation: Conversation
) -> tuple[Answer | None, str | None, int | None]:
    """The answer's format, the effort, which is None with thinking off, and the budget."""
    if SETTING_FIELDS.isdisjoint(fields):
        return None, conversation.format.profile.default_effort, None
    settings = _by_path(fields)
    for path, value in settings.items():
        if path in _REFUSALS and jsontext.plain(value) not in _REFUSALS[path].harmless:
            conversation.refuse_prompt(path, _REFUSALS[path].reason)
    return _read_answer(settings), *_read_thinking(settings, conversation.format)


def _by_path(fields: Fields) -> dict[str, Any]:
    """Each value by its path, such as `thinking.type`."""
    settings: dict[str, Any] = {}
    for name in sorted(SETTING_FIELDS.intersection(fields)):
        if name not in _SECTIONS:
            settings[name] = fields[name]
        # A data set may have a column of plain values that is named `thread` or `audio`.
        elif name in READ_FIELDS or isinstance(jsontext.plain(fields[name]), dict):
            for key, value in read_object(fields[name], name).items():
                if value is not None:
                    settings[f"{name}.{key}"] = value
    return settings


def _read_thinking(settings: dict[str, Any], format: Format) -> tuple[str | None, int | None]:
    effort_field = next((path for path in _EFFORTS if path in settings), "")
    effort, efforts = settings.get(effort_field), format.profile.efforts
    if effort not in (None, "none", *efforts):
        reason = f"must be one of none, {', '.join(efforts)}; not {brief(effort)}"
        raise RequestError(effort_field, reason)
    budgets = [_budget(settings[path], path) for path in _BUDGETS if path in settings]
    if not _is_enabled(settings) or effort == "none":
        return None, None
    if settings.get("thinking.keep", "all") != "all":
        reason = f'must be "all", not {brief(settings["thinking.keep"])}'
        raise RequestError("thinking.keep", reason)
    budget = min(
        (tokens for tokens in budgets if _UNLIMITED < tokens < _BEYOND_REACH), default=None
    )
    return efforts[effort] if effort else format.profile.default_effort, budget


def _is_enabled(settings: dict[str, Any]) -> bool:
    switches = [read_flag(settings[path], path, True) for path in _SWITCHES if path in settings]
    kind = settings.get("thinking.type")
    if kind is None:
        return switches[0] if switches else True
    if not isinstance(kind, str) or kind not in _THINKING_TYPES:
        reason = f'must be "enabled", "adaptive" or "disabled", not {brief(kind)}'
        raise RequestError("thinking.type", reason)
    return _THINKING_TYPES[kind]


def _budget(value: Any, field: str) -> int:
    # A table with gaps in a column of integers gives them back as floats.
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or value < _UNLIMITED:
        raise RequestError(field, f"must be a number of tokens, not {brief(value)}")
    return value


def _read_answer(settings: dict[str, Any]) -> Answer | None:
    found = [_read_format(settings[path], path) for path in _FORMATS if path in settings]
    answers = [answer for answer in found if answer]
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
