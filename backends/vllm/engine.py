"""Gives vLLM's scheduler a staged matcher for each request that carries a ticket."""

from __future__ import annotations

from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_types import StructuredOutputBackend, StructuredOutputGrammar

from xtml_grammar.caching import owned, weighted

from ..servers.launch import PARSER_NAME
from ..servers.matchers import Constraint, Matchers
from ..servers.service import service_for
from ..servers.tickets import is_ticket
from . import logger
from .wrapping import wrap

_CACHED_TICKET_CHARACTERS = 16_000_000


def install() -> None:
    wrap(SamplingParams, "_validate_structured_outputs", _choose_backend)
    wrap(StructuredOutputManager, "_get_backend", _get_backend)
    wrap(Scheduler, "__init__", _warm_up)


def has_ticket(params: Any) -> bool:
    return bool(
        params and params.structured_outputs and is_ticket(params.structured_outputs.grammar)
    )


def _choose_backend(original: Any, params: Any, *args: Any, **kwargs: Any) -> None:
    """vLLM would parse the ticket as a grammar, on its event loop."""
    if has_ticket(params):
        params.structured_outputs._backend = PARSER_NAME
    else:
        original(params, *args, **kwargs)


def _get_backend(original: Any, manager: Any, name: str) -> Any:
    if name == PARSER_NAME and name not in manager.backends:
        config = manager.vllm_config
        vocab_size = config.model_config.get_vocab_size()
        manager.backends[name] = XtmlBackend(config, manager.tokenizer, vocab_size)
    return original(manager, name)


def _warm_up(original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """The first request should not wait for the vocabulary's tables."""
    original(scheduler, *args, **kwargs)
    if not scheduler.vllm_config.model_config.skip_tokenizer_init:
        scheduler.structured_output_manager._get_backend(PARSER_NAME)


class XtmlBackend(StructuredOutputBackend):
    def __init__(self, config: Any, tokenizer: Any, vocab_size: int) -> None:
        super().__init__(config, tokenizer, vocab_size)
        service = service_for(tokenizer, config.model_config.hf_config.model_type)
        self._matchers = Matchers(service, vocab_size, logger)

    def compile_grammar(self, request_type: Any, grammar_spec: str, **_: Any) -> XtmlGrammar:
        return XtmlGrammar(_started(self._matchers, grammar_spec)[1].restarted())

    def destroy(self) -> None:
        """The tables belong to the tokenizer, and are freed with it."""


@owned(weighted(_CACHED_TICKET_CHARACTERS, lambda found: found[0]))
def _started(matchers: Matchers, ticket: str) -> tuple[int, Constraint]:
    """An agent sends the same tools with every turn. The number is the entry's weight."""
    return len(ticket) + 4000, matchers.start(ticket)


class XtmlGrammar(StructuredOutputGrammar):
    def __init__(self, constraint: Constraint) -> None:
        self._constraint = constraint

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        """vLLM expects tokens after the end to be ignored, and a refusal to change nothing."""
        constraint = self._constraint
        count = constraint.accept_prefix(tokens)
        if count == len(tokens) or constraint.is_terminated:
            return True
        constraint.rollback(count)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        count = self._constraint.accept_prefix(tokens)
        self._constraint.rollback(count)
        return tokens[:count]

    def rollback(self, num_tokens: int) -> None:
        self._constraint.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        self._constraint.fill(bitmask, batch_index)

    def is_terminated(self) -> bool:
        return self._constraint.is_terminated

    def reset(self) -> None:
        self._constraint = self._constraint.restarted()
