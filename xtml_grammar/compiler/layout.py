"""Lays out a turn's channels and calls as the request asks, with a hole where a tool stands.

A whole grammar fills the hole with every tool. The staged matcher leaves it open until a tool is
named. So the envelope's logic stands here once, for both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.schemas import CompiledSchema, compile_schema, settings_of
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Channel, Format
from xtml_grammar.options import Options
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request import SCHEMA_FIELD, Answer, Prefill, Request

_MOST_NUMBERED_CALLS = 64
TEXT, SOME_TEXT = (ir.Text(ir.ANY_TEXT, least, None, ir.Encoding.RAW) for least in (0, 1))

# From the rest of a call's start tag, to a tool's name, that rest, and the tool's arguments.
Callee = Callable[[ir.Node], ir.Node]


class TurnPlan(NamedTuple):
    """All that a turn's layout depends on. Requests with different tools can share one."""

    format: Format
    options: Options
    channels: tuple[Channel, ...]
    tool_choice: str
    parallel: bool
    answer: Answer | None
    prefill: Prefill | None
    thinking_budget: int | None


class CompiledTurn(NamedTuple):
    root: ir.Node
    # Each schema with its tool's name, or with None for the answer.
    schemas: list[tuple[str | None, CompiledSchema]]
    notes: list[Relaxation]


def plan_turn(request: Request, options: Options) -> TurnPlan:
    budgets = [n for n in (request.thinking_budget, options.thinking_budget) if n is not None]
    return TurnPlan(
        request.format,
        options,
        request.channels,
        request.tool_choice,
        request.parallel,
        request.answer,
        request.prefill,
        min(budgets, default=None),
    )


def lay_out_turn(
    plan: TurnPlan, callee: Callee | None, most_numbered: int = _MOST_NUMBERED_CALLS
) -> CompiledTurn:
    """Without `callee`, no tool can be called. `most_numbered` is the limit of `exact_index`."""
    return _Layout(plan, min(most_numbered, _MOST_NUMBERED_CALLS)).lay_out(callee)


class _Layout:
    def __init__(self, plan: TurnPlan, most_numbered: int) -> None:
        self.plan = plan
        self.options = plan.options
        self.envelope = envelope_of(plan.format)
        self.most_numbered = most_numbered
        self.schemas: list[tuple[str | None, CompiledSchema]] = []
        self.notes: list[Relaxation] = []

    def lay_out(self, callee: Callee | None) -> CompiledTurn:
        calls = self.calls(callee) if callee else ir.NOTHING
        alone, beside_calls = self.responses(calls is not ir.NOTHING)
        if self.plan.tool_choice == "required":
            alone = ir.NOTHING
        channels = self.plan.channels
        split = next(i for i, channel in enumerate(channels) if channel.field == CONTENT)
        if alone is beside_calls and calls is not ir.NOTHING:
            rest = self.channels(channels[split:], alone, calls, optional_calls=True)
        else:
            rest = ir.choice(
                self.channels(channels[split:], alone, None),
                self.channels(channels[split:], beside_calls, calls),
            )
        end = self.envelope.end_tag(self.plan.format.assistant)
        root = ir.sequence(self.channels(channels[:split], ir.EMPTY, None), rest, end)
        return CompiledTurn(root, self.schemas, self.notes)

    def channels(
        self,
        channels: tuple[Channel, ...],
        response: ir.Node,
        calls: ir.Node | None,
        optional_calls: bool = False,
    ) -> ir.Node:
        parts = []
        for channel in channels:
            is_first = channel is self.plan.channels[0]
            is_needed = self.plan.format.is_required(channel)
            body: ir.Node | None = TEXT
            if channel.field == REASONING:
                budget = self.plan.thinking_budget
                body = TEXT if budget is None else ir.Budgeted(TEXT, budget) if budget else ir.EMPTY
                body = None if self.options.start == "after_think" else body
            elif channel.field == CONTENT:
                body = response
            elif channel.field == CALLS:
                body, is_needed = calls, not optional_calls
            if body is not None:
                start = ir.EMPTY if is_first else self.envelope.start_tag(channel)
                element = ir.sequence(start, body, self.envelope.end_tag(channel))
                parts.append(element if is_needed else ir.optional(element))
        return ir.sequence(*parts)

    def responses(self, can_call: bool) -> tuple[ir.Node, ir.Node]:
        """What the response may be in a turn without calls, and in one with calls."""
        plan = self.plan
        written = plan.prefill.text if plan.prefill and plan.prefill.field == CONTENT else ""
        if not plan.answer:
            may_be_empty = plan.tool_choice != "none" or self.options.allow_empty_response
            return (TEXT if may_be_empty or written else SOME_TEXT), TEXT
        schema = plan.answer.enforced(self.options.strict)
        settings = settings_of(plan.format, self.options)
        compiled = compile_schema(schema, SCHEMA_FIELD, settings, None, False)
        self.schemas.append((None, compiled))
        if compiled.fault:
            raise RequestError(SCHEMA_FIELD, compiled.fault)
        answer, why = compiled.node, f"no answer fits: {compiled.why}"
        if written and answer is not ir.NOTHING:
            from xtml_grammar.compiler.continuation import after

            answer = after(answer, written)
            why = "no answer that fits begins with the continued message's content"
        beside_calls = {
            "json_or_empty": answer if written else ir.optional(answer),
            "json": answer,
            "text": TEXT,
        }[self.options.response_beside_calls]
        if answer is ir.NOTHING:
            if not can_call or beside_calls is ir.NOTHING:
                raise RequestError(SCHEMA_FIELD, why)
            self.notes.append(Relaxation(None, "", "response_format", why, BLOCKS))
        return answer, beside_calls

    def calls(self, callee: Callee) -> ir.Node:
        envelope, parallel = self.envelope, self.plan.parallel

        def call(after_name: ir.Node) -> ir.Node:
            whole = ir.sequence(envelope.call_start, callee(after_name), envelope.call_end)
            return ir.rule("call", whole)

        if not self.options.exact_index:
            return ir.repeat(call(envelope.after_tool), 1, None if parallel else 1)
        calls = ir.NOTHING
        count = self.most_numbered if parallel else 1
        for index in range(count, 0, -1):
            numbered = call(ir.rule("after_tool", envelope.index(ir.Segment(str(index)))))
            calls = ir.rule("calls", ir.sequence(numbered, ir.optional(calls)))
        if parallel:
            reason = f"exact_index allows {count} calls at most"
            self.notes.append(Relaxation(None, "", "parallel_tool_calls", reason, BLOCKS))
        return calls
