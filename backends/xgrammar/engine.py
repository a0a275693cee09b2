"""From a request and a tokenizer to xgrammar's own objects."""

from __future__ import annotations

from functools import partial
from typing import Any

from xtml_grammar.caching import bounded, owned
from xtml_grammar.errors import require
from xtml_grammar.tokenizer import Tokenizer

from ..binding import bind, stop_id
from ..processor import LogitsProcessor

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
    return _compiler(tokenizer, stop, vocab_size or tokenizer.vocab_size).compile_grammar(text)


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
    """For `generate` in transformers."""
    compiled = compiled_grammar(request, tokenizer, **options)
    new_matcher = partial(require("xgrammar", "xgrammar").GrammarMatcher, compiled)
    info = compiled.tokenizer_info
    return LogitsProcessor(new_matcher, info.vocab_size, info.stop_token_ids[0])


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **options: Any) -> None:
        self._matcher = matcher(request, tokenizer, **options)
        self._mask = require("xgrammar", "xgrammar").allocate_token_bitmask(1, tokenizer.vocab_size)
        self._last_word = 2 ** (tokenizer.vocab_size % 32 or 32) - 1

    def bitmask(self) -> bytes:
        self._matcher.fill_next_token_bitmask(self._mask)
        words = self._mask.numpy()
        words.view("uint32")[0, -1] &= self._last_word  # xgrammar may set bits past the vocabulary
        return bytes(words)

    def accept(self, token: int) -> bool:
        return bool(self._matcher.accept_token(token))
