"""Compiles one whole schema, as a tool's arguments or as an answer. Results are cached."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

from xtml_grammar import ir, limits
from xtml_grammar.caching import weighted
from xtml_grammar.compiler.arguments import arguments_node
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.recursion import endless_rules
from xtml_grammar.compiler.values import Settings, Site, Values
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.options import Options
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.document import TRUE, Document
from xtml_grammar.schema.normalize import Normalizer, unenforced
from xtml_grammar.schema.shapes import Array, Number, Term, term_of


@dataclass(frozen=True, eq=False)
class CompiledSchema:
    # NOTHING if no value fits; `why` then gives the reason.
    node: ir.Node
    why: str
    notes: tuple[Relaxation, ...]
    sites: dict[ir.Node, list[Site]] = field(repr=False)
    fault: str | None
    steps: int
    # For showing the grammar: the schema's text, and what each number and counted array enforces.
    source: bytes = field(default=b"", repr=False)
    shapes: dict[ir.Node, Number | Array] = field(default_factory=dict, repr=False)


def settings_of(format: Format, options: Options) -> Settings:
    return Settings(format.markers, options.undeclared_keys == "forbid", options.length_limit)


@weighted(8_000_000, lambda compiled: compiled.steps + 500, lambda data, _, *job: (data, *job))
def compile_schema(
    data: bytes, place: str, settings: Settings, envelope: Envelope | None, spelled: bool
) -> CompiledSchema:
    """With an envelope the schema describes a call's arguments; without, a JSON answer."""
    name = hashlib.blake2b(data + repr((settings, not envelope)).encode(), digest_size=7)
    job: Any = (settings, envelope, spelled, data, f"ref_{name.hexdigest()}")
    document = upgrade(data, place)
    budget = Budget(limits.MAX_SCHEMA_STEPS + 60 * document.size)
    budget.spend(len(data) // 64)
    try:
        return _compile(document, budget, *job)
    except RecursionError:
        raise RequestError(place, "is nested too deeply") from None
    except TooComplex:
        anything = _compile(document._replace(root=TRUE), Budget(budget.steps), *job)
        notes = tuple(unenforced(document.root, "the schema is too complex to enforce"))
        return CompiledSchema(anything.node, "", notes, {}, document.fault, budget.steps, data)


def _compile(
    document: Document,
    budget: Budget,
    settings: Settings,
    envelope: Envelope | None,
    spelled: bool,
    data: bytes,
    name: str,
) -> CompiledSchema:
    normalizer = Normalizer(document, budget)
    root = term_of(document.root)
    dead: dict[Term, str] = {}
    while True:
        values = Values(document, normalizer, settings, name, dead)
        body = arguments_node(root, values, envelope, spelled) if envelope else values.node(root)
        why = values.why(root) if body is ir.NOTHING else ""
        unit = values.unit(body)
        endless = endless_rules(unit, budget) if unit.rules else set()
        if not endless:
            break
        for term, reference in values.references.items():
            if reference.name in endless:
                empty = values.node(term) is ir.NOTHING
                dead[term] = values.why(term) if empty else "it has to contain itself without end"
    node = body if body is ir.NOTHING else unit
    return CompiledSchema(
        node,
        why,
        tuple(values.notes),
        values.sites,
        document.fault,
        budget.spent,
        data,
        values.enforced,
    )
