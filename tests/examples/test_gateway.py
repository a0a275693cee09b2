"""The real `openai` client, the gateway as a program, and a real llama-server."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
import pytest

from tests.llama import CONTEXT, free_port, llama_server
from tests.servers.chat import ANSWER, CLOCK, REFUSALS, USER, WEATHER, ask, late
from xtml_grammar import Tokenizer, parse, validate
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
    job = completion_body(request, TOKENIZER) | {"seed": 0, "n_predict": 90}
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


IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
UNSUPPORTED = [
    ({"messages": []}, "messages"),
    ({"messages": [IMAGE]}, "messages[0].content"),
    ({"n": 2}, "n"),
    ({"stop": ["."]}, "stop"),
    ({"temperature": "hot"}, "temperature"),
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
