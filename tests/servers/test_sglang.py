"""What only SGLang has."""

import json
import os
import pickle
import subprocess
import sys

import pytest

from tests.servers.chat import USER, WEATHER
from tests.servers.clients import Failure, Reply, both_ways, openai_client, send
from tests.servers.test_chat import TOOLS
from tests.servers.turns import turn, weather_calls
from xtml_grammar import SetupError, render


def test_the_stream_keeps_k3s_shape(server):
    server.plan(turn("H", "", "Oslo"))
    create = openai_client(server).chat.completions.create
    chunks = create(model="k3", messages=[USER], tools=[WEATHER], stream=True)
    _, thought, end_of_thought, opening, *_ = [chunk.choices[0].delta for chunk in chunks]
    assert (thought.reasoning_content, end_of_thought.reasoning_content) == ("H", "")
    assert opening.tool_calls[0].function.arguments == ""


def test_input_ids_are_served(server):
    plain = {"input_ids": server.tokenizer.encode("Once upon")}
    assert both_ways(server, plain, " a time<|end_of_msg|>") == Reply("", " a time", [])
    with pytest.raises(Failure, match="a grammar needs a prompt"):
        send(server, "chat", plain | TOOLS)
    rendered = {"input_ids": render({"messages": [USER]} | TOOLS).token_ids(server.tokenizer)}
    assert both_ways(server, rendered | TOOLS, turn("", "", "Oslo")).calls == weather_calls("Oslo")


def test_a_stop_regex_looks_only_at_the_content(server):
    reply = both_ways(server, {"stop_regex": r"\d|resp"}, turn("Take 2", "Take 3" + ", no" * 30))
    assert (reply.reasoning, reply.content) == ("Take 2", "Take 3")


def test_generate_keeps_its_raw_stop_strings(server):
    server.plan(turn("Hm", "Hello"))
    body = {"text": "Hi", "sampling_params": {"stop": "think", "temperature": 0}}
    assert server.http.post("/generate", json=body).json()["text"].strip() == "Hm<|close|>"


def test_internal_content_is_refused(server):
    with pytest.raises(Failure, match="include_internal_content"):
        send(server, "chat", {"stream_options": {"include_internal_content": True}}, stream=True)


def test_the_text_parser(server):
    body = {"text": turn(None, "On it", "Oslo"), "tools": [WEATHER], "tool_call_parser": "xtml"}
    parsed = server.http.post("/parse_function_call", json=body).json()
    calls = [(call["name"], json.loads(call["parameters"])) for call in parsed["calls"]]
    assert (parsed["normal_text"], calls) == ("On it", weather_calls("Oslo"))


def test_sglangs_own_budget_is_the_grammars(server):
    request = TOOLS | {"custom_params": {"thinking_budget": 4}}
    assert both_ways(server, request, server.tokenizer.encode("a") * 9).reasoning == "aaaa"


def test_a_clients_grammar_cannot_take_a_budget(server):
    with pytest.raises(Failure, match="thinking budget"):
        send(server, "chat", {"regex": "yes", "thinking_token_budget": 4})


@pytest.mark.parametrize("schema", [{"required": "city"}, {"pattern": "("}])
def test_sglang_still_words_a_malformed_schema(server, schema):
    parameters = {"type": "object", "properties": {"a": schema}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    with pytest.raises(Failure, match="Tool 0 function has invalid"):
        send(server, "chat", {"tools": [tool]})


@pytest.fixture
def activation(monkeypatch):
    monkeypatch.syspath_prepend(os.path.join(os.path.dirname(__file__), "cpu"))
    from xtml_grammar.backends.sglang import activation

    return activation


@pytest.mark.parametrize(
    ("settings", "variables", "reason"),
    [
        ({"grammar_backend": "none"}, {}, "--grammar-backend: must be xgrammar"),
        ({"skip_tokenizer_init": True}, {}, "need the server's tokenizer"),
        ({"grpc_port": 50051}, {}, "--grpc-port.*no Python parser"),
        ({}, {"SGLANG_RUST_SERVER": "1"}, "SGLANG_RUST_SERVER.*no Python parser"),
        ({}, {"XTML_OPTIONS": '{"exacct": true}'}, "XTML_OPTIONS.exacct: is no option"),
    ],
)
def test_wrong_settings_are_refused(activation, monkeypatch, settings, variables, reason):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=reason):
        activation.activate(settings.get, is_front_end=True)


def test_an_argument_brings_the_plugin_to_another_process(activation, monkeypatch):
    """As it does to a Ray actor, which loads no plugins and inherits no variables."""
    environment = os.environ | {"PYTHONPATH": sys.path[0]}
    monkeypatch.setenv("XTML_OPTIONS", '{"exact": true}')
    code = """
import os, pickle, sys
assert pickle.load(sys.stdin.buffer) == "ports"
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.parser.reasoning_parser import ReasoningParser
assert "xtml" in ReasoningParser.DetectorMap and hasattr(GrammarManager.__init__, "__wrapped__")
assert os.environ["XTML_OPTIONS"] == '{"exact": true}'
"""
    sent = pickle.dumps(activation.WithPlugin("ports"))
    assert subprocess.run([sys.executable, "-c", code], input=sent, env=environment).returncode == 0
