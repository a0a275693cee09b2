"""What both servers must do with a Chat Completions request."""

import json
import re

import pytest

from tests.servers.chat import (
    ANSWER,
    CHAT_AIRPORT,
    CLOCK,
    REFUSALS,
    USER,
    WEATHER,
    late,
    named,
)
from tests.servers.clients import Failure, Reply, both_ways, generated, openai_client, send
from tests.servers.conftest import INSTALLED
from tests.servers.turns import airport_call, turn, weather_calls
from xtml_grammar import parse, render, validate

TOOLS = {"tools": [WEATHER, CLOCK]}
NO_THINKING = {"thinking": {"type": "disabled"}}
REQUESTS = {
    "auto": TOOLS,
    "none": TOOLS | {"tool_choice": "none"},
    "required": TOOLS | {"tool_choice": "required"},
    "named": TOOLS | {"tool_choice": named("weather")},
    "one call": TOOLS | {"tool_choice": "required", "parallel_tool_calls": False},
    "json_object": {"response_format": {"type": "json_object"}},
    "json_schema": {"response_format": ANSWER},
    "json_schema, tools": TOOLS | {"response_format": ANSWER},
    "json_schema, required": TOOLS | {"response_format": ANSWER, "tool_choice": "required"},
    "late": late(WEATHER),
    "late, no content": late(WEATHER, content=None),
    "late, developer": late(WEATHER, role="developer"),
    "late, none": late(WEATHER) | {"tool_choice": "none"},
    "late, required": late(WEATHER) | {"tool_choice": "required"},
    "late, named": late(WEATHER) | {"tools": [CLOCK], "tool_choice": named("weather")},
}


def assert_valid(server, request, script):
    """The server renders our prompt, generates a valid turn, and replies as `parse` reads it."""
    request, tokenizer = {"messages": [USER]} | request, server.tokenizer
    ids = generated(server, request, script)
    assert server.prompt == render(request).token_ids(tokenizer)
    assert validate(ids, request, tokenizer=tokenizer, spelled_markers=True) == []
    turn = parse(ids, request, tokenizer=tokenizer)
    calls = [(call.name, json.loads(call.arguments)) for call in turn.calls]
    expected = Reply(turn.message.get("reasoning_content", ""), turn.message["content"], calls)
    assert send(server, "chat", request, stream=True) == expected
    return ids


@pytest.mark.parametrize("thinking", [{}, NO_THINKING], ids=["thinking", "no thinking"])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(REQUESTS)))
def test_random_turns_are_valid(server, name, seed, thinking):
    assert_valid(server, REQUESTS[name] | thinking, seed)


@pytest.mark.parametrize("name", ["named", "late", "late, named"])
def test_a_valid_turn_passes(server, name):
    reply = both_ways(server, REQUESTS[name], turn("Look it up.", " On it ", "Tromsø 🌧"))
    assert reply == Reply("Look it up.", " On it ", weather_calls("Tromsø 🌧"))


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("auto", turn(None, "An answer inside think")),
        ("json_schema", turn(None, "An answer inside think")),
        ("auto", turn("Hm", " ")),
        ("required", "Hm<|open|>tools<|sep|>"),
        ("required", "Hm<|end_of_msg|>"),
        ("required", turn("", "No call")),
        ("none", turn("", "A call", "Oslo")),
        ("late, none", turn("", "A call", "Oslo")),
        ("json_object", turn("", "{}", "Oslo")),
        ("one call", turn("", "", "Oslo", "Bergen")),
        ("json_schema, tools", turn("", "No JSON")),
    ],
)
def test_a_wrong_turn_is_barred(server, name, script):
    assert assert_valid(server, REQUESTS[name], script) != server.tokenizer.encode_marked(script)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": False}},
        {"thinking": {"effort": "none"}},
    ],
)
def test_each_way_to_turn_thinking_off(server, fields):
    assert both_ways(server, fields, turn(None, "Hello")) == Reply("", "Hello", [])


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "enabled", "effort": "low"}},
        *({"reasoning_effort": effort} for effort in ("minimal", "medium", "xhigh")),
    ],
)
def test_the_effort_reaches_the_prompt(server, fields):
    assert_valid(server, fields, turn("", "Hello"))


def _call(identity, name):
    call = {"id": identity, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _result(identity):
    return {"role": "tool", "tool_call_id": identity, "content": f"Result {identity}"}


_CUSTOM_CALL = {"id": "a", "type": "custom", "custom": {"name": "airport", "input": "OSL"}}
_DETAILS = [{"type": "reasoning.text", "text": "Look."}]
HISTORIES = {
    "a tool loop": [_call("a", "clock") | {"reasoning_content": "Look."}, _result("a")],
    "a custom call": [_call("a", "") | {"tool_calls": [_CUSTOM_CALL]}, _result("a")],
    "a proxy's reasoning": [_call("a", "clock") | {"reasoning_details": _DETAILS}, _result("a")],
    "split calls": [_call("a", "clock"), _call("b", "weather"), _result("a"), _result("b")],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_reaches_the_prompt(server, name):
    assert_valid(server, TOOLS | {"messages": [USER, *HISTORIES[name]]}, turn("Hm", "5 C."))


def test_a_cut_anywhere_leaks_no_marker(server):
    script = turn("Hm", "Så", "Tromsø")
    for limit in range(1, len(server.tokenizer.encode_marked(script)), 7):
        reply = both_ways(server, TOOLS | {"max_tokens": limit}, script)
        assert reply.is_cut and "<|" not in repr(reply)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fields", "field"), REFUSALS)
def test_refusals_are_400(server, fields, field, stream):
    with pytest.raises(Failure) as refusal:
        send(server, "chat", fields, stream)
    status, message = refusal.value.args
    # SGLang checks a request first, and words what it finds itself.
    assert status == 400 and (INSTALLED == "sglang" or f"invalid request: {field}:" in message)


REGEX = {"vllm": {"structured_outputs": {"regex": "yes|no"}}, "sglang": {"regex": "yes|no"}}
TAG = {"type": "structural_tag", "format": {"type": "regex", "pattern": "yes|no"}}


@pytest.mark.parametrize("grammar", [REGEX[INSTALLED], {"response_format": TAG}])
@pytest.mark.parametrize("thinking", [True, False])
def test_a_clients_own_grammar_is_respected(server, grammar, thinking):
    request = TOOLS | grammar | ({} if thinking else NO_THINKING)
    reply = both_ways(server, request, "Hm<|close|>think<|sep|>" * thinking + "maybe")
    assert reply.reasoning == "Hm" * thinking and reply.content in ("yes", "no")
    with pytest.raises(Failure, match="forces a call"):
        send(server, "chat", request | {"tool_choice": "required"})


@pytest.mark.parametrize(
    "last",
    [
        {"content": '{"ok":'},
        {"content": '{"ok":', "reasoning_content": "It is."},
        {"content": "", "reasoning_content": "It"},
    ],
)
@pytest.mark.parametrize("is_partial", [False, True])
def test_a_continued_message_stays_valid(server, last, is_partial):
    message = {"role": "assistant", **last} | ({"partial": True} if is_partial else {})
    flags = {} if is_partial else {"continue_final_message": True, "add_generation_prompt": False}
    request = {"messages": [USER, message], "response_format": ANSWER} | flags
    assert_valid(server, request, turn(None, "5}"))


def allowed(mode, *names):
    tools = {"mode": mode, "tools": list(map(named, names))}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": tools}}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_calls_and_keep_the_prompt(server, mode):
    reply = both_ways(server, TOOLS | allowed(mode, "clock"), turn("Hm", "", "Oslo"))
    assert {name for name, _ in reply.calls} == {"clock"}
    declared = {"messages": [USER], "tool_choice": mode} | TOOLS
    assert server.prompt == render(declared).token_ids(server.tokenizer)
    with pytest.raises(Failure, match="not a declared tool"):
        send(server, "chat", {"tools": [CLOCK]} | allowed(mode, "weather"))


def test_a_custom_call_returns_as_one(server):
    request = {"tools": [WEATHER, CHAT_AIRPORT]}
    assert both_ways(server, request, airport_call("airport", "OSL")).calls == [("airport", "OSL")]
    (_, code), *_ = both_ways(server, request, airport_call("airport", "Oslo")).calls
    assert re.fullmatch("[A-Z]{3}", code)
    assert both_ways(server, request, turn("Hm", "", "Oslo")).calls == weather_calls("Oslo")


def test_a_cut_custom_call_is_left_out(server):
    script = airport_call("airport", "OSL")
    limit = len(server.tokenizer.encode_marked(script.partition("SL")[0]))
    reply = both_ways(server, {"tools": [CHAT_AIRPORT], "max_tokens": limit}, script)
    assert (reply.calls, reply.is_cut) == ([], True)


def test_legacy_functions(server):
    call = {"name": "weather", "arguments": '{"city": "Bergen"}'}
    past = {"role": "assistant", "content": None, "function_call": call}
    messages = [USER, past, {"role": "function", "name": "weather", "content": "5 C"}]
    request = {"messages": messages, "functions": [WEATHER["function"]]}
    assert both_ways(server, request, turn("Hm", "", "Oslo")).calls == weather_calls("Oslo")
    assert server.prompt == render(request).token_ids(server.tokenizer)


def test_an_array_argument_streams(server):
    parameters = {"type": "object", "properties": {"value": {"type": "array"}}}
    tool = {"type": "function", "function": {"name": "weather", "parameters": parameters}}
    value = json.dumps(["Oslo"] * 50)
    server.plan(turn("", "", value).replace('"city" type="string"', '"value" type="array"'))
    create = openai_client(server).chat.completions.create
    chunks = create(model="k3", messages=[USER], tools=[tool], stream=True)
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    parts = [call.function.arguments for call in calls]
    assert json.loads("".join(parts)) == {"value": ["Oslo"] * 50} and len(parts) > 3
