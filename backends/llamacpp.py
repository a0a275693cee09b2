"""llama.cpp's GBNF. Its server answers an invalid grammar with unconstrained text, so this stays
within a small, tested part of the syntax: no counts, no token lists, and no `_` in names."""

from __future__ import annotations

from typing import Any, Unpack

from xtml_grammar import ir
from xtml_grammar.compiler.grammar import compile_request
from xtml_grammar.compiler.options import OptionValues
from xtml_grammar.definition import Format
from xtml_grammar.regular.syntax import character_class, escape
from xtml_grammar.target import Artifact, Context
from xtml_grammar.tokenizer import Tokenizer

from .rules import RuleWriter

_PLAIN = frozenset(map(chr, range(0x20, 0x7F))) - {'"', "\\"}


def gbnf(root: ir.Node, context: Context) -> Artifact:
    return _Gbnf.write(root, context)


def completion_body(
    request: Any,
    tokenizer: Tokenizer,
    format: Format | None = None,
    **options: Unpack[OptionValues],
) -> dict[str, Any]:
    """The prompt and grammar for llama-server's `/completion`, which then returns token ids."""
    from xtml_grammar.renderer.render import render

    grammar = compile_request(request, tokenizer=tokenizer, format=format, target="gbnf", **options)
    prompt = render(request, format=format).token_ids(tokenizer)
    return {"prompt": prompt, "grammar": grammar.emit("gbnf"), "return_tokens": True}


class _Gbnf(RuleWriter):
    JOINER = "-"

    def token(self, token: int) -> str:
        return f"<[{token}]>"

    def literal(self, text: str) -> str:
        return '"' + "".join(escape(ord(character), _PLAIN) for character in text) + '"'

    def chars(self, node: ir.Chars) -> str:
        return character_class(node.ranges)
