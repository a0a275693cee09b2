"""What only vLLM has."""

import json

import openai
import pytest
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from tests.servers.chat import ANSWER, CLOCK, USER, WEATHER, ask
from tests.servers.test_other_apis import TOOLS, respond
from tests.servers.turns import turn


def test_tokens_are_drawn_through_xgrammar(server, client):
    server.model.plan(0)
    ask(client, {"tools": [WEATHER]})
    assert [type(backend) for backend in server.engine.grammars.backends.values()] == [
        XgrammarBackend
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_can_be_left_out(server, client, stream):
    server.model.plan(turn("Secret", "Hello"))
    message, _ = ask(client, {"include_reasoning": False}, stream)
    assert (message["reasoning_content"], message["content"]) == ("", "Hello")


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_can_be_kept(server, client, stream):
    server.model.plan(turn("", "One. Two."))
    message, _ = ask(client, {"stop": ".", "include_stop_str_in_output": True}, stream)
    assert message["content"] == "One."


def test_reasoning_tokens_are_counted(server, client):
    server.model.plan(turn("Let me see", "Hello"))
    usage = client.chat.completions.create(model="k3", messages=[USER]).usage
    count = len(server.model.tokenizer.encode("Let me see"))
    assert usage.completion_tokens_details.reasoning_tokens == count


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"use_beam_search": True}, "use_beam_search"),
        ({"add_generation_prompt": False}, "messages"),
        ({"tools": [CLOCK, CLOCK]}, "tools[1].function.name"),
    ],
)
def test_refusals_name_their_field(client, fields, field):
    with pytest.raises(openai.BadRequestError, match="invalid request") as refusal:
        ask(client, fields)
    assert refusal.value.param == field


def test_batches_are_constrained(server):
    server.model.plan(turn("Hm", "No JSON"))
    body = {"model": "k3", "messages": [[USER]], "response_format": ANSWER}
    (choice,) = server.http.post("/v1/chat/completions/batch", json=body).json()["choices"]
    assert choice["message"]["reasoning"] == "Hm" and "ok" in json.loads(
        choice["message"]["content"]
    )


def test_responses_allowed_tools(server):
    allowed = [{"type": "function", "name": "clock"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    items = respond(server, turn("Hm", "", "Oslo"), False, tools=TOOLS, tool_choice=choice)
    assert server.model.was_barred and {name for name, _ in items[1:]} == {"clock"}
