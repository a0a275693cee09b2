"""What every API's request is read into: its conversation, and all that shapes the next turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Channel, Format

Api = Literal["chat", "responses", "anthropic"]
Message = Mapping[str, Any]

SCHEMA_FIELD = "response_format.json_schema.schema"
ANY_OBJECT = b'{"type":"object"}'
# The one argument of a custom tool.
INPUT = "input"
TOOL_SEARCH = "tool_search"
_NAMESPACE_SEPARATOR = "__"


def flat_name(namespace: str | None, name: str) -> str:
    """XTML has no namespaces, so the model knows a member by a joined name, as it does on vLLM."""
    return f"{namespace}{_NAMESPACE_SEPARATOR}{name}" if namespace else name


class InputFormat(NamedTuple):
    """The grammar that a custom tool's input must match."""

    # "regex" or "lark".
    syntax: str
    definition: str
    field: str


class Tool(NamedTuple):
    # The name that the model writes.
    name: str
    # JSON text, or None for a tool that declares no parameters.
    parameters: bytes | None
    strict: bool
    field: str
    # How the client declared it, and so how it expects the calls back.
    kind: Literal["function", "custom", "legacy", "tool_search"] = "function"
    namespace: str | None = None
    input_format: InputFormat | None = None

    @property
    def client_name(self) -> str:
        return self.name.removeprefix(flat_name(self.namespace, ""))


class ServerTool(NamedTuple):
    """A tool that a provider runs or defines itself, such as web search. It is left out."""

    field: str
    type: str


@dataclass(frozen=True, eq=False)
class ToolList:
    """One `tools` field. Equal fields share one object, which later caches take as their key."""

    tools: dict[str, Tool]
    # The tools in OpenAI's chat form, as JSON text.
    declarations: bytes
    field: str
    server_tools: tuple[ServerTool, ...] = ()
    # The API that the form of its first tool belongs to, if to one only.
    api: Api | None = None

    @cached_property
    def prompt_json(self) -> str:
        return jsontext.sorted_text(self.declarations, self.field)


class Answer(NamedTuple):
    """A JSON response_format. `schema` is None for `json_object`."""

    schema: bytes | None
    strict: bool
    field: str = SCHEMA_FIELD

    def enforced(self, strict: bool | None) -> bytes:
        """The schema that answers must fit, given an operator's override of `strict`."""
        enforce = self.strict if strict is None else strict
        return self.schema if self.schema and enforce else ANY_OBJECT


class Prefill(NamedTuple):
    """Where a continued message stops: inside the channel for `field`, after `text`."""

    field: str
    text: str


class Conversation:
    """The messages in Chat form, as an API's reader builds them up."""

    def __init__(self, format: Format) -> None:
        self.format = format
        self.messages: list[Message] = []
        # Each `tools` field by its message's position; -1 is the request's own.
        self.tool_lists: dict[int, ToolList] = {}
        # The tools that a later message takes back.
        self.withdrawn: set[str] = set()
        # Whether the API continues a final assistant message with no field that asks for it.
        self.continues_unasked = False
        # Whether Arrow has filled the arguments of past calls with nulls.
        self.is_padded = False
        # The field and the reason, if the prompt can't be written.
        self.fault: tuple[str, str] | None = None

    def refuse_prompt(self, field: str, reason: str) -> None:
        """For what a prompt can't hold. Grammars and verdicts don't depend on it."""
        self.fault = self.fault or (field, reason)


@dataclass(frozen=True, eq=False)
class Request:
    format: Format
    api: Api
    conversation: Conversation
    tools: Mapping[str, Tool]
    # "auto", "none" or "required"; a named function is "required" with `named_tool`.
    tool_choice: str
    named_tool: str | None
    # The names that the calls are narrowed to, or None for all that are declared.
    allowed_tools: tuple[str, ...] | None
    parallel: bool
    answer: Answer | None
    # None with thinking off.
    effort: str | None
    # The most tokens of reasoning that the request itself allows.
    thinking_budget: int | None
    prefill: Prefill | None

    @property
    def messages(self) -> Sequence[Message]:
        """In Chat form. Raises RequestError if the request holds what no prompt can."""
        if self.conversation.fault:
            raise RequestError(*self.conversation.fault)
        return self.conversation.messages

    @property
    def tool_lists(self) -> dict[int, ToolList]:
        return self.conversation.tool_lists

    @property
    def server_tools(self) -> tuple[ServerTool, ...]:
        return tuple(tool for found in self.tool_lists.values() for tool in found.server_tools)

    @property
    def callable_tools(self) -> Mapping[str, Tool]:
        names = self.allowed_tools
        return self.tools if names is None else {name: self.tools[name] for name in names}

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels left to generate; the prompt has opened the first."""
        channels = self.format.turn_channels(self.effort is not None)
        if self.prefill:
            return channels[channels.index(self.format.channel(self.prefill.field)) :]
        return channels

    def finished(self) -> Request:
        """The request as a record of a conversation, where only a flag leaves a message open."""
        return replace(self, prefill=None) if self.conversation.continues_unasked else self

    def __repr__(self) -> str:
        counts = f"{len(self.conversation.messages):,} messages and {len(self.tools):,} tools"
        return f"<Request of the {self.api} API, with {counts}>"
