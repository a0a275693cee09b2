"""Gives vLLM's scheduler a staged matcher for each request that carries a ticket.

The scheduler has its own process, and no way to reach the front end's metrics. So it adds what it
has counted to the trace headers of an output, and the front end takes it from there.
"""

from __future__ import annotations

import json
from collections import deque
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.outputs import RequestError as EngineError
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output.backend_types import StructuredOutputBackend, StructuredOutputGrammar

from xtml_grammar.caching import owned, weighted
from xtml_grammar.errors import RequestError

from ..servers import hooks, metrics
from ..servers.hooks import hook
from ..servers.launch import PARSER_NAME
from ..servers.matchers import Constraint, Matchers
from ..servers.service import service_for
from ..servers.tickets import check_signature, is_ticket
from . import logger

_MANAGER = "vllm.v1.structured_output.StructuredOutputManager"
_SCHEDULER = "vllm.v1.core.sched.scheduler.Scheduler"
_OUTPUTS = "vllm.v1.engine.output_processor.OutputProcessor"
_REPORT_HOOK, _REPORT_HEADER = f"{_SCHEDULER}.update_from_output", "xtml-metrics"
_CACHED_TICKET_CHARACTERS = 16_000_000
_UNSENT_COUNTS = 100_000


def ticket_of(params: Any) -> str | None:
    grammar = params and params.structured_outputs and params.structured_outputs.grammar
    return grammar if is_ticket(grammar) else None


# In the front end's process


@hook("vllm.sampling_params.SamplingParams._validate_structured_outputs")
def _choose_backend(original: Any, params: Any, *args: Any, **kwargs: Any) -> None:
    """The requests of every route pass here, and no client can name a backend itself."""
    if ticket := ticket_of(params):
        try:
            check_signature(ticket, "structured_outputs.grammar")
        except RequestError as error:
            raise VLLMValidationError(str(error), parameter=error.field) from None
        params.structured_outputs._backend = PARSER_NAME
    else:
        original(params, *args, **kwargs)


@hook(f"{_OUTPUTS}.__init__", on_trial=False)
def _read_tokenizer(original: Any, processor: Any, *args: Any, **kwargs: Any) -> None:
    """This precedes the engine, so a tokenizer without the markers stops the server early."""
    original(processor, *args, **kwargs)
    service_for(processor.tokenizer, None)


@hook(f"{_OUTPUTS}.process_outputs")
def _take_report(original: Any, processor: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    headers = outputs and outputs[0].trace_headers
    if headers and (report := headers.pop(_REPORT_HEADER, None)):
        hooks.unreached.discard(_REPORT_HOOK)
        for count in json.loads(report):
            metrics.record(*count)
    return original(processor, outputs, *args, **kwargs)


# In the scheduler's process


@hook(f"{_SCHEDULER}.__init__", on_trial=False)
def _add_backend(original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """This builds the vocabulary's tables, which the first request should not wait for."""
    original(scheduler, *args, **kwargs)
    manager, config = scheduler.structured_output_manager, scheduler.vllm_config
    vocab_size = config.model_config.get_vocab_size()
    manager.backends[PARSER_NAME] = XtmlBackend(config, manager.tokenizer, vocab_size)


@hook(f"{_MANAGER}._create_grammar", on_trial=False)
def _create_grammar(original: Any, *args: Any) -> Any:
    """vLLM would log a traceback for a client's fault, and tell the backend no request's id."""
    request, backend = args[-2:]
    if not isinstance(backend, XtmlBackend):
        return original(*args)
    try:
        return backend.start(request.request_id, request.sampling_params.structured_outputs.grammar)
    except RequestError as error:
        backend.matchers.warn(request.request_id, str(error))
        raise
    except Exception:
        logger.exception("Request %r: its matcher did not start", request.request_id)
        raise


@hook(_REPORT_HOOK)
def _finish_step(original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
    by_client = original(scheduler, *args, **kwargs)
    backend = scheduler.structured_output_manager.backends[PARSER_NAME]
    if backend.counts or backend.failures:
        outputs = [output for batch in by_client.values() for output in batch.outputs]
        if outputs and backend.counts:
            counts = [backend.counts.popleft() for _ in range(len(backend.counts))]
            report = {_REPORT_HEADER: json.dumps(counts)}
            outputs[0].trace_headers = dict(outputs[0].trace_headers or {}) | report
        for output in outputs:
            if failure := backend.failures.get(output.request_id):
                output.error = _as_engine_error(failure)
                scheduler.finish_requests(output.request_id, RequestStatus.FINISHED_ERROR)
        backend.failures.clear()
    return by_client


def _as_engine_error(failure: Exception) -> Any:
    if isinstance(failure, RequestError):
        return EngineError("validation_error", str(failure))
    return EngineError("matcher_failure", "the matcher of the turn's grammar failed")


class XtmlBackend(StructuredOutputBackend):
    def __init__(self, config: Any, tokenizer: Any, vocab_size: int) -> None:
        super().__init__(config, tokenizer, vocab_size)
        self.counts: deque[tuple[str, str, float]] = deque(maxlen=_UNSENT_COUNTS)
        # By request id, until the end of the step.
        self.failures: dict[str, Exception] = {}
        service = service_for(tokenizer, config.model_config.hf_config.model_type)
        self.matchers = Matchers(service, vocab_size, logger, lambda *c: self.counts.append(c))

    def start(self, request_id: str, ticket: str) -> XtmlGrammar:
        _, first = _started(self.matchers, ticket)
        constraint = first.restarted()
        constraint.request_id = request_id
        constraint.start_seconds, first.start_seconds = first.start_seconds, 0.0
        return XtmlGrammar(constraint, self.failures)

    def compile_grammar(self, request_type: Any, grammar_spec: str, **_: Any) -> XtmlGrammar:
        return self.start("", grammar_spec)

    def destroy(self) -> None:
        """The tables belong to the tokenizer, and are freed with it."""


@owned(weighted(_CACHED_TICKET_CHARACTERS, lambda found: found[0]))
def _started(matchers: Matchers, ticket: str) -> tuple[int, Constraint]:
    """An agent sends the same tools with every turn. The number is the entry's weight."""
    return len(ticket) + 4000, matchers.start(ticket)


class XtmlGrammar(StructuredOutputGrammar):
    def __init__(self, constraint: Constraint, failures: dict[str, Exception]) -> None:
        self._constraint = constraint
        self._failures = failures

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        """vLLM expects tokens after the end to be ignored, and a refusal to change nothing."""
        constraint = self._constraint
        count = constraint.accept_prefix(tokens)
        if count == len(tokens) or constraint.is_terminated:
            return True
        if constraint.failure:
            # A refusal would fail the request without a reason. `_finish_step` gives it one.
            self._failures[request_id] = constraint.failure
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
        request_id, self._constraint = self._constraint.request_id, self._constraint.restarted()
        self._constraint.request_id = request_id
