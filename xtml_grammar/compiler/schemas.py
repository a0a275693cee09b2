"""Compiles one whole schema, as a tool's arguments or as an answer. Results are cached."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from xtml_grammar import ir, limits
from xtml_grammar.caching import weighted
from xtml_grammar.compiler.arguments import arguments_node
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.punctuation import FINAL_LINE_BREAK
from xtml_grammar.compiler.record import Enforced, Site
from xtml_grammar.compiler.recursion import endless_rules
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.compiler.values import Values
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.options import Options
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.schema.claims import TOO_COMPLEX, unenforced
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.document import TRUE
from xtml_grammar.schema.normalize import Detail, Normalizer
from xtml_grammar.schema.shapes import Term, term_of

_STEPS_PER_SUBSCHEMA = 60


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
    shapes: dict[ir.Node, Enforced] = field(default_factory=dict, repr=False)
    subschemas: int = 0
    # The part of `steps` that schemas share, such as a format's automaton.
    cached_work: dict[object, int] = field(default_factory=dict, repr=False)


def settings_of(format: Format, options: Options) -> Settings:
    return Settings(
        format.markers,
        closes_objects=options.undeclared_keys == "forbid",
        length_limit=options.length_limit,
        orders_answers=options.key_order == "schema",
    )


# Even a small schema leaves dozens of objects, and each lengthens the host's garbage collections.
@weighted(8_000_000, lambda compiled: compiled.steps + 3000, lambda data, _, *job: (data, *job))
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
            node, values = _compile(normalizer, settings, name, envelope, spelled)
            break
        except RecursionError:
            raise RequestError(place, "is nested too deeply") from None
        except TooComplex:
            steps += budget.steps
    record = values.record
    notes = record.notes if root is document.root else unenforced(document.root, TOO_COMPLEX)
    return CompiledSchema(
        node=node,
        why=record.why(term_of(root)) if node is ir.NOTHING else "",
        notes=tuple(notes),
        sites=record.sites,
        fault=document.fault,
        steps=steps + budget.spent,
        source=data,
        shapes=record.enforced,
        subschemas=document.size,
        cached_work=budget.cached_work,
    )


def _compile(
    normalizer: Normalizer, settings: Settings, name: str, envelope: Envelope | None, spelled: bool
) -> tuple[ir.Node, Values]:
    """Compile again, without them, for as long as some references lead to no finite value."""
    root = term_of(normalizer.document.root)
    dead: dict[Term, str] = {}
    while True:
        values = Values(normalizer, settings, name, envelope is None, dead)
        if envelope:
            body = arguments_node(root, values, envelope, spelled)
        else:
            body = ir.sequence(values.node(root), FINAL_LINE_BREAK)
        unit = values.unit(body)
        endless = endless_rules(unit, values.budget) if unit.rules else set()
        if not endless:
            return (body if body is ir.NOTHING else unit), values
        for term, reference in values.references.items():
            if reference.name in endless:
                is_empty = values.node(term) is ir.NOTHING
                why = values.record.why(term)
                dead[term] = why if is_empty else "it has to contain itself without end"
