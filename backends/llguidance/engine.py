"""From a request and a tokenizer to llguidance's own objects."""

from __future__ import annotations

from typing import Any, NamedTuple, override

from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import brief, require
from xtml_grammar.grammar import Grammar
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bind, stop_id
from ..engine import Engine, EngineFailure, LeafMask, WholeTurn, mask_size, without_marker
from ..processor import LogitsProcessor, whole_processor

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
    return _engine_tokenizer(tokenizer, stop, mask_size(tokenizer, vocab_size))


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
        raise EngineFailure("tools", f"llguidance refuses the grammar: {reason}")
    return found


def matcher(
    request: Any, tokenizer: Tokenizer, *, vocab_size: int | None = None, **options: Any
) -> Any:
    """An `llguidance.LLMatcher` for one turn, which ends with the format's stop token."""
    grammar, tokenizer = bind(request, tokenizer, "lark", options)
    return matcher_for(grammar.emit("lark"), tokenizer, stop_id(grammar), vocab_size)


def logits_processor(request: Any, tokenizer: Tokenizer, **options: Any) -> LogitsProcessor:
    """For `generate` in transformers. `request` may be a list, with a request for each row."""
    return whole_processor(Llguidance, request, tokenizer, **options)


class Llguidance(Engine):
    name = "llguidance"
    target = "lark"
    compiles_masks = False

    @override
    def compile(self, text: str) -> LlguidanceLeaf:
        # Where text is forced, llguidance would mask all but one of its tokenizations.
        unforced = '%llguidance {"no_forcing": true}\n' + text
        found = matcher_for(unforced, self.tokenizer, self.stop_id, self.size)
        return LlguidanceLeaf(self, found)

    @override
    def compile_turn(self, grammar: Grammar) -> WholeTurn:
        found = matcher_for(grammar.emit("lark"), self.tokenizer, self.stop_id, self.size)
        return WholeTurn(LlguidanceLeaf(self, found), self.stop_id)


class LlguidanceLeaf(NamedTuple):
    engine: Engine
    matcher: Any

    def mask(self) -> LeafMask:
        bitmask, size = bytearray(self.matcher.compute_bitmask()), self.engine.mask_bytes
        # Its own mask may lack padding, or have a word to spare.
        bitmask[size:] = bytes(max(size - len(bitmask), 0))
        self._check()
        return without_marker(bitmask, self.engine.stop_id)

    def accept(self, token: int) -> bool:
        if self.matcher.try_consume_tokens([token]):
            return True
        self._check()
        return False

    def fork(self) -> LlguidanceLeaf:
        return LlguidanceLeaf(self.engine, self.matcher.deep_copy())

    def _check(self) -> None:
        if self.matcher.is_error():
            reason = f"llguidance failed: {brief(self.matcher.get_error(), 300)}"
            raise EngineFailure("tools", reason)


ENGINE = Llguidance
