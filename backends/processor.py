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
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.grammar import Grammar
from xtml_grammar.request import Request

from .binding import bind
from .engine import Engine, TurnMatcher

_BYTES_PER_ID = 8
_TENSOR_LIBRARIES = ("torch", "numpy", "mlx")
_REQUEST_KEYS = frozenset({"messages", "input", "tools", "response_format"})
# The number of a row's request, and the row's ids.
type _History = tuple[int, bytes]


def row_requests(request: Any) -> list[Any]:
    """The requests of a batch, or the one request for all rows, which may be a list of tools."""
    is_batch = isinstance(request, list | tuple) and any(map(_is_request, request))
    return list(request) if is_batch else [request]


def _is_request(item: Any) -> bool:
    """Whether a list's item is a request, rather than a tool."""
    if isinstance(item, Mapping):
        return "name" not in item and not _REQUEST_KEYS.isdisjoint(item)
    is_object = not callable(item) and hasattr(item, "messages")
    return is_object or isinstance(item, Grammar | Request | list | tuple)


def whole_processor(
    kind: type[Engine],
    request: Any,
    tokenizer: Any,
    *,
    vocab_size: int | None = None,
    tensors: str | None = None,
    engine_settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> LogitsProcessor:
    """A processor for whole grammars. Rows with equal requests share one compilation."""
    grammars = []
    for one in row_requests(request):
        grammar, tokenizer = bind(one, tokenizer, kind.target, options)
        grammars.append(grammar)
    engine = kind(tokenizer, grammars[0].context.format, vocab_size, **(engine_settings or {}))
    starts = {grammar: engine.compile_turn(grammar) for grammar in dict.fromkeys(grammars)}
    return LogitsProcessor([starts[g] for g in grammars], engine.size, engine.stop_id, tensors)


@dataclass
class _Row:
    matcher: TurnMatcher
    # How many of the row's ids the matcher has accepted. Padding and refused tokens don't count.
    matched: int


class LogitsProcessor:
    """For `generate` in transformers, and for outlines' `Generator`.

    `starts` has a matcher at the start of a turn for each request, whose masks have `vocab_size`
    bits. The rows are dealt to them in equal runs, as `generate` repeats each prompt for its beams
    or samples. A row that has ended, or holds a token which its mask barred, may only take `stop`.
    `tensors` names the library that the logits must be of; without it, any will do.
    """

    def __init__(
        self, starts: Sequence[TurnMatcher], vocab_size: int, stop: int, tensors: str | None = None
    ) -> None:
        if tensors not in (None, *_TENSOR_LIBRARIES):
            choices = ", ".join(_TENSOR_LIBRARIES)
            raise SetupError("tensors", f"must be one of {choices}; not {brief(tensors)}")
        self._starts = starts
        self._tensors = tensors
        self._vocab_size = vocab_size
        self._stop = stop
        self.reset()

    def reset(self) -> None:
        """Take the next call's rows as prompts, even if they continue the last call's rows."""
        self._rows: dict[_History, _Row] = {}
        self._prompt_length = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """A copy of `scores`, with minus infinity for each token that may not come next."""
        width = scores.shape[-1]
        on_host = input_ids.cpu() if hasattr(input_ids, "cpu") else input_ids
        ids = numpy.atleast_2d(numpy.asarray(on_host, numpy.int64))
        if ids.ndim != 2 or len(ids) != math.prod(scores.shape[:-1]):
            raise SetupError("scores", "must have one row for each row of input_ids")
        if width <= self._stop:
            raise SetupError("scores", f"has {width} logits, but the stop token is {self._stop}")
        if self._tensors not in (None, library := _library_of(scores)):
            raise SetupError("scores", f"are of {library}, but `tensors` is {self._tensors}")
        run, rest = divmod(len(ids), len(self._starts))
        if rest:
            reason = f"its {len(ids)} rows can't be dealt to {len(self._starts)} requests"
            raise SetupError("input_ids", reason)
        histories = [(number // run, row.tobytes()) for number, row in enumerate(ids)]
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

    def _follow(self, histories: list[_History], length: int, scratch: Any) -> None:
        parents = [self._parent(history) for history in histories]
        if length <= self._prompt_length or None in parents:
            self._rows = {h: _Row(self._starts[h[0]].fork(), length) for h in histories}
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
                # The matcher applies a thinking budget when it fills a mask, so it must fill one
                # before it accepts the token.
                row.matcher.fill_next_token_bitmask(scratch)
            token = int.from_bytes(history[1][-_BYTES_PER_ID:], sys.byteorder, signed=True)
            if row.matched == length - 1 and not row.matcher.is_terminated():
                row.matched += 0 <= token < self._vocab_size and row.matcher.accept_token(token)
        self._rows = rows

    def _parent(self, history: _History) -> _History | None:
        request, prefix = history[0], history[1][:-_BYTES_PER_ID]
        if (request, prefix) in self._rows:
            return request, prefix
        return next((h for h in self._rows if h[0] == request and h[1].startswith(prefix)), None)


def _library_of(scores: Any) -> str:
    return "torch" if hasattr(scores, "masked_fill") else type(scores).__module__.partition(".")[0]


def _masked(scores: Any, allowed: Any) -> Any:
    """Where earlier processors have barred every token that the grammar allows, the grammar wins:
    those tokens become equally likely."""
    if _library_of(scores) == "torch":
        library = sys.modules["torch"]
        barred, highest = library.from_numpy(~allowed).to(scores.device), library.amax
        masked = scores.masked_fill(barred, -math.inf)
    else:
        library = sys.modules[type(scores).__module__]  # numpy or mlx.core
        barred, highest = library.array(~allowed), library.max
        masked = library.where(barred, -math.inf, scores)
    # A row is fine if its first allowed token has a score, which is far quicker to see than by
    # scanning the row.
    rows = masked if masked.ndim == 2 else masked.reshape(-1, masked.shape[-1])
    first_allowed = allowed.argmax(-1).reshape(-1).tolist()
    if all(rows[row, token].item() > -math.inf for row, token in enumerate(first_allowed)):
        return masked
    is_stuck = highest(masked, -1)[..., None] == -math.inf
    return library.where(is_stuck & ~barred, 0, masked)
