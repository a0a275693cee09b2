"""What every API's request is read into: its conversation, and all that shapes the next turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import Channel, Format
from xtml_grammar.request import padding
from xtml_grammar.request.fields import prompt_json
from xtml_grammar.request.padding import Message

Api = Literal["chat", "responses", "anthropic"]

SCHEMA_FIELD = "response_format.json_schema.schema"
ANY_OBJECT = b'{"type":"object"}'
# The one argument of a custom tool.
INPUT = "input"
TOOL_SEARCH = "tool_search"
# The field for the one call of a request that declares `functions`.
LEGACY_CALL = "function_call"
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


@dataclass(eq=False)
class ToolList:
    """One `tools` field. Equal fields share one object, which later caches take as their key."""

    tools: dict[str, Tool]
    # The tools in OpenAI's chat form, as JSON text.
    declarations: bytes
    field: str
    # The tools as the client sent them, as JSON text.
    source: bytes
    server_tools: tuple[ServerTool, ...] = ()
    # The API whose form the first tool has, or None if several APIs share that form.
    api: Api | None = None
    # Whether a schema has null for a property, which nothing but Arrow's padding writes.
    is_padded: bool = False

    @cached_property
    def prompt_json(self) -> str:
        return prompt_json(self.declarations, self.field)


class Answer(NamedTuple):
    """A JSON response_format. `schema` is None for `json_object`."""

    schema: bytes | None
    strict: bool
    field: str = SCHEMA_FIELD


class Prefill(NamedTuple):
    """Where a continued message stops: inside the channel for `field`, after `text`."""

    field: str
    text: str


class Conversation:
    """The messages in Chat form, as an API's reader builds them up."""

    # For errors: the client's names for the fields of a Chat message, as `call_id` in Responses.
    field_names: Mapping[str, str] = {}
    # How many converted messages stand before Chat's own `messages`.
    offset = 0
    # Whether the API continues a final assistant message with no field that asks for it.
    continues_unasked = False
    # Whether Arrow has surely filled past calls with nulls, or may have. See `padding`.
    is_padded = may_be_padded = False
    # Whether it is a training sample, whose tool results need no ids.
    is_sample = False
    # Whether the client asks for a reply that does not show its reasoning.
    hides_reasoning = False
    # The field and the reason, if the prompt can't be written.
    fault: tuple[str, str] | None = None

    def __init__(self, format: Format) -> None:
        self.format = format
        self.messages: list[Message] = []
        # Where the messages that were converted stand in the client's body, by their positions.
        self.places: dict[int, str] = {}
        # Each `tools` field by its message's position; -1 is the request's own.
        self.tool_lists: dict[int, ToolList] = {}
        # The tools that a later message takes back.
        self.withdrawn: set[str] = set()

    @cached_property
    def tool_names(self) -> set[str]:
        """The tools declared so far. `declare_later` adds to them."""
        return {name for found in self.tool_lists.values() for name in found.tools}

    def add(self, message: Message, place: str) -> None:
        self.places[len(self.messages)] = place
        self.messages.append(message)

    def place(self, position: int, field: str = "") -> str:
        """Where the client wrote a message, or one of its fields."""
        if position in self.places:
            place, field = self.places[position], self.field_names.get(field, "")
            return f"{place}.{field}" if field else place
        return f"messages[{position - self.offset}]{field and '.'}{field}"

    def unpadded(self, tools: Mapping[str, Tool], if_proven: bool = False) -> Conversation:
        """Without Arrow's nulls in past calls. With `if_proven`, only if one is undeclared."""

        @cache
        def schemas(name: str) -> Any:
            text = tools[name].parameters if name in tools else None
            return text and jsontext.thaw(text, "tools")

        if if_proven and not padding.has_undeclared_null(self.messages, schemas):
            return self
        cleaned = copy(self)
        cleaned.messages = padding.unpadded_messages(self.messages, schemas)
        cleaned.may_be_padded = False
        return cleaned

    def refuse_prompt(self, field: str, reason: str) -> None:
        """Note what no prompt can hold. `render` raises it; grammars and verdicts still work."""
        self.fault = self.fault or (field, reason)


# Not frozen, since a frozen dataclass takes several times as long to make.
@dataclass(eq=False)
class Request:
    """A checked request. It is shared, so change only a copy, with `dataclasses.replace`."""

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
        """The request as a training sample: its last message is whole, unless a flag says not."""
        stored = replace(self, prefill=None) if self.conversation.continues_unasked else self
        if self.conversation.may_be_padded:
            conversation = self.conversation.unpadded(self.tools, if_proven=True)
            return replace(stored, conversation=conversation)
        return stored

    def kind_of(self, name: str) -> str:
        """A model may call a tool that nobody declared. That call goes back as a function's."""
        return self.tools[name].kind if name in self.tools else "function"

    def __repr__(self) -> str:
        counts = f"{len(self.conversation.messages):,} messages and {len(self.tools):,} tools"
        return f"<Request of the {self.api} API, with {counts}>"
