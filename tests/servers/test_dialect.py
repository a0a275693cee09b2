"""Chat requests that the servers alone would refuse: custom tools, `allowed_tools`, `functions`."""

import json
import re

import openai
import pytest

from tests.servers.chat import CHAT_AIRPORT, CLOCK, USER, WEATHER, ask, named
from tests.servers.test_chat import TOOLS, both_ways
from tests.servers.test_other_apis import airport_call
from tests.servers.turns import turn
from xtml_grammar import render


def allowed(mode, *names):
    tools = {"mode": mode, "tools": list(map(named, names))}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": tools}}


def choices(server, client, script, stream, **fields):
    server.model.plan(script)
    request = {"model": "k3", "messages": [USER], "stream": stream} | fields
    reply = client.chat.completions.create(**request)
    found = [choice for chunk in reply for choice in chunk.choices] if stream else reply.choices
    parts = [(c.delta if stream else c.message).model_dump(warnings=False) for c in found]
    return parts, found[-1].finish_reason


def custom_calls(parts):
    calls = (call for part in parts for call in part["tool_calls"] or ())
    return [call["custom"] for call in calls if call["type"] == "custom"]


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_calls_and_keep_the_prompt(server, client, mode):
    message, _ = both_ways(server, client, TOOLS | allowed(mode, "clock"), turn("Hm", "", "Oslo"))
    assert {call["function"]["name"] for call in message["tool_calls"]} == {"clock"}
    declared = {"messages": [USER], "tool_choice": mode} | TOOLS
    assert server.model.prompt == render(declared).token_ids(server.model.tokenizer)


def test_an_allowed_tool_must_be_declared(client):
    with pytest.raises(openai.BadRequestError, match="not a declared tool"):
        ask(client, {"tools": [CLOCK]} | allowed("auto", "weather"))


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_call_returns_as_one(server, client, stream):
    tools = [WEATHER, CHAT_AIRPORT]
    parts, reason = choices(server, client, airport_call("airport", "OSL"), stream, tools=tools)
    assert (custom_calls(parts), reason) == ([{"name": "airport", "input": "OSL"}], "tool_calls")
    parts, _ = choices(server, client, airport_call("airport", "Oslo"), stream, tools=tools)
    assert server.model.was_barred and re.fullmatch("[A-Z]{3}", custom_calls(parts)[0]["input"])
    server.model.plan(turn("Hm", "", "Oslo"))
    message, _ = ask(client, {"tools": tools}, stream)
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_custom_call_is_left_out(server, client, stream):
    script = airport_call("airport", "OSL")
    parts, reason = choices(server, client, script, stream, tools=[CHAT_AIRPORT], stop="SL")
    assert (custom_calls(parts), reason) == ([], "length")


def test_a_past_custom_call_reaches_the_prompt(server, client):
    call = {"id": "a", "type": "custom", "custom": {"name": "airport", "input": "OSL"}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Gardermoen"}
    messages = [USER, {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    request = {"messages": messages, "tools": [CHAT_AIRPORT]}
    both_ways(server, client, request, turn("Hm", "There"))
    assert server.model.prompt == render(request).token_ids(server.model.tokenizer)


@pytest.mark.parametrize("stream", [False, True])
def test_legacy_functions(server, client, stream):
    call = {"name": "weather", "arguments": '{"city": "Bergen"}'}
    past = {"role": "assistant", "content": None, "function_call": call}
    messages = [USER, past, {"role": "function", "name": "weather", "content": "5 C"}]
    fields = {"messages": messages, "functions": [WEATHER["function"]]}
    parts, reason = choices(server, client, turn("Hm", "", "Oslo"), stream, **fields)
    text = "".join(part["function_call"]["arguments"] for part in parts if part["function_call"])
    assert (json.loads(text), reason) == ({"city": "Oslo"}, "function_call")
    assert server.model.prompt == render(fields).token_ids(server.model.tokenizer)
