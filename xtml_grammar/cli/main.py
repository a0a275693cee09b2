"""Finds the command, runs it, and turns whatever goes wrong into one line and an exit code.

A command's module has `declare_COMMAND(parser)`, which adds its flags, and
`run_COMMAND(arguments)`, which returns the exit code. Only the chosen command's module is loaded.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

_COMMANDS = {
    "compile": ("grammars", "print a request's grammar"),
    "inspect": ("grammars", "show what each tool costs, and what engines can't enforce"),
    "sample": ("grammars", "draw random turns under a real engine's masks"),
    "explain": ("grammars", "walk an output token by token under a real engine"),
    "parse": ("outputs", "print outputs as OpenAI messages"),
    "validate": ("outputs", "check outputs against their requests"),
    "render": ("prompts", "print a request's prompt, or convert a batch of requests"),
    "template": ("prompts", "print a Jinja chat template"),
}
# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        return _run(sys.argv[1:] if argv is None else list(argv))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    finally:
        _drop_unwritable_output()


def _run(words: list[str]) -> int:
    # Imported here, so that Ctrl-C during start-up shows no traceback either.
    from xtml_grammar.cli.files import UNUSABLE, warn
    from xtml_grammar.errors import XtmlError

    try:
        if sys.stdout is None:
            raise OSError("standard output is closed")
        arguments = _parser(words[0] if words else None).parse_args(words)
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        raise
    except XtmlError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename or 'output'}: {error.strerror or error}"
    except MemoryError:
        message = "out of memory"
    except Exception:
        # Python would exit with 1, which scripts take for a verdict.
        import traceback

        message = f"internal error\n{traceback.format_exc()}"
    with suppress(OSError):
        warn(f"xtml: {message}")
    return UNUSABLE


def _drop_unwritable_output() -> None:
    """Python flushes both streams as it exits, and would complain and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "xtml",
        description="Grammars, a parser, a validator and a renderer for Kimi K3's chat format.",
        epilog="Exit codes: 0 valid, 1 invalid, 2 unusable input or a run that failed.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"xtml_grammar.cli.{module_name}")
            getattr(module, f"declare_{name}")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
    return parser
