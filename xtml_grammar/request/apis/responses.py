"""OpenAI's Responses API.

It lists an assistant's turn as separate items. For example, `reasoning`, `message` and two
`function_call` items are one Chat message with two calls.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING
from xtml_grammar.request.apis import chat
from xtml_grammar.request.apis.base import (
    OUTPUT,
    STORED,
    FieldTable,
    Json,
    Refusal,
    ReplyChoice,
    Usage,
    WrittenTurn,
    check_no_error,
    new_id,
)
from xtml_grammar.request.calls import (
    PastCall,
    arguments_object,
    arguments_text,
    chat_call,
    custom_input,
    read_arguments,
)
from xtml_grammar.request.fields import Fields, read_name, read_object, read_objects, read_text
from xtml_grammar.request.model import (
    INPUT,
    TOOL_SEARCH,
    Conversation,
    Request,
    ServerTool,
    flat_name,
)
from xtml_grammar.request.parts import ENCRYPTED, added_channels, chat_parts, joined_text
from xtml_grammar.request.tool_kinds import read_entry
from xtml_grammar.request.tools import declare_later, read_entries, read_tools

_PARTS = "<input_text> <output_text> text <refusal> refusal <input_image> image_url file_id"
_UNREADABLE_PARTS = "<input_file> <input_audio> <input_video_reference> <encrypted_content>"

FIELDS = FieldTable(
    switches=(),
    efforts=("reasoning.effort",),
    budgets=(),
    # `text_format` is what the SDK's `parse` method takes.
    answer_formats=("text.format", "text_format"),
    refusals={
        "previous_response_id": Refusal(STORED),
        "reasoning.context": Refusal("the model needs all past reasoning", ("auto", "all_turns")),
        "reasoning.mode": Refusal("the model reasons in only one way", ("standard",)),
        "reasoning.experimental": Refusal("the model reasons in only one way", ({},)),
        "multi_agent.enabled": Refusal("asks a server to run further agents", (False,)),
    },
    honoured={
        "": "instructions input tools tool_choice parallel_tool_calls reasoning text",
        "input": "<message> <agent_message> role content status <reasoning> summary"
        " encrypted_content <function_call> <custom_tool_call> call_id name namespace arguments"
        " input <function_call_output> <custom_tool_call_output> output"
        " <tool_search_call> <tool_search_output> execution <additional_tools> tools",
        "content": f"{_PARTS} <reasoning_text>",
        "output": _PARTS,
        "summary": "<summary_text> text",
        "tools": "<function> name description parameters strict allowed_callers <custom> format"
        " <namespace> tools <tool_search> execution",
        "tool_choice": "<function> <custom> name <allowed_tools> mode tools",
        "format": "<text> <json_object> <json_schema> name schema strict"
        " <grammar> syntax definition",
    },
    refused={
        "": "conversation prompt multi_agent",
        "input": "<item_reference> <configuration_update> <compaction>"
        " <compaction_trigger> <reasoning_deadline> <current_time_reminder> <program>"
        " <program_output> <web_search_call> <file_search_call> <code_interpreter_call>"
        " <image_generation_call> <mcp_call> <mcp_list_tools> <mcp_approval_request>"
        " <mcp_approval_response> <computer_call> <computer_call_output> <clock_call>"
        " <clock_call_output> <shell_call> <shell_call_output> <local_shell_call>"
        " <local_shell_call_output> <apply_patch_call> <apply_patch_call_output>"
        " <multi_agent_call> <multi_agent_call_output> <video_read_call> <video_read_call_output>"
        " <video_metadata_call> <video_metadata_call_output>",
        "content": _UNREADABLE_PARTS,
        "output": _UNREADABLE_PARTS,
    },
    without_effect={
        "": "model max_output_tokens max_tool_calls temperature top_p top_logprobs include image"
        " truncation context_management stream stream_options background background_options store"
        " storage_routing metadata user safety_identifier moderation access_programs service_tier"
        " betas prompt_cache_key prompt_cache_options prompt_cache_retention",
        "input": "id phase async caller agent author recipient",
        "content": "annotations logprobs detail prompt_cache_breakpoint",
        "output": "detail prompt_cache_breakpoint",
        "tools": "async defer_loading output_schema",
        "reasoning": "summary generate_summary",
        "text": "verbosity",
        "format": "description",
    },
)

_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_UNFINISHED = ("in_progress", "incomplete")
_ITEM_FIELDS = {"type", *FIELDS.honoured["input"].split(), *FIELDS.without_effect["input"].split()}

# Requests


def read_conversation(fields: Fields, conversation: Conversation) -> None:
    conversation.field_names = {"tool_call_id": "call_id", "weight": "weight"}
    # `refusals` hold in any API's body, but in a Chat row these two may be a data set's columns.
    for field in ("conversation", "prompt"):
        if field in fields:
            conversation.refuse_prompt(field, STORED)
    if fields.get("instructions"):
        instructions = read_text(fields["instructions"], "instructions")
        conversation.add({"role": "system", CONTENT: instructions}, "instructions")
    items = fields.get("input")
    if isinstance(items, str):
        conversation.add({"role": "user", CONTENT: items}, "input")
    else:
        _ItemReader(conversation).read(items)


class _ItemReader:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        # The assistant message that the next item may belong to.
        self.turn: Json | None = None
        # Tools that a search found. They are declared after a run of results, not to split it.
        self.loaded: list[tuple[Any, str]] = []

    def read(self, items: Any) -> None:
        item: Json = {}
        for item, place in read_objects(items, "input"):
            kind = _kind(item)
            if kind in _RESULTS and item.get("execution") != "server":
                self.turn = None
                self.result(item, place)
                continue
            if self.loaded:
                self.declare_loaded()
            if _is_assistant_item(item, kind):
                self.assistant_item(item, kind, place)
            else:
                self.turn = None
                self.other_item(item, kind, place)
        self.declare_loaded()
        if self.turn and item.get("status") in _UNFINISHED:
            self.conversation.continues_unasked = not self.turn[CALLS]

    def assistant_item(self, item: Json, kind: Any, place: str) -> None:
        # An answer ends a turn, but the calls that follow it still belong to that turn.
        turn = self.turn
        if turn is None or (turn[CONTENT] and not turn[CALLS] and kind not in _CALLS):
            turn = self.turn = _new_turn()
            self.conversation.add(turn, place)
        _add_to_turn(turn, item, kind, place, self.conversation)
        if item.get("weight") is not None:
            turn["weight"] = item["weight"]

    def result(self, item: Json, place: str) -> None:
        content: Any
        if item["type"] == "tool_search_output":
            self.loaded.append((item.get("tools"), f"{place}.tools"))
            content = "\n".join(read_tools(*self.loaded[-1]).tools)
        else:
            content = chat_parts(item.get("output"), f"{place}.output", self.conversation)
        message = {"role": "tool", "tool_call_id": item.get("call_id") or "", CONTENT: content}
        if item.get("name"):
            name = read_name(item["name"], f"{place}.name")
            message["name"] = flat_name(item.get("namespace"), name)
        self.conversation.add(message, place)

    def declare_loaded(self) -> None:
        for tools, field in self.loaded:
            declare_later(self.conversation, tools, field)
        self.loaded.clear()

    def other_item(self, item: Json, kind: Any, place: str) -> None:
        conversation = self.conversation
        if kind in ("message", "agent_message"):
            # To the model, another agent is one more user.
            role = item.get("role") if kind == "message" else "user"
            if role not in ("user", "system", "developer"):
                raise RequestError(f"{place}.role", f"{brief(role)} is not a known role")
            content = chat_parts(item.get(CONTENT), f"{place}.{CONTENT}", conversation)
            if item.get("tools"):
                raise RequestError(f"{place}.tools", "belongs in an `additional_tools` item")
            conversation.add({"role": role, CONTENT: content}, place)
        elif kind == "additional_tools":
            declare_later(conversation, item.get("tools"), f"{place}.tools")
        elif kind == "configuration_update":
            reason = "a configuration_update is not read; set the request's fields"
            raise RequestError(place, reason)
        else:
            conversation.refuse_prompt(place, f"a prompt can't hold an item of type {brief(kind)}")


def _kind(item: Json) -> Any:
    """Messages and references may leave out their type."""
    if kind := item.get("type"):
        return kind
    return "item_reference" if item.get("role") is None and item.get("id") else "message"


def _is_assistant_item(item: Json, kind: Any) -> bool:
    if kind == "message":
        return item.get("role") == "assistant"
    return kind == "reasoning" or (kind in _CALLS and item.get("execution") != "server")


def _new_turn() -> Json:
    return {"role": "assistant", REASONING: "", CONTENT: [], CALLS: []}


def _add_to_turn(
    turn: Json, item: Json, kind: Any, place: str, conversation: Conversation | None
) -> None:
    """Without a conversation the turn is a reply, for which no prompt will be written."""
    if kind == "message":
        if item.get(CALLS):
            raise RequestError(f"{place}.{CALLS}", "calls are `function_call` items in this API")
        turn[CONTENT] += chat_parts(item.get(CONTENT), f"{place}.{CONTENT}", conversation)
        # A channel that an edited definition adds is a field of the message item.
        for field, text in item.items():
            if field not in _ITEM_FIELDS and isinstance(text, str) and not turn.get(field):
                turn[field] = text
    elif kind == "reasoning":
        turn[REASONING] += _reasoning(item, place, conversation)
    else:
        arguments = item.get("arguments")
        if kind == "custom_tool_call":
            arguments = {INPUT: read_text(item.get(INPUT), f"{place}.{INPUT}")}
        name = TOOL_SEARCH if kind == "tool_search_call" else item.get("name")
        if conversation:
            read_name(name, f"{place}.name")
            arguments = read_arguments(arguments, f"{place}.arguments")
        if name and isinstance(name, str):
            name = flat_name(item.get("namespace"), name)
        turn[CALLS].append(chat_call(item.get("call_id"), name, arguments))


def _reasoning(item: Json, place: str, conversation: Conversation | None) -> str:
    """The text itself, or else its summary, as on vLLM."""
    for field in (CONTENT, "summary"):
        if parts := chat_parts(item.get(field), f"{place}.{field}", conversation):
            return joined_text({CONTENT: parts}, CONTENT, place)
    if conversation and item.get("encrypted_content"):
        conversation.refuse_prompt(f"{place}.encrypted_content", ENCRYPTED)
    return ""


# Reading replies and streams

# What a reply reports of the tools that its server ran. It is no part of the model's turn.
_SERVER_ITEMS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "tool_search_call", "tool_search_output", "compaction"),
)
# For each kind of delta, the field of its item that it adds to.
_DELTA_FIELDS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": INPUT,
    "response.output_text.delta": CONTENT,
    "response.refusal.delta": CONTENT,
    "response.reasoning_text.delta": CONTENT,
    "response.reasoning_summary_text.delta": "summary",
}


def is_reply(output: Json) -> bool:
    """A whole reply, or one of its items."""
    if isinstance(output.get("output"), (list, tuple)) or output.get("object") == "response":
        return True
    return (output.get("type") == "message" and "status" in output) or "call_id" in output


def is_item(entry: Json) -> bool:
    kind = str(_kind(entry))
    return kind in ("message", "reasoning") or kind.endswith("_call")


def read_reply(reply: Json) -> Iterator[ReplyChoice]:
    if reply.get("status") == "failed":
        check_no_error("its status says so", OUTPUT)
    if reply.get("status") in ("queued", "in_progress", "cancelled") and reply.get("output") == []:
        raise RequestError(OUTPUT, f"is {reply['status']}, and has no output")
    items = reply.get("output") if "output" in reply or "object" in reply else [reply]
    turn, unfinished, objects = _new_turn(), [], set()
    for item, place in read_objects(items, f"{OUTPUT}.output"):
        kind = _kind(item)
        if kind == "function_call" and isinstance(item.get("arguments"), dict):
            objects.add(len(turn[CALLS]))
        if _is_assistant_item(item, kind) and (kind != "message" or CONTENT in item):
            _add_to_turn(turn, item, kind, place, None)
        elif kind not in _SERVER_ITEMS:
            raise RequestError(place, f"is no part of a model's turn: {brief(item)}")
        if item.get("status") in _UNFINISHED:
            unfinished.append(item)
    is_cut = unfinished or reply.get("status") not in (None, "completed")
    cut_calls = tuple(item["call_id"] for item in unfinished if "call_id" in item)
    yield ReplyChoice(turn, "length" if is_cut else None, cut_calls, True, objects)


def is_chunk(output: Json) -> bool:
    kind = output.get("type")
    return isinstance(kind, str) and kind.startswith("response.")


def join_chunks(chunks: list[Json]) -> Json:
    """The last event holds the whole reply. If it is missing or has no output, the deltas do."""
    reply: Json = {"status": "incomplete"}
    items: dict[str, Json] = {}
    deltas: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for number, event in enumerate(chunks):
        kind, index = str(event.get("type")), str(event.get("output_index"))
        if kind in _DELTA_FIELDS:
            text = read_text(event.get("delta"), f"{OUTPUT}[{number}].delta")
            deltas[index][_DELTA_FIELDS[kind]].append(text)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = read_object(event.get("item"), f"{OUTPUT}[{number}].item")
            deltas.pop(index, None)
            if kind.endswith("added"):
                items[index] = items[index] | {"status": "incomplete"}
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            reply = {"status": kind.removeprefix("response.")}
            reply |= read_object(event.get("response"), f"{OUTPUT}[{number}].response")
    for index, item in items.items():
        items[index] = item | {field: "".join(texts) for field, texts in deltas[index].items()}
    return reply if reply.get("output") else reply | {"output": list(items.values())}


# Writing replies and streams


def write_call(request: Request, call: PastCall) -> Json:
    kind, tool = request.kind_of(call.name), request.tools.get(call.name)
    if kind == "tool_search":
        search = {"execution": "client", "arguments": arguments_object(call)}
        return _item("tool_search_call", "tsc_", call_id=call.id, **search)
    named = {"call_id": call.id, "name": call.name}
    if tool and tool.namespace:
        named |= {"name": tool.client_name, "namespace": tool.namespace}
    if kind == "custom":
        return _item("custom_tool_call", "ctc_", **named, input=custom_input(call))
    return _item("function_call", "fc_", **named, arguments=arguments_text(call))


def _item(kind: str, id_prefix: str, **fields: Any) -> Json:
    status = {} if kind == "custom_tool_call" else {"status": "completed"}
    return {"type": kind, "id": new_id(id_prefix), **status, **fields}


def write_message(request: Request, turn: WrittenTurn) -> Json:
    reasoning, answer = (joined_text(turn.message, f, "message") for f in (REASONING, CONTENT))
    added, is_cut, items = added_channels(turn.message), turn.finish_reason == "length", []
    if reasoning:
        content = [{"type": "reasoning_text", "text": reasoning}]
        items.append(_item("reasoning", "rs_", summary=[], content=content))
    if answer or added or not (turn.calls or (is_cut and reasoning)):
        text = [{"type": "output_text", "text": answer, "annotations": []}]
        items.append(added | _item("message", "msg_", role="assistant", content=text))
    # The parser leaves out a call that is cut, so a turn with calls has only whole items.
    if is_cut and not turn.calls:
        items[-1]["status"] = "incomplete"
    return {"output": items + [write_call(request, call) for call in turn.calls]}


def write_reply(request: Request, turn: WrittenTurn, model: str, usage: Usage) -> Json:
    is_cut = turn.finish_reason == "length"
    return write_message(request, turn) | {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "incomplete" if is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "tools": list(_echoed_tools(request)),
        "tool_choice": _echoed_choice(request),
        "parallel_tool_calls": request.parallel,
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
        },
    }


def _echoed_tools(request: Request) -> Iterator[Json]:
    """The request's tools as they were sent. One in another API's form becomes a function."""
    own = request.tool_lists.get(-1)
    for entry, place in read_entries(own.source, own.field) if own else ():
        if "type" in entry and entry.keys().isdisjoint(("function", "custom", "input_schema")):
            yield entry
        else:
            declared = (f for f in read_entry(entry, place) if not isinstance(f, ServerTool))
            yield from (found.declaration["function"] | {"type": "function"} for found in declared)


def _echoed_choice(request: Request) -> str | Json:
    if request.tool_choice == "none" or request.allowed_tools is None:
        return request.tool_choice
    tools = [
        {"type": "custom" if request.kind_of(name) == "custom" else "function", "name": name}
        for name in request.allowed_tools
    ]
    if request.named_tool:
        return tools[0] | {"name": request.tools[request.named_tool].client_name}
    return {"type": "allowed_tools", "mode": request.tool_choice, "tools": tools}


def write_chunks(reply: Json) -> Iterator[Json]:
    return (event | {"sequence_number": n} for n, event in enumerate(_events(reply)))


def _events(reply: Json) -> Iterator[Json]:
    begun: Json = {"status": "in_progress", "output": [], "incomplete_details": None, "usage": None}
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": reply | begun}
    for index, item in enumerate(reply["output"]):
        added = {"type": "response.output_item.added", "output_index": index}
        place = {"item_id": item["id"], "output_index": index}
        opened = item | {"status": "in_progress"} if "status" in item else item
        if item["type"] in ("function_call", "custom_tool_call"):
            field = "arguments" if item["type"] == "function_call" else INPUT
            name = f"response.{item['type']}_{field}"
            yield added | {"item": opened | {field: ""}}
            yield {"type": f"{name}.delta", **place, "delta": item[field]}
            yield {"type": f"{name}.done", **place, field: item[field]}
        else:
            yield added | {"item": opened | {CONTENT: []} if CONTENT in item else opened}
            for position, part in enumerate(item.get(CONTENT, ())):
                yield from _text_events(part, place | {"content_index": position})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _text_events(part: Json, place: Json) -> Iterator[Json]:
    logprobs: Json = {"logprobs": []} if part["type"] == "output_text" else {}
    yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
    yield {"type": f"response.{part['type']}.delta", **place, "delta": part["text"], **logprobs}
    yield {"type": f"response.{part['type']}.done", **place, "text": part["text"], **logprobs}
    yield {"type": "response.content_part.done", **place, "part": part}


write_error = chat.write_error
