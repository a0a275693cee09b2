"""Chat Completions, Responses and Anthropic Messages go through the same grammar and parser."""

import json
import re

import pytest

from tests.servers.chat import AIRPORT, ANSWER, CLOCK, USER, WEATHER
from tests.servers.clients import APIS, Failure, Reply, both_ways, in_api, send
from tests.servers.turns import airport_call, turn, weather_calls
from xtml_grammar import read_request, render

every_api = pytest.mark.parametrize("api", APIS)
VERDICT = ANSWER["json_schema"]["schema"]
WRONG_CALL = turn("Hm", "", "Oslo").replace('key="city"', 'key="town"')


@every_api
@pytest.mark.parametrize("required", [False, True])
def test_a_valid_turn_passes(server, api, required):
    script = turn("Look it up.", " On it ", "Tromsø 🌧", 'a "b"\n')
    reply = both_ways(server, in_api(api, [WEATHER, CLOCK], required), script, api)
    assert reply == Reply("Look it up.", " On it ", weather_calls("Tromsø 🌧", 'a "b"\n'))
    request = {"messages": [USER]} | in_api("chat", [WEATHER, CLOCK], required)
    assert server.prompt == render(request).token_ids(server.tokenizer)


@every_api
def test_an_omitted_strict_enforces_the_schema(server, api):
    calls = both_ways(server, in_api(api, [WEATHER]), WRONG_CALL, api).calls
    assert calls and all("city" in given and "town" not in given for _, given in calls)


@every_api
def test_strict_false_admits_any_arguments(server, api):
    lenient = {"type": "function", "function": WEATHER["function"] | {"strict": False}}
    reply = both_ways(server, in_api(api, [lenient]), WRONG_CALL, api)
    assert reply.calls == [("weather", {"town": "Oslo"})]


@every_api
def test_an_answer_fits_its_schema(server, api):
    reply = both_ways(server, in_api(api, schema=VERDICT), turn("Hm", '{"ok":"yes"}'), api)
    assert json.loads(reply.content) in ({"ok": True}, {"ok": False})


@every_api
def test_a_budget_ends_the_reasoning(server, api):
    # Anthropic's API has no smaller budget.
    budget = 1024 if api == "anthropic" else 20
    thinking = {"thinking": {"type": "enabled", "budget_tokens": budget}}
    fields = {"thinking_token_budget": budget} if api == "responses" else thinking
    server.plan(server.tokenizer.encode("a") * (budget + 5))
    assert send(server, api, in_api(api) | fields).reasoning == "a" * budget


@every_api
@pytest.mark.parametrize("tools", [[], [WEATHER]], ids=["plain", "tools"])
def test_stop_strings_look_only_at_the_content(server, api, tools):
    stops, cities = ["=", "response", "weather", "Hm"], ["Hm=weather"] if tools else []
    fields = in_api(api, tools, stop=stops)
    reply = both_ways(server, fields, turn("Hm, a=1", "All of it, res", *cities), api)
    assert reply == Reply("Hm, a=1", "All of it, res", weather_calls(*cities))
    reply = both_ways(server, fields, turn("Hm, a=1", "So b=2", *cities), api)
    assert reply == Reply("Hm, a=1", "So b", [])


@every_api
def test_a_cut_call_is_marked(server, api):
    script = turn("Hm", "", "Oslo", "Bergen")
    limit = len(server.tokenizer.encode_marked(script.partition("Bergen")[0])) + 1
    server.plan(script)
    for stream in (False, True):
        reply = send(server, api, in_api(api, [WEATHER], limit=limit), stream)
        assert reply.is_cut and reply.calls[0] == ("weather", {"city": "Oslo"})
        if api == "anthropic" and not stream:
            assert len(reply.calls) == 1


def _tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_NO_NUMBER = {"type": "integer", "minimum": 5, "maximum": 1}
IMPOSSIBLE = {
    "answer": {"schema": _tool("", n=_NO_NUMBER)["function"]["parameters"]},
    "only tool": {"tools": [_tool("f", n=_NO_NUMBER)], "required": True},
    "every tool": {"tools": [_tool(name, n=_NO_NUMBER) for name in "fg"], "required": True},
}


@every_api
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_request_fails_with_its_reason(server, name, api, stream):
    server.plan(0)
    logged = len(server.log)
    with pytest.raises(Failure, match=r"invalid request: .*(fit|required)") as failure:
        send(server, api, in_api(api, **IMPOSSIBLE[name]), stream)
    if not stream or (name, api) == ("answer", "chat"):
        assert failure.value.args[0] == 400
    assert "Traceback" not in server.log[logged:] and "ERROR" not in server.log[logged:]


@pytest.mark.parametrize("blocks", [[], [{"type": "thinking", "thinking": "Hm", "signature": ""}]])
def test_anthropic_continues_a_final_assistant_message(server, blocks):
    last = {"role": "assistant", "content": [*blocks, {"type": "text", "text": "It is"}]}
    request = {"messages": [USER, last], "max_tokens": 99}
    assert both_ways(server, request, turn(None, " 5 C."), "anthropic") == Reply("", " 5 C.", [])
    assert server.prompt == render(read_request(request, api="anthropic")).token_ids(
        server.tokenizer
    )


def test_anthropic_continues_a_json_answer(server):
    messages = [USER, {"role": "assistant", "content": '{"ok":'}]
    request = in_api("anthropic", schema=VERDICT) | {"messages": messages}
    reply = both_ways(server, request, turn(None, "5}"), "anthropic")
    assert json.loads('{"ok":' + reply.content) in ({"ok": True}, {"ok": False})


ONLY_CLOCK = {"type": "function", "name": "clock"}


@pytest.mark.parametrize(
    ("choice", "mode"),
    [
        (ONLY_CLOCK, "required"),
        ({"type": "allowed_tools", "mode": "auto", "tools": [ONLY_CLOCK]}, "auto"),
        ({"type": "allowed_tools", "mode": "required", "tools": [ONLY_CLOCK]}, "required"),
    ],
)
def test_responses_narrow_the_calls_and_keep_the_prompt(server, choice, mode):
    request = in_api("responses", [WEATHER, CLOCK]) | {"tool_choice": choice}
    reply = both_ways(server, request, turn("Hm", "", "Oslo"), "responses")
    assert {name for name, _ in reply.calls} == {"clock"}
    declared = {"messages": [USER], "tools": [WEATHER, CLOCK], "tool_choice": mode}
    assert server.prompt == render(declared).token_ids(server.tokenizer)


def test_responses_custom_tool(server):
    request = {"tools": [AIRPORT]}
    reply = both_ways(server, request, airport_call("airport", "OSL"), "responses")
    assert reply.calls == [("airport", "OSL")]
    (_, code), *_ = both_ways(server, request, airport_call("airport", "Oslo"), "responses").calls
    assert re.fullmatch("[A-Z]{3}", code)


def test_responses_namespace(server):
    members = [*in_api("responses", [WEATHER])["tools"], AIRPORT]
    request = {"tools": [{"type": "namespace", "name": "geo", "description": "", "tools": members}]}
    script = turn("Hm", "", "Oslo").replace("weather", "geo__weather")
    assert both_ways(server, request, script, "responses").calls == [
        ("geo/weather", {"city": "Oslo"})
    ]
    past = {"type": "function_call", "call_id": "a", "name": "weather", "namespace": "geo"}
    result = {"type": "function_call_output", "call_id": "a", "output": "5 C"}
    request["input"] = [USER, past | {"arguments": '{"city":"Oslo"}'}, result]
    reply = both_ways(server, request, airport_call("geo__airport", "OSL"), "responses")
    assert reply.calls == [("geo/airport", "OSL")]
    assert 'call tool="geo__weather"' in server.tokenizer.decode(server.prompt)
