"""From a request and a tokenizer to llguidance's own objects."""

from __future__ import annotations

from typing import Any

from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, brief, require
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bound_grammar, stop_id


class _Source:
    """The shape that `llguidance.TokenizerWrapper` reads."""

    def __init__(self, tokenizer: Tokenizer, stop: int) -> None:
        self.tokens = tokenizer.tokens
        self.special_token_ids = sorted(tokenizer.control_ids)
        self.eos_token_id = stop
        self.bos_token_id = None
        self._encode = tokenizer.encode

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError("text only")  # the wrapper probes for this
        return self._encode(text)


@bounded(8)
def engine_tokenizer(tokenizer: Tokenizer, stop: int, vocab_size: int | None = None) -> Any:
    """An `llguidance.LLTokenizer` in which no control token matches text."""
    llguidance = require("llguidance", "llguidance")
    wrapper = llguidance.TokenizerWrapper(_Source(tokenizer, stop))
    return llguidance.LLTokenizer(wrapper, n_vocab=vocab_size)


def matcher(
    request: Any, tokenizer: Tokenizer, *, vocab_size: int | None = None, **options: Any
) -> Any:
    """An `llguidance.LLMatcher` for one turn, which ends with the format's stop token."""
    grammar = bound_grammar(request, tokenizer, "lark", options)
    vocabulary = engine_tokenizer(tokenizer, stop_id(grammar), vocab_size)
    found = require("llguidance", "llguidance").LLMatcher(
        vocabulary, grammar.emit("lark"), log_level=0
    )
    if found.is_error():
        raise RequestError(
            "tools", f"llguidance refuses the grammar: {brief(found.get_error(), 300)}"
        )
    return found


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **options: Any) -> None:
        self._matcher = matcher(request, tokenizer, **options)

    def bitmask(self) -> bytes:
        return bytes(self._matcher.compute_bitmask())

    def accept(self, token: int) -> bool:
        return bool(self._matcher.consume_token(token))
