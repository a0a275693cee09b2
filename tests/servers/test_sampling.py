"""Sampling settings that meet the grammar: stops, `min_tokens`, `ignore_eos` and budgets."""

import json

import pytest

from tests.servers.chat import ANSWER, USER, WEATHER, ask, named
from tests.servers.test_chat import NO_THINKING, TOOLS, both_ways, texts_and_calls
from tests.servers.turns import turn
from xtml_grammar import validate


def test_other_control_tokens_are_no_text(server, client):
    tokenizer = server.model.tokenizer
    before, after = map(tokenizer.encode_marked, turn("", "", "Oslo#").split("#"))
    stray = max(tokenizer.control_ids - set(tokenizer.marker_ids()))
    message, reason = both_ways(server, client, TOOLS, [*before, stray, *after])
    assert server.model.was_barred and stray not in server.model.output
    assert reason == "tool_calls" and validate(message, TOOLS) == []


@pytest.mark.parametrize("fields", [{}, TOOLS])
def test_the_model_can_write_about_xtml(server, client, fields):
    tokenizer, text = server.model.tokenizer, "End it with <|close|>response<|sep|>."
    script = tokenizer.encode(text) + tokenizer.encode_marked(turn(None, ""))
    message, _ = both_ways(server, client, fields | NO_THINKING, script)
    assert not server.model.was_barred and message["content"] == text


def test_a_plain_request_gets_no_grammar_and_is_repaired(server, client):
    for stream in (False, True):
        server.model.plan(turn(None, "An answer inside think"))
        message, reason = ask(client, {}, stream)
        assert not server.model.was_masked
        assert (message["content"], reason) == ("An answer inside think", "stop")
        # A stream has sent the text as reasoning before it can know better.
        assert message["reasoning_content"] == (message["content"] if stream else "")


def test_a_plain_request_gets_no_calls(server, client):
    message, reason = both_ways(server, client, {}, turn("", "Hello", "Oslo"))
    assert (texts_and_calls(message), reason) == (("", "Hello", []), "stop")


@pytest.mark.parametrize("fields", [{}, TOOLS])
@pytest.mark.parametrize("tokens_per_step", [1, 7])
def test_ignore_eos_runs_on_and_keeps_the_text(server, client, fields, tokens_per_step):
    script = server.model.tokenizer.encode_marked(turn("Hm", "One.") + " Så, two.")
    request = fields | {"ignore_eos": True, "max_tokens": len(script)}
    message, reason = both_ways(server, client, request, script, tokens_per_step)
    assert (texts_and_calls(message), reason) == (("Hm", "One. Så, two.", []), "length")


@pytest.mark.parametrize(
    "fields",
    [TOOLS, TOOLS | NO_THINKING, TOOLS | {"tool_choice": "required"}, {"response_format": ANSWER}],
)
def test_min_tokens_is_reached_by_a_valid_turn(server, client, fields):
    script = turn(None if "thinking" in fields else "Hm", '{"ok":true}')
    message, reason = both_ways(server, client, fields | {"min_tokens": 150}, script)
    assert len(server.model.output) > 150 and reason != "length"
    assert validate(message, fields) == []


def test_min_tokens_yields_where_no_text_can_go_on(server, client):
    request = NO_THINKING | {"response_format": ANSWER, "min_tokens": 150}
    message, reason = both_ways(server, client, request, turn(None, '{"ok":true}'))
    assert (message["content"], reason) == ('{"ok":true}', "stop")


@pytest.mark.parametrize("fields", [{}, TOOLS])
def test_a_clients_stop_token_stops(server, client, fields):
    (dot,) = server.model.tokenizer.encode(".")
    request = fields | {"stop_token_ids": [dot]}
    message, reason = both_ways(server, client, request, turn("", "One. Two."))
    assert not server.model.was_barred and (message["content"], reason) == ("One", "stop")


def test_a_clients_stop_token_may_be_a_control_token(server, client):
    tokenizer = server.model.tokenizer
    stop = max(tokenizer.control_ids - set(tokenizer.marker_ids()))
    request = TOOLS | NO_THINKING | {"stop_token_ids": [stop, server.model.stop_id]}
    message, reason = both_ways(server, client, request, [*tokenizer.encode("One"), stop])
    assert not server.model.was_barred and (message["content"], reason) == ("One", "stop")
    both_ways(server, client, request, "One<|end_of_msg|>")
    assert server.model.was_barred


def test_a_clients_stop_token_waits_for_min_tokens(server, client):
    (dot,) = server.model.tokenizer.encode(".")
    request = TOOLS | NO_THINKING | {"stop_token_ids": [dot], "min_tokens": 30}
    both_ways(server, client, request, turn(None, "One. Two."))
    assert server.model.was_barred and dot not in server.model.output[:30]


@pytest.mark.parametrize("fields", [{}, TOOLS])
@pytest.mark.parametrize("budget", range(1, 8))
def test_a_thinking_budget_closes_between_characters(server, client, fields, budget):
    thought = "뷁쀍똠 햏쉛뷁 쀍똠"
    request = fields | {"thinking_token_budget": budget}
    message, _ = both_ways(server, client, request, turn(thought, "Yes"))
    kept = message["reasoning_content"]
    assert thought.startswith(kept) and kept != thought
    assert budget - 3 <= server.model.output.index(server.model.close_id) <= budget + 3


@pytest.mark.parametrize("choice", ["auto", named("weather")])
@pytest.mark.parametrize("stop", ["slo", "city"])
def test_a_call_that_a_stop_string_cuts_ends_with_length(server, client, choice, stop):
    request = TOOLS | {"tool_choice": choice, "stop": stop}
    _, reason = both_ways(server, client, request, turn("", "", "Oslo"))
    assert reason == "length"


def test_a_call_that_a_stop_token_cuts_ends_with_length(server, client):
    (dot,) = server.model.tokenizer.encode(".")
    request = TOOLS | {"stop_token_ids": [dot]}
    _, reason = both_ways(server, client, request, turn("", "", "Oslo", "St. Olaf"))
    assert reason == "length"


def test_an_array_argument_streams(server, client):
    parameters = {"type": "object", "properties": {"value": {"type": "array"}}}
    tool = {"type": "function", "function": {"name": "weather", "parameters": parameters}}
    value = json.dumps(["Oslo"] * 50)
    script = turn("", "", value).replace('"city" type="string"', '"value" type="array"')
    server.model.plan(script)
    chunks = client.chat.completions.create(model="k3", messages=[USER], tools=[tool], stream=True)
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    parts = [call.function.arguments for call in calls]
    assert (
        json.loads("".join(parts)) == {"value": ["Oslo"] * 50}
        and max(map(len, parts)) < len(value) / 2
    )


@pytest.mark.parametrize(
    ("effort", "level"), [("minimal", "low"), ("medium", "high"), ("xhigh", "max")]
)
def test_openais_efforts_are_mapped(server, client, effort, level):
    prompts = []
    for name in (effort, level):
        server.model.plan(turn("Hm", "Hello"))
        ask(client, {"reasoning_effort": name, "tools": [WEATHER]})
        prompts.append(server.model.prompt)
    assert prompts[0] == prompts[1]
