"""The errors that the library raises. Each says whose fault it is, and where."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import ClassVar

# The last Python that each of these has a build for. pyproject.toml leaves it out on a newer one.
_LAST_PYTHON = {"xgrammar": (3, 14), "outlines_core": (3, 14), "outlines": (3, 13)}


class XtmlError(ValueError):
    """Base of every error. `field` names the place, such as `tools[2].function.name`."""

    fault: ClassVar[str] = "input"

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"invalid {self.fault}: {self.field}: {self.reason}"


class RequestError(XtmlError):
    """The client's fault: a server answers HTTP 400."""

    fault = "request"


class DefinitionError(XtmlError):
    """A format definition or its profile can't be used."""

    fault = "definition"


class SetupError(XtmlError):
    """The caller's fault: an option, a tokenizer or an installed package."""

    fault = "setup"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        last = _LAST_PYTHON.get(module.partition(".")[0])
        if last and sys.version_info[:2] > last:
            reason = f"has no build for this Python; use Python 3.{last[1]}, or another engine"
            raise SetupError(module, reason) from error
        advice = f"install the `{extra}` extra, xtml-grammar[{extra}] ({error})"
        raise SetupError(module, advice) from error


def brief(value: object, width: int = 80) -> str:
    """Users' data as it may stand in a message: quoted, escaped and short."""
    try:
        text = repr(value[: width + 1] if isinstance(value, str) else value)
    except RecursionError:
        return "a value that is nested too deeply"
    return text if len(text) <= width else text[: width - 1] + "…"
