"""The Responses and Anthropic Messages endpoints go through the same grammar and parser."""

import asyncio
import json
import re

import pytest

import xtml_grammar
from tests.servers.chat import AIRPORT, ANSWER, CLOCK, USER, WEATHER
from tests.servers.turns import turn
from xtml_grammar import render, validate
from xtml_grammar.backends import staged

TOOLS = [{"type": "function", **tool["function"]} for tool in (WEATHER, CLOCK)]
TEXT = {"format": {"type": "json_schema", **ANSWER["json_schema"]}}


def read_events(response):
    return [json.loads(line[6:]) for line in response.text.split("\n") if line[:7] == "data: {"]


def respond(server, script, stream, tokens_per_step=4, **fields):
    server.model.plan(script, tokens_per_step)
    body = {"model": "k3", "input": USER["content"], "stream": stream, "store": False} | fields
    response = server.http.post("/v1/responses", json=body)
    assert response.status_code == 200, response.text
    if stream:
        events = read_events(response)
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    else:
        items = response.json()["output"]
    return list(map(summary, items))


def summary(item):
    if "content" in item:
        return item["type"], item["content"][0]["text"]
    name = "/".join(filter(None, (item.get("namespace"), item["name"])))
    if item.get("status") == "incomplete":
        return name, "incomplete"
    return name, item["input"] if item["type"] == "custom_tool_call" else json.loads(
        item["arguments"]
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tokens_per_step", [1, 500])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_responses_calls(server, choice, tokens_per_step, stream):
    script = turn("Hm", "On it", "Tromsø", "Oslo")
    assert respond(server, script, stream, tokens_per_step, tools=TOOLS, tool_choice=choice) == [
        ("reasoning", "Hm"),
        ("message", "On it"),
        ("weather", {"city": "Tromsø"}),
        ("weather", {"city": "Oslo"}),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_responses_named_call(server, stream):
    choice = {"type": "function", "name": "clock"}
    items = respond(server, turn("Hm", "", "Oslo"), stream, tools=TOOLS, tool_choice=choice)
    assert server.model.was_barred and {name for name, _ in items} == {"reasoning", "clock"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tools", [[], TOOLS])
def test_responses_answer(server, tools, stream):
    script, fields = turn(None, '{"ok":"yes"}'), {"reasoning": {"effort": "none"}}
    (kind, text), *_ = respond(server, script, stream, text=TEXT, tools=tools, **fields)
    assert server.model.was_barred and kind == "message"
    assert json.loads(text) in ({"ok": True}, {"ok": False})


def test_anthropic_messages(server):
    server.model.plan(turn("Hm", "", "Oslo"))
    tool = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
    body = {"model": "k3", "max_tokens": 999, "messages": [USER], "tools": [tool]}
    blocks = server.http.post("/v1/messages", json=body).json()["content"]
    assert (blocks[0]["thinking"], blocks[-1]["input"]) == ("Hm", {"city": "Oslo"})

    # Steps this long hold reasoning, text and calls at once.
    server.model.plan(turn("Hm", "On it", "Oslo", "Bergen"), tokens_per_step=500)
    events = read_events(server.http.post("/v1/messages", json=body | {"stream": True}))
    texts = {}
    for event in (event for event in events if event["type"] == "content_block_delta"):
        parts = (event["delta"].get(name, "") for name in ("thinking", "text", "partial_json"))
        texts[event["index"]] = texts.get(event["index"], "") + "".join(parts)
    thought, text, *calls = texts.values()
    assert (thought, text) == ("Hm", "On it")
    assert [json.loads(call)["city"] for call in calls] == ["Oslo", "Bergen"]


ANTHROPIC_WEATHER = {
    "name": "weather",
    "description": WEATHER["function"]["description"],
    "input_schema": WEATHER["function"]["parameters"],
}
# The same conversation at each endpoint.
BODIES = {
    "/v1/chat/completions": {"messages": [USER], "tools": [WEATHER]},
    "/v1/responses": {"input": USER["content"], "tools": TOOLS[:1], "store": False},
    "/v1/messages": {"messages": [USER], "tools": [ANTHROPIC_WEATHER], "max_tokens": 4000},
}
WRONG_CALL = turn("Hm", "", "Oslo").replace('key="city"', 'key="town"')


def post(server, path, script, **fields):
    server.model.plan(script)
    response = server.http.post(path, json={"model": "k3"} | BODIES[path] | fields)
    assert response.status_code == 200, response.text
    return response


def lenient_tools(path):
    (tool,) = BODIES[path]["tools"]
    if "function" in tool:
        return [tool | {"function": tool["function"] | {"strict": False}}]
    return [tool | {"strict": False}]


@pytest.mark.parametrize("path", BODIES)
def test_an_omitted_strict_enforces_the_schema(server, path):
    post(server, path, WRONG_CALL)
    request, tokenizer = BODIES["/v1/chat/completions"], server.model.tokenizer
    assert server.model.was_barred
    assert validate(server.model.output, request, tokenizer=tokenizer) == []
    assert server.model.prompt == render(request).token_ids(tokenizer)


@pytest.mark.parametrize("path", BODIES)
def test_strict_false_admits_any_arguments(server, path):
    post(server, path, WRONG_CALL, tools=lenient_tools(path))
    assert not server.model.was_barred


@pytest.mark.parametrize("path", BODIES)
def test_nothing_is_compiled_on_the_event_loop(server, monkeypatch, path):
    loops = []

    def watched(function):
        def call(*args, **kwargs):
            loops.append(asyncio._get_running_loop())
            return function(*args, **kwargs)

        return call

    monkeypatch.setattr(staged, "matcher", watched(staged.matcher))
    monkeypatch.setattr(xtml_grammar, "compile_request", watched(xtml_grammar.compile_request))
    schema = ANSWER["json_schema"]["schema"] | {"title": path}
    answers = {
        "/v1/chat/completions": {
            "response_format": ANSWER | {"json_schema": {"name": "a", "schema": schema}}
        },
        "/v1/responses": {"text": {"format": TEXT["format"] | {"schema": schema}}},
        "/v1/messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }
    post(server, path, turn("Hm", "No JSON"), stream=True, **answers[path])
    assert server.model.was_barred and set(loops) == {None}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("/v1/responses", {"thinking_token_budget": 1024}),
        ("/v1/messages", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ],
)
def test_a_requests_budget_ends_the_reasoning(server, path, fields):
    post(server, path, turn("Hm. " * 1000, "Yes"), **fields)
    assert server.model.output.index(server.model.close_id) == 1024


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_responses_allowed_tools(server, mode, stream):
    allowed = [{"type": "function", "name": "clock"}]
    choice = {"type": "allowed_tools", "mode": mode, "tools": allowed}
    items = respond(server, turn("Hm", "", "Oslo"), stream, tools=TOOLS, tool_choice=choice)
    assert server.model.was_barred and {name for name, _ in items[1:]} == {"clock"}
    declared = {"messages": [USER], "tools": [WEATHER, CLOCK], "tool_choice": mode}
    assert server.model.prompt == render(declared).token_ids(server.model.tokenizer)


def airport_call(name, code):
    return turn("Hm", "", code).replace("weather", name).replace('"city"', '"input"')


@pytest.mark.parametrize("stream", [False, True])
def test_responses_custom_tool(server, stream):
    assert respond(server, airport_call("airport", "OSL"), stream, tools=[AIRPORT])[1:] == [
        ("airport", "OSL")
    ]
    _, *calls = respond(server, airport_call("airport", "Oslo"), stream, tools=[AIRPORT])
    assert server.model.was_barred and all(re.fullmatch("[A-Z]{3}", code) for _, code in calls)


@pytest.mark.parametrize("stream", [False, True])
def test_responses_namespace(server, stream):
    tools = [{"type": "namespace", "name": "geo", "description": "", "tools": [TOOLS[0], AIRPORT]}]
    script = turn("Hm", "", "Oslo").replace("weather", "geo__weather")
    assert respond(server, script, stream, tools=tools)[1:] == [("geo/weather", {"city": "Oslo"})]
    past = {"type": "function_call", "call_id": "a", "name": "weather", "namespace": "geo"}
    result = {"type": "function_call_output", "call_id": "a", "output": "5 C"}
    history = [USER, past | {"arguments": '{"city":"Oslo"}'}, result]
    items = respond(server, airport_call("geo__airport", "OSL"), stream, tools=tools, input=history)
    assert items[1:] == [("geo/airport", "OSL")]
    assert 'call tool="geo__weather"' in server.model.tokenizer.decode(server.model.prompt)


@pytest.mark.parametrize("stream", [False, True])
def test_responses_marks_a_cut_call(server, stream):
    items = respond(server, turn("Hm", "", "Oslo", "Bergen"), stream, tools=TOOLS, stop="rge")
    assert items[1:] == [("weather", {"city": "Oslo"}), ("weather", "incomplete")]
    response = post(server, "/v1/responses", turn("Hm", "", "Oslo"), stop="slo", stream=stream)
    last = read_events(response)[-1]["response"] if stream else response.json()
    assert last["status"] == "incomplete"


def test_anthropic_marks_a_cut_call(server):
    script, fields = turn("Hm", "", "Oslo", "Bergen"), {"stop_sequences": ["rge"]}
    message = post(server, "/v1/messages", script, **fields).json()
    inputs = [block["input"] for block in message["content"] if block["type"] == "tool_use"]
    assert (inputs, message["stop_reason"]) == ([{"city": "Oslo"}], "max_tokens")
    events = read_events(post(server, "/v1/messages", script, stream=True, **fields))
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"


@pytest.mark.parametrize("stream", [False, True])
def test_responses_echo_the_choice(server, stream):
    choice, script = {"type": "function", "name": "weather"}, turn("Hm", "", "Oslo")
    response = post(server, "/v1/responses", script, tool_choice=choice, stream=stream)
    last = read_events(response)[-1]["response"] if stream else response.json()
    assert last["tool_choice"] == choice
