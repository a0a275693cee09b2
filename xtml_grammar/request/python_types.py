"""Pydantic models and typed functions, as tools and as response formats."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from xtml_grammar.errors import RequestError, require


def declare(source: Callable[..., Any], field: str) -> dict[str, Any]:
    """The chat tool for a class (its fields) or a function (its parameters)."""
    function = {"name": _name(source, field), "parameters": _schema(source, field)}
    if source.__doc__:
        function["description"] = inspect.cleandoc(source.__doc__)
    return {"type": "function", "function": function}


def response_format(source: Callable[..., Any], field: str) -> dict[str, Any]:
    spec = {"name": _name(source, field), "schema": _schema(source, field)}
    return {"type": "json_schema", "json_schema": spec}


def _name(source: Callable[..., Any], field: str) -> Any:
    if not hasattr(source, "__name__"):
        raise RequestError(field, "a Python tool needs a __name__")
    return source.__name__


def _schema(source: Callable[..., Any], field: str) -> Any:
    pydantic = require("pydantic", "pydantic")
    try:
        return pydantic.TypeAdapter(source).json_schema()
    except (pydantic.PydanticUserError, NameError, TypeError) as error:
        raise RequestError(field, f"has no JSON Schema: {error}") from None
