"""One logits processor for every engine, which follows each row by its token history.

`generate` promises little about its rows. Beam search reorders and copies them, prompt lookup takes
tokens back, and a finished row is padded. But each row is always a prefix of a row of the previous
call, plus one token. So a row takes over that earlier row's matcher, rolls it back to the shared
prefix and gives it the token. For example, after the rows `P a b` and `P c d`, the rows `P a b e`
and `P a f` both descend from the first: one gets a fork of its matcher, and the other drops `b`.

A call with a row that descends from none begins a new generation, and its rows are the prompts.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from xtml_grammar.errors import SetupError, require

_BYTES_PER_ID = 8


class Matcher(Protocol):
    """The methods of xgrammar's matcher. A refused token changes nothing."""

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> object: ...

    def accept_token(self, token: int, /) -> bool: ...

    def rollback(self, count: int = 1, /) -> None: ...

    def fork(self) -> Self: ...

    def is_terminated(self) -> bool: ...


@dataclass
class _Row:
    matcher: Matcher
    # How much of the row the matcher stands after. It never takes padding or a refused token.
    matched: int


class LogitsProcessor:
    """For `generate` in transformers, and for outlines' `Generator`.

    `new_matcher` makes a matcher at the start of a turn, whose masks have `vocab_size` bits.
    A row that has ended, or that holds a token which its mask barred, may only take `stop`.
    """

    def __init__(self, new_matcher: Callable[[], Matcher], vocab_size: int, stop: int) -> None:
        self._numpy = require("numpy", "xgrammar")
        self._new_matcher = new_matcher
        self._vocab_size = vocab_size
        self._stop = stop
        self.reset()

    def reset(self) -> None:
        """Take the next call's rows as prompts, even if they continue the last call's rows."""
        self._rows: dict[bytes, _Row] = {}
        self._prompt_length = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """A copy of `scores`, with minus infinity for each token that may not come next."""
        numpy, width = self._numpy, scores.shape[-1]
        on_host = input_ids.cpu() if hasattr(input_ids, "cpu") else input_ids
        ids = numpy.atleast_2d(numpy.asarray(on_host, numpy.int64))
        if ids.ndim != 2 or len(ids) != math.prod(scores.shape[:-1]):
            raise SetupError("scores", "must have one row for each row of input_ids")
        if width <= self._stop:
            raise SetupError("scores", f"has {width} logits, but the stop token is {self._stop}")
        histories = [row.tobytes() for row in ids]
        bitmask = numpy.zeros((len(ids), -(-self._vocab_size // 32)), numpy.int32)
        self._follow(list(dict.fromkeys(histories)), ids.shape[1], bitmask)
        for index, history in enumerate(histories):
            row = self._rows[history]
            if row.matched == ids.shape[1] and not row.matcher.is_terminated():
                row.matcher.fill_next_token_bitmask(bitmask, index)
            else:
                bitmask[index] = 0
                bitmask.view(numpy.uint8)[index, self._stop // 8] = 1 << self._stop % 8
        bits = numpy.unpackbits(bitmask.view(numpy.uint8), axis=1, count=width, bitorder="little")
        bits[:, self._vocab_size :] = 0
        return _masked(scores, bits.view(bool).reshape(tuple(scores.shape)))

    def _follow(self, histories: list[bytes], length: int, scratch: Any) -> None:
        parents = [self._parent(history) for history in histories]
        if length <= self._prompt_length or None in parents:
            self._rows = {history: _Row(self._new_matcher(), length) for history in histories}
            self._prompt_length = length
            return
        heirs = Counter(parents)
        rows = {}
        for history, parent in zip(histories, parents, strict=True):
            assert parent is not None
            row = self._rows[parent]
            heirs[parent] -= 1
            rows[history] = row = _Row(row.matcher.fork(), row.matched) if heirs[parent] else row
            if row.matched >= length:
                row.matcher.rollback(row.matched - length + 1)
                row.matched = length - 1
                # A thinking budget acts in the mask that comes before a token.
                row.matcher.fill_next_token_bitmask(scratch)
            token = int.from_bytes(history[-_BYTES_PER_ID:], sys.byteorder, signed=True)
            if row.matched == length - 1 and not row.matcher.is_terminated():
                row.matched += 0 <= token < self._vocab_size and row.matcher.accept_token(token)
        self._rows = rows

    def _parent(self, history: bytes) -> bytes | None:
        prefix = history[:-_BYTES_PER_ID]
        if prefix in self._rows:
            return prefix
        return next((known for known in self._rows if known.startswith(prefix)), None)


def _masked(scores: Any, allowed: Any) -> Any:
    if hasattr(scores, "masked_fill"):
        return scores.masked_fill(
            sys.modules["torch"].from_numpy(~allowed).to(scores.device), -math.inf
        )
    library = sys.modules[type(scores).__module__]  # numpy or mlx.core
    return library.where(library.array(allowed), scores, -math.inf)
