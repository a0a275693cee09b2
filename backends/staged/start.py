"""From a request and a tokenizer to a matcher. Only a very large tool is compiled here."""

from __future__ import annotations

from typing import Any

from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.placement import refuse_inexact
from xtml_grammar.compiler.tools import check_required_call
from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import Grammar
from xtml_grammar.options import Options
from xtml_grammar.request import read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

from ..engine import mask_size
from ..processor import LogitsProcessor, row_requests
from ..registry import STAGED, read_engine
from .matchers import BudgetedMatcher, StagedMatcher
from .program import Program
from .rehearsal import rehearse
from .tools import Tools


def matcher(
    request: Any,
    tokenizer: Tokenizer,
    *,
    engine: str | None = STAGED,
    vocab_size: int | None = None,
    format: Format | None = None,
    **options: Any,
) -> StagedMatcher:
    """A matcher for one turn, which ends with the format's stop token.

    `engine` holds every leaf to "llguidance", "xgrammar" or "outlines". `vocab_size` is the
    model's, where its logits are padded. The options are those of `compile_request`.
    """
    if isinstance(request, Grammar):
        if options:
            raise SetupError("request", "is a grammar already, and has its own options")
        request, chosen = request.request, request.options
    else:
        chosen = Options.read(options)
    checked = read_request(request, format)
    tokenizer = read_tokenizer(tokenizer, checked.format)
    size, engine = mask_size(tokenizer, vocab_size), read_engine(engine)
    program = _program(tokenizer, checked.format, engine, size, chosen.spelled_markers)
    contract = Contract(checked, chosen)
    layout, start = program.layout(contract.plan, contract.may_call())
    kind = BudgetedMatcher if contract.plan.thinking_budget else StagedMatcher
    found = kind(program, start, Tools(contract, program, layout))
    if chosen.exact:
        check_required_call(contract)
        refuse_inexact(found.relaxations)
    return found


@owned(bounded(8))
def _program(
    tokenizer: Tokenizer, format: Format, engine: str, size: int, spelled: bool
) -> Program:
    """Does all that is needed once for a vocabulary, so that no step of a turn has to."""
    program = Program(tokenizer, format, engine, size, spelled)
    with program.vocabulary.memory.lasting():
        rehearse(program)
    return program


def warm_up(tokenizer: Tokenizer, **settings: Any) -> None:
    """Build a vocabulary's tables now, rather than in the first `matcher` with `settings`."""
    matcher({}, tokenizer, **settings)


def logits_processor(request: Any, tokenizer: Tokenizer, **settings: Any) -> LogitsProcessor:
    """For `generate` in transformers and outlines. `request` may be a list, one for each row."""
    starts = [matcher(one, tokenizer, **settings) for one in row_requests(request)]
    return LogitsProcessor(starts, starts[0].vocab_size, starts[0].stop_token_ids[0])
