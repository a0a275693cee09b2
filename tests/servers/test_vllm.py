"""What only vLLM has."""

import json

import openai
import pytest
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers import frontend_selection
from vllm.utils.argparse_utils import FlexibleArgumentParser

from tests.servers.chat import ANSWER, CLOCK, USER, ask
from tests.servers.test_chat import both_ways
from tests.servers.test_scheduling import body, city, own_city
from tests.servers.turns import turn
from tests.servers.vllm_harness import FLAGS
from xtml_grammar import SetupError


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


def test_a_stop_string_waits_for_min_tokens(server, client):
    script = turn("Hm", "One. " + "Two, " * 20 + "three. Four")
    message, _ = both_ways(server, client, {"stop": ".", "min_tokens": 40}, script)
    assert message["content"].endswith("Two, three")


def test_text_after_the_turn_is_kept_under_min_tokens(server, client):
    script = turn("Hm", "One.").replace("<|end_of_msg|>", " Two." * 40)
    message, _ = both_ways(server, client, {"min_tokens": 70}, script)
    assert message["content"] == "One." + " Two." * 40


def test_a_preempted_request_goes_on_where_it_was(server):
    def long_thought(number, prompt):
        return "Hm. " * 300 + own_city(number, prompt)

    server.model.plan(own_city)
    server.post_together([body(0)])
    with server.using_core(cache_tokens=4 * (len(server.model.prompt) + 256), batch=4) as core:
        server.model.plan(long_thought)
        responses = server.post_together([body(number) for number in range(4)])
    assert core.preemptions and not server.model.was_barred
    assert list(map(city, responses)) == [f"City {number}" for number in range(4)]


def launch(checkpoint, flags):
    """As far as `vllm serve` goes to pick its front end."""
    args = make_arg_parser(FlexibleArgumentParser()).parse_args(
        f"--model {checkpoint} --trust-remote-code {flags}".split()
    )
    AsyncEngineArgs.from_cli_args(args)
    return args


@pytest.mark.parametrize("flag", ["--grpc", "--grpc-port 50051"])
def test_grpc_stops_the_server(checkpoint, flag):
    with pytest.raises(SetupError, match=r"--grpc.*no Python parser"):
        launch(checkpoint, f"{FLAGS} {flag}")
    launch(checkpoint, flag)


def test_the_rust_front_end_stops_the_server(checkpoint, monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(SetupError, match="VLLM_USE_RUST_FRONTEND"):
        launch(checkpoint, FLAGS)
    launch(checkpoint, "")


def test_only_our_flags_keep_auto_on_the_python_front_end(checkpoint, monkeypatch):
    neutral = "_FRONTEND_NEUTRAL_GENERAL_PLUGINS"
    monkeypatch.setattr(frontend_selection, neutral, frozenset())
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "auto")
    facts = frontend_selection.ModelFacts("generate", False, False, False)
    reasons = [
        frontend_selection.outside_rollout_scope(launch(checkpoint, flags), facts)
        for flags in (FLAGS, "")
    ]
    assert reasons == ["general-plugin: xtml", None]


def test_the_models_type_decides_what_medium_means(server, client, monkeypatch):
    monkeypatch.setattr(server.engine.model_config.hf_config, "model_type", "kimi_k31")
    both_ways(server, client, {"reasoning_effort": "medium"}, turn("Hm", "Hello"))
    assert "medium" in server.model.tokenizer.decode(server.model.prompt)
