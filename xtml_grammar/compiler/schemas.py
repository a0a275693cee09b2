"""Compiles one whole schema, as a tool's arguments or as an answer. Results are cached."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.caching import weighted
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.record import Record
from xtml_grammar.compiler.recursion import endless_rules
from xtml_grammar.compiler.terms import Settings, TermCompiler
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.ledger import Ledger, Sites
from xtml_grammar.lowering.json.writing import Style, lower_schema
from xtml_grammar.options import Options
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import SCHEMA_FIELD
from xtml_grammar.schema.claims import TOO_COMPLEX, unenforced
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.document import TRUE
from xtml_grammar.schema.normalize import Detail, Normalizer
from xtml_grammar.schema.shapes import Term, term_of

_STEPS_PER_SUBSCHEMA = 60
# Even a small schema leaves dozens of objects, and each lengthens the host's garbage collections.
_LEAST_WEIGHT = 3000
# The only way in which lowering can take a schema's last value away.
_SPELLS_MARKER = "a required member spells a marker"


class LoweredSchema(NamedTuple):
    node: ir.Node
    notes: tuple[Relaxation, ...]
    sites: Sites
    steps: int
    cached_work: dict[object, int]


@dataclass(frozen=True, eq=False)
class CompiledSchema:
    """A schema as JSON nodes, which the staged matcher walks. Whole grammars read `lowered`."""

    # A Unit, or NOTHING if no value fits.
    value: ir.Node
    # Why `value`, or else its lowered form, is NOTHING.
    why: str
    notes: tuple[Relaxation, ...]
    sites: Sites = field(repr=False)
    fault: str | None
    steps: int
    # The schema's text, for showing the grammar.
    source: bytes = field(repr=False)
    style: Style = field(repr=False)
    subschemas: int = 0
    # The part of `steps` that schemas share, such as a format's automaton.
    cached_work: dict[object, int] = field(default_factory=dict, repr=False)

    @property
    def lowered(self) -> LoweredSchema:
        """The schema as rules. Its notes and steps include those of compiling."""
        return _lower(self)


@weighted(8_000_000, lambda lowered: lowered.steps + _LEAST_WEIGHT)
def _lower(schema: CompiledSchema) -> LoweredSchema:
    budget = Budget(2 * limits.MAX_SCHEMA_STEPS + _STEPS_PER_SUBSCHEMA * schema.subschemas)
    budget.cached_work.update(schema.cached_work)
    ledger, node = Ledger(schema.sites, budget), ir.NOTHING
    try:
        if isinstance(schema.value, ir.Unit):
            node = lower_schema(schema.value, schema.style, ledger)
    except RecursionError:
        field = "tools" if schema.style.envelope else SCHEMA_FIELD
        raise RequestError(field, "is nested too deeply") from None
    notes, steps = (*schema.notes, *ledger.notes), schema.steps + budget.spent
    return LoweredSchema(node, notes, ledger.sites, steps, budget.cached_work)


def settings_of(format: Format, options: Options) -> Settings:
    return Settings(
        format.markers,
        closes_objects=options.undeclared_keys == "forbid",
        length_limit=options.length_limit,
        orders_answers=options.key_order == "schema",
    )


@weighted(
    8_000_000,
    lambda compiled: compiled.steps + _LEAST_WEIGHT,
    lambda data, _, *job: (data, *job),
)
def compile_schema(
    data: bytes, place: str, settings: Settings, envelope: Envelope | None, spelled: bool
) -> CompiledSchema:
    """With an envelope the schema describes a call's arguments; without, a JSON answer.

    The normalizer outlines the parts that are too complex. If even that is too much, a second try
    keeps only the root's members and their types, and a last one admits any value.
    """
    digest = hashlib.blake2b(data + repr((settings, not envelope)).encode(), digest_size=7)
    name = f"ref_{digest.hexdigest()}"
    document = upgrade(data, place)
    first = Detail.OUTLINE if settings.outline_only else Detail.EXACT
    steps = len(data) // 64
    for root, detail in ((document.root, first), (document.root, Detail.TYPES), (TRUE, first)):
        budget = Budget(limits.MAX_SCHEMA_STEPS + _STEPS_PER_SUBSCHEMA * document.size)
        normalizer = Normalizer(document._replace(root=root), budget, detail)
        try:
            value, record = _compile(normalizer, settings, name, envelope, spelled)
            break
        except RecursionError:
            raise RequestError(place, "is nested too deeply") from None
        except TooComplex:
            steps += budget.steps
    notes = record.notes if root is document.root else unenforced(document.root, TOO_COMPLEX)
    return CompiledSchema(
        value=value,
        why=record.why(term_of(root)) if value is ir.NOTHING else _SPELLS_MARKER,
        notes=tuple(notes),
        sites=record.sites,
        fault=document.fault,
        steps=steps + budget.spent,
        source=data,
        style=Style(settings.markers, settings.length_limit, envelope, spelled),
        subschemas=document.size,
        cached_work=budget.cached_work,
    )


def _compile(
    normalizer: Normalizer, settings: Settings, name: str, envelope: Envelope | None, spelled: bool
) -> tuple[ir.Node, Record]:
    """Compile again, without them, for as long as some references lead to no finite value."""
    root = term_of(normalizer.document.root)
    dead: dict[Term, str] = {}
    while True:
        terms = TermCompiler(normalizer, settings, name, envelope, spelled, dead)
        unit = terms.unit(root)
        endless = endless_rules(unit, normalizer.budget) if unit.rules else set()
        if not endless:
            return (ir.NOTHING if unit.body is ir.NOTHING else unit), terms.record
        for term, reference in terms.references.items():
            if reference.name in endless:
                is_empty = terms.value(term) is ir.NOTHING
                why = terms.record.why(term)
                dead[term] = why if is_empty else "it has to contain itself without end"
