"""Compiles a whole turn: its layout, with every callable tool in the hole."""

from __future__ import annotations

from xtml_grammar import ir, limits
from xtml_grammar.compiler.layout import CompiledTurn, lay_out_turn
from xtml_grammar.compiler.schemas import CompiledSchema, LoweredSchema, settings_of
from xtml_grammar.compiler.tools import compile_arguments, unsatisfiable_note
from xtml_grammar.errors import RequestError
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.relaxation import ADMITS, Relaxation
from xtml_grammar.request.contract import Contract

_STEPS_PER_SUBSCHEMA = 100


class _Work:
    """Counts the steps of a request. Each tool adds to the allowance for exact compiling."""

    def __init__(self) -> None:
        self._budget = Budget(limits.MAX_COMPILE_STEPS)
        self._allowance = limits.MAX_EXACT_STEPS

    @property
    def is_past_allowance(self) -> bool:
        return self._budget.spent > self._allowance

    def add(self, lowered: LoweredSchema, subschemas: int) -> None:
        self._allowance += _STEPS_PER_SUBSCHEMA * subschemas
        try:
            self._budget.spend(max(lowered.steps - sum(lowered.cached_work.values()), 0))
            for shared, steps in lowered.cached_work.items():
                self._budget.spend_once(shared, steps)
        except TooComplex:
            raise RequestError("tools", "the schemas together are too complex to compile") from None


def repeat_notes(turn: CompiledTurn) -> list[Relaxation]:
    """One for each schema that takes undeclared keys, since a grammar can't remember those."""
    reason = "an undeclared key may come twice; the parser keeps the first"
    return [
        Relaxation(name, "", "undeclared_keys", reason, ADMITS, "may_repeat")
        for name, schema in turn.schemas
        if any(map(_has_free_keys, ir.walk(schema.value)))
    ]


def _has_free_keys(node: ir.Node) -> bool:
    if isinstance(node, ir.JsonObject):
        return any(type(member.key) is not str for member in node.properties)
    return node is ir.ANY_JSON


def compile_turn(contract: Contract) -> CompiledTurn:
    format, tools = contract.format, contract.tools if contract.may_call() else {}
    settings = settings_of(format, contract.options)
    schemas: dict[str, CompiledSchema] = {}
    bodies: dict[str, ir.Node] = {}
    notes = contract.notes()
    work = _Work()
    for name, tool in tools.items():
        affordable = settings._replace(outline_only=True) if work.is_past_allowance else settings
        compiled = schemas[name] = compile_arguments(contract, tool, affordable)
        lowered = compiled.lowered
        if lowered.node is ir.NOTHING:
            notes.append(unsatisfiable_note(name, compiled))
        else:
            bodies[name] = lowered.node
        work.add(lowered, compiled.subschemas)
    if not bodies and contract.plan.needs_call:
        raise contract.refusal(notes[-len(schemas)])
    names = {name: ir.Segment(format.escape(name)) for name in bodies}

    def callee(after_name: ir.Node) -> ir.Node:
        calls = (ir.sequence(names[name], after_name, body) for name, body in bodies.items())
        return ir.rule("tool", ir.choice(*calls))

    # Each numbered call repeats the names of all tools, so more tools leave room for fewer calls.
    most_numbered = 8 + 2000 // max(len(tools), 1)
    turn = lay_out_turn(contract.plan, callee if bodies else None, most_numbered)
    return CompiledTurn(turn.root, [*schemas.items(), *turn.schemas], [*notes, *turn.notes])
