"""Flags that several commands share."""

from __future__ import annotations

from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

from xtml_grammar.options import Options

REQUEST_HELP = "a request of any API, or a list of tools, as JSON; - is standard input"


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("must be a whole number, 0 or more")
    return int(text)


def add_format_flags(parser: ArgumentParser, tokenizer: bool = True) -> None:
    group = parser.add_argument_group("format")
    group.add_argument("--definition", metavar="LARK", help="your own definition")
    group.add_argument("--profile", metavar="NAME", help="k3, k3.1, or your own TOML file")
    if tokenizer:
        described = 'a ranks file, a model folder, a hub name or "builtin"'
        group.add_argument("--tokenizer", metavar="NAME", help=described)


def add_option_flags(parser: ArgumentParser, defaults: Mapping[str, Any] | None = None) -> None:
    """A flag for each compile option, or only for those that `defaults` names."""
    group = parser.add_argument_group("compile options", argument_default=SUPPRESS)
    standard = Options()
    for name, annotation in get_type_hints(Options, include_extras=True).items():
        if defaults is not None and name not in defaults:
            continue
        kind, *_, meta = get_args(annotation)
        default = getattr(standard, name) if defaults is None else defaults[name]
        settings: dict[str, Any]
        if get_origin(kind) is Literal:
            settings = {"choices": get_args(kind)}
        elif kind == bool | None or default is True:
            settings = {"action": BooleanOptionalAction}
        elif kind is bool:
            settings = {"action": "store_true"}
        else:
            settings = {"type": count, "metavar": "N"}
        note = "" if default is None or default is False else f" (default: {default})"
        group.add_argument(f"--{name.replace('_', '-')}", help=meta.description + note, **settings)


def given_options(arguments: Namespace) -> dict[str, Any]:
    """The compile options whose flags were given, as keyword arguments."""
    return {
        name: getattr(arguments, name) for name in Options.__struct_fields__ if name in arguments
    }
