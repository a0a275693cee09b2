"""A second server, with all that the first lacks: drafts, an operator's options, a newer version.

vLLM verifies drafts in an interpreter here, so the vocabulary is small, and so are the turns.
"""

import json

import pytest

from tests.data import generated_tokenizer
from tests.servers.chat import USER, WEATHER
from tests.servers.clients import APIS, Failure, Reply, both_ways, generated, in_api, send
from tests.servers.conftest import INSTALLED
from tests.servers.live import Server, documented_flags
from tests.servers.turns import turn, weather_calls
from xtml_grammar import load_format

FLAGS = {
    "vllm": """--max-model-len 4096 --tool-strict-level parameter
        --speculative-config '{"method":"ngram","num_speculative_tokens":8,"prompt_lookup_min":2,
        "prompt_lookup_max":4}'""",
    "sglang": """--sleep-on-idle --incremental-streaming-output --speculative-algorithm NGRAM
        --speculative-num-draft-tokens 8 --speculative-ngram-max-bfs-breadth 2""",
}
VARIABLES = {"vllm": {"TRITON_INTERPRET": "1"}, "sglang": {"SGLANG_TOOL_STRICT_LEVEL": "2"}}
ACCEPTED_DRAFTS = {
    "vllm": "vllm:spec_decode_num_accepted_tokens_total",
    "sglang": "sglang:spec_accept_length",
}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    definition, record = folder / "two-calls.lark", folder / f"{INSTALLED}-9.9.0.dist-info"
    definition.write_text(load_format().source.replace("call+", "call~1..2"))
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {INSTALLED}\nVersion: 9.9.0\n")
    options = {"definition": str(definition), "profile": "k3.1", "engine": "xgrammar"}
    options |= {"always_constrain": True, "exact": True}
    flags = f"{documented_flags(INSTALLED)} {FLAGS[INSTALLED]}"
    flags += """ --default-chat-template-kwargs '{"thinking":false}'"""
    server = Server(INSTALLED, folder, generated_tokenizer())
    with server.running(flags, XTML_OPTIONS=json.dumps(options), **VARIABLES[INSTALLED]):
        yield server


def test_an_untested_version_says_so_and_runs(tuned):
    assert f"{INSTALLED} 9.9.0 is untested" in tuned.log
    assert 'profile k3.1, staged matcher with xgrammar, options {"definition"' in tuned.log


def _past_turn(*cities):
    """A history that the drafts are taken from."""
    calls = [
        {"id": city, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for city, (name, given) in zip(cities, weather_calls(*cities), strict=True)
    ]
    results = [{"role": "tool", "tool_call_id": city, "content": "5 C"} for city in cities]
    return [USER, {"role": "assistant", "content": "So", "tool_calls": calls}, *results]


@pytest.mark.parametrize("fields", [{}, {"stop": "city"}, {"stop_token_ids": [0]}])
def test_drafts_cross_the_borders_of_a_turn(tuned, fields):
    """They repeat the history, so some are right, and others end a value or the turn too early."""
    request = {"messages": _past_turn("Os"), "tools": [WEATHER]} | fields
    tuned.plan(turn(None, "So", "Oslo", "Osø"))
    assert send(tuned, "chat", request, stream=True) == Reply(
        "", "So", weather_calls("Oslo", "Osø")
    )
    assert tuned.metric(ACCEPTED_DRAFTS[INSTALLED]) > 1


def test_drafts_bring_no_invalid_token_in(tuned):
    """The history has three calls, and the operator's definition allows two."""
    request = {"messages": _past_turn("a", "b", "c"), "tools": [WEATHER]}
    tuned.plan(turn(None, "So", "a", "b", "c"))
    assert send(tuned, "chat", request).calls == weather_calls("a", "b")


@pytest.mark.parametrize("api", APIS)
def test_a_stop_string_inside_a_draft(tuned, api):
    reply = both_ways(
        tuned, in_api(api, stop=["ba"], limit=99), turn(None, "abc" * 5 + "babcabc"), api
    )
    assert reply == Reply("", "abc" * 5, [])


def test_a_request_without_tools_has_a_grammar_too(tuned):
    before = tuned.metric("xtml:constrained_requests_total")
    send(tuned, "chat", {"max_tokens": 1})
    assert tuned.metric("xtml:constrained_requests_total") == before + 1


def test_the_servers_strict_level_applies(tuned):
    lenient = WEATHER | {"function": WEATHER["function"] | {"strict": False}}
    script = tuned.tokenizer.encode_marked(turn(None, "", "Oslo").partition("city")[0] + "town")
    ids = generated(tuned, {"tools": [lenient], "max_tokens": len(script)}, script)
    assert ids != script and 'tool="weather"' in tuned.tokenizer.decode(ids)


def test_the_operators_profile_applies(tuned):
    thinking = {"reasoning_effort": "medium", "chat_template_kwargs": {"thinking": True}}
    send(tuned, "chat", thinking | {"max_tokens": 1})
    assert "thinking_effort=medium" in tuned.tokenizer.decode(tuned.prompt)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_that_only_the_engine_finds_reaches_the_client(tuned, api, stream):
    parameters = {"type": "object", "properties": {"a": {"pattern": r"(a)\1"}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    with pytest.raises(Failure, match="be enforced exactly"):
        send(tuned, api, in_api(api, [tool], limit=99), stream)
    assert "Traceback" not in tuned.log
    assert tuned.metric("xtml:matcher_failures_total", 'fault="request"')
