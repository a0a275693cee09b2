"""One request's turn: its layout, and the tools that are compiled when they are called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import owned, weighted
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.layout import CompiledTurn, TurnPlan, lay_out_turn, plan_turn
from xtml_grammar.compiler.placement import relaxations_of
from xtml_grammar.compiler.schemas import CompiledSchema, settings_of
from xtml_grammar.compiler.tools import (
    compile_tool,
    marker_name_note,
    no_tool_left,
    server_tool_notes,
)
from xtml_grammar.errors import RequestError
from xtml_grammar.options import Options
from xtml_grammar.relaxation import ADMITS, Relaxation
from xtml_grammar.request import Request, Tool

from . import ahead
from .positions import Halves, Instruction, Position, Stack, Walk, either, proceed
from .program import Program, Translator, engine_values
from .values import Losses, Value, logger
from .words import ALL, Trie


class _Layout(NamedTuple):
    compiled: CompiledTurn
    root: Instruction
    answers: list[Value]
    weight: int


@owned(weighted(4_000_000, lambda layout: layout.weight))
def _layout(program: Program, plan: TurnPlan, has_tools: bool) -> _Layout:
    compiled = lay_out_turn(plan, ir.Callee if has_tools else None)
    whole = ir.sequence(compiled.root, ir.Control(plan.format.markers.end))
    weight = 10_000 + sum(schema.steps for _, schema in compiled.schemas)
    weight += len(plan.prefill.text) if plan.prefill else 0
    weight += len(plan.answer.schema or b"") if plan.answer else 0
    root = Translator(program).instruction(whole)
    return _Layout(compiled, root, list(engine_values(root)) if plan.answer else [], weight)


@dataclass(frozen=True, eq=False)
class _CompiledTool:
    arguments: Instruction
    schema: CompiledSchema | None
    # Why the tool's schema is not enforced, if it is not.
    fault: str | None
    weight: int


def _tool_key(program: Program, tool: Tool, options: Options) -> tuple[object, ...]:
    return tool._replace(name="", field=""), options


@owned(weighted(4_000_000, lambda tool: tool.weight, _tool_key))
def _compiled_tool(program: Program, tool: Tool, options: Options) -> _CompiledTool:
    """By now the tool is named, and the turn must go on. So no fault of its schema is an error."""
    logger.debug("compiled the arguments of %r", tool.name)
    settings = settings_of(program.format, options)._replace(counts_raw_text=True)
    job = (settings, envelope_of(program.format), options.spelled_markers)
    try:
        schema = compile_tool(tool, options.strict, *job)
        fault = None
    except RequestError as error:
        schema = compile_tool(tool, False, *job)
        fault = f"the schema {error.reason}, so any arguments pass"
    weight = 3000 + schema.steps + len(tool.parameters or b"") // 8
    if isinstance(unit := schema.node, ir.Unit):
        arguments = Translator(program, unit).instruction(unit.body)
        compiled = _CompiledTool(arguments, schema, fault, weight)
    else:
        fault = f"no arguments fit, so a call is ended without any: {schema.why}"
        compiled = _CompiledTool(Translator(program).instruction(ir.EMPTY), None, fault, weight)
    program.ready_tools[_tool_key(program, tool, options)] = compiled
    return compiled


class _Settled(NamedTuple):
    turn: Turn
    name: str

    def enter(self, rest: Stack, walk: Walk) -> Position:
        if walk.has_gaps:
            self.turn.prepare(self.name)
        return proceed(rest, walk)


class _ArgumentsOf(NamedTuple):
    turn: Turn
    name: str

    def enter(self, rest: Stack, walk: Walk) -> Position:
        walk.entered[self.name] = None
        return self.turn.compiled(self.name).arguments.enter(rest, walk)


class Turn:
    """Holds nothing of the request but its tools. Forks and threads can share it."""

    def __init__(self, request: Request, options: Options, program: Program) -> None:
        self.program = program
        self.options = options
        self.tools, self._notes = _usable_tools(request, options)
        self._notes += server_tool_notes(request)
        layout = _layout(program, plan_turn(request, options), bool(self.tools))
        self.root, self._layout = layout.root, layout.compiled
        for value in layout.answers:
            value.prepare()
        # Those that were called, so that a full cache can't make this turn compile one twice.
        self._compiled: dict[str, _CompiledTool] = {}

    def compiled(self, name: str) -> _CompiledTool:
        if name not in self._compiled:
            ahead.settle((self, name))
            self._compiled[name] = _compiled_tool(self.program, self.tools[name], self.options)
        return self._compiled[name]

    @cached_property
    def _names(self) -> tuple[list[str], Trie]:
        program = self.program
        words = [program.tokenizer.encode_segment(program.format.escape(n)) for n in self.tools]
        return list(self.tools), Trie(words, program.vocabulary, "tool name")

    def call(self, after_name: Halves, rest: Stack, walk: Walk) -> Position:
        sequel = partial(self._after_name, after_name)
        return either(self._names[1].start(ALL, sequel, rest, walk))

    def _after_name(self, after_name: Halves, number: int, rest: Stack) -> Stack:
        name = self._names[0][number]
        # One name may begin another, so a name is settled only by the token after it.
        first, others = after_name
        return first, (_Settled(self, name), (others, (_ArgumentsOf(self, name), rest)))

    def prepare(self, name: str) -> None:
        job = (self.program, self.tools[name], self.options)
        if name not in self._compiled and _tool_key(*job) not in self.program.ready_tools:
            ahead.begin((self, name), partial(_compiled_tool, *job))

    def all_relaxations(self, met_losses: Losses) -> list[Relaxation]:
        """`met_losses` may hold more than compiling shows, if an engine gave up inside a value."""
        instructions = (self.root, *(self.compiled(name).arguments for name in self.tools))
        values = {value.root: value for part in instructions for value in engine_values(part)}
        losses: Losses = {}
        for lost in (*(value.losses() for value in values.values()), met_losses):
            losses.update({node: (*losses.get(node, ()), *more) for node, more in lost.items()})
        return self.relaxations(self.tools, losses)

    def relaxations(self, names: Iterable[str], losses: Losses) -> list[Relaxation]:
        """Those of the layout, the answer and the named tools, given what the engines lose."""
        schemas: list[tuple[str | None, CompiledSchema]] = []
        notes = list(self._notes)
        for name in names:
            tool = self.compiled(name)
            schemas += [(name, tool.schema)] if tool.schema else []
            notes += (
                [Relaxation(name, "", "parameters", tool.fault, ADMITS, "unsatisfiable")]
                if tool.fault
                else []
            )
        root, answer, layout_notes = self._layout
        return relaxations_of(CompiledTurn(root, schemas + answer, notes + layout_notes), losses)


def _usable_tools(
    request: Request, options: Options
) -> tuple[Mapping[str, Tool], list[Relaxation]]:
    """The callable tools whose names can be written, and a note for each of the others."""
    tools, spells_marker = request.callable_tools, envelope_of(request.format).spells_marker
    if options.spelled_markers or not spells_marker("\n".join(tools)):
        return tools, []
    notes = [marker_name_note(name) for name in tools if spells_marker(name)]
    if len(notes) == len(tools) and request.tool_choice == "required":
        raise no_tool_left(request, notes[0])
    return {name: tool for name, tool in tools.items() if not spells_marker(name)}, notes
