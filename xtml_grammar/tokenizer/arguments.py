"""The checks that every entry point runs on a caller's `tokenizer` and token ids."""

from __future__ import annotations

import os
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.tokenizer.tokenizer import Tokenizer


def read_tokenizer(tokenizer: Any, format: Format | None = None) -> Tokenizer:
    """A `Tokenizer` as it is, or the built-in one for "builtin".

    Loading or wrapping a real vocabulary is too slow to repeat unseen on every call, so a path or
    a Hugging Face tokenizer is refused with the call that makes a `Tokenizer` of it.
    """
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if isinstance(tokenizer, str) and tokenizer == "builtin":
        return Tokenizer.builtin(format)
    if tokenizer is None:
        advice = "pass one, such as Tokenizer.from_pretrained(name)"
    elif isinstance(tokenizer, str | os.PathLike):
        advice = "load it once with Tokenizer.from_pretrained(name)"
    else:
        advice = "wrap a Hugging Face tokenizer once with Tokenizer.from_huggingface(tokenizer)"
    kind = "None" if tokenizer is None else type(tokenizer).__name__
    raise SetupError("tokenizer", f'must be a Tokenizer or "builtin", not {kind}; {advice}')
