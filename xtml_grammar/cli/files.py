"""Reads the files that commands take, and prints what they give. `-` is standard input."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import XtmlError
from xtml_grammar.problem import printable
from xtml_grammar.reports.sources import is_json, opened, read_rows
from xtml_grammar.request.fields import is_too_deep

VALID, INVALID, UNUSABLE = range(3)


def read_text(path: str) -> str:
    """CRLF is how Windows saves a line break. A CR on its own is a part of the text."""
    with opened(path) as (_, content):
        return content.read().decode("utf-8-sig").replace("\r\n", "\n")


def read_json(path: str) -> Any:
    text = read_text(path)
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise XtmlError(path, f"is not JSON: {_json_fault(error)}") from None


def _json_fault(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        if error.msg == "Extra data":
            return f"{error}; name JSON Lines .jsonl, or pass --lines"
        # From 3.14 on, Python reads as deep as its stack allows, and then blames something else.
        if is_too_deep(error.doc[: error.pos].encode()):
            return "nested too deeply"
    return str(error)


def read_output(path: str) -> Any:
    """One output. An editor's final line break is no part of it, nor are blanks after a marker."""
    if is_json(path):
        return read_json(path)
    text = read_text(path)
    return text.rstrip() if text.rstrip().endswith("|>") else text.rstrip("\n")


def convert_lines(path: str, convert: Callable[[bytes], dict[str, Any]]) -> int:
    """Print a JSON line for each row. One that fails leaves an `error`, and the run goes on."""
    status, row = VALID, None
    for row in read_rows(path):
        try:
            result = convert(row.as_text())
        except XtmlError as error:
            warn(f"line {row.number}: {error}")
            result, status = {"line": row.number, "error": str(error)}, UNUSABLE
        show_json(result)
    if row is None:
        raise XtmlError(path, "has no lines")
    return status


def show(text: str, end: str = "\n") -> None:
    """Exact text for a pipe or a file; for a terminal, text that it won't obey."""
    sys.stdout.write((printable(text, "\n\t") if sys.stdout.isatty() else text) + end)


def show_json(value: Any, indent: int | None = None) -> None:
    show(json.dumps(value, ensure_ascii=False, indent=indent, default=str))


def warn(message: object) -> None:
    print(printable(str(message), "\n"), file=sys.stderr)
