"""The real `openai` client, the gateway as a program, and a real llama-server."""

import json
import re
import runpy
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anthropic
import httpx
import openai
import pytest
from fastapi.testclient import TestClient

from tests.llama import CONTEXT, free_port, llama_server
from tests.servers.chat import (
    AIRPORT,
    ANSWER,
    CHAT_AIRPORT,
    CLOCK,
    REFUSALS,
    USER,
    WEATHER,
    ask,
    late,
)
from xtml_grammar import Tokenizer, parse, render, validate
from xtml_grammar.backends import llamacpp
from xtml_grammar.backends.llamacpp import completion_body

GATEWAY = Path(__file__).parents[2] / "examples" / "gateway.py"
TOKENIZER = Tokenizer.builtin()
# Random weights would hardly ever close a channel.
BRIEF = {"logit_bias": {str(TOKENIZER.control_tokens["<|close|>"]): 2.5}, "max_tokens": 4000}


@contextmanager
def gateway(llama_url):
    port = str(free_port())
    command = [sys.executable, GATEWAY, "--tokenizer", "builtin", "--llama", llama_url]
    process = subprocess.Popen([*command, "--port", port], stdout=subprocess.DEVNULL)
    try:
        url, deadline = f"http://127.0.0.1:{port}/v1", time.monotonic() + 60
        while True:
            try:
                httpx.get(url, trust_env=False)
                break
            except httpx.TransportError:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http) as client:
            yield client
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def client(llama):
    with gateway(llama) as client:
        yield client


@pytest.mark.parametrize("stream", [False, True])
def test_two_turn_tool_loop(client, stream):
    request = {"messages": [USER], "tools": [WEATHER], "tool_choice": "required", "seed": 1} | BRIEF
    message, reason = ask(client, request, stream)
    assert reason == "tool_calls" and validate(message, request) == []
    calls = message["tool_calls"]
    assert all("city" in json.loads(call["function"]["arguments"]) for call in calls)

    results = [{"role": "tool", "tool_call_id": call["id"], "content": "5 C"} for call in calls]
    request |= {"messages": [USER, message, *results], "tool_choice": "none"}
    answer, reason = ask(client, request, stream)
    assert reason == "stop" and answer["content"] and "tool_calls" not in answer


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [WEATHER, CLOCK]},
        {"response_format": ANSWER, "thinking": {"type": "disabled"}},
        {**late(CLOCK), "tool_choice": "required"},
    ],
)
def test_replies_are_valid_and_streams_agree(client, fields, seed):
    request = {"messages": [USER], "seed": seed} | fields | BRIEF
    message, reason = ask(client, request)
    assert validate(message, request) == []
    assert reason == ("tool_calls" if "tool_calls" in message else "stop")
    assert ask(client, request, stream=True) == (message, reason)


def test_characters_of_several_tokens_arrive_whole(client, llama):
    # U+2028 is E2 80 A8, and ends a line for some readers of event streams.
    biases = {"226": 9, "128": 9, "168": 9}
    request = {"messages": [USER], "seed": 0, "max_tokens": 90, "logit_bias": biases}
    message, _ = ask(client, request, stream=True)
    barred = [[token, False] for token in TOKENIZER.control_ids - set(TOKENIZER.marker_ids())]
    job = completion_body(request, TOKENIZER, spelled_markers=True) | {"seed": 0, "n_predict": 90}
    job["logit_bias"] = [[int(token), bias] for token, bias in biases.items()] + barred
    ids = httpx.post(f"{llama}/completion", json=job, trust_env=False).json()["tokens"]
    expected = parse(ids, request, tokenizer=TOKENIZER).message
    for field in ("reasoning_content", "content"):
        assert message[field] == expected[field].removesuffix("\ufffd")
    assert "\u2028" in message["reasoning_content"] + message["content"]


def test_token_limit_and_usage(client):
    request = {"model": "k3", "messages": [USER], "max_tokens": 5, "seed": 0}
    whole = client.chat.completions.create(**request)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *_, end, last = client.chat.completions.create(**request, **options)
    assert whole.choices[0].finish_reason == end.choices[0].finish_reason == "length"
    assert whole.usage == last.usage and whole.usage.completion_tokens == 5
    counted = render(request).text.removesuffix("<|open|>think<|sep|>")
    assert whole.usage.prompt_tokens == len(TOKENIZER.encode_marked(counted))


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == ["kimi-k3"]


@pytest.mark.parametrize("budget", [0, 7])
@pytest.mark.parametrize("stream", [False, True])
def test_a_thinking_budget_ends_the_reasoning(client, budget, stream):
    request = {"messages": [USER], "seed": 0, "max_tokens": 30, "thinking_token_budget": budget}
    message, reason = ask(client, request | {"logit_bias": {str(ord("a")): 100}}, stream)
    assert (message["reasoning_content"], reason) == ("a" * budget, "length")
    assert message["content"] == "a" * (30 - budget)


def test_allowed_tools_and_custom_calls(client):
    allowed = {"mode": "required", "tools": [{"type": "custom", "custom": {"name": "airport"}}]}
    reply = client.chat.completions.create(
        model="k3",
        messages=[USER],
        tools=[WEATHER, CHAT_AIRPORT],
        tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
        seed=1,
        **BRIEF,
    )
    calls = reply.choices[0].message.tool_calls
    assert calls and all(re.fullmatch("[A-Z]{3}", call.custom.input) for call in calls)


def test_responses(client):
    request = {"model": "k3", "input": "Hi", "tools": [AIRPORT], "extra_body": BRIEF | {"seed": 1}}
    request["tool_choice"] = {"type": "custom", "name": "airport"}
    whole = client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type.endswith("call_input.delta")]
        streamed = stream.get_final_response()
    assert whole.status == "completed" and re.fullmatch("[A-Z]{3}", whole.output[-1].input)
    assert [streamed.output[-1].input] == deltas == [whole.output[-1].input]
    assert streamed.output_text == whole.output_text


def test_anthropic_messages(client):
    url, http = (
        str(client.base_url).removesuffix("v1/"),
        anthropic.DefaultHttpxClient(trust_env=False),
    )
    messages = anthropic.Anthropic(base_url=url, api_key="none", http_client=http).messages
    tool = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
    request = {"model": "k3", "max_tokens": 4000, "messages": [USER], "tools": [tool]}
    request |= {
        "tool_choice": {"type": "tool", "name": "weather"},
        "extra_body": BRIEF | {"seed": 1},
    }
    whole = messages.create(**request)
    with messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    assert whole.stop_reason == streamed.stop_reason == "tool_use"
    assert (
        "city" in whole.content[-1].input and streamed.content[-1].input == whole.content[-1].input
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_grammar_that_llama_server_cannot_read_is_502(llama, monkeypatch, stream):
    """Depending on its build, the server refuses such a grammar or ignores it."""

    def unreadable(*args, **kwargs):
        job = completion_body(*args, **kwargs)
        return job | {"grammar": job["grammar"] + "\nextra ::= undefined-rule\n"}

    monkeypatch.setattr(llamacpp, "completion_body", unreadable)
    http = TestClient(runpy.run_path(GATEWAY)["create_app"](llama, TOKENIZER))
    response = http.post("/v1/chat/completions", json={"messages": [USER], "stream": stream})
    assert response.status_code == 502 and "grammar" in response.text.lower()


IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
UNSUPPORTED = [
    ({"messages": []}, "messages"),
    ({"messages": [IMAGE]}, "messages[0].content"),
    ({"n": 2}, "n"),
    ({"stop": ["."]}, "stop"),
    ({"temperature": "hot"}, "temperature"),
    ({"temperature": -0.1}, "temperature"),
    ({"top_p": 1.5}, "top_p"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"top_k": 1.5}, "top_k"),
    ({"logit_bias": {"a": 1}}, "logit_bias"),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fields", "field"), REFUSALS + UNSUPPORTED)
def test_refusals_are_400(client, fields, field, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(client, fields, stream)
    assert refusal.value.param == field


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff"])
def test_a_body_that_is_no_object_is_400(client, body):
    response = httpx.post(f"{client.base_url}chat/completions", content=body, trust_env=False)
    assert response.status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context_is_400(client, stream):
    with pytest.raises(openai.BadRequestError, match="context"):
        ask(client, {"messages": [{"role": "user", "content": "a" * CONTEXT}]}, stream)


def test_a_stopped_llama_server_is_502(tmp_path):
    with llama_server(tmp_path) as url:
        pass
    with gateway(url) as client, pytest.raises(openai.InternalServerError) as failure:
        ask(client, {})
    assert failure.value.status_code == 502
