import gc
import json
import weakref

import pytest

from tests.study.pages import Page
from tests.turns import (
    INTEGER,
    STRING,
    TOOLS,
    answer_request,
    call,
    chat,
    members,
    text,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import SetupError, compile_request, explain, parse, validate
from xtml_grammar.backends.sampling import Sampler

NO_THINKING = {"thinking": {"type": "disabled"}}
SELF = {"$ref": "#"}


@pytest.mark.parametrize("engine", ["staged", "xgrammar", "llguidance"])
def test_a_request_and_its_grammar_give_the_same_valid_samples(engine, tokenizer):
    request = chat(tools=TOOLS, tool_choice="required")
    grammar = compile_request(request, tokenizer=tokenizer, exact_index=True)
    samplers = (
        Sampler(request, tokenizer, engine, exact_index=True),
        Sampler(grammar, tokenizer, engine),
    )
    for seed in range(5):
        first, second = (sampler.sample(seed) for sampler in samplers)
        assert first == second
        assert validate(first, request, tokenizer=tokenizer, exact_index=True) == []


@pytest.mark.parametrize(
    "schema",
    [
        # Some member has to be an object with a member of its own.
        {"type": "object", "not": {"additionalProperties": {"propertyNames": False}}},
        {"type": "array", "contains": {"type": "array", "minItems": 1}},
        members(["needed", "also"], needed=INTEGER, also=STRING) | {"additionalProperties": True},
        {"type": "string", "pattern": "needle"},
        {"anyOf": [{"type": "null"}, {"type": "array", "items": SELF, "minItems": 3}]},
    ],
)
def test_turns_end_where_closing_alone_would_not(schema, tokenizer):
    request = answer_request(schema, **NO_THINKING)
    sampler = Sampler(request, tokenizer, "llguidance", undeclared_keys="allow")
    for seed in range(4):
        ids = sampler.sample(seed, max_tokens=20_000)
        assert parse(ids, request, tokenizer=tokenizer).finish_reason == "stop"


def test_answers_are_sampled_with_and_without_line_breaks(tokenizer):
    request = answer_request(members(["a", "b"], a=INTEGER, b=INTEGER), **NO_THINKING)
    sampler = Sampler(request, tokenizer, "llguidance")
    samples = [sampler.sample(seed) for seed in range(30)]
    assert not any(validate(ids, request, tokenizer=tokenizer) for ids in samples)
    assert {"\n" in tokenizer.decode(ids) for ids in samples} == {True, False}


def test_bad_settings_are_refused(tokenizer):
    with pytest.raises(SetupError, match="engine"):
        Sampler(TOOLS, tokenizer, "vllm")
    with pytest.raises(SetupError, match="grammar already"):
        Sampler(compile_request(TOOLS), tokenizer, exact_index=True)


def test_a_grammar_keeps_no_message_alive():
    class Content(str):
        pass

    content = Content("A long conversation")
    alive = weakref.ref(content)
    request = {
        "messages": [{"role": "user", "content": content}],
        "tools": [tool("kept", members())],
    }
    grammar = compile_request(request)
    del request, content
    gc.collect()
    assert alive() is None and list(grammar.request.tools) == ["kept"]


@pytest.mark.parametrize("engine", ["staged", "xgrammar"])
def test_explain_says_where_and_why(engine, k3):
    output = text(turn(call("find", {"query": "cats", "limit": 99})))
    found = explain(output, chat(tools=TOOLS), tokenizer=k3, engine=engine)
    assert not found.is_accepted and [step.accepted for step in found.steps[-2:]] == [True, False]
    assert output[found.position] == "9" and found.problem.pointer == "/limit"
    mended = output.replace("99", "9")
    assert explain(mended, chat(tools=TOOLS), tokenizer=k3, engine=engine).is_accepted
    assert "not finished" in explain("Hm", chat(), engine=engine).verdict


def test_explain_names_the_stages():
    found = explain(text(turn(call("find", {"query": "q", "limit": 7}))), TOOLS, engine="staged")
    stages = {step.text: step.stage for step in found.steps}
    assert stages["H"] == "text" and stages["<|sep|>"] == "tag" and stages["7"] == "value"
    assert stages["7"] in str(found) and stages["7"] in Page(found).text


def test_explain_validates_under_the_grammars_options():
    request = tool_request(members(a=INTEGER))
    assert explain(text(turn(call("f", {"b": 1}))), request).problem.tool == "f"
    misnumbered = text(turn(call("f", index=2)))
    assert explain(misnumbered, request).is_accepted
    assert "index" in str(explain(misnumbered, request, exact_index=True).problem)


@pytest.mark.parametrize("engine", ["staged", "xgrammar", "llguidance"])
def test_calls_are_counted_from_one(engine, k3):
    request = chat(tools=TOOLS, tool_choice="required")
    samples = [Sampler(request, k3, engine).sample(seed) for seed in range(8)]
    assert not any(validate(ids, request, tokenizer=k3, exact_index=True) for ids in samples)
    assert any('index="2"' in k3.decode(ids) for ids in samples)


def test_free_text_is_made_of_the_given_words(k3):
    tags = {"type": "array", "items": STRING, "minItems": 1}
    request = tool_request(members(["a", "b"], a=STRING | {"minLength": 1}, b=tags))
    for seed in range(5):
        ids = Sampler(request, k3).sample(seed, words=["rain", "Oslo"])
        assert validate(ids, request, tokenizer=k3) == []
        made = parse(ids, request, tokenizer=k3).message["tool_calls"][0]
        arguments = json.loads(made["function"]["arguments"])
        assert set(" ".join([arguments["a"], *arguments["b"]]).split()) <= {"rain", "Oslo"}


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance", "outlines"])
def test_a_named_engine_can_take_only_the_leaves(engine):
    request = tool_request(members("a", a=STRING | {"pattern": "^[0-7]+$"}))
    found = explain(text(turn(call("f", {"a": "7"}))), request, engine=engine, staged=True)
    assert found.is_accepted and engine in {step.text: step.stage for step in found.steps}["7"]
