"""What a turn may be, worked out once from the request, its format and the options.

The compiler, the staged matcher, the parser and the validator all read a `Contract`, so they can't
disagree on what `tool_choice`, `strict` or an option means. Making one does no work for each tool.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT, REASONING, Channel, Format
from xtml_grammar.options import DEFAULT_OPTIONS, Options
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.request.model import ANY_OBJECT, Answer, InputFormat, Prefill, Request, Tool
from xtml_grammar.schema.type_names import type_only

_NO_ARGUMENTS = b'{"type":"object","additionalProperties":false}'


class Holds(Enum):
    """What the response may hold."""

    ANY_TEXT = auto()
    # Text that is not blank; see `is_blank`.
    SOME_TEXT = auto()
    JSON = auto()
    JSON_OR_NOTHING = auto()


class ValueSpec(NamedTuple):
    """The schema in force for an answer or for a call's arguments."""

    schema: bytes
    # Where the request has it, for errors.
    field: str
    # The grammar in force for a custom tool's input.
    input_format: InputFormat | None = None


class Plan(NamedTuple):
    """The part of a contract that shapes the layout. Requests with different tools share one."""

    format: Format
    # For the settings of schemas. All else that they say is in the other fields.
    options: Options
    # The channels left to generate, and the first of them if the prompt has opened it.
    channels: tuple[Channel, ...]
    opened: Channel | None
    prefill: Prefill | None
    # The most tokens of reasoning; None also where the turn has no reasoning.
    thinking_budget: int | None
    # The response of a turn without calls, or None where a call is required.
    without_calls: Holds | None
    before_calls: Holds
    answer: ValueSpec | None
    parallel: bool
    # Whether the calls must be numbered 1, 2, 3.
    numbers_calls: bool

    @property
    def needs_call(self) -> bool:
        return self.without_calls is None

    def written(self, field: str) -> str:
        """What a continued message already has in the channel for `field`."""
        return self.prefill.text if self.prefill and self.prefill.field == field else ""


class Contract:
    """`has_ids` is false for a grammar over text, which can't tell a marker from its spelling."""

    def __init__(
        self, request: Request, options: Options = DEFAULT_OPTIONS, has_ids: bool = True
    ) -> None:
        self.request = request
        self.format = request.format
        self.options = options
        self.plan = _plan_for(request, options)
        # Whether a tool's name or a constant may spell a marker in ordinary tokens.
        self.spells_markers = options.spelled_markers and has_ids

    @cached_property
    def offered(self) -> Mapping[str, Tool]:
        """The tools that `tool_choice` allows."""
        return self.request.callable_tools

    def offers(self, name: str) -> bool:
        """Of a declared tool."""
        return self.request.allowed_tools is None or name in self.offered

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        """The tools that a turn can call: those offered, if their names can be written."""
        if self._can_write("\n".join(self.offered)):
            return self.offered
        return {name: tool for name, tool in self.offered.items() if self._can_write(name)}

    def may_call(self) -> bool:
        """Whether `tools` has any. Raises RequestError if it has none, and a call is required."""
        names = self.request.allowed_tools
        if any(map(self._can_write, self.request.tools if names is None else names)):
            return True
        if self.plan.needs_call:
            raise self.refusal(self.notes()[-1])
        return False

    def _can_write(self, name: str) -> bool:
        return self.spells_markers or not self.format.marker_pattern.search(name)

    def is_enforced(self, declared: Tool | Answer) -> bool:
        return _is_enforced(declared, self.options)

    def arguments(self, tool: Tool) -> ValueSpec:
        if not self.is_enforced(tool):
            return ValueSpec(ANY_OBJECT, tool.field)
        unstated = _NO_ARGUMENTS if self.options.undeclared_keys == "forbid" else ANY_OBJECT
        return ValueSpec(tool.parameters or unstated, tool.field, tool.input_format)

    def notes(self) -> list[Relaxation]:
        """One for each tool that the request wants, and that is left out whatever its schema."""
        notes = []
        for field, kind in self.request.server_tools:
            reason = f"{field} is left out: {brief(kind)} is a tool that a provider runs or defines"
            notes.append(Relaxation(None, "", "tools", f"{reason} itself", BLOCKS, "server_tool"))
        for name in self.offered:
            if name not in self.tools:
                reason = f"the name {brief(name)} spells a marker"
                notes.append(Relaxation(name, "", "name", reason, BLOCKS, "spells_marker"))
        return notes

    def refusal(self, note: Relaxation) -> RequestError:
        """For a required call that no tool is left for. `note` says why one of them is not."""
        field = self.request.tools[note.tool or ""].field
        return RequestError(field, f"a call is required, but {note.reason}")


def _is_enforced(declared: Tool | Answer, options: Options) -> bool:
    return declared.strict if options.strict is None else options.strict


def _plan_for(request: Request, options: Options) -> Plan:
    plan = _plain_plan(
        request.format,
        options,
        request.effort is not None,
        request.thinking_budget,
        request.tool_choice == "required",
        request.parallel,
    )
    if request.prefill:
        plan = _continued(plan, request.prefill, request.channels)
    return _answering(plan, request.answer) if request.answer else plan


# Most requests share one of a few plans, and looking it up is several times as fast as making it.
@bounded(64)
def _plain_plan(
    format: Format,
    options: Options,
    thinks: bool,
    budget: int | None,
    needs_call: bool,
    parallel: bool,
) -> Plan:
    """The plan of a turn that continues no message, and has no response_format."""
    budgets = [n for n in (budget, options.thinking_budget) if n is not None]
    alone = Holds.ANY_TEXT if options.allow_empty_response else Holds.SOME_TEXT
    plan = Plan(
        format,
        options,
        channels=(),
        opened=None,
        prefill=None,
        thinking_budget=min(budgets, default=None),
        without_calls=None if needs_call else alone,
        before_calls=Holds.ANY_TEXT,
        answer=None,
        parallel=parallel,
        numbers_calls=options.exact_index,
    )
    return _starting(plan, format.turn_channels(thinks), None)


def _starting(plan: Plan, channels: tuple[Channel, ...], prefill: Prefill | None) -> Plan:
    """`channels` are those from the one that the prompt has opened."""
    fields = [channel.field for channel in channels]
    if REASONING in fields and plan.options.start == "after_think":
        channels = channels[fields.index(REASONING) + 1 :]
        return plan._replace(channels=channels, opened=None, thinking_budget=None)
    budget = plan.thinking_budget if REASONING in fields else None
    return plan._replace(
        channels=channels, opened=channels[0], prefill=prefill, thinking_budget=budget
    )


def _continued(plan: Plan, prefill: Prefill, channels: tuple[Channel, ...]) -> Plan:
    plan = _starting(plan, channels, prefill)
    if plan.needs_call or is_blank(plan.written(CONTENT), plan.format):
        return plan
    return plan._replace(without_calls=Holds.ANY_TEXT)


def _answering(plan: Plan, answer: Answer) -> Plan:
    before_calls, asked = Holds.JSON, plan.options.response_beside_calls
    if asked == "text":
        before_calls = Holds.ANY_TEXT
    elif asked == "json_or_empty" and not plan.written(CONTENT):
        before_calls = Holds.JSON_OR_NOTHING
    return plan._replace(
        without_calls=None if plan.needs_call else Holds.JSON,
        before_calls=before_calls,
        answer=_answer(answer, plan.options),
    )


def _answer(answer: Answer, options: Options) -> ValueSpec:
    if answer.schema is None:
        return ValueSpec(ANY_OBJECT, answer.field)
    is_enforced = _is_enforced(answer, options)
    return ValueSpec(answer.schema if is_enforced else type_only(answer.schema), answer.field)


def is_blank(response: str, format: Format) -> bool:
    """Whitespace says nothing, unless the definition has its own rule for a response's text."""
    return not response or (response.isspace() and format.channel(CONTENT).body.is_free)
