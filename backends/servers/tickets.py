"""A ticket is all that a server's front end tells its engine about the grammar of a request.

It travels as text, in the field where a client's own grammar would. Its first line marks it, the
second has the `Terms`, and the rest is the request's `grammar_json`:

    xtml-grammar ticket
    {"options":{"spelled_markers":true},"sampling":{"min_tokens":20}}
    {"tools":[{"type":"function","function":{"name":"clock"}}],"tool_choice":"auto",…}
"""

from __future__ import annotations

from typing import Any, TypeGuard

import msgspec

from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options
from xtml_grammar.request import Request, grammar_json, read_grammar_json

# No grammar in EBNF or Lark begins like this.
_MARK = "xtml-grammar ticket\n"


class Sampling(msgspec.Struct, frozen=True, omit_defaults=True):
    """The sampling settings of a request that a grammar has to make room for."""

    ignore_eos: bool = False
    min_tokens: int = 0
    stop_token_ids: tuple[int, ...] = ()


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    options: dict[str, Any]
    sampling: Sampling = Sampling()
    # The engine loads its own files. These names only show that both sides were given the same.
    definition: str | None = None
    profile: str | None = None


_decode_terms = msgspec.json.Decoder(Terms).decode


def is_ticket(grammar: str | None) -> TypeGuard[str]:
    return isinstance(grammar, str) and grammar.startswith(_MARK)


def write_ticket(terms: Terms, request: Request) -> str:
    return f"{_MARK}{msgspec.json.encode(terms).decode()}\n{grammar_json(request)}"


def read_ticket(ticket: str, format: Format) -> tuple[Terms, Request]:
    """A client can send any text in that field, so nothing in a ticket is trusted."""
    line, _, body = ticket.removeprefix(_MARK).partition("\n")
    try:
        terms = _decode_terms(line)
        Options.read(terms.options)
    except ValueError as error:
        raise RequestError("grammar", f"begins like a ticket, but is none: {error}") from None
    return terms, read_grammar_json(body, format)
