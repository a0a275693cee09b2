"""Gives SGLang's scheduler a staged matcher for each request that carries a ticket."""

from __future__ import annotations

from typing import Any

from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

from xtml_grammar.errors import SetupError, XtmlError

from ..servers.matchers import Constraint, Matchers
from ..servers.service import service_for
from ..servers.tickets import is_ticket
from . import logger


def init_manager(original: Any, manager: Any, scheduler: Any) -> None:
    """Every rank builds the same matcher from the same ticket, in SGLang's compiling threads."""
    original(manager, scheduler)
    backend, config = manager.grammar_backend, scheduler.model_config
    if backend is None:
        raise SetupError("--grammar-backend", "xgrammar did not start with this tokenizer")
    service = service_for(scheduler.tokenizer, config.hf_config.model_type)
    matchers = Matchers(service, config.vocab_size, logger)
    compile_own_grammar = backend._init_value_dispatch

    def dispatch(key: tuple[str, str], require_reasoning: bool) -> Any:
        if not is_ticket(key[1]):
            return compile_own_grammar(key, require_reasoning)
        try:
            return XtmlGrammar(matchers.start(key[1]), is_cache_hit=False)
        except XtmlError as error:
            return InvalidGrammarObject(str(error))

    backend._init_value_dispatch = dispatch


class XtmlGrammar(BaseGrammarObject):
    # The first grammar of a batch makes and applies the mask for all, so ours is of their kind.
    allocate_vocab_mask = staticmethod(XGrammarGrammarBackend.allocate_vocab_mask)
    move_vocab_mask = staticmethod(XGrammarGrammarBackend.move_vocab_mask)
    apply_vocab_mask = staticmethod(XGrammarGrammarBackend.apply_vocab_mask)

    def __init__(self, constraint: Constraint, is_cache_hit: bool) -> None:
        super().__init__()
        self._constraint = constraint
        self.grammar_stats = GrammarStats(dispatch_type="xtml", is_cache_hit=is_cache_hit)

    def accept_token(self, token: int) -> None:
        if not self._constraint.is_terminated:
            if not self._constraint.accept(token):
                raise ValueError(f"the turn's grammar refused token {token}")
            self.current_token = token

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        count = self._constraint.accept_prefix(tokens)
        if count < len(tokens):
            self._constraint.rollback(count)
        elif tokens:
            self.current_token = tokens[-1]
        return count == len(tokens)

    def rollback(self, k: int) -> None:
        self._constraint.rollback(k)

    def is_terminated(self) -> bool:
        return self._constraint.is_terminated

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        self._constraint.fill(vocab_mask, idx)

    def copy(self) -> XtmlGrammar:
        """SGLang caches a grammar by its ticket, and each copy starts at the first token."""
        return XtmlGrammar(self._constraint.restarted(), is_cache_hit=True)
