"""Compiles a custom tool: one raw string argument, which a `regex` or `lark` grammar constrains.

A regular grammar, such as that of Codex's patches, becomes the language of one Text. A recursive
one becomes rules. Whatever neither can hold admits any text, and is listed as a relaxation.
"""

from __future__ import annotations

import hashlib

from xtml_grammar import ir, limits
from xtml_grammar.caching import weighted
from xtml_grammar.compiler.custom_rules import RuleChecker, Unsafe
from xtml_grammar.compiler.custom_syntax import InputGrammar, read_input_grammar
from xtml_grammar.compiler.envelope import Envelope
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.compiler.terms import Settings
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.ledger import Site, placed
from xtml_grammar.lowering.json.strings import fitted, lower_string
from xtml_grammar.lowering.json.writing import Style
from xtml_grammar.regular.barring import opening
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss, Origin
from xtml_grammar.request.model import INPUT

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
    """`schema` describes the one argument, as the prompt shows it to the model."""
    grammar = read_input_grammar(syntax, definition)
    budget = Budget(limits.MAX_SCHEMA_STEPS)
    try:
        if grammar.fault:
            raise Unsafe(grammar.fault)
        if grammar.rules:
            unit, losses = _as_rules(grammar, definition, settings, budget)
        else:
            unit, losses = _as_text(grammar.body, settings, budget)
    except (Unsafe, TooComplex, RecursionError) as error:
        reason = str(error) if isinstance(error, Unsafe) else "the grammar is too large or too deep"
        unit, losses = ir.Unit(_ANY_INPUT, (), ()), [Loss(_KEYWORD, reason, ADMITS, "unsupported")]
    site = Site(_POINTER, _ORIGINS)
    notes = tuple(note for loss in losses for note in placed(loss, [site]))
    why, steps = f"no input fits its {syntax} grammar", grammar.steps + budget.spent
    argument = ir.Property(INPUT, ir.CustomText(unit), True)
    arguments = ir.Unit(ir.Arguments(ir.JsonObject((argument,), 0, None, False)), (), ())
    value = ir.NOTHING if unit.body is ir.NOTHING else arguments
    parts = (argument.value, *unit.strings, *(ir.Reference(name) for name, _ in unit.rules))
    sites, style = {part: [site] for part in parts}, Style(settings.markers, envelope=envelope)
    return CompiledSchema(value, why, notes, sites, None, steps, schema, style)


def _as_text(language: ir.Node, settings: Settings, budget: Budget) -> tuple[ir.Unit, list[Loss]]:
    string, losses = fitted(ir.JsonString(language, 0, None), settings.markers, budget)
    if string is None:
        return ir.Unit(ir.NOTHING, (), ()), losses
    text, more = lower_string(string, ir.Encoding.RAW, {}, budget)
    return ir.Unit(text, (), () if text.is_free else (text,)), losses + more


def _as_rules(
    grammar: InputGrammar, definition: str, settings: Settings, budget: Budget
) -> tuple[ir.Unit, list[Loss]]:
    pair = opening(settings.markers)
    digest = hashlib.blake2b(definition.encode(), digest_size=7).hexdigest()
    checker = RuleChecker(pair, digest, budget)
    try:
        unit = checker.unit(grammar)
    except Unsafe as error:
        raise Unsafe(f"the grammar is recursive, and {error}") from None
    narrowed = Loss(_KEYWORD, f"its terminals can't hold {pair}", BLOCKS, "marker_text")
    return unit, [narrowed] if checker.narrows_terminals else []
