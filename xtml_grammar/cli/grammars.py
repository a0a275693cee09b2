"""`xtml compile`, `xtml sample` and `xtml explain`."""

from __future__ import annotations

import importlib
from argparse import Namespace
from typing import Any

from xtml_grammar.cli.files import INVALID, VALID, read_json, read_output, show, show_json, warn
from xtml_grammar.grammar import compile_request
from xtml_grammar.options import Options
from xtml_grammar.problem import printable
from xtml_grammar.tokenizer.by_name import load


def _settings(arguments: Namespace, default_tokenizer: str | None) -> dict[str, Any]:
    name = arguments.tokenizer or default_tokenizer
    format, tokenizer = load(arguments.definition, arguments.profile, name)
    given = {n: getattr(arguments, n) for n in Options.__struct_fields__ if n in arguments}
    return {"format": format, "tokenizer": tokenizer, **given}


def run_compile(arguments: Namespace) -> int:
    request, target = read_json(arguments.request), arguments.target
    grammar = compile_request(request, target=target, **_settings(arguments, None))
    # A line break after a regex would become a part of it.
    show(grammar.emit(target).rstrip("\n"), "" if target == "regex" else "\n")
    for relaxation in grammar.relaxations_for(target):
        warn(f"relaxed: {relaxation}")
    return VALID


def run_sample(arguments: Namespace) -> int:
    request, settings = read_json(arguments.request), _settings(arguments, "builtin")
    tokenizer = settings["tokenizer"]
    sampling = importlib.import_module("xtml_grammar.backends.sampling")
    sampler = sampling.Sampler(compile_request(request, **settings), tokenizer, arguments.engine)
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        text = tokenizer.decode(ids := sampler.sample(seed))
        if arguments.json:
            show_json({"request": request, "output": text, "ids": ids})
        else:
            show(printable(text) + "\n")
    return VALID


def run_explain(arguments: Namespace) -> int:
    from xtml_grammar.backends.sampling.explanation import explain

    output, request = read_output(arguments.output), read_json(arguments.request)
    found = explain(output, request, engine=arguments.engine, **_settings(arguments, "builtin"))
    show(str(found))
    return VALID if found.is_accepted else INVALID
