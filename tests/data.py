"""Public data, found through XTML_DATA. Without it, the project's own examples stand in."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

from xtml_grammar import Tokenizer

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ["XTML_DATA"]) if os.environ.get("XTML_DATA") else None


def public(path):
    """A file or folder of the public data, or None."""
    return DATA / path if DATA and (DATA / path).exists() else None


def needs(path):
    return pytest.mark.skipif(not public(path), reason=f"needs {path} in XTML_DATA")


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


@cache
def k3_tokenizer():
    return Tokenizer.from_file(DATA / "tokenizer/tiktoken.model") if DATA else Tokenizer.builtin()


@cache
def real_tools():
    """Each tool's parameters, by a name that is unique."""
    if DATA is None:
        tools = json.loads((ROOT / "examples/request.json").read_text())["tools"]
        return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    return {
        f"{path.stem}_{tool['name']}"[-64:]: tool["inputSchema"]
        for path in sorted((DATA / "tools").glob("*.json"))
        for tool in json.loads(path.read_text())
    }
