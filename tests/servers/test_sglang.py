"""What only SGLang has."""

import json

import openai
import pytest

from tests.servers.chat import ANSWER, USER, WEATHER, ask
from tests.servers.test_chat import NO_THINKING, TOOLS, both_ways
from tests.servers.test_start_up import FLAGS, start
from tests.servers.turns import turn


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


def test_a_call_that_a_stop_string_cuts_is_not_reported_as_whole(server, client):
    _, reason = both_ways(server, client, TOOLS | {"stop": "slo"}, turn("", "", "Oslo"))
    assert reason == "stop"


def test_a_stop_token_is_cut(server, client):
    (dot,) = server.model.tokenizer.encode(".")
    message, _ = both_ways(server, client, {"stop_token_ids": [dot]}, turn("", "One. Two."))
    assert message["content"] == "One"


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


def test_another_grammar_backend_stops_the_server(checkpoint):
    result = start(checkpoint, FLAGS + " --grammar-backend none")
    assert result.returncode and "--grammar-backend: must be xgrammar" in result.stderr
