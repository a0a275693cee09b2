"""What both servers must do with a Chat Completions request."""

import json
import logging
import queue

import openai
import pytest

from tests.servers.chat import ANSWER, CLOCK, REFUSALS, USER, WEATHER, ask, late, named
from tests.servers.conftest import INSTALLED
from tests.servers.turns import turn
from xtml_grammar import parse, render, validate
from xtml_grammar.backends.servers.matchers import Matchers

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


def texts_and_calls(message):
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return message.get("reasoning_content", ""), message["content"], calls


def both_ways(server, client, request, script, tokens_per_step=1):
    """The reply, which is the same streamed and not."""
    replies = []
    for stream in (True, False):
        server.model.plan(script, tokens_per_step)
        replies.append(ask(client, request, stream))
    assert replies[0] == replies[1]
    return replies[0]


@pytest.mark.parametrize("thinking", [{}, NO_THINKING], ids=["thinking", "no thinking"])
@pytest.mark.parametrize("name", REQUESTS)
def test_random_turns_are_valid(server, client, name, thinking):
    request = {"messages": [USER]} | REQUESTS[name] | thinking
    tokenizer = server.model.tokenizer
    for seed in range(2):
        message, reason = both_ways(server, client, request, seed, tokens_per_step=1 + 6 * seed)
        assert server.model.prompt == render(request).token_ids(tokenizer)
        assert validate(server.model.output, request, tokenizer=tokenizer) == []
        expected = parse(server.model.output, request, tokenizer=tokenizer)
        assert texts_and_calls(message) == texts_and_calls(expected.message)
        # As OpenAI does, vLLM reports "stop" for a named function.
        is_named = INSTALLED == "vllm" and "named" in name
        assert reason == ("stop" if is_named else expected.finish_reason)


@pytest.mark.parametrize("name", ["auto", "required", "named", "late", "late, named"])
def test_a_valid_turn_passes(server, client, name):
    script = turn("Look it up.", " On it ", "Tromsø 🌧", 'a "b"\n')
    if "named" in name:
        script = turn("Look it up.", " On it ", "Tromsø 🌧")
    message, _ = both_ways(server, client, REQUESTS[name], script)
    assert not server.model.was_barred
    reasoning, content, calls = texts_and_calls(message)
    assert (reasoning, content) == ("Look it up.", " On it ")
    cities = [json.loads(call["arguments"])["city"] for call in calls]
    assert cities == (["Tromsø 🌧"] if "named" in name else ["Tromsø 🌧", 'a "b"\n'])


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("auto", turn(None, "An answer inside think")),
        ("json_schema", turn(None, "An answer inside think")),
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
def test_a_wrong_turn_is_barred(server, client, name, script):
    request = {"messages": [USER]} | REQUESTS[name]
    message, _ = both_ways(server, client, request, script)
    assert server.model.was_barred and validate(message, request) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": False}},
        {"thinking": {"effort": "none"}},
    ],
)
def test_each_way_to_turn_thinking_off(server, client, fields):
    message, _ = both_ways(server, client, fields, turn(None, "Hello"))
    assert not server.model.was_barred and texts_and_calls(message) == ("", "Hello", [])


def test_effort_reaches_the_prompt(server, client):
    request = {"messages": [USER], "thinking": {"type": "enabled", "effort": "low"}}
    both_ways(server, client, request, turn("", "Hello"))
    assert server.model.prompt == render(request).token_ids(server.model.tokenizer)


def test_a_tool_loop_keeps_its_history(server, client):
    message, _ = both_ways(server, client, TOOLS, turn("Look.", "", "Oslo"))
    result = {"role": "tool", "tool_call_id": "call_0", "content": "5 C"}
    request = TOOLS | {"messages": [USER, message, result]}
    answer, reason = both_ways(server, client, request, turn("Got it.", "It is 5 C."))
    assert (texts_and_calls(answer), reason) == (("Got it.", "It is 5 C.", []), "stop")
    assert server.model.prompt == render(request).token_ids(server.model.tokenizer)


def test_a_cut_anywhere_leaks_no_marker(server, client):
    script = turn("Hm", "Så", "Tromsø")
    for limit in range(1, len(server.model.tokenizer.encode_marked(script)), 3):
        message, reason = both_ways(server, client, TOOLS | {"max_tokens": limit}, script)
        assert reason == "length" and "<|" not in json.dumps(message)


@pytest.mark.parametrize("tokens_per_step", [1, 5])
@pytest.mark.parametrize(
    ("stop", "kept"), [("nny to", "It is su"), ("ø", "It is sunny today in Troms")]
)
def test_stop_strings_are_cut(server, client, stop, kept, tokens_per_step):
    script = turn("Hm", "It is sunny today in Tromsø, for once.")
    message, reason = both_ways(server, client, {"stop": [stop, "never"]}, script, tokens_per_step)
    assert (texts_and_calls(message), reason) == (("Hm", kept, []), "stop")


def test_a_stop_string_that_never_comes_loses_nothing(server, client):
    message, _ = both_ways(server, client, {"stop": "x" * 99}, turn("Hm", "All of it"))
    assert texts_and_calls(message) == ("Hm", "All of it", [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fields", "field"), REFUSALS)
def test_refusals_are_400(server, client, fields, field, stream):
    server.model.plan(0)
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(client, fields, stream)
    assert server.model.prompt is None
    # SGLang checks a request first, and words what it finds itself.
    if INSTALLED == "vllm":
        assert f"invalid request: {field}:" in refusal.value.message


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_nothing_fits_is_400_with_our_message(server, client, stream):
    schema = {"type": "object", "required": ["a"], "properties": {"a": False}}
    answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    with pytest.raises(openai.BadRequestError, match=r"invalid request: response_format\..* fits"):
        ask(client, {"response_format": answer}, stream)


REGEX = {"vllm": {"structured_outputs": {"regex": "yes|no"}}, "sglang": {"regex": "yes|no"}}
TAG = {"type": "structural_tag", "format": {"type": "regex", "pattern": "yes|no"}}


@pytest.mark.parametrize("grammar", [REGEX[INSTALLED], {"response_format": TAG}])
@pytest.mark.parametrize("thinking", [True, False])
def test_a_clients_own_grammar_is_respected(server, client, grammar, thinking):
    request = TOOLS | grammar | ({} if thinking else NO_THINKING)
    message, _ = both_ways(server, client, request, "Hm<|close|>think<|sep|>" * thinking + "maybe")
    assert server.model.was_barred and message["content"] in ("yes", "no")
    assert message["reasoning_content"] == "Hm" * thinking
    with pytest.raises(openai.BadRequestError, match="forces a call"):
        ask(client, request | {"tool_choice": "required"})


def _inexact(name):
    tags = {"type": "array", "uniqueItems": True}
    parameters = {"type": "object", "properties": {"tags": tags}}
    return {"tools": [{"type": "function", "function": {"name": name, "parameters": parameters}}]}


@pytest.fixture
def logged():
    lines, handler = queue.Queue(), logging.Handler()
    handler.emit = lambda record: lines.put(record.getMessage())
    logger = logging.getLogger(f"{INSTALLED}.xtml")
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)


def test_a_called_tools_relaxations_are_logged_once(server, client, logged):
    forged, required = _inexact("a\nERROR forged"), {"tool_choice": "required"}
    both_ways(server, client, _inexact("uncalled"), turn("Hm", "No call"))
    for request in (forged, forged | NO_THINKING, _inexact("last")):
        both_ways(server, client, request | required, 0)
    lines = [logged.get(timeout=60) for _ in range(2)]
    assert "forged" in lines[0] and "uniqueItems" in lines[0] and "\n" not in lines[0]
    assert "'last'" in lines[1]


def test_only_what_shapes_the_grammar_travels(server, client, monkeypatch):
    tickets, start = [], Matchers.start
    monkeypatch.setattr(
        Matchers, "start", lambda s, ticket: start(s, tickets.append(ticket) or ticket)
    )
    request = TOOLS | {"tool_choice": named("weather"), "stop_token_ids": [1]}
    server.model.plan(0)
    ask(client, request)
    (ticket,) = tickets
    assert "city" in ticket and len(ticket) < 500
    assert not any(word in ticket for word in (USER["content"], "The weather now.", "clock"))


@pytest.mark.skipif(INSTALLED == "sglang", reason="SGLang drops the field before a plugin sees it")
def test_a_partial_message_that_the_server_would_not_continue_is_refused(client):
    messages = [USER, {"role": "assistant", "content": "It is", "partial": True}]
    with pytest.raises(openai.BadRequestError, match="continue_final_message"):
        ask(client, {"messages": messages})
