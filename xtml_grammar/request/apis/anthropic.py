"""Anthropic's Messages API.

It keeps calls and results inside a message's content. For example, a user message with two
`tool_result` blocks and a `text` block is two tool messages and one user message in Chat's form.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request.apis.base import (
    FINISH_REASONS,
    OUTPUT,
    STORED,
    FieldTable,
    Json,
    Refusal,
    ReplyChoice,
    Usage,
    WrittenTurn,
    new_id,
)
from xtml_grammar.request.calls import PastCall, arguments_object, chat_call, read_arguments
from xtml_grammar.request.fields import Fields, read_name, read_object, read_objects, read_text
from xtml_grammar.request.model import Conversation, Request
from xtml_grammar.request.parts import (
    ENCRYPTED,
    added_channels,
    chat_part,
    chat_parts,
    joined_text,
    text_part,
)
from xtml_grammar.request.tools import declare_later

FIELDS = FieldTable(
    switches=(),
    efforts=("output_config.effort",),
    budgets=("thinking.budget_tokens",),
    # `output_format` is what the SDK's `parse` method takes.
    answer_formats=("output_config.format", "output_format"),
    refusals={
        "thread.type": Refusal(STORED),
        "resumption.token": Refusal(STORED),
        "compaction.type": Refusal("asks a server to summarize the conversation"),
        "thinking.display": Refusal("must be summarized or omitted", ("summarized", "omitted")),
    },
    honoured={
        "": "system messages tools tool_choice thinking output_config resumption",
        "system": "<text> text",
        "messages": "role content clear_at",
        "content": "<text> text <image> source <thinking> thinking signature <tool_use> id name"
        " input <tool_result> tool_use_id content <tool_reference> tool_name <tool_addition>"
        " <tool_removal> tool",
        "source": "<base64> media_type data <url> url <file> file_id",
        "tool": "<tool_reference> name <tool_definition> definition",
        "tools": "<custom> name description input_schema input_examples strict allowed_callers",
        "tool_choice": "<auto> <any> <none> <tool> name disable_parallel_tool_use",
        "thinking": "<enabled> <adaptive> <disabled> <between_tools>",
        "resumption": "<enabled> <disabled>",
        "format": "<json_schema> schema",
    },
    refused={
        "": "thread compaction",
        "messages": "output_config",
        "content": "toolset_name <redacted_thinking> <compaction> <document> <search_result>"
        " <container_upload> <browser_state> <server_tool_use> <mcp_tool_use> <mcp_tool_result>"
        " <mcp_tool_listing> <web_search_tool_result> <web_fetch_tool_result> <advisor_tool_result>"
        " <code_execution_tool_result> <bash_code_execution_tool_result> <tool_search_tool_result>"
        " <text_editor_code_execution_tool_result>",
        "tool": "<mcp_tool_reference> <mcp_toolset_reference>",
    },
    without_effect={
        "": "model max_tokens stop_sequences temperature top_k top_p stream speed container"
        " context_management cache_control metadata diagnostics betas service_tier inference_geo"
        " fallbacks fallback_credit_token server_timeout_minutes billing_policy user_profile_id"
        " workspace_id",
        "system": "cache_control citations",
        "content": "cache_control citations transformations caller is_error status <fallback>",
        "tools": "cache_control defer_loading eager_input_streaming",
        "thinking": "block_binding",
        "output_config": "task_budget",
    },
)

# Claude Code opens its system prompt with a line for the biller, which differs in each request.
# It is left out, as on vLLM, or no prefix could be cached.
_BILLING_LINE = "x-anthropic-billing-header"
# Reasoning that a client does not want to see travels in its block's signature, after this mark.
_SIGNATURE_MARK = "xtml:"
# The endings of the types of those blocks that a reply's server wrote or encrypted.
_SERVER_BLOCKS = ("_tool_use", "_tool_result", "redacted_thinking", "compaction")

# Requests


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    conversation.field_names = {"tool_call_id": "tool_use_id", "weight": "weight", "name": "name"}
    if "thinking" in fields:
        display = read_object(fields["thinking"], "thinking").get("display")
        conversation.hides_reasoning = display == "omitted"
    if "system" in fields:
        _add_system(fields["system"], "system", conversation)
    messages = list(read_objects(fields.get("messages"), "messages"))
    users = (i for i in reversed(range(len(messages))) if messages[i][0].get("role") == "user")
    last_user = next(users, -1)
    for position, (message, place) in enumerate(messages):
        role, content, where = message.get("role"), message.get(CONTENT), f"{place}.{CONTENT}"
        for field in ("output_config", "tools", CALLS):
            if message.get(field):
                raise RequestError(f"{place}.{field}", "is not read on a message of this API")
        if role == "assistant":
            conversation.add(_turn(message, _blocks(content, where), conversation), place)
        elif role == "user":
            _add_blocks("user", list(_blocks(content, where)) or _blocks("", where), conversation)
        elif role != "system":
            raise RequestError(f"{place}.role", f"{brief(role)} is not a known role")
        elif message.get("clear_at") != "next_user_message" or position > last_user:
            _add_system(content, where, conversation)
    last = conversation.messages[-1] if conversation.messages else {}
    conversation.continues_unasked = last.get("role") == "assistant" and not last[CALLS]


def _blocks(content: Any, place: str) -> Iterable[tuple[Json, str]]:
    if isinstance(content, str):
        return [(text_part(content), place)]
    return read_objects(content, place)


def _turn(
    message: Json, blocks: Iterable[tuple[Json, str]], conversation: Conversation | None
) -> Json:
    """Without a conversation the turn is a reply, for which no prompt will be written."""
    reasoning, parts, calls = [], [], []
    for block, where in blocks:
        kind = block.get("type")
        if kind == "thinking":
            reasoning.append(_reasoning(block, where, conversation))
        elif kind == "tool_use":
            name, arguments = block.get("name"), block.get("input")
            if conversation:
                read_name(name, f"{where}.name")
                arguments = read_arguments(arguments, f"{where}.input")
                # Only Arrow gives a call a null `text`, since it gives all blocks the same keys.
                conversation.is_padded |= block.get("text", "") is None
                if block.get("toolset_name"):
                    reason = "names a provider's own tools"
                    conversation.refuse_prompt(f"{where}.toolset_name", reason)
            calls.append(chat_call(block.get("id"), name, arguments))
        elif kind == "fallback":
            continue
        elif conversation:
            parts += _part(block, where, conversation)
        elif not str(kind).endswith(_SERVER_BLOCKS):
            parts.append(chat_part(block, where))
    # The message's other keys stay: a training sample's `weight`, or a definition's own channel.
    thought = "".join(reasoning) or message.get(REASONING) or ""
    return message | {"role": "assistant", REASONING: thought, CONTENT: parts, CALLS: calls}


def _reasoning(block: Json, place: str, conversation: Conversation | None) -> str:
    text, signature = read_text(block.get("thinking"), f"{place}.thinking"), block.get("signature")
    if text or not signature:
        return text
    if isinstance(signature, str) and signature.startswith(_SIGNATURE_MARK):
        with suppress(ValueError):
            return b64decode(signature.removeprefix(_SIGNATURE_MARK), validate=True).decode()
    if conversation:
        conversation.refuse_prompt(f"{place}.signature", ENCRYPTED)
    return ""


def _part(block: Json, place: str, conversation: Conversation) -> list[Json]:
    try:
        return [chat_part(block, place)]
    except RequestError as error:
        conversation.refuse_prompt(error.field, error.reason)
        return []


def _add_system(content: Any, place: str, conversation: Conversation) -> None:
    blocks = [
        (block, where)
        for block, where in _blocks(content, place)
        if block.get("text") != "" and not str(block.get("text")).startswith(_BILLING_LINE)
    ]
    _add_blocks("system", blocks, conversation)


def _add_blocks(role: str, blocks: Iterable[tuple[Json, str]], conversation: Conversation) -> None:
    """Each run of plain blocks is one message of `role`."""
    parts: list[Json] | None = None
    for block, place in blocks:
        kind = block.get("type")
        if kind == "tool_result":
            parts = None
            identity = read_text(block.get("tool_use_id"), f"{place}.tool_use_id")
            content = chat_parts(block.get(CONTENT), f"{place}.{CONTENT}", conversation)
            conversation.add({"role": "tool", "tool_call_id": identity, CONTENT: content}, place)
        elif kind in ("tool_addition", "tool_removal"):
            parts = None
            _change_tools(kind, block.get("tool"), f"{place}.tool", conversation)
        else:
            if parts is None:
                parts = []
                conversation.add({"role": role, CONTENT: parts}, place)
            parts += _part(block, place, conversation)


def _change_tools(kind: str, tool: Any, place: str, conversation: Conversation) -> None:
    """A removed tool stays declared, so the cached prefix survives, but can't be called."""
    tool = read_object(tool, place)
    if tool.get("definition") is not None:
        place = f"{place}.definition"
        tool = read_object(tool["definition"], place)
        if read_name(tool.get("name"), f"{place}.name") in conversation.tool_names:
            raise RequestError(f"{place}.name", f"{brief(tool['name'])} is declared twice")
        declare_later(conversation, [tool], place)
    name = read_name(tool.get("name"), f"{place}.name")
    if name not in conversation.tool_names:
        raise RequestError(f"{place}.name", f"{brief(name)} is not a declared tool")
    if kind == "tool_removal":
        conversation.withdrawn.add(name)
    else:
        conversation.withdrawn.discard(name)


# Reading replies and streams

_STOP_REASONS = {"stop": "end_turn", CALLS: "tool_use", "length": "max_tokens"}
# For each kind of delta: the field of its block that it adds to, and its own field for the text.
_DELTAS = {
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "text_delta": ("text", "text"),
    "input_json_delta": ("input", "partial_json"),
}
_EVENTS = ("message_start", "content_block_start", "content_block_delta", "message_delta")


def is_reply(output: Json) -> bool:
    """A whole reply, a message with blocks that Chat does not have, or one call."""
    blocks = output.get(CONTENT)
    if not isinstance(blocks, (list, tuple)) or output.get(CALLS) or output.get(REASONING):
        return output.get("type") == "tool_use"
    return "stop_reason" in output or any(
        block.get("type") not in ("text", "refusal", "output_text")
        for block, _ in read_objects(blocks, f"{OUTPUT}.{CONTENT}")
    )


def read_reply(reply: Json) -> Iterator[ReplyChoice]:
    if reply.get("role") not in (None, "assistant"):
        raise RequestError(OUTPUT, f"has the role {brief(reply['role'])}, not 'assistant'")
    reply = {CONTENT: [reply]} if reply.get("type") == "tool_use" else reply
    blocks = list(read_objects(reply[CONTENT], f"{OUTPUT}.{CONTENT}"))
    reason = FINISH_REASONS.get(str(reply.get("stop_reason")))
    # A cut call's input is still a whole object, so a last block at the limit counts as cut.
    cut = blocks[-1:] if reason == "length" else []
    unfinished = tuple(block.get("id") for block, _ in cut if block.get("type") == "tool_use")
    yield ReplyChoice(_turn(reply, blocks, None), reason, unfinished)


def is_chunk(output: Json) -> bool:
    return output.get("type") in _EVENTS


def join_chunks(chunks: list[Json]) -> Json:
    """A call's input stays the JSON text that was streamed, so that a fault in it shows."""
    reply: Json = {"stop_reason": "max_tokens"}
    blocks: dict[str, Json] = {}
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for number, event in enumerate(chunks):
        kind, index, place = event.get("type"), str(event.get("index")), f"{OUTPUT}[{number}]"
        if kind == "message_start":
            reply = read_object(event.get("message"), f"{place}.message") | reply
        elif kind == "content_block_start":
            blocks[index] = dict(read_object(event.get("content_block"), f"{place}.content_block"))
        elif kind == "message_delta":
            reply |= read_object(event.get("delta"), f"{place}.delta")
        elif kind == "content_block_delta":
            delta = read_object(event.get("delta"), f"{place}.delta")
            if index not in blocks:
                raise RequestError(f"{place}.index", "names no block that has begun")
            if fields := _DELTAS.get(str(delta.get("type"))):
                field, source = fields
                texts[index, field].append(read_text(delta.get(source), f"{place}.delta.{source}"))
    for (index, field), pieces in texts.items():
        begun = blocks[index].get(field)
        text = "".join([begun if isinstance(begun, str) else "", *pieces])
        blocks[index][field] = jsontext.mend(text) or begun
    return reply | {CONTENT: list(blocks.values())}


# Writing replies and streams


def write_call(request: Request, call: PastCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call)}


def write_message(request: Request, turn: WrittenTurn) -> Json:
    reasoning, answer = (joined_text(turn.message, f, "message") for f in (REASONING, CONTENT))
    blocks = []
    if reasoning and request.conversation.hides_reasoning:
        signature = _SIGNATURE_MARK + b64encode(jsontext.mend(reasoning).encode()).decode()
        blocks.append({"type": "thinking", "thinking": "", "signature": signature})
    elif reasoning:
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": ""})
    if answer:
        blocks.append(text_part(answer))
    blocks += [write_call(request, call) for call in turn.calls]
    return added_channels(turn.message) | {"role": "assistant", CONTENT: blocks}


def write_reply(request: Request, turn: WrittenTurn, model: str, usage: Usage) -> Json:
    return write_message(request, turn) | {
        "id": new_id("msg_"),
        "type": "message",
        "model": model,
        "stop_reason": _STOP_REASONS[turn.finish_reason or "stop"],
        "stop_sequence": None,
        "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": usage.output_tokens},
    }


def write_chunks(reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {CONTENT: [], "stop_reason": None}}
    for index, block in enumerate(reply[CONTENT]):
        streamed = {kind: fields for kind, fields in _DELTAS.items() if fields[0] in block}
        empty = block | {field: type(block[field])() for field, _ in streamed.values()}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for kind, (field, source) in streamed.items():
            if text := jsontext.spaced(block[field]) if field == "input" else block[field]:
                delta = {"type": kind, source: text}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


def write_error(message: str, status: int, field: str | None) -> Json:
    kind = "invalid_request_error" if status < 500 else "api_error"
    return {"type": "error", "error": {"type": kind, "message": message}}
