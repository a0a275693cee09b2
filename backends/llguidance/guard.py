"""Bars markers beside llguidance, for a grammar that leaves them to its matcher.

Inside a counted string, llguidance takes four times as long for a mask if it must bar markers too.
But that needs no grammar: after `<|se`, it is enough to mask the tokens that start with `p|>`.
"""

from __future__ import annotations

import copy
import re
from typing import Any, Self

from xtml_grammar.caching import bounded, owned
from xtml_grammar.tokenizer import Tokenizer


@owned(bounded(4))
def _completions(tokenizer: Tokenizer, markers: tuple[str, ...]) -> dict[bytes, frozenset[int]]:
    """For each beginning of a marker, the empty one too, the tokens that would finish one."""
    words = [marker.encode() for marker in markers]
    may_finish = re.compile(b"|".join(re.escape(word[-1:]) for word in words)).search
    ordinary = enumerate(tokenizer.tokens)
    ends = [
        (n, text) for n, text in ordinary if may_finish(text) and n not in tokenizer.control_ids
    ]
    finishes = re.compile(b"|".join(map(re.escape, words))).search
    beginnings = {word[:length] for word in words for length in range(len(word))}
    return {b: frozenset(n for n, text in ends if finishes(b + text)) for b in beginnings}


class Guarded:
    """An `LLMatcher` for text without control tokens, in which no marker can be spelled."""

    def __init__(self, matcher: Any, tokenizer: Tokenizer, markers: tuple[str, ...]) -> None:
        self._matcher = matcher
        self._tokens = tokenizer.tokens
        self._completions = _completions(tokenizer, markers)
        self._first = markers[0].encode()[:1]
        # What is written of a marker at the start, and after each token.
        self._begun = [b""]

    def compute_bitmask(self) -> bytes | bytearray:
        bitmask: bytes = self._matcher.compute_bitmask()
        if not (barred := self._completions[self._begun[-1]]):
            return bitmask
        narrowed = bytearray(bitmask)
        for token in barred:
            narrowed[token >> 3] &= ~(1 << (token & 7))
        return narrowed

    def try_consume_tokens(self, tokens: list[int]) -> int:
        for count, token in enumerate(tokens):
            begun = self._begun[-1]
            if token in self._completions[begun] or not self._matcher.try_consume_tokens([token]):
                return count
            text = begun + self._tokens[token]
            starts = range(len(text)) if self._first in text else ()
            self._begun.append(
                next((text[n:] for n in starts if text[n:] in self._completions), b"")
            )
        return len(tokens)

    def rollback(self, count: int) -> bool:
        del self._begun[max(len(self._begun) - count, 1) :]
        return bool(self._matcher.rollback(count))

    def deep_copy(self) -> Self:
        twin = copy.copy(self)
        twin._matcher, twin._begun = self._matcher.deep_copy(), self._begun.copy()
        return twin

    def is_error(self) -> bool:
        return bool(self._matcher.is_error())

    def get_error(self) -> str:
        return str(self._matcher.get_error())
