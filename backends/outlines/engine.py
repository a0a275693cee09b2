"""From a request and a tokenizer to the objects of outlines and outlines_core."""

from __future__ import annotations

from array import array
from functools import partial
from typing import Any, Literal, Self

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.target import Context
from xtml_grammar.errors import RequestError, SetupError, brief, require
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

from ..binding import bind, stop_id
from ..llguidance import engine as llguidance
from ..processor import LogitsProcessor
from .emitter import PRIVATE, index_cost, private_regex

# Measured; see docs/benchmarks.md.
_SECONDS_PER_COST_AND_TOKEN = 2e-8


def vocabulary(tokenizer: Tokenizer, format: Format | None = None) -> Any:
    """An `outlines_core.Vocabulary` for `private_regex`: only a marker's own id can match it."""
    return _vocabulary(read_tokenizer(tokenizer, format), format or default_format())


@owned(bounded(4))
def _vocabulary(tokenizer: Tokenizer, format: Format) -> Any:
    private = PRIVATE.encode()
    entries: dict[bytes, list[int]] = {}
    for token, spelled in enumerate(tokenizer.tokens):
        if spelled and token not in tokenizer.control_ids and private not in spelled:
            entries.setdefault(spelled, []).append(token)
    *markers, stop = tokenizer.marker_ids(format)
    entries |= {private + tokenizer.tokens[token]: [token] for token in markers}
    return require("outlines_core", "outlines").Vocabulary(stop, entries)


def estimated_seconds(request: Any, tokenizer: Tokenizer, **options: Any) -> float:
    """Roughly how long `index` would take."""
    grammar, tokenizer = bind(request, tokenizer, "regex", options)
    return seconds_to_index(grammar.root, grammar.context, tokenizer)


def seconds_to_index(root: ir.Node, context: Context, tokenizer: Tokenizer) -> float:
    return index_cost(root, context) * (tokenizer.vocab_size + 2000) * _SECONDS_PER_COST_AND_TOKEN


def index(request: Any, tokenizer: Tokenizer, *, max_seconds: float = 60, **options: Any) -> Any:
    """An `outlines_core.Index`. One that would take over `max_seconds` to build is refused."""
    grammar, tokenizer = bind(request, tokenizer, private_regex, options)
    pattern = grammar.emit(private_regex)
    seconds = estimated_seconds(grammar, tokenizer)
    if seconds > max_seconds:
        advice = 'use kind="cfg", offer fewer tools, name one in tool_choice, or raise max_seconds'
        raise RequestError("tools", f"an outlines index would take about {seconds:.0f} s; {advice}")
    tokens = vocabulary(tokenizer, grammar.context.format)
    return require("outlines_core", "outlines").Index(pattern, tokens)


def cfg(request: Any, tokenizer: Tokenizer, **options: Any) -> Any:
    """An `outlines.types.CFG`. Outlines ends it with the model tokenizer's own EOS token."""
    grammar, tokenizer = bind(request, tokenizer, "lark", options)
    return require("outlines.types", "outlines").CFG(grammar.emit("lark"))


def logits_processor(
    request: Any,
    tokenizer: Tokenizer,
    *,
    kind: Literal["regex", "cfg"] = "regex",
    tensors: str = "torch",
    vocab_size: int | None = None,
    **options: Any,
) -> LogitsProcessor:
    """For `outlines.Generator(model, processor=...)`, on any vocabulary, K3's included.

    It takes the logits of any library and of any width, whatever `tensors` and `vocab_size` say.
    """
    if kind not in ("regex", "cfg"):
        raise SetupError("kind", f'must be "regex" or "cfg"; not {brief(kind)}')
    patience = {"max_seconds": options.pop("max_seconds")} if "max_seconds" in options else {}
    grammar, tokenizer = bind(
        request, tokenizer, "lark" if kind == "cfg" else private_regex, options
    )
    stop, size = stop_id(grammar), tokenizer.vocab_size
    if kind == "cfg":
        start = llguidance.matcher(grammar, tokenizer)
        return LogitsProcessor(partial(llguidance.Matcher, start, stop), size, stop)
    return LogitsProcessor(
        partial(Matcher, index(grammar, tokenizer, **patience), stop), size, stop
    )


class Matcher:
    """An `outlines_core.Guide` behind the methods of xgrammar's matcher."""

    def __init__(self, index: Any, stop: int) -> None:
        self._index = index
        self._stop = stop
        self.guide = require("outlines_core", "outlines").Guide(index)
        self._tokens: list[int] = []

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> None:
        self.guide.write_mask_into(bitmask[index].ctypes.data, bitmask.shape[1], bitmask.itemsize)

    def accept_token(self, token: int) -> bool:
        if token == self._stop:
            is_allowed = bool(self.guide.is_finished())
        elif is_allowed := bool(self.guide.accepts_tokens([token])):
            self.guide.advance(token, return_tokens=False)
        self._tokens += [token] * is_allowed
        return is_allowed

    def rollback(self, count: int = 1) -> None:
        consumed = count - self.is_terminated()
        del self._tokens[len(self._tokens) - count :]
        if consumed > self.guide.get_allowed_rollback():
            self.guide = self.fork().guide
        elif consumed > 0:
            self.guide.rollback_state(consumed)

    def fork(self) -> Self:
        """A guide can't be copied, so a new one takes the same tokens."""
        twin = type(self)(self._index, self._stop)
        for token in self._tokens:
            twin.accept_token(token)
        return twin

    def is_terminated(self) -> bool:
        return self._tokens[-1:] == [self._stop]


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **options: Any) -> None:
        grammar, tokenizer = bind(request, tokenizer, private_regex, options)
        self._matcher = Matcher(_recent_index(tokenizer, grammar), stop_id(grammar))
        self._mask = array("I", bytes(4 * ((tokenizer.vocab_size + 31) // 32)))

    def bitmask(self) -> bytes:
        self._matcher.guide.write_mask_into(*self._mask.buffer_info(), self._mask.itemsize)
        return self._mask.tobytes()

    def accept(self, token: int) -> bool:
        return self._matcher.accept_token(token)


@owned(bounded(1))
def _recent_index(tokenizer: Tokenizer, grammar: Any) -> Any:
    return index(grammar, tokenizer)
