"""Lays out a turn's channels as the request asks, with its tools and answer in the holes."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.options import Options
from xtml_grammar.compiler.schemas import CompiledSchema, compile_schema
from xtml_grammar.compiler.values import Settings
from xtml_grammar.definition import CALLS, CONTENT, REASONING, Channel
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request import ANY_OBJECT, SCHEMA_FIELD, Request
from xtml_grammar.tools import Tool

_NO_ARGUMENTS = b'{"type":"object","additionalProperties":false}'
_MOST_NUMBERED_CALLS = 64
TEXT, SOME_TEXT = (ir.Text(ir.ANY_TEXT, least, None, ir.Encoding.RAW) for least in (0, 1))


class CompiledTurn(NamedTuple):
    root: ir.Node
    # Each schema with its tool's name, or with None for the answer.
    schemas: list[tuple[str | None, CompiledSchema]]
    notes: list[Relaxation]


def compile_turn(request: Request, options: Options, has_tokenizer: bool) -> CompiledTurn:
    return _Turn(request, options, has_tokenizer).compile()


class _Turn:
    def __init__(self, request: Request, options: Options, has_tokenizer: bool) -> None:
        self.request = request
        self.options = options
        self.envelope = envelope_of(request.format)
        closes = options.undeclared_keys == "forbid"
        self.settings = Settings(request.format.markers, closes, options.length_limit)
        self.spelled = options.spelled_markers and has_tokenizer
        self.schemas: list[tuple[str | None, CompiledSchema]] = []
        self.notes: list[Relaxation] = []
        self.steps = 0

    def compile(self) -> CompiledTurn:
        calls = self.calls()
        alone, beside_calls = self.responses(calls is not ir.NOTHING)
        if self.request.tool_choice == "required":
            alone = ir.NOTHING
        channels = self.request.channels
        split = next(i for i, channel in enumerate(channels) if channel.field == CONTENT)
        if alone is beside_calls and calls is not ir.NOTHING:
            rest = self.channels(channels[split:], alone, calls, optional_calls=True)
        else:
            rest = ir.choice(
                self.channels(channels[split:], alone, None),
                self.channels(channels[split:], beside_calls, calls),
            )
        end = self.envelope.end_tag(self.request.format.assistant)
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
            is_first = channel is self.request.channels[0]
            is_needed = self.request.format.is_required(channel)
            body: ir.Node | None = TEXT
            if channel.field == REASONING:
                budget = self.options.thinking_budget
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
        request = self.request
        written = (
            request.prefill.text if request.prefill and request.prefill.field == CONTENT else ""
        )
        if not request.answer:
            may_be_empty = request.tool_choice != "none" or self.options.allow_empty_response
            return (TEXT if may_be_empty or written else SOME_TEXT), TEXT
        schema = request.answer.enforced(self.options.strict)
        compiled = self.add(None, compile_schema(schema, SCHEMA_FIELD, self.settings, None))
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

    def calls(self) -> ir.Node:
        request, envelope = self.request, self.envelope
        if request.tool_choice == "none" or not request.tools:
            return ir.NOTHING
        named = request.named_tool
        tools = [request.tools[named]] if named else list(request.tools.values())
        bodies = {tool.name: self.arguments(tool) for tool in tools}
        bodies = {name: body for name, body in bodies.items() if body is not ir.NOTHING}
        if self.schemas and all(compiled.fault for _, compiled in self.schemas):
            name, compiled = self.schemas[0]
            raise RequestError(request.tools[name or ""].field, compiled.fault or "")
        if not bodies and request.tool_choice == "required":
            raise RequestError(tools[0].field, f"a call is required, but {self.notes[0].reason}")
        names = {name: ir.Segment(request.format.escape(name)) for name in bodies}

        def call(after_tool: ir.Node) -> ir.Node:
            options = (ir.sequence(names[name], after_tool, body) for name, body in bodies.items())
            tool = ir.rule("tool", ir.choice(*options))
            return ir.rule("call", ir.sequence(envelope.call_start, tool, envelope.call_end))

        if not self.options.exact_index:
            return ir.repeat(call(envelope.after_tool), 1, None if request.parallel else 1)
        calls = ir.NOTHING
        count = min(_MOST_NUMBERED_CALLS, 8 + 2000 // len(tools)) if request.parallel else 1
        for index in range(count, 0, -1):
            numbered = call(ir.rule("after_tool", envelope.index(ir.Segment(str(index)))))
            calls = ir.rule("calls", ir.sequence(numbered, ir.optional(calls)))
        if request.parallel:
            reason = f"exact_index allows {count} calls at most"
            self.notes.append(Relaxation(None, "", "parallel_tool_calls", reason, BLOCKS))
        return calls

    def arguments(self, tool: Tool) -> ir.Node:
        if self.envelope.spells_marker(tool.name) and not self.spelled:
            reason = f"the name {brief(tool.name)} spells a marker"
            self.notes.append(Relaxation(tool.name, "", "name", reason, BLOCKS))
            return ir.NOTHING
        strict = tool.strict if self.options.strict is None else self.options.strict
        undeclared = _NO_ARGUMENTS if self.settings.closes_objects else ANY_OBJECT
        schema = (tool.parameters or undeclared) if strict else ANY_OBJECT
        compiled = compile_schema(schema, tool.field, self.settings, self.envelope, self.spelled)
        if compiled.node is ir.NOTHING:
            reason = f"no arguments fit {brief(tool.name)}: {compiled.why}"
            self.notes.append(Relaxation(tool.name, "", "parameters", reason, BLOCKS))
        return self.add(tool.name, compiled).node

    def add(self, tool: str | None, compiled: CompiledSchema) -> CompiledSchema:
        self.schemas.append((tool, compiled))
        self.steps += compiled.steps
        if self.steps > limits.MAX_REQUEST_STEPS:
            raise RequestError("tools", "the schemas together are too complex to compile")
        return compiled
