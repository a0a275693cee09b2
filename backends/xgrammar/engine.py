"""From a request and a tokenizer to xgrammar's own objects."""

from __future__ import annotations

from typing import Any, NamedTuple, override

import numpy

from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import brief, require
from xtml_grammar.grammar import Grammar
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bind, stop_id
from ..engine import Engine, EngineFailure, LeafMask, TurnMatcher, mask_size, without_marker
from ..processor import LogitsProcessor, whole_processor

_CACHE_BYTES = 512 * 2**20


@owned(bounded(4))
def _compiler(tokenizer: Tokenizer, stop: int, vocab_size: int) -> Any:
    xgrammar = require("xgrammar", "xgrammar")
    # No character class matches these bytes, so no control token can enter text.
    tokens = list(tokenizer.tokens)
    for token in tokenizer.control_ids:
        tokens[token] = b"\xff%d" % token
    info = xgrammar.TokenizerInfo(
        tokens, xgrammar.VocabType.RAW, vocab_size=vocab_size, stop_token_ids=[stop]
    )
    return xgrammar.GrammarCompiler(info, cache_limit_bytes=_CACHE_BYTES)


def compile_text(text: str, tokenizer: Tokenizer, stop: int, vocab_size: int | None = None) -> Any:
    """An `xgrammar.CompiledGrammar` for EBNF text, after which `stop` may come."""
    return _compiler(tokenizer, stop, mask_size(tokenizer, vocab_size)).compile_grammar(text)


def matcher_for(text: str, tokenizer: Tokenizer, stop: int, vocab_size: int | None = None) -> Any:
    """An `xgrammar.GrammarMatcher` for EBNF text, after which `stop` may come."""
    compiled = compile_text(text, tokenizer, stop, vocab_size)
    return require("xgrammar", "xgrammar").GrammarMatcher(compiled)


def compiled_grammar(
    request: Any, tokenizer: Tokenizer, *, vocab_size: int | None = None, **options: Any
) -> Any:
    """An `xgrammar.CompiledGrammar`. `vocab_size` is the model's, where its logits are padded."""
    grammar, tokenizer = bind(request, tokenizer, "ebnf", options)
    return compile_text(grammar.emit("ebnf"), tokenizer, stop_id(grammar), vocab_size)


def matcher(request: Any, tokenizer: Tokenizer, **options: Any) -> Any:
    """An `xgrammar.GrammarMatcher` for one turn, which ends with the format's stop token."""
    compiled = compiled_grammar(request, tokenizer, **options)
    return require("xgrammar", "xgrammar").GrammarMatcher(compiled)


def logits_processor(request: Any, tokenizer: Tokenizer, **options: Any) -> LogitsProcessor:
    """For `generate` in transformers. `request` may be a list, with a request for each row."""
    return whole_processor(Xgrammar, request, tokenizer, **options)


class Xgrammar(Engine):
    name = "xgrammar"
    target = "ebnf"

    @override
    def compile(self, text: str) -> XgrammarLeaf:
        return XgrammarLeaf(self, self._matcher(text))

    @override
    def compile_turn(self, grammar: Grammar) -> TurnMatcher:
        found: TurnMatcher = self._matcher(grammar.emit("ebnf"))
        return found

    def _matcher(self, text: str) -> Any:
        try:
            return matcher_for(text, self.tokenizer, self.stop_id, self.size)
        except RuntimeError as error:
            reason = f"xgrammar refuses the grammar: {brief(str(error), 300)}"
            raise EngineFailure("tools", reason) from None


class XgrammarLeaf(NamedTuple):
    engine: Engine
    matcher: Any

    def mask(self) -> LeafMask:
        engine = self.engine
        bitmask = bytearray(engine.mask_bytes)
        words = numpy.frombuffer(bitmask, "i4")
        self.matcher.fill_next_token_bitmask(words)
        if used_bits := engine.size % 32:
            words[-1] &= (1 << used_bits) - 1  # xgrammar may set the bits past the vocabulary
        return without_marker(bitmask, engine.stop_id)

    def accept(self, token: int) -> bool:
        return bool(self.matcher.accept_token(token))

    def fork(self) -> XgrammarLeaf:
        return XgrammarLeaf(self.engine, self.matcher.fork())


ENGINE = Xgrammar
