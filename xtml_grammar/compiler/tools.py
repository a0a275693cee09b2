"""Compiles the arguments of one tool, for a whole grammar or for the staged matcher."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import Envelope, envelope_of
from xtml_grammar.compiler.schemas import CompiledSchema, compile_schema, settings_of
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request import ANY_OBJECT, Request, Tool
from xtml_grammar.request.contract import Contract

_NO_ARGUMENTS = b'{"type":"object","additionalProperties":false}'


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


def is_enforced(tool: Tool, strict: bool | None) -> bool:
    """Whether the tool's own schema binds, given an operator's override of `strict`."""
    return tool.strict if strict is None else strict


def enforced_schema(tool: Tool, strict: bool | None, settings: Settings) -> bytes:
    """The schema that a call must fit."""
    if not is_enforced(tool, strict):
        return ANY_OBJECT
    return tool.parameters or (_NO_ARGUMENTS if settings.closes_objects else ANY_OBJECT)


def compile_tool(
    tool: Tool, strict: bool | None, settings: Settings, envelope: Envelope, spelled: bool
) -> CompiledSchema:
    """`spelled` says that a constant may spell a marker, as ordinary ids."""
    schema = enforced_schema(tool, strict, settings)
    if tool.input_format and schema is tool.parameters:
        # Imported here, since few requests have such a tool and Lark's notation is slow to load.
        from xtml_grammar.compiler.custom import compile_custom

        syntax, definition, _ = tool.input_format
        return compile_custom(syntax, definition, schema, settings, envelope)
    return compile_schema(schema, tool.field, settings, envelope, spelled)


def marker_name_note(name: str) -> Relaxation:
    """For a tool that is left out, because no turn could write its name."""
    return Relaxation(
        name, "", "name", f"the name {brief(name)} spells a marker", BLOCKS, "spells_marker"
    )


def no_tool_left(request: Request, first_note: Relaxation) -> RequestError:
    """For a request that requires a call, though each of its tools is left out."""
    field = next(iter(request.callable_tools.values())).field
    return RequestError(field, f"a call is required, but {first_note.reason}")


def server_tool_notes(request: Request) -> list[Relaxation]:
    """A note for each tool that a provider runs itself, and that the model is not offered."""
    reason = "{} is left out: {} is a tool that a provider runs or defines itself"
    return [
        Relaxation(
            None, "", "tools", reason.format(tool.field, brief(tool.type)), BLOCKS, "server_tool"
        )
        for tool in request.server_tools
    ]
