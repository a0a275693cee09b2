"""The requests of the serving benchmark, and the turns that its stand-in model writes."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

from tests.data import real_tools
from tests.turns import call, turn

_SENTENCE = "Two of the 12 tests under `tests/` fail, so I should read their logs first. "
_TEXT = "the logs of the 2 failing tests"
_PLAIN_KEYWORDS = {"type", "description", "title", "default", "enum", "items"}
_PLAIN_VALUES = {"string": _TEXT, "integer": 12, "number": 12, "boolean": True}


class Job(NamedTuple):
    body: dict[str, Any]
    turn: list[Any]


def job(number: int, tool_count: int, sentences: int = 16) -> Job:
    """Real tools, renamed so that no other job has any of them, and a turn that calls one.

    The reasoning is of random length, so a batch's requests reach their calls at different steps.
    """
    rng = random.Random(number)
    pool = list(real_tools().items())
    while True:
        drawn = rng.sample(pool, min(tool_count, len(pool)))
        tools = {f"{name[-56:]}_{number}": _renamed(schema, number) for name, schema in drawn}
        calls = ((name, _arguments(schema)) for name, schema in tools.items())
        if found := next((pair for pair in calls if pair[1]), None):
            break
    functions = ({"name": name, "parameters": p, "strict": True} for name, p in tools.items())
    body = {
        "model": "k3",
        "messages": [{"role": "user", "content": f"Job [{number}]"}],
        "tools": [{"type": "function", "function": function} for function in functions],
    }
    thought = _SENTENCE * rng.randint(min(sentences, 1), sentences)
    return Job(body, turn(call(*found), think=thought, response="One moment."))


def job_number(prompt_end: str) -> int:
    return int(prompt_end.rpartition("Job [")[2].partition("]")[0])


def _renamed(schema: dict[str, Any], number: int) -> dict[str, Any]:
    if "properties" not in schema or '"$ref": "#/properties' in str(schema).replace("'", '"'):
        return schema
    properties = {f"{key}{number}": value for key, value in schema["properties"].items()}
    required = [f"{key}{number}" for key in schema.get("required", ())]
    return schema | {"properties": properties, "required": required}


def _arguments(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Up to four arguments in the schema's order, or None if a required one is hard to make up."""
    values = {key: _value(kind) for key, kind in schema.get("properties", {}).items()}
    required = schema.get("required", [])
    if any(values.get(key) is None for key in required):
        return None
    optional = [key for key, value in values.items() if value is not None and key not in required]
    chosen = {*required, *optional[: max(4 - len(required), 0)]}
    return {key: value for key, value in values.items() if key in chosen}


def _value(schema: Any) -> Any:
    if not isinstance(schema, dict) or not _PLAIN_KEYWORDS.issuperset(schema):
        return None
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("type") == "array":
        item = _value(schema.get("items"))
        return None if item is None else [item]
    return _PLAIN_VALUES.get(str(schema.get("type")))
