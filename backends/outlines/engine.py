"""From a request and a tokenizer to the objects of outlines and outlines_core."""

from __future__ import annotations

from array import array
from typing import Any, Literal

from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, require
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bound_grammar, stop_id
from ..llguidance.engine import engine_tokenizer
from .emitter import PRIVATE, index_cost, private_regex

# Measured; see docs/benchmarks.md.
_SECONDS_PER_COST_AND_TOKEN = 2e-8


@bounded(8)
def vocabulary(tokenizer: Tokenizer, format: Format | None = None) -> Any:
    """An `outlines_core.Vocabulary` for `private_regex`: only a marker's own id can match it."""
    private = PRIVATE.encode()
    entries: dict[bytes, list[int]] = {}
    for token, spelled in enumerate(tokenizer.tokens):
        if spelled and token not in tokenizer.control_ids and private not in spelled:
            entries.setdefault(spelled, []).append(token)
    *markers, stop = tokenizer.marker_ids(format or default_format())
    entries |= {private + tokenizer.tokens[token]: [token] for token in markers}
    return require("outlines_core", "outlines").Vocabulary(stop, entries)


def estimated_seconds(request: Any, tokenizer: Tokenizer, **options: Any) -> float:
    """Roughly how long `index` would take."""
    grammar = bound_grammar(request, tokenizer, "regex", options)
    cost = index_cost(grammar.root, grammar.context)
    return cost * (tokenizer.vocab_size + 2000) * _SECONDS_PER_COST_AND_TOKEN


def index(request: Any, tokenizer: Tokenizer, *, max_seconds: float = 60, **options: Any) -> Any:
    """An `outlines_core.Index`. One that would take over `max_seconds` to build is refused."""
    grammar = bound_grammar(request, tokenizer, private_regex, options)
    pattern = grammar.emit(private_regex)
    seconds = estimated_seconds(grammar, tokenizer)
    if seconds > max_seconds:
        advice = 'use kind="cfg", offer fewer tools, name one in tool_choice, or raise max_seconds'
        raise RequestError("tools", f"an outlines index would take about {seconds:.0f} s; {advice}")
    tokens = vocabulary(tokenizer, grammar.context.format)
    return require("outlines_core", "outlines").Index(pattern, tokens)


def cfg(request: Any, tokenizer: Tokenizer, **options: Any) -> Any:
    """An `outlines.types.CFG`. Outlines ends it with the model tokenizer's own EOS token."""
    grammar = bound_grammar(request, tokenizer, "lark", options)
    return require("outlines.types", "outlines").CFG(grammar.emit("lark"))


def logits_processor(
    request: Any,
    tokenizer: Tokenizer,
    *,
    kind: Literal["regex", "cfg"] = "regex",
    tensors: str = "torch",
    vocab_size: int | None = None,
    **options: Any,
) -> Any:
    """For `outlines.Generator(model, processor=...)`, on any vocabulary, K3's included."""
    if kind == "regex":
        backend = require("outlines.backends.outlines_core", "outlines")
        return backend.OutlinesCoreLogitsProcessor(index(request, tokenizer, **options), tensors)
    backend = require("outlines.backends.llguidance", "outlines")
    grammar = bound_grammar(request, tokenizer, "lark", options)
    tokens = engine_tokenizer(tokenizer, stop_id(grammar), vocab_size)
    return backend.LLGuidanceLogitsProcessor(grammar.emit("lark"), tokens, tensors)


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **options: Any) -> None:
        grammar = bound_grammar(request, tokenizer, private_regex, options)
        self._guide = require("outlines_core", "outlines").Guide(_recent_index(grammar, tokenizer))
        self._stop = stop_id(grammar)
        self._mask = array("I", bytes(4 * ((tokenizer.vocab_size + 31) // 32)))

    def bitmask(self) -> bytes:
        self._guide.write_mask_into(*self._mask.buffer_info(), self._mask.itemsize)
        return self._mask.tobytes()

    def accept(self, token: int) -> bool:
        if token == self._stop:
            return bool(self._guide.is_finished())
        is_allowed = bool(self._guide.accepts_tokens([token]))
        if is_allowed:
            self._guide.advance(token, return_tokens=False)
        return is_allowed


_recent_index = bounded(1)(index)
