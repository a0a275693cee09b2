"""Reads the files that commands take, and prints what they give. `-` is standard input."""

from __future__ import annotations

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from xtml_grammar.errors import XtmlError
from xtml_grammar.jsontext import refuse_constant
from xtml_grammar.limits import MAX_LINE_BYTES
from xtml_grammar.problem import printable

VALID, INVALID, UNUSABLE = range(3)
_LOG_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")


def is_log(path: str) -> bool:
    return path.lower().endswith(_LOG_SUFFIXES)


@contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file as stored, and its content."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as stored:
            is_packed = path.lower().endswith(".gz")
            yield stored, gzip.GzipFile(fileobj=stored) if is_packed else stored  # type: ignore[misc]
    except UnicodeDecodeError as error:
        raise XtmlError(path, f"is not UTF-8 text; save it as UTF-8 ({error})") from None
    except (OSError, EOFError, zlib.error) as error:
        raise XtmlError(path, getattr(error, "strerror", None) or str(error)) from None


def read_text(path: str) -> str:
    with _opened(path) as (_, content):
        return io.TextIOWrapper(content, encoding="utf-8-sig").read()


def read_json(path: str) -> Any:
    text = read_text(path)
    try:
        return json.loads(text, parse_constant=refuse_constant)
    except ValueError as error:
        raise XtmlError(path, f"is not JSON: {error}") from None
    except RecursionError:
        raise XtmlError(path, "is nested too deeply") from None


def read_output(path: str) -> Any:
    """One output. An editor's final line break is no part of it, nor are blanks after a marker."""
    if path.lower().removesuffix(".gz").endswith(".json"):
        return read_json(path)
    text = read_text(path)
    return text.rstrip() if text.rstrip().endswith("|>") else text.rstrip("\n")


def convert_lines(path: str, convert: Callable[[bytes], dict[str, Any]]) -> int:
    """Print a JSON line for each line. One that fails leaves an `error`, and the run goes on."""
    status = VALID
    for number, line, _ in read_lines(path):
        try:
            result = convert(line)
        except XtmlError as error:
            warn(f"line {number}: {error}")
            result, status = {"line": number, "error": str(error)}, UNUSABLE
        show_json(result)
    return status


def read_lines(path: str) -> Iterator[tuple[int, bytes, float]]:
    """Each line that is not blank, with its number and the share of the file that is read."""
    with _opened(path) as (stored, content):
        size = os.fstat(stored.fileno()).st_size if stored.seekable() else 0
        number, share = 0, 0.0
        while line := content.readline(MAX_LINE_BYTES + 1):
            number += 1
            rest = line
            while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
                rest = content.readline(MAX_LINE_BYTES + 1)  # whoever reads the line refuses it
            share = stored.tell() / size if size and number % 64 == 0 else share
            line = line.removeprefix(b"\xef\xbb\xbf")
            if not line.isspace() and line:
                yield number, line, share


def show(text: str, end: str = "\n") -> None:
    """Exact text for a pipe or a file; for a terminal, text that it won't obey."""
    sys.stdout.write((printable(text, "\n\t") if sys.stdout.isatty() else text) + end)


def show_json(value: Any, indent: int | None = None) -> None:
    show(json.dumps(value, ensure_ascii=False, indent=indent))


def warn(message: object) -> None:
    print(printable(str(message), "\n"), file=sys.stderr)
