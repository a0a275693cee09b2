"""Many requests at once, through the server's own scheduling of grammars."""

import asyncio
import json
import re

import pytest

from tests.servers.chat import ANSWER, USER, WEATHER
from tests.servers.conftest import INSTALLED
from tests.servers.test_chat import TOOLS, both_ways, texts_and_calls
from tests.servers.turns import turn
from xtml_grammar import validate


def body(number, **fields):
    message = {"role": "user", "content": f"City number [{number}]"}
    return {"model": "k3", "messages": [message], "tools": [WEATHER]} | fields


def own_city(_, prompt):
    found = re.search(r"City number \[(\d+)", prompt)
    number = int(found[1]) if found else 0
    return turn("Hm. " * (number % 7), "", f"City {number}")


def city(response):
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    return json.loads(call["function"]["arguments"])["city"]


def test_a_batch_large_enough_for_threads(server):
    """Above 128 rows, vLLM fills masks in threads. Every third row has no grammar."""
    bodies = [body(n, **({"tools": None} if n % 3 == 2 else {})) for n in range(210)]
    with server.using_core(batch=len(bodies)) as core:
        server.model.plan(own_city)
        responses = server.post_together(bodies)
    assert core.largest_batch == len(bodies) and not server.model.was_barred
    assert all(city(r) == f"City {n}" for n, r in enumerate(responses) if n % 3 != 2)


def test_a_clients_grammar_shares_a_batch_with_ours(server):
    tag = {"type": "structural_tag", "format": {"type": "regex", "pattern": "yes"}}
    own = body(0, response_format=tag, chat_template_kwargs={"thinking": False})
    for bodies in ([own, body(1)], [body(1), own]):
        with server.using_core(batch=2):
            server.model.plan(own_city)
            responses = server.post_together(bodies)
        theirs, ours = responses if bodies[0] is own else responses[::-1]
        assert theirs.json()["choices"][0]["message"]["content"] == "yes" and city(ours) == "City 1"


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_n_choices_has_its_own_matcher(server, client, stream):
    server.model.plan(lambda number, _: turn("Hm. " * number, "", f"City {number}"))
    reply = client.chat.completions.create(
        model="k3", messages=[USER], tools=[WEATHER], n=3, stream=stream
    )
    arguments = ["", "", ""]
    for choice in (c for chunk in reply for c in chunk.choices) if stream else reply.choices:
        for call in (choice.delta if stream else choice.message).tool_calls or ():
            arguments[choice.index] += call.function.arguments
    assert not server.model.was_barred
    assert [json.loads(text)["city"] for text in arguments] == ["City 0", "City 1", "City 2"]


@pytest.fixture(scope="module")
def speculating_core(server):
    return server.new_core(drafts=9)


@pytest.fixture
def speculating(server, speculating_core, monkeypatch):
    monkeypatch.setattr(server, "core", speculating_core)


@pytest.mark.parametrize(
    "fields", [{}, {"min_tokens": 12}, {"thinking_token_budget": 40}, {"stop_token_ids": [0]}]
)
def test_drafts_are_rejected_across_the_borders_of_stages(server, client, speculating, fields):
    cities = ["Tromsø 🌧 by the sea", "Oslo on the fjord", "Bergen in the rain"]
    script = turn("Let me look it up.", "One moment, while I look it up.", *cities)
    message, _ = both_ways(server, client, TOOLS | fields, script)
    reasoning, content, calls = texts_and_calls(message)
    assert not server.model.was_barred and server.model.writers[0].rejected_drafts > 3
    assert (reasoning, content) == ("Let me look it up.", "One moment, while I look it up.")
    assert [json.loads(call["arguments"])["city"] for call in calls] == cities


def test_drafts_bring_no_invalid_token_in(server, client, speculating):
    script = turn("Hm", "", "Oslo").replace('key="city"', 'key="unit"')
    message, _ = both_ways(server, client, TOOLS, script)
    assert server.model.was_barred and validate(message, TOOLS) == []


def test_aborts_leave_the_others_alone(server):
    async def abort_some():
        path = "/v1/chat/completions"
        tasks = [
            asyncio.ensure_future(server.async_http.post(path, json=body(n))) for n in range(6)
        ]
        while sum(len(writer.output) > 20 for writer in server.model.writers) < 6:
            await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        return await asyncio.gather(*tasks[1::2])

    with server.using_core(batch=6):
        server.model.plan(lambda number, prompt: "Hm. " * 50 + own_city(number, prompt))
        responses = server.portal.call(abort_some)
    assert sum(server.model.stop_id in writer.output for writer in server.model.writers) == 3
    assert list(map(city, responses)) == ["City 1", "City 3", "City 5"]


def test_a_request_that_cannot_be_compiled_fails_alone(server):
    nothing = {"type": "object", "required": ["a"], "properties": {"a": False}}
    answer = ANSWER | {"json_schema": {"name": "a", "schema": nothing}}
    server.model.plan(own_city)
    first, failed, last = server.post_together(
        [body(0), body(1, tools=None, response_format=answer), body(2)]
    )
    assert failed.status_code == 400 and "invalid request: response_format" in failed.text
    assert (city(first), city(last)) == ("City 0", "City 2")


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
def test_a_matcher_that_breaks_in_mid_turn_fails_alone(server, monkeypatch, method):
    from xtml_grammar.backends import staged

    def breaking(request, *args, **kwargs):
        matcher = working(request, *args, **kwargs)
        return Breaking(matcher, method) if request.tool_choice == "required" else matcher

    working = staged.matcher
    monkeypatch.setattr(staged, "matcher", breaking)
    with server.using_core(batch=3):
        server.model.plan(own_city)
        first, failed, last = server.post_together(
            [body(0), body(1, tool_choice="required"), body(2)]
        )
    assert failed.status_code == 500 and (city(first), city(last)) == ("City 0", "City 2")


class Breaking:
    """A real matcher whose `method` runs out of memory at its tenth call."""

    def __init__(self, matcher, method):
        self._matcher, self._method, self._calls = matcher, method, 0

    def fork(self):
        return Breaking(self._matcher.fork(), self._method)

    def __getattr__(self, name):
        self._calls += name == self._method
        if name == self._method and self._calls >= 10:
            raise MemoryError
        return getattr(self._matcher, name)


@pytest.mark.parametrize(
    "rest", ["", '{"options":{"engine":"outlines"}}\n{"tools":[]}', '{"options":{}}\n[]']
)
def test_a_clients_grammar_that_looks_like_a_ticket_fails_alone(server, rest):
    text = f"xtml-grammar ticket\n{rest}"
    own = {"structured_outputs": {"grammar": text}} if INSTALLED == "vllm" else {"ebnf": text}
    server.model.plan(own_city)
    failed, healthy = server.post_together([body(0, **own), body(1)])
    assert failed.status_code == 400 and city(healthy) == "City 1"
