"""The Responses and Anthropic Messages endpoints go through the same grammar and parser."""

import json

import pytest

from tests.servers.chat import ANSWER, CLOCK, USER, WEATHER
from tests.servers.turns import turn

TOOLS = [{"type": "function", **tool["function"]} for tool in (WEATHER, CLOCK)]
TEXT = {"format": {"type": "json_schema", **ANSWER["json_schema"]}}


def respond(server, script, stream, **fields):
    server.model.plan(script, tokens_per_step=4)
    body = {"model": "k3", "input": USER["content"], "stream": stream, "store": False} | fields
    response = server.http.post("/v1/responses", json=body)
    assert response.status_code == 200, response.text
    if stream:
        lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: {")]
        events = [json.loads(line) for line in lines]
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
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_responses_calls(server, choice, stream):
    script = turn("Hm", "On it", "Tromsø", "Oslo")
    assert respond(server, script, stream, tools=TOOLS, tool_choice=choice) == [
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
