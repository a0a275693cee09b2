"""`xtml compile`, `xtml inspect`, `xtml sample` and `xtml explain`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from xtml_grammar.backends.registry import ENGINE_CHOICES, ENGINES, STAGED, TARGETS
from xtml_grammar.cli.files import INVALID, VALID, read_json, read_output, show, show_json, warn
from xtml_grammar.cli.flags import (
    REQUEST_HELP,
    add_format_flags,
    add_option_flags,
    count,
    given_options,
)
from xtml_grammar.grammar import compile_request
from xtml_grammar.options import Options
from xtml_grammar.problem import printable
from xtml_grammar.tokenizer.by_name import load

_USUAL_TARGET = "structural_tag"
# The compile options that change what a tool's arguments may be.
_INSPECTED_OPTIONS = ("undeclared_keys", "strict", "length_limit", "spelled_markers")


def _add_settings(parser: ArgumentParser) -> None:
    add_format_flags(parser)
    add_option_flags(parser)


def _settings(arguments: Namespace, default_tokenizer: str | None) -> dict[str, Any]:
    name = arguments.tokenizer or default_tokenizer
    format, tokenizer = load(arguments.definition, arguments.profile, name)
    return {"format": format, "tokenizer": tokenizer, **given_options(arguments)}


def _add_engine(parser: ArgumentParser) -> None:
    described = f"default: {STAGED}, which picks among those installed"
    parser.add_argument("--engine", choices=ENGINE_CHOICES, default=STAGED, help=described)
    described = "give the engine only the staged matcher's leaves, not the whole grammar"
    parser.add_argument("--staged", action="store_true", help=described)


def declare_compile(parser: ArgumentParser) -> None:
    parser.add_argument("request", help=REQUEST_HELP)
    described = f"default: readable EBNF on a terminal, and {_USUAL_TARGET} in a pipe or a file"
    parser.add_argument("--target", choices=(*TARGETS, "readable"), help=described)
    _add_settings(parser)


def run_compile(arguments: Namespace) -> int:
    target = arguments.target or ("readable" if sys.stdout.isatty() else _USUAL_TARGET)
    request, settings = read_json(arguments.request), _settings(arguments, None)
    if target == "readable":
        show(str(compile_request(request, **settings)))
        return VALID
    grammar = compile_request(request, target=target, **settings)
    # A line break after a regex would become a part of it.
    show(grammar.emit(target).rstrip("\n"), "" if target == "regex" else "\n")
    for relaxation in grammar.relaxations_for(target):
        warn(f"relaxed: {relaxation}")
    return VALID


def declare_inspect(parser: ArgumentParser) -> None:
    parser.add_argument("tools", help=REQUEST_HELP)
    described = f"whose relaxations to list; may be repeated (default: {STAGED})"
    parser.add_argument(
        "--engine", choices=(STAGED, *ENGINES, "all"), action="append", help=described
    )
    parser.add_argument("--json", action="store_true", help="print the result as data")
    add_format_flags(parser)
    standard = Options()
    add_option_flags(parser, {name: getattr(standard, name) for name in _INSPECTED_OPTIONS})


def run_inspect(arguments: Namespace) -> int:
    from xtml_grammar.study.inspection import inspect_tools

    request, settings = read_json(arguments.tools), _settings(arguments, None)
    engines = (STAGED, *ENGINES) if "all" in (arguments.engine or ()) else arguments.engine
    found = inspect_tools(request, engines=engines, **settings)
    if arguments.json:
        show_json(found.as_dict(), 2)
    else:
        show(str(found))
    return INVALID if found.uncallable else VALID


def declare_sample(parser: ArgumentParser) -> None:
    parser.add_argument("request", help=REQUEST_HELP)
    parser.add_argument("-n", "--count", type=count, default=3, help="how many turns (default: 3)")
    parser.add_argument("--seed", type=int, default=0, help="of the first turn (default: 0)")
    parser.add_argument("--json", action="store_true", help="print a log that `validate` reads")
    _add_engine(parser)
    _add_settings(parser)


def run_sample(arguments: Namespace) -> int:
    from xtml_grammar.backends.sampling import Sampler

    request, settings = read_json(arguments.request), _settings(arguments, "builtin")
    tokenizer = settings["tokenizer"]
    sampler = Sampler(request, engine=arguments.engine, staged=arguments.staged, **settings)
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        text = tokenizer.decode(ids := sampler.sample(seed))
        if arguments.json:
            show_json({"request": request, "output": text, "ids": ids})
        else:
            show(printable(text) + "\n")
    return VALID


def declare_explain(parser: ArgumentParser) -> None:
    parser.add_argument("output", help="text, or ids in a .json file; - is standard input")
    parser.add_argument("--request", required=True, help=REQUEST_HELP)
    _add_engine(parser)
    _add_settings(parser)


def run_explain(arguments: Namespace) -> int:
    from xtml_grammar.backends.sampling.explanation import explain

    output, request = read_output(arguments.output), read_json(arguments.request)
    settings = _settings(arguments, "builtin")
    found = explain(output, request, engine=arguments.engine, staged=arguments.staged, **settings)
    show(str(found))
    return VALID if found.is_accepted else INVALID
