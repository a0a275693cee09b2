"""Gives SGLang's scheduler a staged matcher for each request that carries a ticket.

SGLang seeks stop strings in the scheduler too, so it is shown only a turn's content there.
"""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

from xtml_grammar.errors import RequestError, SetupError, XtmlError

from ..servers import metrics
from ..servers.hooks import hook
from ..servers.matchers import Constraint, Matchers
from ..servers.replies import Reply
from ..servers.service import service_for
from ..servers.tickets import is_ticket
from . import logger

# Among the custom parameters of a chat turn with stop strings: whether it starts in its reasoning.
THINKS = "xtml_thinks"
_MANAGER = "sglang.srt.constrained.grammar_manager.GrammarManager"
_REQUEST = "sglang.srt.managers.req.Req"
# The most characters of content that a `stop_regex` is matched against.
_REGEX_WINDOW = 4096


@hook("sglang.srt.managers.scheduler.Scheduler.init_tokenizer", on_trial=False)
def _read_tokenizer(original: Any, scheduler: Any) -> None:
    """This precedes the weights, so a tokenizer without the markers stops the server early."""
    original(scheduler)
    service_for(scheduler.tokenizer, None)


@hook(f"{_MANAGER}.__init__", on_trial=False)
def _init_manager(original: Any, manager: Any, scheduler: Any) -> None:
    """Every rank builds the same matcher from the same ticket, in SGLang's compiling threads."""
    original(manager, scheduler)
    backend, config = manager.grammar_backend, scheduler.model_config
    if backend is None:
        raise SetupError("--grammar-backend", "xgrammar did not start with this tokenizer")
    service = service_for(scheduler.tokenizer, config.hf_config.model_type)
    is_first_rank = manager.is_grammar_sync_entry and manager.pp_rank == 0
    record = metrics.record if is_first_rank else lambda *count: None
    matchers = Matchers(service, config.vocab_size, logger, record)
    compile_own_grammar = backend._init_value_dispatch

    def dispatch(key: tuple[str, str], require_reasoning: bool) -> Any:
        # The front end has checked the signature of a ticket in this field, and in no other.
        if not (key[0].endswith("ebnf") and is_ticket(key[1])):
            return compile_own_grammar(key, require_reasoning)
        try:
            return XtmlGrammar(matchers.start(key[1]), is_cache_hit=False)
        except XtmlError as error:
            return InvalidGrammarObject(str(error))

    backend._init_value_dispatch = dispatch


@hook(f"{_MANAGER}._apply_request_reasoning_config", on_trial=False)
def _name_request(original: Any, manager: Any, request: Any) -> None:
    """Each request passes here when it has its grammar, cached or new."""
    if isinstance(request.grammar, XtmlGrammar):
        request.grammar.constraint.request_id = request.rid
    original(manager, request)


@hook(f"{_REQUEST}.request_finish", on_trial=False)
def _blame_client(original: Any, request: Any, reason: Any) -> None:
    """SGLang takes every refused token for a fault of its own."""
    failure = isinstance(request.grammar, XtmlGrammar) and request.grammar.constraint.failure
    if isinstance(failure, RequestError):
        reason.message, reason.err_type = str(failure), "BadRequestError"
        reason.status_code = HTTPStatus.BAD_REQUEST
    original(request, reason)


def _is_turn(request: Any) -> bool:
    custom = request.sampling_params.custom_params
    return isinstance(custom, dict) and THINKS in custom


@hook(f"{_REQUEST}.tail_str", on_trial=False)
def _content_tail(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_turn(request):
        return original(request, *args, **kwargs)
    params = request.sampling_params
    reply, tail = getattr(request, "xtml_content", (None, ""))
    # A retracted request may start its output again.
    if reply is None or reply.token_count > len(request.output_ids):
        service, thinks = service_for(request.tokenizer, None), bool(params.custom_params[THINKS])
        reply, tail = Reply(service, thinks, runs_on=params.ignore_eos), ""
    kept = max(1, _REGEX_WINDOW * bool(params.stop_regex_strs), *map(len, params.stop_strs))
    tail = tail[-kept:] + reply.feed(list(request.output_ids[reply.token_count :]), False).content
    request.xtml_content = reply, tail
    return tail


@hook(f"{_REQUEST}._locate_str_stop_finished_len", on_trial=False)
def _keep_step(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """This would search the raw tokens of a step. The front end cuts the content itself."""
    if not _is_turn(request):
        return original(request, *args, **kwargs)
    return len(request.output_ids) if kwargs.get("full_window_matched", True) else None


class XtmlGrammar(BaseGrammarObject):
    # The first grammar of a batch makes and applies the mask for all, so ours is of their kind.
    allocate_vocab_mask = staticmethod(XGrammarGrammarBackend.allocate_vocab_mask)
    move_vocab_mask = staticmethod(XGrammarGrammarBackend.move_vocab_mask)
    apply_vocab_mask = staticmethod(XGrammarGrammarBackend.apply_vocab_mask)

    def __init__(self, constraint: Constraint, is_cache_hit: bool) -> None:
        super().__init__()
        self.constraint = constraint
        self.grammar_stats = GrammarStats(dispatch_type="xtml", is_cache_hit=is_cache_hit)

    def accept_token(self, token: int) -> None:
        if not self.constraint.is_terminated:
            if not self.constraint.accept(token):
                raise ValueError(self.constraint.failure or f"the grammar refused token {token}")
            self.current_token = token

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        count = self.constraint.accept_prefix(tokens)
        if count < len(tokens):
            self.constraint.rollback(count)
        elif tokens:
            self.current_token = tokens[-1]
        return count == len(tokens)

    def rollback(self, k: int) -> None:
        self.constraint.rollback(k)

    def is_terminated(self) -> bool:
        return self.constraint.is_terminated

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        self.constraint.fill(vocab_mask, idx)

    def copy(self) -> XtmlGrammar:
        """SGLang caches a grammar by its ticket, and each copy starts at the first token."""
        return XtmlGrammar(self.constraint.restarted(), is_cache_hit=True)
