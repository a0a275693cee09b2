"""From a request and a tokenizer to llguidance's own objects."""

from __future__ import annotations

import copy
from typing import Any, Self

from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import RequestError, brief, require
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bind, stop_id

# Our own limits have bounded a grammar by now, and llguidance's defaults could end a turn midway.
_LIMITS = {
    "max_items_in_row": 100_000,
    "step_max_items": 2_000_000,
    "initial_lexer_fuel": 50_000_000,
    "step_lexer_fuel": 20_000_000,
    "max_grammar_size": 5_000_000,
}


class _Source:
    """The shape that `llguidance.TokenizerWrapper` reads."""

    def __init__(self, tokenizer: Tokenizer, stop: int, vocab_size: int) -> None:
        # llguidance takes the size from this list, and never admits an empty token.
        self.tokens = tokenizer.tokens + [b""] * (vocab_size - tokenizer.vocab_size)
        self.special_token_ids = sorted(tokenizer.control_ids)
        self.eos_token_id = stop
        self.bos_token_id = None
        self._encode = tokenizer.encode

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError("text only")  # the wrapper probes for this
        return self._encode(text)


def engine_tokenizer(tokenizer: Tokenizer, stop: int, vocab_size: int | None = None) -> Any:
    """An `llguidance.LLTokenizer` in which no control token matches text."""
    return _engine_tokenizer(tokenizer, stop, vocab_size or tokenizer.vocab_size)


@owned(bounded(4))
def _engine_tokenizer(tokenizer: Tokenizer, stop: int, vocab_size: int) -> Any:
    llguidance = require("llguidance", "llguidance")
    wrapper = llguidance.TokenizerWrapper(_Source(tokenizer, stop, vocab_size))
    # A slice is a set of tokens that llguidance admits at once where it can prove that all of them
    # fit. It can't for tokens that may begin a marker, so ours leave those out.
    opening = "".join(f"\\x{{{ord(c):x}}}" for c in tokenizer.decode([stop])[:2])
    plain = rf'[^"\\\x00-\x1F\x7F{opening}]'
    slices = [r"[ \n\r\t]+", plain + "{1,10}", plain + "{1,30}", plain + "+"]
    return llguidance.LLTokenizer(wrapper, slices=slices)


def matcher_for(text: str, tokenizer: Tokenizer, stop: int, vocab_size: int | None = None) -> Any:
    """An `llguidance.LLMatcher` for Lark text, after which the marker `stop` may come."""
    llguidance = require("llguidance", "llguidance")
    vocabulary = engine_tokenizer(tokenizer, stop, vocab_size)
    limits = llguidance.LLParserLimits(**_LIMITS)
    found = llguidance.LLMatcher(vocabulary, text, log_level=0, limits=limits)
    if found.is_error():
        reason = brief(found.get_error(), 300)
        raise RequestError("tools", f"llguidance refuses the grammar: {reason}")
    return found


def matcher(
    request: Any, tokenizer: Tokenizer, *, vocab_size: int | None = None, **options: Any
) -> Any:
    """An `llguidance.LLMatcher` for one turn, which ends with the format's stop token."""
    grammar, tokenizer = bind(request, tokenizer, "lark", options)
    return matcher_for(grammar.emit("lark"), tokenizer, stop_id(grammar), vocab_size)


class Matcher:
    """An `LLMatcher` at its start, behind the methods of xgrammar's matcher."""

    def __init__(self, start: Any, stop: int) -> None:
        self._start = start
        self._saved = 0, start
        self._current = start.deep_copy()
        self._stop = stop
        self._tokens: list[int] = []

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> None:
        self._current.unsafe_compute_mask_ptr(bitmask[index].ctypes.data, bitmask[index].nbytes)
        if self._current.is_error():
            raise RequestError(
                "tools", f"llguidance failed: {brief(self._current.get_error(), 300)}"
            )

    def accept_token(self, token: int) -> bool:
        if token == self._stop:
            is_allowed = bool(self._current.is_accepting())
        else:
            is_allowed = bool(self._current.try_consume_tokens([token]))
        self._tokens += [token] * is_allowed
        return is_allowed

    def rollback(self, count: int = 1) -> None:
        """Replays the tokens since the last rollback. llguidance's own miscounts tokens that the
        grammar names by id, may keep a stale mask, and fails under a token budget."""
        del self._tokens[len(self._tokens) - count :]
        length, saved = self._saved if self._saved[0] <= len(self._tokens) else (0, self._start)
        self._current = saved.deep_copy()
        self._current.consume_tokens(self._tokens[length:])
        self._saved = len(self._tokens), self._current.deep_copy()

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._current, twin._tokens = self._current.deep_copy(), self._tokens.copy()
        return twin

    def is_terminated(self) -> bool:
        return self._tokens[-1:] == [self._stop]


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **options: Any) -> None:
        self._matcher = matcher(request, tokenizer, **options)

    def bitmask(self) -> bytes:
        return bytes(self._matcher.compute_bitmask())

    def accept(self, token: int) -> bool:
        return bool(self._matcher.consume_token(token))
