"""What belongs to one request: its tools, each of which is compiled when the model has named it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, override

from xtml_grammar import ir
from xtml_grammar.compiler.layout import CompiledTurn
from xtml_grammar.compiler.placement import relaxations_of
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.compiler.tools import compile_arguments, unsatisfiable_note
from xtml_grammar.errors import RequestError
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request.contract import Contract
from xtml_grammar.schema.precheck import check_limits

from .leaves.grammars import logger
from .positions import Position
from .program import LARGE_SCHEMA_BYTES, Program
from .states import PRIVATE, States, Step, WalkState
from .tags import Hole
from .vocabulary import Group, Part
from .words import ALL, Branch, Word


class Tools:
    """Forks and threads can share it."""

    def __init__(self, contract: Contract, program: Program, layout: CompiledTurn) -> None:
        self._contract = contract
        self._program = program
        self._layout = layout
        self._compiled: dict[str, CompiledSchema] = {}
        for name, tool in contract.offered.items():
            if tool.parameters and contract.is_enforced(tool):
                check_limits(tool.parameters, tool.field)
                if len(tool.parameters) > LARGE_SCHEMA_BYTES:
                    program.prepare(self.compiled(name))
        # The tools that a turn has named, in order.
        self.named: dict[str, None] = {}

    def compiled(self, name: str) -> CompiledSchema:
        if name not in self._compiled:
            logger.debug("compiled the arguments of %r", name)
            self._compiled[name] = compile_arguments(self._contract, self._contract.offered[name])
        return self._compiled[name]

    @cached_property
    def _names(self) -> tuple[list[str], Branch]:
        tags, names = self._program.tags, list(self._contract.tools)
        words = map(tags.tokenizer.encode_segment, map(tags.format.escape, names))
        return names, Branch(list(enumerate(words)), self._program.vocabulary, "tool name")

    def fill_hole(self, position: Position) -> Position:
        graph = self._program.graph
        readings = [
            graph.stack((Word(self._names[1], ALL, _Callee(self, hole.after_name)),), reading.then)
            if isinstance(hole := reading.state, Hole)
            else reading
            for reading in position.readings
        ]
        return graph.either(readings) or position

    def arguments(self, number: int) -> States:
        """If none fit the tool, the turn fails where they would begin."""
        name = self._names[0][number]
        self.named[name] = None
        try:
            compiled = self.compiled(name)
        except RequestError as error:
            return (_Failure(error.field, error.reason),)
        if compiled.value is ir.NOTHING:
            reason = unsatisfiable_note(name, compiled).reason
            return (_Failure(self._contract.tools[name].field, reason),)
        return self._program.schema_states(compiled)

    def all_relaxations(self) -> list[Relaxation]:
        names = self._contract.tools
        for compiled in (*map(self.compiled, names), *(found for _, found in self._layout.schemas)):
            self._program.tags.translate_all(compiled.value)
        return self.relaxations(names)

    def relaxations(self, names: Iterable[str]) -> list[Relaxation]:
        """Those of the layout, the answer and some tools, as far as their values were reached."""
        root, answer, layout_notes = self._layout
        schemas = {name: self._compiled[name] for name in names if name in self._compiled}
        notes = self._contract.notes()
        notes += (unsatisfiable_note(n, s) for n, s in schemas.items() if s.value is ir.NOTHING)
        turn = CompiledTurn(root, [*schemas.items(), *answer], notes + layout_notes)
        known = self._program.tags.leaves.losses
        placed = (node for _, schema in turn.schemas for node in schema.sites) if known else ()
        return relaxations_of(turn, {node: known[node] for node in placed if node in known}, False)


@dataclass(slots=True, eq=False)
class _Callee:
    tools: Tools
    after_name: States
    flags = PRIVATE

    def after(self, number: int) -> States:
        return (_Named(self, number),)


@dataclass(slots=True, eq=False)
class _Named(WalkState):
    """After a name. One name may begin another, so only the next token settles it."""

    callee: _Callee
    number: int
    flags = PRIVATE

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        first, *others = self.callee.after_name
        return [
            ((*states, *others, *self.callee.tools.arguments(self.number)), rest)
            for states, rest in first.read(text, token)
        ]

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        return self.callee.after_name[0].scan(group, allowed)


@dataclass(slots=True, eq=False)
class _Failure(WalkState):
    """The model has named a tool that no call fits. To go on would be to write an invalid call."""

    field: str
    reason: str

    def _fail(self) -> NoReturn:
        raise RequestError(self.field, self.reason)

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        self._fail()

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        self._fail()
