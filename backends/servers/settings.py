"""What an operator sets for a server, as a JSON object in the variable XTML_OPTIONS."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from xtml_grammar.caching import bounded
from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import load_format
from xtml_grammar.format.profile import profile_for_model
from xtml_grammar.options import Options

from ..registry import read_engine

VARIABLE = "XTML_OPTIONS"
# Servers parse token ids, so text that spells a marker can't be mistaken for one.
_DEFAULT_OPTIONS = {"spelled_markers": True}
_OWN_SETTINGS = {"definition": str, "profile": str, "engine": str, "always_constrain": bool}


@dataclass(frozen=True, eq=False)
class OperatorSettings:
    # The options of `compile_request`.
    options: dict[str, Any]
    # The object as the operator wrote it.
    stated: dict[str, Any]
    definition: str | None = None
    profile: str | None = None
    # The engine for the leaves of values, or None for those that are installed.
    engine: str | None = None
    # Whether a request without tools, a format or a budget gets a grammar too.
    always_constrain: bool = False

    def format(self, model_type: str | None = None) -> Format:
        return _format(self, model_type)

    def profile_for(self, model_type: str | None) -> str:
        return self.profile or profile_for_model(model_type) or "k3"


def operator_settings() -> OperatorSettings:
    return _read(os.environ.get(VARIABLE) or "{}")


@bounded(8)
def _format(settings: OperatorSettings, model_type: str | None) -> Format:
    return load_format(settings.definition, settings.profile_for(model_type))


@bounded(4)
def _read(text: str) -> OperatorSettings:
    try:
        values = json.loads(text)
    except ValueError as error:
        raise SetupError(VARIABLE, f"is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise SetupError(VARIABLE, f"must be a JSON object, not {brief(text)}")
    stated = dict(values)
    own = {name: values.pop(name) for name in _OWN_SETTINGS if name in values}
    for name, value in own.items():
        if not isinstance(value, _OWN_SETTINGS[name]):
            expected = "true or false" if _OWN_SETTINGS[name] is bool else "a string"
            raise SetupError(f"{VARIABLE}.{name}", f"must be {expected}, not {brief(value)}")
    try:
        options = Options.read(values)
        read_engine(own.get("engine"))
    except SetupError as error:
        raise SetupError(f"{VARIABLE}.{error.field}", error.reason) from None
    if options.start != Options().start:
        raise SetupError(f"{VARIABLE}.start", "a server constrains from the first token")
    settings = OperatorSettings(_DEFAULT_OPTIONS | values, stated, **own)
    settings.format()  # A mistake in the files should stop the server before it loads weights.
    return settings
