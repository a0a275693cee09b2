"""From a request and a tokenizer to a request for llama-server."""

from __future__ import annotations

from typing import Any

from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import compile_request
from xtml_grammar.renderer.render import render
from xtml_grammar.tokenizer import Tokenizer

from ..engine import Engine


class LlamaCpp(Engine):
    """It runs in its own server, so it only tells what its grammars relax."""

    name = "llama.cpp"
    target = "gbnf"


ENGINE = LlamaCpp


def completion_body(
    request: Any,
    tokenizer: Tokenizer,
    format: Format | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The prompt and grammar for llama-server's `/completion`, which then returns token ids."""
    grammar = compile_request(request, tokenizer=tokenizer, format=format, target="gbnf", **options)
    prompt = render(request, format=format).token_ids(tokenizer)
    # llama.cpp lets a character class match a control token by its spelling, so the control tokens
    # that are no markers have to be barred by a bias.
    others = sorted(tokenizer.control_ids.difference(tokenizer.marker_ids(format)))
    return {
        "prompt": prompt,
        "grammar": grammar.emit("gbnf"),
        "logit_bias": [[token, False] for token in others],
        "return_tokens": True,
    }
