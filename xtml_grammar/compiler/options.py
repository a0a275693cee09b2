"""The options of `compile_request`."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict

from xtml_grammar.errors import SetupError, brief


class OptionValues(TypedDict, total=False):
    undeclared_keys: Literal["forbid", "allow"]
    strict: bool | None
    exact: bool
    length_limit: int
    spelled_markers: bool
    start: Literal["first_token", "after_think"]
    thinking_budget: int | None
    response_beside_calls: Literal["json_or_empty", "json", "text"]
    allow_empty_response: bool
    exact_index: bool


_CHOICES: dict[str, tuple[Any, ...]] = {
    "undeclared_keys": ("forbid", "allow"),
    "start": ("first_token", "after_think"),
    "response_beside_calls": ("json_or_empty", "json", "text"),
}


@dataclass(frozen=True)
class Options:
    """docs/api.md describes each."""

    undeclared_keys: str = "forbid"
    strict: bool | None = None
    exact: bool = False
    length_limit: int = 4096
    spelled_markers: bool = False
    start: str = "first_token"
    thinking_budget: int | None = None
    response_beside_calls: str = "json_or_empty"
    allow_empty_response: bool = False
    exact_index: bool = False

    @classmethod
    def read(cls, values: Any) -> Options:
        kinds = {field.name: str(field.type) for field in fields(cls)}
        for name, value in values.items():
            if name not in kinds:
                raise SetupError(name, f"is no option; the options are {', '.join(kinds)}")
            written = "None" if value is None else type(value).__name__
            if name in _CHOICES and value not in _CHOICES[name]:
                raise SetupError(name, f"must be one of {_CHOICES[name]}, not {brief(value)}")
            if written not in kinds[name].split(" | "):
                raise SetupError(name, f"must be {kinds[name]}, not {brief(value)}")
            if written == "int" and not 0 <= value <= 1_000_000:
                raise SetupError(name, "must be from 0 to 1,000,000")
        return cls(**values)
