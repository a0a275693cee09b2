"""One way to walk a turn on any engine: ask for a mask, and accept a token."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Protocol

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.tokenizer import Tokenizer

from .. import llguidance, outlines, staged, xgrammar

ENGINES = {"staged": staged, "xgrammar": xgrammar, "llguidance": llguidance, "outlines": outlines}
_NONZERO = re.compile(rb"[^\0]")
_BITS = [[bit for bit in range(8) if byte >> bit & 1] for byte in range(256)]


class Cursor(Protocol):
    def bitmask(self) -> bytes: ...

    def accept(self, token: int) -> bool: ...


def check_engine(engine: str) -> None:
    if not isinstance(engine, str) or engine not in ENGINES:
        raise SetupError("engine", f"must be one of {', '.join(ENGINES)}; not {brief(engine)}")


def cursor(engine: str, request: Any, tokenizer: Tokenizer, **settings: Any) -> Cursor:
    """At the start of a turn. `request` may also be a `Grammar`, which has its own settings."""
    check_engine(engine)
    found: Cursor = ENGINES[engine].Cursor(request, tokenizer, **settings)
    return found


def is_allowed(bitmask: bytes, token: int) -> bool:
    return bool(bitmask[token >> 3] >> (token & 7) & 1)


def allowed_tokens(bitmask: bytes) -> Iterator[int]:
    return (8 * m.start() + bit for m in _NONZERO.finditer(bitmask) for bit in _BITS[m[0][0]])
