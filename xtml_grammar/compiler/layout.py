"""Lays out a turn's channels and calls as the request asks, with a hole where a tool stands.

A whole grammar fills the hole with every tool. The staged matcher leaves it open until a tool is
named. So the envelope's logic stands here once, for both.

Whether calls may, must or can't follow depends on what the response was. So a turn is a choice of
responses, each with the rest of the turn that suits it. Under `tool_choice: "auto"` that is

    reasoning </think> <response> (some text </response> tools? | </response> tools) </message>
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import BLANK_TEXT, SOME_TEXT, envelope_of
from xtml_grammar.compiler.schemas import CompiledSchema, compile_schema, settings_of
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import (
    CALLS,
    CONTENT,
    MOST_COUNTED_CALLS,
    REASONING,
    Channel,
)
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request.contract import Holds, Plan, ValueSpec

# From the rest of a call's start tag, to a tool's name, that rest, and the tool's arguments.
Callee = Callable[[ir.Node], ir.Node]


class CompiledTurn(NamedTuple):
    root: ir.Node
    # Each schema with its tool's name, or with None for the answer.
    schemas: list[tuple[str | None, CompiledSchema]]
    notes: list[Relaxation]


def lay_out_turn(
    plan: Plan, callee: Callee | None, most_numbered: int = MOST_COUNTED_CALLS, lowered: bool = True
) -> CompiledTurn:
    """Without `callee`, no tool can be called. `most_numbered` is the limit of `exact_index`.

    Unless it is `lowered`, the answer stays JSON nodes, and stands whole: whoever walks it must
    first pass over what a continued message has written.
    """
    return _TurnLayout(plan, most_numbered, lowered).lay_out(callee)


class _Calls(Enum):
    """Whether a turn has calls after some response."""

    NEVER = "never"
    MAYBE = "maybe"
    ALWAYS = "always"


class _TurnLayout:
    def __init__(self, plan: Plan, most_numbered: int, lowered: bool) -> None:
        self.lowered = lowered
        self.plan = plan
        self.format = plan.format
        self.envelope = envelope_of(plan.format)
        self.most_numbered = most_numbered
        self.schemas: list[tuple[str | None, CompiledSchema]] = []
        self.notes: list[Relaxation] = []
        # One or more calls, or NOTHING if the turn can't have any.
        self.calls = ir.NOTHING

    def lay_out(self, callee: Callee | None) -> CompiledTurn:
        self.calls = self.counted_calls(callee) if callee else ir.NOTHING
        channels = self.plan.channels
        split = [channel.field for channel in channels].index(CONTENT)
        root = ir.sequence(
            self.channels(channels[:split], _Calls.NEVER),
            self.from_response(channels[split], channels[split + 1 :]),
            self.envelope.end_tag(self.format.assistant),
        )
        if root is ir.NOTHING:
            needs = f"the definition needs {self.format.call_count} in this turn"
            field = "parallel_tool_calls" if callee else "tool_choice"
            raise RequestError(field, f"{needs}, and the request allows fewer")
        return CompiledTurn(root, self.schemas, self.notes)

    def from_response(self, response: Channel, later: tuple[Channel, ...]) -> ir.Node:
        """The response, and the channels after it."""
        end = self.envelope.end_tag(response)
        bodies, calls_without_response = self.responses(response)
        endings = (ir.sequence(body, end, self.channels(later, calls)) for body, calls in bodies)
        present = ir.sequence(self.start_tag(response), ir.choice(*endings))
        if not response.optional or response is self.plan.opened or not calls_without_response:
            return present
        return ir.choice(present, self.channels(later, calls_without_response))

    def channels(self, channels: tuple[Channel, ...], calls: _Calls) -> ir.Node:
        return ir.sequence(
            *(
                self.calls_channel(c, calls) if c.field == CALLS else self.text_channel(c)
                for c in channels
            )
        )

    def start_tag(self, channel: Channel) -> ir.Node:
        return ir.EMPTY if channel is self.plan.opened else self.envelope.start_tag(channel)

    def element(self, channel: Channel, body: ir.Node) -> ir.Node:
        return ir.sequence(self.start_tag(channel), body, self.envelope.end_tag(channel))

    # Text

    def text_channel(self, channel: Channel) -> ir.Node:
        body = self.reasoning(channel) if channel.field == REASONING else self.text(channel)
        element = self.element(channel, body)
        return element if self.format.is_required(channel) else ir.optional(element)

    def text(self, channel: Channel) -> ir.Node:
        rest = channel.body.after(self.plan.written(channel.field))
        if rest is ir.NOTHING:
            reason = f"the continued {channel.field} does not begin as {channel.body.spelling} does"
            raise RequestError("messages", reason)
        return rest

    def reasoning(self, channel: Channel) -> ir.Node:
        text, budget = self.text(channel), self.plan.thinking_budget
        if budget is None or not isinstance(text, ir.Text):
            return text
        if budget and text.is_free:
            return ir.Budgeted(text, budget)
        if not budget and channel.body.admits(self.plan.written(channel.field)):
            return ir.EMPTY
        reason = f"can't cut short reasoning that the definition makes {channel.body.spelling}"
        raise RequestError("thinking_budget", reason)

    def responses(self, channel: Channel) -> tuple[list[tuple[ir.Node, _Calls]], _Calls | None]:
        """Each body that the response may have, with whether calls follow it.

        The second value says the same of a turn that has no response; None bars such a turn.
        """
        plan, text = self.plan, self.text(channel)
        alone, before_calls = plan.without_calls, plan.before_calls
        calls = _Calls.ALWAYS if alone is None else _Calls.MAYBE
        blank = [(ir.EMPTY, _Calls.ALWAYS)] if channel.body.admits("") else []
        if not plan.answer:
            if alone is not Holds.SOME_TEXT:
                return [(text, calls)], calls
            if not channel.body.is_free:
                return [(channel.body.non_empty, calls), *blank], _Calls.ALWAYS
            least = 0 if channel.body.admits(plan.written(CONTENT)) else 1
            spaces = ir.Text(BLANK_TEXT.language, least, None, ir.Encoding.RAW)
            return [(SOME_TEXT, calls), (spaces, _Calls.ALWAYS)], _Calls.ALWAYS
        answer = self.answer(plan.answer, channel)
        if before_calls is Holds.ANY_TEXT:
            without_calls = [(answer, _Calls.NEVER)] if alone else []
            return [*without_calls, (text, _Calls.ALWAYS)], _Calls.ALWAYS
        if before_calls is Holds.JSON:
            return [(answer, calls)], None
        if blank and calls is _Calls.ALWAYS:
            return [(ir.optional(answer), calls)], calls
        return [(answer, calls), *blank], _Calls.ALWAYS

    def answer(self, wanted: ValueSpec, channel: Channel) -> ir.Node:
        """The JSON that a response_format asks for."""
        if not channel.body.is_free:
            reason = f"can't apply, since the definition makes the content {channel.body.spelling}"
            raise RequestError("response_format", reason)
        field, written = wanted.field, self.plan.written(channel.field)
        settings = settings_of(self.format, self.plan.options)
        compiled = compile_schema(wanted.schema, field, settings, None, False)
        self.schemas.append((None, compiled))
        if compiled.fault:
            raise RequestError(field, compiled.fault)
        answer = compiled.lowered.node if self.lowered else compiled.value
        why = f"no answer fits: {compiled.why}"
        if written and self.lowered and answer is not ir.NOTHING:
            from xtml_grammar.compiler.continuation import after

            answer = after(answer, written)
            why = "no answer that fits begins with the continued message's content"
        if answer is ir.NOTHING:
            holds = self.plan.before_calls
            may_be_empty = channel.optional or channel.body.admits("")
            can_do_without = holds is Holds.ANY_TEXT or (holds is not Holds.JSON and may_be_empty)
            if self.calls is ir.NOTHING or not can_do_without:
                raise RequestError(field, why)
            self.notes.append(Relaxation(None, "", "response_format", why, BLOCKS, "unsatisfiable"))
        return answer

    # Calls

    def calls_channel(self, channel: Channel, calls: _Calls) -> ir.Node:
        some = ir.NOTHING if calls is _Calls.NEVER else self.calls
        if calls is _Calls.ALWAYS:
            return ir.rule("tools", self.element(channel, some))
        body = some if self.format.call_count.least else ir.optional(some)
        element = ir.rule("tools", self.element(channel, body))
        return ir.optional(element) if channel.optional else element

    def counted_calls(self, callee: Callee) -> ir.Node:
        envelope = self.envelope
        least, most = self.format.call_count
        least, most = max(least, 1), most if self.plan.parallel else 1
        if most is not None and most < least:
            reason = f"one call is allowed, and the definition needs {self.format.call_count}"
            self.notes.append(
                Relaxation(None, "", "parallel_tool_calls", reason, BLOCKS, "call_count")
            )
            return ir.NOTHING

        def call(after_name: ir.Node) -> ir.Node:
            whole = ir.sequence(envelope.call_start, callee(after_name), envelope.call_end)
            return ir.rule("call", whole)

        if not self.plan.numbers_calls:
            return ir.repeat(call(envelope.after_tool), least, most)
        count = min(max(self.most_numbered, least), self.format.counts_up_to)
        if most is None or count < most:
            reason = f"exact_index allows {count} calls at most"
            self.notes.append(
                Relaxation(None, "", "parallel_tool_calls", reason, BLOCKS, "call_count")
            )
        calls = ir.NOTHING
        for index in range(min(count, most or count), 0, -1):
            numbered = call(ir.rule("after_tool", envelope.index(ir.Segment(str(index)))))
            rest = calls if index < least else ir.optional(calls)
            calls = ir.rule("calls", ir.sequence(numbered, rest))
        return calls
