"""A ticket is all that a server's front end tells its engine about the grammar of a request.

It travels as text, in the field where a client's own grammar would. Its first line marks and signs
it, the second has the `Terms`, and the rest is the request's `grammar_json`:

    xtml-grammar ticket 5f0c…
    {"settings":{"exact":true},"sampling":{"min_tokens":20}}
    {"tools":[{"type":"function","function":{"name":"clock"}}],"tool_choice":"auto",…}

A client can put any text into that field, so the front end checks the signature of each ticket at
the one place where requests of every route leave for the engine.
"""

from __future__ import annotations

import hmac
import os
import secrets
from typing import Any, TypeGuard

import msgspec

from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.request import Request, grammar_json, read_grammar_json

# No grammar in EBNF or Lark begins like this.
_MARK = "xtml-grammar ticket"
KEY_VARIABLE = "XTML_TICKET_KEY"
HAS_OPERATORS_KEY = bool(os.environ.get(KEY_VARIABLE))
KEY = os.environ.get(KEY_VARIABLE) or secrets.token_hex()


class Sampling(msgspec.Struct, frozen=True, omit_defaults=True):
    """The sampling settings of a request that a grammar has to make room for."""

    ignore_eos: bool = False
    min_tokens: int = 0
    stop_token_ids: tuple[int, ...] = ()


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    # The engine follows its own XTML_OPTIONS. These only show that both sides were given the same.
    settings: dict[str, Any]
    sampling: Sampling = Sampling()


_decode_terms = msgspec.json.Decoder(Terms).decode


def is_ticket(grammar: object) -> TypeGuard[str]:
    return isinstance(grammar, str) and grammar.startswith(_MARK)


def write_ticket(terms: Terms, request: Request) -> str:
    body = f"{msgspec.json.encode(terms).decode()}\n{grammar_json(request)}"
    return f"{_first_line(body)}\n{body}"


def check_signature(ticket: str, field: str) -> None:
    line, _, body = ticket.partition("\n")
    if not (line.isascii() and hmac.compare_digest(line, _first_line(body))):
        raise RequestError(field, "begins like a ticket, but this server did not write it")


def read_ticket(ticket: str, format: Format) -> tuple[Terms, Request]:
    _, terms, request = ticket.split("\n", 2)
    return _decode_terms(terms), read_grammar_json(request, format)


def _first_line(body: str) -> str:
    signature = hmac.digest(os.fsencode(KEY), body.encode(errors="surrogatepass"), "sha256")
    return f"{_MARK} {signature.hex()}"
