"""`compile_request`, and the grammar that it returns."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from xtml_grammar.backends.registry import emitter_for
from xtml_grammar.caching import owned, weighted
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.layout import CompiledTurn
from xtml_grammar.compiler.placement import refuse_inexact, relaxations_of
from xtml_grammar.compiler.target import Artifact, Context, Emitter, emit_within_limits
from xtml_grammar.compiler.whole import compile_turn, repeat_notes
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import Request, read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.request.model import Conversation
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

if TYPE_CHECKING:
    from xtml_grammar.study.notation import Section


_DEFAULT_TARGET = "structural_tag"


class Grammar:
    """The turns that one request allows. It never changes, and threads can share it."""

    def __init__(self, contract: Contract, turn: CompiledTurn, context: Context) -> None:
        self.contract = contract
        self.request = contract.request
        self.options = contract.options
        self.root = turn.root
        self.context = context
        # The target that `relaxations` speaks of.
        self.target: str | Emitter = _DEFAULT_TARGET
        self.schemas = turn.schemas
        self._turn = turn
        self._artifacts: dict[Emitter, Artifact] = {}
        self._relaxations: dict[Emitter, list[Relaxation]] = {}

    def emit(self, target: str | Emitter | None = None) -> str:
        """The grammar as "structural_tag" or "ebnf" (xgrammar), "lark", "gbnf" or "regex"."""
        target = self.target if target is None else target
        if self.options.exact:
            refuse_inexact(self._placed(target))
        return self._artifact(target).text

    @property
    def relaxations(self) -> list[Relaxation]:
        """Where the grammar departs from the request, on the target that it was compiled for."""
        return self.relaxations_for(self.target)

    def relaxations_for(self, target: str | Emitter) -> list[Relaxation]:
        return [*self._placed(target), *repeat_notes(self._turn)]

    def _placed(self, target: str | Emitter) -> list[Relaxation]:
        """The relaxations that `exact` looks at: all but the repeats of undeclared keys."""
        emit = emitter_for(target)
        if emit not in self._relaxations:
            self._relaxations[emit] = relaxations_of(self._turn, self._artifact(emit).losses)
        return self._relaxations[emit]

    def _artifact(self, target: str | Emitter) -> Artifact:
        emit = emitter_for(target)
        if emit not in self._artifacts:
            artifact = emit_within_limits(emit, self.root, self.context)
            if artifact is None:
                answer, has_tools = self.request.answer, any(tool for tool, _ in self.schemas)
                field = answer.field if answer and not has_tools else "tools"
                raise RequestError(field, "the grammar would be too large for this target")
            self._artifacts[emit] = artifact
        return self._artifacts[emit]

    def __repr__(self) -> str:
        count = len(self.schemas)
        return f"<Grammar of {count} schema{'s' * (count != 1)}; print() shows its rules>"

    def __str__(self) -> str:
        """The grammar in a plain EBNF for people to read. Engines take what `emit` gives."""
        from xtml_grammar.study.ebnf import ebnf

        return ebnf(self._sections())

    def _repr_html_(self) -> str:
        from xtml_grammar.study.diagrams import grammar_html

        return grammar_html(self._sections())

    def _sections(self) -> list[Section]:
        from xtml_grammar.study.sections import TurnGrammar, sections_of

        format, numbered = self.context.format, self.contract.plan.numbers_calls
        tags = envelope_of(format)
        return sections_of(
            TurnGrammar(self.request, self.root, tags, self.schemas, self._turn.notes, numbered)
        )


def _without_messages(request: Request) -> Request:
    conversation = Conversation(request.format)
    conversation.tool_lists = request.tool_lists
    return replace(request, conversation=conversation)


def compile_request(
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    target: str | Emitter = _DEFAULT_TARGET,
    **options: Any,
) -> Grammar:
    """Compile a chat request: a dict, a server's request object, or a bare list of tools.

    With a tokenizer, tags become its ids, which engines compile faster. Without one, markers get
    the profile's ids. `relaxations`, `exact=True` and a bare `emit()` are all for `target`.
    """
    chosen = Options.read(options)
    checked = read_request(request, format)
    if tokenizer is not None:
        tokenizer = read_tokenizer(tokenizer, checked.format)
    contract = Contract(checked, chosen, tokenizer is not None)
    grammar = _cached_grammar(tokenizer or checked.format, contract, tokenizer)[0]
    if target != grammar.target:
        emitter_for(target)
        # The copy shares all that is compiled and emitted.
        grammar = copy(grammar)
        grammar.target = target
    if chosen.exact:
        grammar.emit(target)
    return grammar


def _grammar_key(_: object, contract: Contract, __: object) -> Hashable:
    request = contract.request
    return contract.plan, request.allowed_tools, *request.tool_lists.values()


@owned(weighted(4_000_000, itemgetter(1), _grammar_key))
def _cached_grammar(
    _: Tokenizer | Format, contract: Contract, tokenizer: Tokenizer | None
) -> tuple[Grammar, int]:
    """A grammar and its weight. The first argument owns the cache."""
    # A cached grammar outlives its request, and must not keep the messages alive.
    request, options = _without_messages(contract.request), contract.options
    contract = Contract(request, options, tokenizer is not None)
    turn = compile_turn(contract)
    weight = 10_000 + sum(schema.lowered.steps for _, schema in turn.schemas)
    weight += sum(len(tools.declarations) for tools in request.tool_lists.values())
    weight += len(request.prefill.text) if request.prefill else 0
    context = Context(request.format, tokenizer, options.spelled_markers)
    return Grammar(contract, turn, context), weight
