"""What an engine is: it writes an IR node as text, and compiles that text into a matcher.

The staged matcher gives it one leaf at a time, such as a string with a pattern. The engine is told
that a marker follows the leaf. That bit is taken out of each mask, and says if the leaf can end.

A whole turn is the largest leaf, and its marker is the stop token. `WholeTurn` gives its matcher
the methods that decoding loops expect, which the staged matcher has too.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from xtml_grammar.errors import RequestError, SetupError, brief

from .registry import emitter_for

if TYPE_CHECKING:
    from xtml_grammar import ir
    from xtml_grammar.compiler.target import Artifact, Context, Emitter
    from xtml_grammar.format.definition import Format
    from xtml_grammar.grammar import Grammar
    from xtml_grammar.relaxation import Relaxation
    from xtml_grammar.tokenizer import Tokenizer

_LARGEST_VOCABULARY = 2**24


class EngineFailure(RequestError):
    """An engine refused a grammar, or ran into one of its limits."""


class LeafMask(NamedTuple):
    # A bit for each token, lowest first, in whole words of 32 bits. The caller may change it.
    bitmask: bytearray
    can_end: bool


class LeafMatcher(Protocol):
    """An engine's place in one grammar. Each method may raise `EngineFailure`."""

    def mask(self) -> LeafMask: ...

    def accept(self, token: int) -> bool:
        """A refused token changes nothing. The marker that follows the leaf is never passed."""

    def fork(self) -> Self:
        """An independent matcher in the same state."""


class TurnMatcher(Protocol):
    """A turn in progress, with the methods of xgrammar's matcher."""

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> object: ...

    def accept_token(self, token: int, /) -> bool:
        """A refused token changes nothing."""

    def rollback(self, count: int = 1, /) -> None: ...

    def fork(self) -> Self: ...

    def is_terminated(self) -> bool: ...


class Engine(ABC):
    """An engine for one vocabulary. `vocab_size` is the model's, where its logits are padded."""

    name: ClassVar[str]
    # The target that a whole turn is emitted for.
    target: ClassVar[str | Emitter]
    # Whether it scans the vocabulary when it compiles, and keeps the masks that it finds.
    compiles_masks: ClassVar[bool] = True
    # Whether it can take so long that it is used only when named, or when no other is installed.
    is_last_resort: ClassVar[bool] = False

    def __init__(self, tokenizer: Tokenizer, format: Format, vocab_size: int | None = None) -> None:
        self.tokenizer = tokenizer
        self.format = format
        self.size = mask_size(tokenizer, vocab_size)
        self.mask_bytes = (self.size + 31) // 32 * 4
        self.stop_id = tokenizer.marker_ids(format)[-1]

    def emit(self, leaf: ir.Node, context: Context) -> Artifact:
        """The text for `compile`, and its losses. Call it through `emit_within_limits`."""
        return emitter_for(type(self).target)(leaf, context)

    @abstractmethod
    def compile(self, text: str) -> LeafMatcher:
        """A matcher at the start of a leaf. It may raise `EngineFailure`."""

    def compile_turn(self, grammar: Grammar) -> TurnMatcher:
        """A matcher at the start of a whole grammar."""
        return WholeTurn(self.compile(grammar.emit(type(self).target)), self.stop_id)

    @classmethod
    def relaxations(cls, grammar: Grammar) -> list[Relaxation]:
        """Where a whole grammar on this engine departs from its request."""
        return grammar.relaxations_for(cls.target)


def mask_size(tokenizer: Tokenizer, vocab_size: int | None) -> int:
    least = tokenizer.vocab_size
    if vocab_size is None:
        return least
    if type(vocab_size) is not int or not least <= vocab_size <= _LARGEST_VOCABULARY:
        reason = f"must be a number no less than the tokenizer's {least:,}, not {brief(vocab_size)}"
        raise SetupError("vocab_size", reason)
    return vocab_size


def without_marker(bitmask: bytearray, marker: int) -> LeafMask:
    place, bit = marker >> 3, 1 << (marker & 7)
    can_end = bool(bitmask[place] & bit)
    bitmask[place] &= ~bit
    return LeafMask(bitmask, can_end)


class WholeTurn:
    """The `TurnMatcher` for a `LeafMatcher` of a whole grammar. Its bitmasks are contiguous."""

    def __init__(self, start: LeafMatcher, stop: int) -> None:
        self._start = start
        self._stop = stop
        self._current = start.fork()
        self._tokens: list[int] = []
        # Where the last rollback led: a number of tokens, and the matcher after them.
        self._saved = 0, start

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> None:
        allowed, can_end = self._current.mask()
        allowed[self._stop >> 3] |= can_end << (self._stop & 7)
        start = index * len(allowed)
        memoryview(bitmask).cast("B")[start : start + len(allowed)] = allowed

    def accept_token(self, token: int) -> bool:
        if self.is_terminated():
            return False
        current = self._current
        if is_allowed := current.mask().can_end if token == self._stop else current.accept(token):
            self._tokens.append(token)
        return is_allowed

    def rollback(self, count: int = 1) -> None:
        """Replays the tokens since the last rollback. The engines' own can't serve: outlines'
        goes back 32 tokens, and llguidance's miscounts tokens that a grammar names by id."""
        if not count:
            return
        del self._tokens[len(self._tokens) - count :]
        length, saved = self._saved if self._saved[0] <= len(self._tokens) else (0, self._start)
        self._current = saved.fork()
        for token in self._tokens[length:]:
            self._current.accept(token)
        self._saved = len(self._tokens), self._current.fork()

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._current, twin._tokens = self._current.fork(), self._tokens.copy()
        return twin

    def is_terminated(self) -> bool:
        return self._tokens[-1:] == [self._stop]
