"""Python objects in a request: models, functions, and the tools and messages of frameworks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from xtml_grammar.errors import RequestError, brief, require
from xtml_grammar.request.fields import read_object

_DEFINITION_FIELDS = ("name", "description", "strict")


def declare(source: Any, field: str) -> dict[str, Any]:
    """An entry of `tools` as a dict, in any form that `tool_kinds` reads."""
    if isinstance(source, type):
        return _function(source, field)
    if isinstance(source, Mapping | str):
        return read_object(source, field)
    if hasattr(source, "tool_call_schema"):
        # LangChain knows which of a tool's arguments it fills in itself, and hides from the model.
        from langchain_core.utils.function_calling import convert_to_openai_tool

        return convert_to_openai_tool(source)
    # A tool of pydantic-ai holds its definition; OpenAI's agents have a name of their own for it.
    definition = getattr(source, "tool_def", source)
    for schema_field in ("parameters_json_schema", "params_json_schema"):
        if getattr(definition, schema_field, None) is not None:
            names = (*_DEFINITION_FIELDS, schema_field)
            return {name: getattr(definition, name, None) for name in names}
    if hasattr(source, "model_dump"):
        return read_object(source, field)
    if hasattr(source, "input_schema") and hasattr(source, "to_dict"):
        # What Anthropic's SDK makes of a decorated function.
        return read_object(source.to_dict(), field)
    if callable(source):
        return _function(source, field)
    reason = f"must be a tool's declaration, a function or a pydantic model, not {brief(source)}"
    raise RequestError(field, reason)


def message(source: Any, field: str) -> dict[str, Any]:
    """An entry of `messages` as a dict."""
    if hasattr(source, "pretty_repr") and hasattr(source, "additional_kwargs"):
        from langchain_core.messages import convert_to_openai_messages

        source = convert_to_openai_messages(source)
    return read_object(source, field)


def response_format(source: Callable[..., Any], field: str) -> dict[str, Any]:
    return {"type": "json_schema", "name": _name(source, field), "schema": _schema(source, field)}


def _function(source: Callable[..., Any], field: str) -> dict[str, Any]:
    """The chat tool for a class (its fields) or a function (its parameters)."""
    function = {"name": _name(source, field), "parameters": _schema(source, field)}
    if source.__doc__:
        function["description"] = inspect.cleandoc(source.__doc__)
    return {"type": "function", "function": function}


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
