"""Compiles the arguments of one tool, for a whole grammar or for the staged matcher."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.schemas import CompiledSchema, compile_schema, settings_of
from xtml_grammar.compiler.terms import Settings
from xtml_grammar.errors import brief
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request import Tool
from xtml_grammar.request.contract import Contract


def compile_arguments(
    contract: Contract, tool: Tool, settings: Settings | None = None
) -> CompiledSchema:
    """Without `settings`, those of the contract's options."""
    schema, field, input_format = contract.arguments(tool)
    settings = settings or settings_of(contract.format, contract.options)
    envelope = envelope_of(contract.format)
    if input_format:
        # Imported here, since few requests have such a tool and Lark's notation is slow to load.
        from xtml_grammar.compiler.custom import compile_custom

        syntax, definition, _ = input_format
        return compile_custom(syntax, definition, schema, settings, envelope)
    return compile_schema(schema, field, settings, envelope, contract.spells_markers)


def unsatisfiable_note(name: str, compiled: CompiledSchema) -> Relaxation:
    """For a tool that can't be called, because no arguments fit its schema."""
    reason = f"no arguments fit {brief(name)}: {compiled.why}"
    return Relaxation(name, "", "parameters", reason, BLOCKS, "unsatisfiable")


def check_required_call(contract: Contract) -> None:
    """Raise RequestError if a call is required and none is possible. Mostly one tool settles it."""
    if not (contract.plan.needs_call and contract.may_call()):
        return
    notes = []
    for name, tool in contract.tools.items():
        compiled = compile_arguments(contract, tool)
        if compiled.value is not ir.NOTHING:
            return
        notes.append(unsatisfiable_note(name, compiled))
    raise contract.refusal(notes[0])
