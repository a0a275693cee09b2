"""Whether, how hard and how long the model thinks.

APIs, servers and routers each have their own fields for this. The tables below list them, and the
first that a request sets counts.
"""

from __future__ import annotations

from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.request.fields import Fields, read_flag, read_object

# vLLM reads `between_tools` as thinking that is off at the start of a turn.
_TYPES = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}
_SWITCHES = (
    "chat_template_kwargs.thinking",
    "chat_template_kwargs.enable_thinking",
    "reasoning.enabled",
    "enable_thinking",
)
_EFFORTS = (
    "thinking.effort",
    "chat_template_kwargs.thinking_effort",
    "chat_template_kwargs.reasoning_effort",
    "reasoning_effort",
    "reasoning.effort",
    "output_config.effort",
)
_BUDGETS = ("thinking.budget_tokens", "thinking_token_budget", "reasoning.max_tokens")
_SECTIONS = {"thinking", "chat_template_kwargs", "reasoning", "output_config"}
THINKING_FIELDS = frozenset(path.partition(".")[0] for path in (*_SWITCHES, *_EFFORTS, *_BUDGETS))
# vLLM's spelling of no budget. One that no turn could reach is none either, and engines refuse it.
_UNLIMITED = -1
_BEYOND_REACH = 10**9


def read_thinking(fields: Fields, format: Format) -> tuple[str | None, int | None]:
    """The effort, which is None with thinking off, and the budget of tokens."""
    if THINKING_FIELDS.isdisjoint(fields):
        return format.profile.default_effort, None
    settings = _settings(fields)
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


def _settings(fields: Fields) -> dict[str, Any]:
    """Each value by its path, such as `thinking.type`."""
    settings: dict[str, Any] = {}
    for name in sorted(THINKING_FIELDS.intersection(fields)):
        if name in _SECTIONS:
            section = read_object(fields[name], name).items()
            settings |= {f"{name}.{key}": value for key, value in section if value is not None}
        else:
            settings[name] = fields[name]
    return settings


def _is_enabled(settings: dict[str, Any]) -> bool:
    switches = [read_flag(settings[path], path, True) for path in _SWITCHES if path in settings]
    kind = settings.get("thinking.type")
    if kind is None:
        return switches[0] if switches else True
    if not isinstance(kind, str) or kind not in _TYPES:
        reason = f'must be "enabled", "adaptive" or "disabled", not {brief(kind)}'
        raise RequestError("thinking.type", reason)
    return _TYPES[kind]


def _budget(value: Any, field: str) -> int:
    # A table with gaps in a column of integers gives them back as floats.
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or value < _UNLIMITED:
        raise RequestError(field, f"must be a number of tokens, not {brief(value)}")
    return value
