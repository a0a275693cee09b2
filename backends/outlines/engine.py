"""From a request and a tokenizer to the objects of outlines and outlines_core."""

from __future__ import annotations

import copy
from array import array
from typing import Any, Literal, Self, override

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.errors import RequestError, SetupError, brief, require
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.grammar import Grammar
from xtml_grammar.limits import TooComplex
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

from ..binding import bind
from ..engine import Engine, EngineFailure, LeafMask, WholeTurn, without_marker
from ..llguidance.engine import Llguidance
from ..processor import LogitsProcessor, whole_processor
from .emitter import PRIVATE, index_cost, private_regex

# Measured; see docs/benchmarks.md.
_SECONDS_PER_COST_AND_TOKEN = 2e-8
_MOST_SECONDS = 60
_SLOW_INDEX = "their index would take over a minute to build, which is refused by default"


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
    tensors: str | None = None,
    vocab_size: int | None = None,
    **options: Any,
) -> LogitsProcessor:
    """For `outlines.Generator(model, processor=...)`, on any vocabulary, K3's included.

    `request` may be a list, with a request for each row. `tensors` is the model's
    `tensor_library_name`; without it, the logits may be of any library.
    """
    if kind not in ("regex", "cfg"):
        raise SetupError("kind", f'must be "regex" or "cfg"; not {brief(kind)}')
    patience = {"max_seconds": options.pop("max_seconds", _MOST_SECONDS)}
    options |= {"tensors": tensors, "vocab_size": vocab_size}
    if kind == "cfg":
        return whole_processor(Llguidance, request, tokenizer, **options)
    return whole_processor(Outlines, request, tokenizer, engine_settings=patience, **options)


class Outlines(Engine):
    name = "outlines"
    target = private_regex
    is_last_resort = True

    def __init__(self, *arguments: Any, max_seconds: float = _MOST_SECONDS) -> None:
        super().__init__(*arguments)
        self._max_seconds = max_seconds

    @override
    def emit(self, leaf: ir.Node, context: Context) -> Artifact:
        if seconds_to_index(leaf, context, self.tokenizer) > self._max_seconds:
            raise TooComplex
        # A marker must follow, or outlines would stop at a match such as `1` and never allow `12`.
        return private_regex(ir.sequence(leaf, ir.Control(self.format.markers.close)), context)

    @override
    def compile(self, text: str) -> OutlinesLeaf:
        tokens = vocabulary(self.tokenizer, self.format)
        library = require("outlines_core", "outlines")
        try:
            found = library.Index(text, tokens)
        except ValueError as error:
            reason = f"outlines refuses the grammar: {brief(str(error), 300)}"
            raise EngineFailure("tools", reason) from None
        return OutlinesLeaf(self, found, self.tokenizer.control_tokens[self.format.markers.close])

    @override
    def compile_turn(self, grammar: Grammar) -> WholeTurn:
        found = _recent_index(self.tokenizer, grammar, self._max_seconds)
        return WholeTurn(OutlinesLeaf(self, found, self.stop_id), self.stop_id)

    @override
    @classmethod
    def relaxations(cls, grammar: Grammar) -> list[Relaxation]:
        found, tokenizer = super().relaxations(grammar), grammar.context.tokenizer
        # The time grows with the vocabulary, so it takes a tokenizer to tell.
        if tokenizer and estimated_seconds(grammar, tokenizer) > _MOST_SECONDS:
            found.append(Relaxation(None, "", "tools", _SLOW_INDEX, BLOCKS, "slow_index"))
        return found


@owned(bounded(1))
def _recent_index(tokenizer: Tokenizer, grammar: Grammar, max_seconds: float) -> Any:
    return index(grammar, tokenizer, max_seconds=max_seconds)


class OutlinesLeaf:
    """A state of an index. Only a `Guide` gives its mask quickly, and a guide can't be copied.
    So a fork leads a new one there when it needs a mask, by the first way that reached the state.
    """

    def __init__(self, engine: Engine, index: Any, marker: int) -> None:
        self._size = engine.mask_bytes
        self._index = index
        self._marker = marker
        self._state = index.get_initial_state()
        self._guide: Any = None
        # The state and token that first led to each state. All forks share it.
        self._ways: dict[int, tuple[int, int] | None] = {self._state: None}

    def mask(self) -> LeafMask:
        if self._guide is None:
            self._guide = self._new_guide()
        words = array("I", bytes(self._size))
        self._guide.write_mask_into(*words.buffer_info(), words.itemsize)
        return without_marker(bytearray(words), self._marker)

    def accept(self, token: int) -> bool:
        after = self._index.get_next_state(self._state, token)
        if after is None:
            return False
        self._ways.setdefault(after, (self._state, token))
        self._state = after
        if self._guide is not None:
            self._guide.advance(token, False)
        return True

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._guide = None
        return twin

    def _new_guide(self) -> Any:
        state, tokens = self._state, []
        while way := self._ways[state]:
            state, token = way
            tokens.append(token)
        guide = require("outlines_core", "outlines").Guide(self._index)
        for token in reversed(tokens):
            guide.advance(token, False)
        return guide


ENGINE = Outlines
