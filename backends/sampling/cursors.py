"""One way to walk a turn on any engine: ask for a mask, and accept a token."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy

from xtml_grammar.tokenizer import Tokenizer

from ..binding import bind
from ..engine import TurnMatcher
from ..registry import STAGED, engine_class, read_engine
from ..staged import matcher as staged_matcher

_NONZERO = re.compile(rb"[^\0]")
_BITS = [[bit for bit in range(8) if byte >> bit & 1] for byte in range(256)]


class Cursor:
    """A matcher whose masks come as bytes."""

    def __init__(self, matcher: TurnMatcher, vocab_size: int) -> None:
        self.matcher = matcher
        self.accept = matcher.accept_token
        self._words = numpy.zeros((1, (vocab_size + 31) // 32), "i4")
        self._used_bits = vocab_size % 32

    def bitmask(self) -> bytes:
        self.matcher.fill_next_token_bitmask(self._words)
        if self._used_bits:  # xgrammar may set the bits past the vocabulary
            self._words[0, -1] &= (1 << self._used_bits) - 1
        return bytes(self._words)


def cursor(
    engine: str | None, request: Any, tokenizer: Tokenizer, *, staged: bool = False, **options: Any
) -> Cursor:
    """At the start of a turn. `request` may also be a `Grammar`, which has its own options.

    A named engine gets the whole grammar, or with `staged` only the staged matcher's leaves.
    """
    name = read_engine(engine)
    if staged or name == STAGED:
        found = staged_matcher(request, tokenizer, engine=name, **options)
        return Cursor(found, found.vocab_size)
    kind = engine_class(name)
    grammar, tokenizer = bind(request, tokenizer, kind.target, options)
    whole = kind(tokenizer, grammar.context.format).compile_turn(grammar)
    return Cursor(whole, tokenizer.vocab_size)


def is_allowed(bitmask: bytes, token: int) -> bool:
    return bool(bitmask[token >> 3] >> (token & 7) & 1)


def allowed_tokens(bitmask: bytes) -> Iterator[int]:
    return (8 * m.start() + bit for m in _NONZERO.finditer(bitmask) for bit in _BITS[m[0][0]])
