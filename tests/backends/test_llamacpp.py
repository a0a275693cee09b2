"""A real llama-server. It ignores a grammar that it can't read, so the tokens are what counts."""

import httpx
import pytest

from tests.data import real_tools
from tests.engines import Judge
from tests.llama import llama_server
from tests.turns import TOOLS, answer_request, chat, members, tool
from xtml_grammar import validate
from xtml_grammar.backends.llamacpp import completion_body

BOUNDED = members(
    ["a", "b"],
    a={"type": "string", "minLength": 2, "maxLength": 4000},
    b={
        "type": "array",
        "items": {"type": "integer", "multipleOf": 3},
        "minItems": 1,
        "maxItems": 5000,
    },
)
REQUESTS = {
    "tools": lambda: chat(tools=TOOLS, tool_choice="required"),
    "bounds": lambda: answer_request(BOUNDED),
    "real tools": lambda: chat(
        tools=[tool(*t) for t in list(real_tools().items())[::12]], tool_choice="required"
    ),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        llama_server(tmp_path_factory.mktemp("llama")) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        yield client


@pytest.mark.parametrize("name", REQUESTS)
def test_generated_tokens_are_a_valid_turn(name, client, tokenizer):
    request = REQUESTS[name]()
    body = completion_body(request, tokenizer)
    # Random weights would hardly ever close anything, or write whole characters.
    closers = [tokenizer.marker_ids()[1], *b'"]}']
    body["logit_bias"] += [[token, 3] for token in closers] + [
        [byte, False] for byte in range(128, 256)
    ]
    body["prompt"] = body["prompt"][-200:]
    for seed in range(4):
        ids = client.post("/completion", json=body | {"seed": seed, "n_predict": 6000}).json()[
            "tokens"
        ]
        problems = validate(ids, request, tokenizer=tokenizer)
        assert {problem.code for problem in problems} <= {"repeated_argument", "repeated_key"}
        assert Judge(request).accepts_ids(ids)
