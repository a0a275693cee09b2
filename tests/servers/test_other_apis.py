"""The Responses and Anthropic Messages endpoints go through the same grammar and parser."""

import json

import pytest

from tests.servers.chat import ANSWER, CLOCK, USER, WEATHER
from tests.servers.turns import turn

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
    return [
        (item["name"], json.loads(item["arguments"]))
        if item["type"] == "function_call"
        else (item["type"], item["content"][0]["text"])
        for item in items
    ]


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
