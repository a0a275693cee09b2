"""The command line's arguments. Each command's code loads only when it runs."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from xtml_grammar.cli.files import UNUSABLE, warn
from xtml_grammar.errors import XtmlError
from xtml_grammar.grammar import TARGETS

_REQUEST = "a chat request or a list of tools, as JSON; - is standard input"
_OUTPUT = (
    "text; ids or an OpenAI response in a .json file; or a .jsonl(.gz) log; - is standard input"
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    module = importlib.import_module(f"xtml_grammar.cli.{arguments.module}")
    try:
        status = int(getattr(module, f"run_{arguments.command}")(arguments))
        sys.stdout.flush()
    except XtmlError as error:
        warn(f"xtml: {error}")
        return UNUSABLE
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number, 0 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "xtml",
        description="Grammars, a parser, a validator and a renderer for Kimi K3's chat format.",
        epilog="Exit codes: 0 valid, 1 invalid, 2 unusable input.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(module=module)
        group = sub.add_argument_group("format")
        group.add_argument("--definition", metavar="LARK", help="your own definition")
        group.add_argument("--profile", metavar="TOML", help="your own profile")
        if name != "template":
            described = 'a ranks file, a model folder, a hub name or "builtin"'
            group.add_argument("--tokenizer", metavar="NAME", help=described)
        return sub

    compile_ = command("compile", "grammars", "print a request's grammar")
    compile_.add_argument("request", help=_REQUEST)
    compile_.add_argument("--target", choices=TARGETS, default="structural_tag")

    sample = command("sample", "grammars", "draw random turns under a real engine's masks")
    sample.add_argument("request", help=_REQUEST)
    sample.add_argument("-n", "--count", type=_count, default=3)
    sample.add_argument("--seed", type=int, default=0)
    sample.add_argument("--json", action="store_true", help="print a log that `validate` reads")

    explain = command("explain", "grammars", "walk an output token by token under a real engine")
    explain.add_argument("output", help="text, or ids in a .json file; - is standard input")
    explain.add_argument("--request", required=True, help=_REQUEST)

    for sub in (sample, explain):
        sub.add_argument(
            "--engine", choices=("xgrammar", "llguidance", "outlines"), default="xgrammar"
        )
    for sub in (compile_, sample, explain):
        _add_compile_options(sub.add_argument_group("grammar", argument_default=argparse.SUPPRESS))

    parse = command("parse", "outputs", "print outputs as OpenAI messages")
    validate = command("validate", "outputs", "check outputs against their requests")
    for sub in (parse, validate):
        sub.add_argument("output", help=_OUTPUT)
        sub.add_argument("--request", help="the request, for outputs that come without one")
        sub.add_argument("--transcript", action="store_true", help="outputs are whole transcripts")
    validate.add_argument(
        "--strict", action=argparse.BooleanOptionalAction, help="override `strict`"
    )
    validate.add_argument("--json", action="store_true", help="print the result as JSON")
    validate.add_argument(
        "--show", type=_count, default=20, metavar="N", help="invalid lines to show"
    )
    validate.add_argument(
        "--report", metavar="FILE", help="write every faulty line here, as JSON Lines"
    )
    validate.add_argument("--jobs", type=_count, default=0, help="processes (default: all cores)")

    render = command("render", "prompts", "print a request's prompt, or convert a .jsonl batch")
    render.add_argument("request", help="a chat request as JSON, or a .jsonl(.gz) file of them")
    render.add_argument("--ids", action="store_true", help="token ids; needs --tokenizer")
    render.add_argument("--mask", action="store_true", help="ids, and the assistant mask")
    render.add_argument("--no-prefix", action="store_true", help="leave out the generation prefix")
    for sub in (parse, validate, render):
        sub.add_argument("--lines", action="store_true", help="read JSON Lines, whatever the name")

    command("template", "prompts", "print a Jinja chat template")
    return parser


def _add_compile_options(group: Any) -> None:
    add = group.add_argument
    add("--undeclared-keys", choices=("forbid", "allow"))
    add("--strict", action=argparse.BooleanOptionalAction, help="override the request's `strict`")
    add("--exact", action="store_true", help="fail rather than admit invalid output")
    add("--length-limit", type=_count, metavar="N", help="the largest length bound to enforce")
    add("--spelled-markers", action="store_true", help="let free text spell a marker")
    add("--start", choices=("first_token", "after_think"))
    add("--thinking-budget", type=_count, metavar="TOKENS")
    add("--response-beside-calls", choices=("json_or_empty", "json", "text"))
    add("--allow-empty-response", action="store_true", help="also under tool_choice none")
    add("--exact-index", action="store_true", help="number calls 1, 2, 3")
