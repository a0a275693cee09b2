"""The options of `compile_request`. The command line and the servers take theirs from here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from xtml_grammar.errors import SetupError, brief

Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Start = Literal["first_token", "after_think"]


class Options(msgspec.Struct, frozen=True, cache_hash=True):
    """Each description is the help of the option's flag. docs/api.md says more."""

    undeclared_keys: Annotated[
        Literal["forbid", "allow"], Meta(description="keys that a schema does not name")
    ] = "forbid"
    strict: Annotated[bool | None, Meta(description="override the request's `strict`")] = None
    exact: Annotated[bool, Meta(description="fail rather than admit invalid output")] = False
    length_limit: Annotated[
        Count, Meta(description="the largest length bound that a whole grammar enforces")
    ] = 4096
    spelled_markers: Annotated[bool, Meta(description="let text spell a marker")] = False
    start: Annotated[Start, Meta(description="where the output begins")] = "first_token"
    thinking_budget: Annotated[
        Count | None, Meta(description="end the reasoning after this many tokens")
    ] = None
    response_beside_calls: Annotated[
        Literal["json_or_empty", "json", "text"],
        Meta(description="the response before calls, under a response_format"),
    ] = "json_or_empty"
    allow_empty_response: Annotated[
        bool, Meta(description="allow a turn with neither an answer nor a call")
    ] = False
    exact_index: Annotated[bool, Meta(description="number calls 1, 2, 3")] = False
    key_order: Annotated[
        Literal["any", "schema"], Meta(description="the order of the keys in a JSON answer")
    ] = "any"

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Options:
        if not values:
            return DEFAULT_OPTIONS
        for name in values:
            if name not in cls.__struct_fields__:
                names = ", ".join(cls.__struct_fields__)
                raise SetupError(name, f"is no option; the options are {names}")
        try:
            return msgspec.convert(values, cls)
        except msgspec.ValidationError as error:
            reason, _, path = str(error).partition(" - at `$.")
            name = path.rstrip("`")
            raise SetupError(name, f"can't be {brief(values[name])}: {reason}") from None

    @classmethod
    def for_verdicts(cls, values: Mapping[str, Any]) -> Options:
        """As `read`, with the defaults of `validate`."""
        return cls.read({**VERDICT_DEFAULTS, **values}) if values else _VERDICT_OPTIONS


# The only defaults in which `validate` differs from the masks. It follows JSON Schema on undeclared
# keys, which masks bar to keep a model on course, and it checks a schema that says `strict: false`.
VERDICT_DEFAULTS: dict[str, Any] = {"undeclared_keys": "allow", "strict": True}
DEFAULT_OPTIONS = Options()
_VERDICT_OPTIONS = Options(**VERDICT_DEFAULTS)
