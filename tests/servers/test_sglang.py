"""What only SGLang has."""

import json
import os
import subprocess
import sys

import openai
import pytest

from tests.data import ROOT
from tests.servers.chat import ANSWER, USER, WEATHER, ask
from tests.servers.test_chat import NO_THINKING, TOOLS, both_ways
from tests.servers.test_start_up import FLAGS, start
from tests.servers.turns import turn
from xtml_grammar import SetupError


def test_incremental_streaming(server, client):
    from sglang.srt.runtime_context import get_serving

    with get_serving().override(incremental_streaming_output=True):
        message, reason = both_ways(server, client, TOOLS, turn("Hm", "Så", "Oslo"), 3)
    assert (message["content"], reason) == ("Så", "tool_calls")


def test_the_stream_keeps_k3s_shape(server, client):
    server.model.plan(turn("H", "", "Oslo"))
    chunks = client.chat.completions.create(
        model="k3", messages=[USER], tools=[WEATHER], stream=True
    )
    _, thought, end_of_thought, opening, *rest = [chunk.choices[0].delta for chunk in chunks]
    assert (thought.reasoning_content, end_of_thought.reasoning_content) == ("H", "")
    assert opening.tool_calls[0].function.arguments == ""
    assert sum(bool(delta.tool_calls) for delta in rest) > 2


def test_a_continued_answer_stays_valid(server, client):
    messages = [USER, {"role": "assistant", "content": '{"ok":'}]
    request = {"messages": messages, "continue_final_message": True, "response_format": ANSWER}
    message, _ = both_ways(server, client, request | NO_THINKING, turn(None, "5}"))
    assert server.model.was_barred and json.loads('{"ok":' + message["content"])["ok"] in (
        True,
        False,
    )


def test_internal_content_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="include_internal_content"):
        ask(client, {"stream_options": {"include_internal_content": True}}, stream=True)


def test_the_text_parser(server):
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    parser = FunctionCallParser([Tool(**WEATHER)], "xtml")
    text, (call,) = parser.parse_non_stream(turn(None, "On it", "Oslo"))
    assert (text, call.name, json.loads(call.parameters)) == ("On it", "weather", {"city": "Oslo"})


def test_sglangs_own_budget_is_the_grammars(server, client):
    request = TOOLS | {"custom_params": {"thinking_budget": 4}}
    both_ways(server, client, request, turn("Hm. " * 9, "Yes"))
    assert server.model.output.index(server.model.close_id) == 4


def test_a_clients_grammar_cannot_take_a_budget(client):
    with pytest.raises(openai.BadRequestError, match="thinking budget"):
        ask(client, {"regex": "yes", "thinking_token_budget": 4})


def test_a_retracted_request_starts_again(server, client, monkeypatch):
    """A prefill server takes back all of a request's output, and samples it again."""
    step, retracted = server.core.step, []

    def step_and_retract():
        step()
        for request in server.core.running:
            if len(request.output_ids) == 25 and not retracted:
                retracted.append(request)
                request.grammar.rollback(len(request.output_ids))
                del request.output_ids[:], server.model.output[:]

    monkeypatch.setattr(server.core, "step", step_and_retract)
    server.model.plan(turn("Hm", "", "Oslo"))
    message, _ = ask(client, TOOLS)
    assert retracted and not server.model.was_barred and len(message["tool_calls"]) == 1


def test_the_rust_server_stops_the_server(server, monkeypatch):
    from sglang.srt.runtime_context import get_context

    from xtml_grammar.backends.sglang.activation import activate

    monkeypatch.setenv("SGLANG_RUST_SERVER", "1")
    with pytest.raises(SetupError, match=r"SGLANG_RUST_SERVER.*no Python parser"):
        activate(get_context())


def test_two_ranks_agree(checkpoint, tmp_path):
    """Each is a process with its own hash seed and its own caches."""
    command = [sys.executable, "-m", "tests.servers.sglang_rank", checkpoint, tmp_path]
    ranks = [
        subprocess.Popen(
            [*command, rank],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": rank, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert first == second and len(set(first["masks"])) > 20
    assert sorted(first["endings"]) == ["abort", *["stop"] * 6]


def test_another_grammar_backend_stops_the_server(checkpoint):
    result = start(checkpoint, FLAGS + " --grammar-backend none")
    assert result.returncode and "--grammar-backend: must be xgrammar" in result.stderr


@pytest.mark.parametrize("schema", [{"required": "city"}, {"pattern": "("}])
def test_sglang_still_words_a_malformed_schema(client, schema):
    parameters = {"type": "object", "properties": {"a": schema}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    with pytest.raises(openai.BadRequestError, match="invalid 'parameters' schema"):
        ask(client, {"tools": [tool]})
