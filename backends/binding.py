"""What every engine's helper starts from: a grammar that is bound to a tokenizer."""

from __future__ import annotations

from typing import Any

from xtml_grammar.compiler.target import Emitter
from xtml_grammar.errors import SetupError
from xtml_grammar.grammar import Grammar, compile_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer


def bind(
    request: Any, tokenizer: Tokenizer, target: str | Emitter, options: Any
) -> tuple[Grammar, Tokenizer]:
    """`request` may also be a grammar that was compiled for this tokenizer's marker ids."""
    if not isinstance(request, Grammar):
        tokenizer = read_tokenizer(tokenizer, options.get("format"))
        return compile_request(request, tokenizer=tokenizer, target=target, **options), tokenizer
    context = request.context
    tokenizer = read_tokenizer(tokenizer, context.format)
    markers = tuple(map(context.marker_id, context.format.markers))
    same_markers = markers == tokenizer.marker_ids(context.format)
    if options or context.tokenizer not in (None, tokenizer) or not same_markers:
        raise SetupError(
            "request", "is a grammar already: compile it with this tokenizer and these options"
        )
    return request, tokenizer


def stop_id(grammar: Grammar) -> int:
    return grammar.context.marker_id(grammar.context.format.markers.end)
