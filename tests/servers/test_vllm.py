"""What only vLLM has."""

import json
import os
import sys

import pytest

from tests.servers.chat import ANSWER, CHAT_AIRPORT, CLOCK, USER, WEATHER, late
from tests.servers.clients import Failure, Reply, both_ways, openai_client, send
from tests.servers.conftest import TICKET_KEY
from tests.servers.live import Server, documented_flags
from tests.servers.turns import airport_call, turn
from xtml_grammar import SetupError

FLAGS = documented_flags("vllm")


def test_reasoning_can_be_left_out(server):
    reply = both_ways(server, {"include_reasoning": False}, turn("Secret", "Hello"))
    assert reply == Reply("", "Hello", [])


def test_reasoning_tokens_are_counted(server):
    server.plan(turn("Let me see", "Hello"))
    usage = openai_client(server).chat.completions.create(model="k3", messages=[USER]).usage
    count = len(server.tokenizer.encode("Let me see"))
    assert usage.completion_tokens_details.reasoning_tokens == count


@pytest.mark.parametrize("mode", ["streaming", "non_streaming"])
def test_the_parsers_invocations_are_counted(server, mode):
    series = (
        "vllm:tool_call_parser_invocations_total",
        f'mode="{mode}",model_name="k3",outcome="tool_call"',
    )
    before = server.metric(*series)
    both_ways(server, {"tools": [WEATHER]}, turn("Hm", "", "Oslo"))
    assert server.metric(*series) > before


def test_a_prompt_may_end_outside_a_turn(server):
    script = '<|open|>message role="assistant"<|sep|><|open|>think<|sep|>' + turn("Hm", "Hello")
    assert both_ways(server, {"add_generation_prompt": False}, script) == Reply("Hm", "Hello", [])


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"use_beam_search": True}, "use_beam_search"),
        ({"add_generation_prompt": False}, "messages"),
    ],
)
def test_what_no_grammar_can_follow_is_refused(server, fields, field):
    with pytest.raises(Failure, match=f"invalid request: {field}: "):
        send(server, "chat", fields | {"tools": [CLOCK]})


def test_the_batch_route_is_constrained(server):
    server.plan(turn("Hm", "No JSON"))
    body = {"model": "k3", "messages": [[USER]], "response_format": ANSWER}
    (choice,) = server.http.post("/v1/chat/completions/batch", json=body).json()["choices"]
    assert choice["message"]["reasoning"] == "Hm"
    assert "ok" in json.loads(choice["message"]["content"])


def test_a_stop_string_waits_for_min_tokens(server):
    script = turn("Hm", "One. " + "Two, " * 20 + "three. Four")
    assert both_ways(server, {"stop": ".", "min_tokens": 40}, script).content.endswith("Two, three")


def test_text_after_the_turn_is_kept_under_min_tokens(server):
    script = turn("Hm", "One.").replace("<|end_of_msg|>", " Two." * 40 + "<|end_of_msg|>")
    assert both_ways(server, {"min_tokens": 70}, script).content == "One." + " Two." * 40


def test_a_completion_keeps_its_raw_stop_strings(server):
    server.plan(turn("Hm", "Hello"))
    body = {"model": "k3", "prompt": "Hi", "stop": "think"}
    (choice,) = server.http.post("/v1/completions", json=body).json()["choices"]
    assert choice["text"].replace(" ", "") == "Hm<|close|>"


def test_run_batch_answers_every_line(tmp_path):
    bodies = {
        "refused": {"tools": [CLOCK, CLOCK]},
        "legacy": {"functions": [WEATHER["function"]]},
        "custom": {"tools": [CHAT_AIRPORT], "max_tokens": 999},
        "late": late(WEATHER),
    }
    route = {"method": "POST", "url": "/v1/chat/completions"}
    lines = (
        json.dumps({"custom_id": name, "body": {"model": "k3", "messages": [USER]} | body} | route)
        for name, body in bodies.items()
    )
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    batch = Server("vllm", tmp_path)
    batch.plan(turn("Hm", "", "Oslo"))
    batch.plan(airport_call("airport", "OSL"), 999)
    command = f"run-batch -i {tmp_path}/in.jsonl -o {tmp_path}/out.jsonl --model"
    assert batch.finish(command=command) == 0, batch.log
    refused, *served = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert refused["response"]["status_code"] == 400
    assert refused["error"]["error"]["param"] == "tools[1].function.name"
    legacy, custom, declared_late = (line["response"]["body"]["choices"][0] for line in served)
    assert (legacy["finish_reason"], legacy["message"].get("tool_calls")) == ("function_call", None)
    assert json.loads(legacy["message"]["function_call"]["arguments"]) == {"city": "Oslo"}
    assert custom["message"]["tool_calls"][0]["custom"] == {"name": "airport", "input": "OSL"}
    assert declared_late["message"]["tool_calls"][0]["function"]["name"] == "weather"


def test_a_render_server_works_with_one_that_generates(server, tmp_path):
    server.plan(turn("Hm", "", "Oslo").replace("city", "town"))
    with Server("vllm", tmp_path).running(
        command="launch render", XTML_TICKET_KEY=TICKET_KEY
    ) as renderer:
        for fields in ({"messages": [USER], "tools": [WEATHER]}, late(WEATHER)):
            body = {"model": "k3"} | fields
            rendered = renderer.http.post("/v1/chat/completions/render", json=body).json()
            generated = server.http.post("/inference/v1/generate", json=rendered).json()
            both = {"model": "k3", "chat_request": body, "generate_response": generated}
            (choice,) = renderer.http.post("/v1/chat/completions/derender", json=both).json()[
                "choices"
            ]
            assert "city" in json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"])
        body = {"model": "k3", "messages": [USER], "functions": [WEATHER["function"]]}
        refusal = renderer.http.post("/v1/chat/completions/render", json=body)
        assert refusal.status_code == 400 and "only function tools" in refusal.text


@pytest.fixture(scope="module")
def launch(server):
    """Goes as far as `vllm serve` does to pick its front end, in this process."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    current_platform.device_type = current_platform.device_type or "cpu"
    parser = make_arg_parser(FlexibleArgumentParser())

    def parse(flags):
        args = parser.parse_args(f"--model {server.folder} {flags}".split())
        AsyncEngineArgs.from_cli_args(args)
        return args

    return parse


def test_nothing_changes_without_the_flags(launch, monkeypatch):
    monkeypatch.setenv("XTML_OPTIONS", "not read")
    launch(FLAGS.replace("xtml", "kimi_k3") + " --grpc")
    assert "xtml_grammar.backends.vllm.flags" in sys.modules
    assert "xtml_grammar.backends.vllm.activation" not in sys.modules


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (FLAGS.replace("--enable-auto-tool-choice", ""), "flags: pass all"),
        (FLAGS.replace("--tool-call-parser xtml", "--tool-call-parser kimi_k3"), "flags: pass all"),
        (f"{FLAGS} --grpc", "--grpc.*no Python parser"),
        (f"{FLAGS} --grpc-port 50051", "--grpc-port.*no Python parser"),
        (f"{FLAGS} --skip-tokenizer-init", "need the server's tokenizer"),
    ],
)
def test_wrong_flags_are_refused(launch, flags, reason):
    with pytest.raises(SetupError, match=reason):
        launch(flags)


def test_the_rust_front_end_is_refused(launch, monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(SetupError, match="VLLM_USE_RUST_FRONTEND"):
        launch(FLAGS)


def test_only_our_flags_keep_auto_on_the_python_front_end(launch, monkeypatch):
    from vllm.entrypoints.launchers import frontend_selection

    monkeypatch.setattr(frontend_selection, "_FRONTEND_NEUTRAL_GENERAL_PLUGINS", frozenset())
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "auto")
    facts = frontend_selection.ModelFacts("generate", False, False, False)
    reasons = [frontend_selection.outside_rollout_scope(launch(f), facts) for f in (FLAGS, "")]
    assert reasons == ["general-plugin: xtml", None]


def test_ray_would_copy_the_options_but_not_the_key(launch):
    from vllm.ray.ray_env import get_env_vars_to_copy

    launch(FLAGS)
    assert "XTML_TICKET_KEY" in os.environ
    assert {name for name in get_env_vars_to_copy() if "XTML" in name} == {"XTML_OPTIONS"}
