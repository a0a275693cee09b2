"""Compiles a custom tool: one raw string argument, which a `regex` or `lark` grammar constrains.

A regular grammar, such as that of Codex's patches, becomes the language of one Text. A recursive
one becomes rules. Whatever neither can hold admits any text, and is listed as a relaxation.
"""

from __future__ import annotations

import hashlib

from xtml_grammar import ir, limits
from xtml_grammar.caching import weighted
from xtml_grammar.compiler.custom_rules import RuleWriter, Unsafe
from xtml_grammar.compiler.custom_syntax import InputGrammar, read_input_grammar
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.compiler.strings import text_node
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss, Origin, place
from xtml_grammar.request.model import INPUT
from xtml_grammar.schema.shapes import String

_KEYWORD = "format"
_POINTER = f"/properties/{INPUT}"
_ROLES = ("pattern", "minLength", "maxLength", "type", "$ref")
# Whatever an engine loses of the input, the tool's `format` is what asked for it.
_ORIGINS = tuple(Origin(role, _POINTER, _KEYWORD) for role in _ROLES)
_ANY_INPUT = ir.Text(ir.ANY_TEXT, 0, None, ir.Encoding.RAW)


@weighted(4_000_000, lambda compiled: compiled.steps + 500)
def compile_custom(
    syntax: str, definition: str, schema: bytes, settings: Settings, envelope: Envelope
) -> CompiledSchema:
    """`schema` is that of the function which the model is shown."""
    grammar = read_input_grammar(syntax, definition)
    budget = Budget(limits.MAX_SCHEMA_STEPS)
    try:
        if grammar.fault:
            raise Unsafe(grammar.fault)
        if grammar.rules:
            value, losses = _as_rules(grammar, definition, settings, budget)
        else:
            value, losses = _as_text(grammar.body, settings, budget)
    except (Unsafe, TooComplex, RecursionError) as error:
        reason = str(error) if isinstance(error, Unsafe) else "the grammar is too large or too deep"
        value, losses = ir.Unit(_ANY_INPUT, (), ()), [Loss(_KEYWORD, reason, ADMITS, "unsupported")]
    key = ir.sequence(envelope.argument_start, ir.Segment(envelope.format.escape(INPUT)))
    typed = (envelope.before_type, envelope.types["string"], value.body, envelope.argument_end)
    arguments = ir.sequence(key, ir.rule("typed", ir.sequence(*typed)))
    node = arguments if arguments is ir.NOTHING else ir.Unit(arguments, value.rules, value.strings)
    notes = tuple(note for loss in losses for note in place(loss, _POINTER, _ORIGINS))
    placed = (*value.strings, *(ir.Reference(name) for name, _ in value.rules))
    sites = {part: [(_POINTER, _ORIGINS)] for part in placed}
    why = f"no input fits its {syntax} grammar"
    return CompiledSchema(node, why, notes, sites, None, grammar.steps + budget.spent, schema)


def _as_text(language: ir.Node, settings: Settings, budget: Budget) -> tuple[ir.Unit, list[Loss]]:
    text, losses = text_node(String(language), ir.Encoding.RAW, settings, budget)
    strings = (text,) if isinstance(text, ir.Text) and not text.is_free else ()
    return ir.Unit(text, (), strings), losses


def _as_rules(
    grammar: InputGrammar, definition: str, settings: Settings, budget: Budget
) -> tuple[ir.Unit, list[Loss]]:
    opening = settings.markers.open[:2]
    digest = hashlib.blake2b(definition.encode(), digest_size=7).hexdigest()
    writer = RuleWriter(opening, f"input_{digest}", budget)
    try:
        unit = writer.unit(grammar)
    except Unsafe as error:
        raise Unsafe(f"the grammar is recursive, and {error}") from None
    narrowed = Loss(_KEYWORD, f"its terminals can't hold {opening}", BLOCKS, "marker_text")
    unit = ir.Unit(ir.rule("input", unit.body), unit.rules, ())
    return unit, [narrowed] if writer.narrows_terminals else []
