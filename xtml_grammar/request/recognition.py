"""Tells which API a body is written for, or what it is if it is no request."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.request.apis import APIS
from xtml_grammar.request.fields import Fields
from xtml_grammar.request.model import Api
from xtml_grammar.request.padding import SCHEMA_FIELDS
from xtml_grammar.request.parts import REASONING_FIELDS
from xtml_grammar.request.settings import READ_FIELDS, SETTING_FIELDS

_RESPONSES_FIELDS = frozenset(("input", "instructions", "previous_response_id"))
_ANTHROPIC_FIELDS = frozenset(("system", "output_config", "output_format", "stop_sequences"))
_ANTHROPIC_CHOICES = ("auto", "any", "tool", "none")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "tool_addition")
_SHARED_ROLES = ("user", "assistant", "system")
_CHAT_FIELDS = frozenset(("response_format", "reasoning_effort", "max_completion_tokens"))
_CHAT_ONLY = ("tool_calls", "function_call", "tools", "name", "partial", *REASONING_FIELDS)
_TABLES = [api.FIELDS for api in APIS.values()]
_SAMPLING = "model max_tokens max_completion_tokens max_output_tokens temperature top_p n stop seed"
# A body without a conversation is taken for a request only if it has one of these fields.
# Those that any record may have, such as `metadata` and `user`, are not among them.
_TELLING_FIELDS = READ_FIELDS.union(
    _RESPONSES_FIELDS,
    f"{_SAMPLING} stop_sequences stream stream_options".split(),
    *(table.honoured[""].split() for table in _TABLES),
)
KNOWN_FIELDS = _TELLING_FIELDS.union(
    SETTING_FIELDS, *(table.without_effect[""].split() for table in _TABLES)
)
# For a body without a conversation: keys that give away what it is, and the advice for that.
_LOOKALIKES = (
    (("request", "body"), "a log record; pass the request that it holds"),
    (("choices", "output", "stop_reason"), "a model's reply"),
    (("response", "completion"), "a log record without its request"),
    (("role",), 'a single message; put it in {"messages": [...]}'),
    (("function", *SCHEMA_FIELDS), 'a single tool; put it in a list, or in {"tools": [...]}'),
    (("json_schema", "schema"), 'a response format; put it in {"response_format": ...}'),
    (
        ("properties", "$schema", "$ref", "anyOf", "oneOf", "allOf", "enum", "items"),
        "a JSON Schema; make it a tool's `parameters`, or put it in `response_format`",
    ),
    (("contents",), "a request of Gemini's API, which is not read"),
    (("conversations", "prompt"), "a row of a data set; put its conversation in `messages`"),
    (("jsonrpc",), "a JSON-RPC message, but not the result of MCP's tools/list"),
)
_TOOL_TYPES = ("function", "custom", "namespace")


def detect_api(fields: Fields, api_of_tools: Api | None) -> Api:
    """Chat, unless a field, the tools or a content block belongs to another API."""
    if "messages" not in fields:
        return "chat" if _RESPONSES_FIELDS.isdisjoint(fields) else "responses"
    messages, choice = fields["messages"], jsontext.plain(fields.get("tool_choice"))
    if isinstance(choice, dict) and choice.get("type") in _ANTHROPIC_CHOICES:
        return _api_of_messages(messages) or "anthropic"
    if api_of_tools == "chat":
        # A router may put Chat's tools into an Anthropic body.
        return ("system" in fields and _api_of_messages(messages)) or "chat"
    has_chat_fields = isinstance(choice, str) or not _CHAT_FIELDS.isdisjoint(fields)
    if not has_chat_fields and (api_of_tools or not _ANTHROPIC_FIELDS.isdisjoint(fields)):
        return _api_of_messages(messages) or "anthropic"
    # The last sign of Anthropic's API would be blocks in an assistant's content. Histories are
    # long and mostly plain text, so they are first searched at C speed.
    try:
        if {str}.issuperset(map(type, map(itemgetter("content"), messages))):
            return "chat"
        listed = [m for m in messages if m["role"] == "assistant" and type(m["content"]) is not str]
    except (TypeError, KeyError):
        listed = messages
    return _api_of_messages(listed) or "chat"


def _api_of_messages(messages: Any) -> Api | None:
    """The first message that only one of Chat and Anthropic's API can have decides."""
    for message in map(jsontext.plain, messages):
        if not isinstance(message, dict) or message.get("role") not in _SHARED_ROLES:
            return "chat"
        if len(message) > 2 and any(message.get(name) is not None for name in _CHAT_ONLY):
            return "chat"
        content = jsontext.plain(message.get("content"))
        for block in map(jsontext.plain, content) if isinstance(content, list | tuple) else ():
            if isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS:
                return "anthropic"
    return None


def check_is_request(fields: Fields) -> None:
    """Refuse what would silently give a grammar without tools, or a prompt without messages."""
    unknown = [key for key in fields if key not in _TELLING_FIELDS]
    for key in unknown:
        _refuse_misspelling(key, fields)
    if "messages" in fields or "input" in fields:
        return
    if isinstance(fields.get("text"), str):
        unknown.append("text")
    for key in unknown:
        if _holds_messages(fields[key]) and key not in ("output", "response", "completion"):
            reason = f"looks like it has its conversation in {brief(key)}, and not in `messages`"
            raise RequestError("request", reason)
    kind = fields.get("type")
    if kind in _TOOL_TYPES:
        unknown.append("function")
    for keys, description in _LOOKALIKES:
        if any(key in unknown for key in keys):
            raise RequestError("request", f"looks like {description}")
    if fields and all(key in unknown for key in fields):
        what = "a single tool" if "name" in fields else "a JSON Schema" if kind else None
        reason = f"has no `messages`, `input` or `tools`, only {brief(unknown)}"
        raise RequestError("request", f"looks like {what}: it {reason}" if what else reason)


def _holds_messages(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "role" in first and "content" in first


def check_is_tool_list(entries: Any) -> None:
    first = jsontext.plain(entries[0]) if entries and not callable(entries[0]) else None
    if isinstance(first, Mapping) and first.get("name") is None and "function" not in first:
        if "role" in first:
            reason = 'looks like a list of messages; put it in {"messages": [...]}'
            raise RequestError("request", reason)
        if not first.keys().isdisjoint(("messages", "input", "request")):
            raise RequestError("request", "looks like a list of requests or records; pass one")


def _refuse_misspelling(key: Any, fields: Fields) -> None:
    for meant in ("messages", "tools", "tool_choice", "response_format"):
        if meant in fields or not isinstance(key, str) or abs(len(key) - len(meant)) > 2:
            continue
        # A column such as `tool` may well hold a name; only a list there is a slip.
        fits = not meant.endswith("s") or isinstance(fields[key], list | tuple)
        if fits and _is_one_slip_from(key.lower().replace("_", ""), meant.replace("_", "")):
            raise RequestError(key, f"is no field of a request; it looks like `{meant}` misspelt")


def _is_one_slip_from(typed: str, meant: str) -> bool:
    """A letter added, dropped or changed, or two letters swapped."""
    while typed and typed[0] == meant[:1]:
        typed, meant = typed[1:], meant[1:]
    while typed and typed[-1] == meant[-1:]:
        typed, meant = typed[:-1], meant[:-1]
    return max(len(typed), len(meant)) <= 1 or (len(meant) == 2 and typed == meant[::-1])
