"""The flags of the commands whose modules don't declare their own."""

from __future__ import annotations

from argparse import ArgumentParser

from xtml_grammar.cli.flags import REQUEST_HELP, add_format_flags, add_option_flags, count

_ENGINES = ("xgrammar", "llguidance", "outlines")


def declare_compile(parser: ArgumentParser) -> None:
    from xtml_grammar.grammar import TARGETS

    parser.add_argument("request", help=REQUEST_HELP)
    parser.add_argument("--target", choices=TARGETS, default="structural_tag")
    add_format_flags(parser)
    add_option_flags(parser)


def declare_sample(parser: ArgumentParser) -> None:
    parser.add_argument("request", help=REQUEST_HELP)
    parser.add_argument("-n", "--count", type=count, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print a log that `validate` reads")
    parser.add_argument("--engine", choices=_ENGINES, default="xgrammar")
    add_format_flags(parser)
    add_option_flags(parser)


def declare_explain(parser: ArgumentParser) -> None:
    parser.add_argument("output", help="text, or ids in a .json file; - is standard input")
    parser.add_argument("--request", required=True, help=REQUEST_HELP)
    parser.add_argument("--engine", choices=_ENGINES, default="xgrammar")
    add_format_flags(parser)
    add_option_flags(parser)


def declare_render(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("request", help="a chat request as JSON, or a .jsonl(.gz) file of them")
    add("--ids", action="store_true", help="token ids; needs --tokenizer")
    add("--mask", action="store_true", help="ids, and the assistant mask")
    add("--no-prefix", action="store_true", help="leave out the generation prefix")
    add("--lines", action="store_true", help="read JSON Lines, whatever the name")
    add_format_flags(parser)


def declare_template(parser: ArgumentParser) -> None:
    add_format_flags(parser, tokenizer=False)
