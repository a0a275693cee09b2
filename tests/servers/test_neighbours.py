"""Many requests at once: none may disturb another, whatever it holds."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, pairwise

import jsonschema
import pytest

from tests.servers.chat import USER, WEATHER
from tests.servers.checkpoint import CONTEXT
from tests.servers.clients import Failure, Reply, openai_client, send
from tests.servers.conftest import INSTALLED
from tests.servers.hostile import HOSTILE
from tests.servers.test_chat import NO_THINKING, TAG, TOOLS
from tests.servers.turns import turn, weather_calls

# A request picks its own script by its token limit, so no two tests may use the same.
_limits = count(5001)
_ENDLESS = 30_000
# The longest that a stream may pause. It includes the server's own work on the other request.
_PAUSE_SECONDS = 20


def planned(server, fields, script):
    limit = next(_limits)
    server.plan(script, limit)
    return fields | {"max_tokens": limit}


def send_together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda fields: send(server, "chat", fields), requests))


@contextmanager
def healthy_stream(server):
    """A constrained stream that must go on. It ends with its client's disconnect."""
    server.plan(server.tokenizer.encode("a") * _ENDLESS, _ENDLESS)
    create = openai_client(server).chat.completions.create
    chunks = create(model="k3", messages=[USER], tools=[WEATHER], max_tokens=_ENDLESS, stream=True)
    times, is_over = [], threading.Event()

    def read():
        later_chunks = 0
        with chunks:
            for _ in chunks:
                times.append(time.monotonic())
                if (later_chunks := later_chunks + is_over.is_set()) > 5:
                    return True
        return False

    with ThreadPoolExecutor(1) as pool:
        went_on = pool.submit(read)
        try:
            yield
        finally:
            is_over.set()
        assert went_on.result()
    assert max(later - earlier for earlier, later in pairwise(times)) < _PAUSE_SECONDS


def test_each_row_of_a_batch_has_its_own_grammar(server):
    """A client's own grammar, no grammar and ours, in turns."""
    kinds = [{"response_format": TAG} | NO_THINKING, {}, TOOLS] * 10
    scripts = [turn("Hm. " * number, "maybe", f"City {number}") for number in range(len(kinds))]
    replies = send_together(server, list(map(planned, [server] * len(kinds), kinds, scripts)))
    for number, (kind, reply) in enumerate(zip(kinds, replies, strict=True)):
        if "response_format" in kind:
            assert reply.content in ("yes", "no")
        else:
            assert reply == Reply(
                "Hm. " * number, "maybe", weather_calls(f"City {number}") * bool(kind)
            )


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_n_choices_has_its_own_matcher(server, stream):
    server.plan(turn("Hm", "So", "Oslo"))
    create = openai_client(server).chat.completions.create
    settings = {"n": 3, "temperature": 1, "stop": "city", "stream": stream}
    reply = create(model="k3", messages=[USER], tools=[WEATHER], **settings)
    arguments = ["", "", ""]
    for choice in (c for chunk in reply for c in chunk.choices) if stream else reply.choices:
        for call in (choice.delta if stream else choice.message).tool_calls or ():
            arguments[choice.index] += call.function.arguments
    assert list(map(json.loads, arguments)) == [{"city": "Oslo"}] * 3


def test_a_preempted_request_goes_on_where_it_was(server):
    """The prompts just fit into the cache together, and the turns don't."""
    name = {"vllm": "vllm:num_preemptions_total", "sglang": "sglang:num_retracted_requests_total"}
    requests, before = [], server.metric(name[INSTALLED])
    cities = [f"City {number} " + "1a" * 400 for number in range(8)]
    for number, city in enumerate(cities):
        message = {"role": "user", "content": str(number) + "1a" * (CONTEXT // 16 - 300)}
        requests.append(planned(server, TOOLS | {"messages": [message]}, turn("Hm", "", city)))
    replies = send_together(server, requests)
    assert [reply.calls for reply in replies] == list(map(weather_calls, cities))
    assert server.metric(name[INSTALLED]) > before


def test_a_disconnect_frees_its_request(server):
    name = {"vllm": "vllm:num_requests_running", "sglang": "sglang:num_running_reqs"}[INSTALLED]
    with healthy_stream(server):
        for _ in range(3):
            with healthy_stream(server):
                pass
    deadline = time.monotonic() + 60
    while server.metric(name):
        assert time.monotonic() < deadline
        send(server, "chat", {"max_tokens": 1})
        time.sleep(0.5)


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_request_leaves_a_stream_alone(server, name):
    """It is served with valid values, or refused as the client's fault."""
    case = HOSTILE[name]
    server.plan(case.script)
    with healthy_stream(server):
        for request in case.requests:
            try:
                reply = send(server, "chat", {"max_tokens": case.token_limit} | request)
            except Failure as failure:
                assert case.may_be_refused and failure.args[0] == 400, failure
                continue
            if case.expected:
                assert reply == case.expected
            if case.barred:
                assert case.barred not in reply.content
            schemas = {
                t["function"]["name"]: t["function"]
                for t in request.get("tools", ())
                if "function" in t
            }
            for tool, arguments in reply.calls if case.is_exact and not reply.is_cut else ():
                jsonschema.validate(arguments, schemas[tool]["parameters"])


def forged_tickets():
    body = '{"settings":{}}\n{"tools":[]}'
    return [
        f"xtml-grammar ticket{rest}" for rest in ("", f"\n{body}", f" {'0' * 64}\n{body}", " é")
    ]


def test_a_clients_ticket_is_refused_on_every_route(server):
    chat, text = {"messages": [USER]}, {"prompt": "Hello"}
    for ticket in forged_tickets():
        if INSTALLED == "vllm":
            own = {"structured_outputs": {"grammar": ticket}}
            routes = {
                "/v1/responses": {"input": "Hello"} | own,
                "/inference/v1/generate": {"token_ids": [1], "sampling_params": own},
            }
        else:
            own = {"ebnf": ticket}
            routes = {"/generate": {"text": "Hello", "sampling_params": own}}
        for path, body in (
            routes | {"/v1/chat/completions": chat | own, "/v1/completions": text | own}
        ).items():
            reply = server.http.post(path, json={"model": "k3"} | body)
            assert reply.status_code == 400 and "did not write it" in reply.text, path


def test_metrics_and_warnings_tell_of_a_relaxed_turn(server):
    names = ["constrained_requests_total", "first_mask_seconds_count", "relaxations_total"]
    before = [server.metric(f"xtml:{name}") for name in names]
    parameters = {"type": "object", "properties": {"city": {"pattern": r"(O)\1*slo"}}}
    forger = "weather\nERROR forged"
    tool = {"type": "function", "function": {"name": forger, "parameters": parameters}}
    server.plan(turn("Hm", "", "Oslo").replace("weather", forger))
    for identity in ("first-of-two", "second-of-two"):
        send(server, "chat", {"tools": [tool], "request_id": identity, "rid": identity})
    assert [server.metric(f"xtml:{name}") - 2 for name in names] == before
    (line,) = (line for line in server.log.splitlines() if "forged" in line)
    assert "first-of-two" in line and "pattern" in line
    assert "forged" not in server.http.get("/metrics", follow_redirects=True).text
