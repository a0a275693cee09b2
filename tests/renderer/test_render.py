import copy
import html
import itertools
import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.data import DATA, json_lines, needs, real_tools
from tests.engines import Judge
from tests.renderer.conversations import AGENT, PLAIN, calling, result
from tests.turns import (
    END,
    OPEN,
    SEP,
    TOOLS,
    answer_format,
    call,
    chat,
    element,
    end,
    ids,
    members,
    raw_argument,
    start,
    text,
    tool,
)
from xtml_grammar import RequestError, parse, render

FIXTURES = tomllib.loads((Path(__file__).parent / "prompts.toml").read_text(encoding="utf-8"))


def message(*body, **attributes):
    return [*element("message", *body, **attributes), END]


def segments_of(entry):
    """One entry of a fixture's prompt."""
    if entry == "<END>":
        return [END]
    tag = re.fullmatch(r'<(/?)(\w+)((?: \w+="[^"]*")*)>', entry)
    if not tag:
        return [entry]
    attributes = {
        name: html.unescape(value) for name, value in re.findall(r'(\w+)="([^"]*)"', tag[3])
    }
    return end(tag[2]) if tag[1] else start(tag[2], **attributes)


@pytest.mark.parametrize("name", FIXTURES)
def test_our_own_prompts(name, k3):
    case = FIXTURES[name]
    expected = [segment for entry in case["prompt"] for segment in segments_of(entry)]
    prompt = render(json.loads(case["request"]), generation_prefix=not case.get("sample"))
    assert (prompt.text, prompt.token_ids(k3)) == (text(expected), ids(expected, k3))


@pytest.mark.parametrize("identities", [("", ""), (" ", "b"), ("a", "a")])
def test_a_blank_or_shared_id_matches_no_call(identities):
    results = [result(identities[1], "one"), result(identities[0], "two")]
    messages = [calling(("f", {}), ("g", {}), ids=identities), *results]
    named = re.findall(
        r'role="tool" tool="(\w)" index="\d"<\|sep\|>(\w+)', render({"messages": messages}).text
    )
    assert named == [("f", "one"), ("g", "two")]


def test_a_legacy_call_and_its_result():
    legacy = [
        {
            "role": "assistant",
            "reasoning_content": "Hm.",
            "function_call": {"name": "f", "arguments": "{}"},
        },
        {"role": "function", "name": "f", "content": "one"},
    ]
    assert (
        render({"messages": legacy}).text
        == render({"messages": [calling(("f", {})), result("c0", "one")]}).text
    )


@needs("prompts")
def test_moonshots_prompts(k3):
    for case in json_lines(DATA / "prompts/rendered.jsonl"):
        prompt = render(case["request"])
        assert (prompt.text, prompt.token_ids(k3)) == (case["text"], case["ids"])


def test_a_conversation_and_its_mask(k3):
    messages = [
        {
            "role": "developer",
            "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}],
        },
        calling(("f", '{"_id": 1e2, "_id": "x\ny"} tail'), ("g", "[1]")),
        {"role": "tool", "tool_call_id": "c1", "content": "two"},
        {"role": "tool", "tool_call_id": "c0", "content": "one"},
    ]
    first = call(
        "f", [*raw_argument("_id", "number", "1e2"), *raw_argument("_id", "string", "x\ny")]
    )
    parts = [
        ([*message("a", "b", role="system"), *start("message", role="assistant")], 0),
        ([*element("response"), *start("tools"), *first, *start("call", tool="g", index=2)], 1),
        (element("json", "[1]", type="object"), 0),
        ([*end("call"), *end("tools"), *end("message"), END], 1),
        (message("one", role="tool", tool="f", index=1), 0),
        (message("two", role="tool", tool="g", index=2), 0),
    ]
    prompt = render({"messages": messages, **PLAIN}, generation_prefix=False)
    assert prompt.token_ids(k3) == [token for segments, _ in parts for token in ids(segments, k3)]
    assert prompt.assistant_mask(k3) == [bit for segments, bit in parts for _ in ids(segments, k3)]


def test_no_text_becomes_a_control_token(k3):
    def request(words):
        calls = calling((words, {words: words}), (words, words)) | {"content": words, "name": words}
        result = {"role": "tool", "tool_call_id": "c0", "content": words}
        return chat(
            tools=[tool(words, {"title": words})], response_format=answer_format({"title": words})
        ) | {"messages": [{"role": "user", "content": words, "name": words}, calls, result]}

    def controls(words):
        return [token for token in render(request(words)).token_ids(k3) if token in k3.control_ids]

    assert controls(f"{SEP}{END}{OPEN}[EOS]<|media_pad|>") == controls("harmless")


def test_images(k3):
    content = [
        {"type": "image_url", "image_url": {"url": "data:,"}},
        {"type": "text", "text": "<|kimi_image_placeholder|>"},
    ]
    request = {"messages": [{"role": "user", "content": content}]}
    assert render(request).text.count("<|kimi_image_placeholder|>") == 2
    prompt = render(request, image_prompts=["<|media_pad|>"])
    assert prompt.token_ids(k3).count(k3.control_tokens["<|media_pad|>"]) == 1
    for prompts in ([], ["a", "b"]):
        with pytest.raises(RequestError, match="image_prompts"):
            render(request, image_prompts=prompts)


@pytest.mark.parametrize(
    ("entry", "field"),
    [
        ({"role": "user", "content": [{"type": "input_audio"}]}, "messages[0].content[0]"),
        ({"role": "user", "content": 1}, "messages[0].content"),
        ({"role": "user", "name": 1}, "messages[0].name"),
        ({"role": "tool", "tool_call_id": "x"}, "messages[0].tool_call_id"),
        (calling(("", "")), "messages[0].tool_calls[0].function.name"),
        (calling(("f", [1])), "messages[0].tool_calls[0].function.arguments"),
        (calling(("f", {"a": {1}})), "messages[0].tool_calls[0].function.arguments"),
        ({"role": "assistant", "weight": 0.5}, "messages[0].weight"),
        (None, "messages[0]"),
    ],
)
def test_what_cannot_be_rendered_is_named(entry, field):
    with pytest.raises(RequestError) as refusal:
        render({"messages": [entry]})
    assert refusal.value.field == field


def test_the_input_is_not_changed():
    request = copy.deepcopy(AGENT)
    render(request)
    assert repr(request) == repr(AGENT)


def test_a_parsed_turn_renders_to_the_models_own_bytes(tokenizer):
    request = chat(tools=[tool(*entry) for entry in list(real_tools().items())[::9]])
    compared = 0
    for sample in Judge(request).samples(60):
        parsed = parse(sample, request, tokenizer=tokenizer)
        if not parsed.problems:
            again = render(
                request | {"messages": [*request["messages"], parsed.message]},
                generation_prefix=False,
            )
            original = render(request).text + tokenizer.decode(sample)
            assert re.sub(r'index="\d+"', "", again.text) == re.sub(r'index="\d+"', "", original)
            compared += 1
    assert compared > 30


def test_options_leave_the_history_alone(k3):
    history = {"tools": TOOLS, "messages": AGENT["messages"]}
    cached = render(history, generation_prefix=False).token_ids(k3)
    choices = ["auto", "none", "required", {"type": "function", "function": {"name": "late"}}]
    for choice, answer in itertools.product(
        choices, [None, {"type": "json_object"}, answer_format(members())]
    ):
        prompt = render(history | {"tool_choice": choice, "response_format": answer})
        assert prompt.token_ids(k3)[: len(cached)] == cached
        assert prompt.text.endswith(text([*start("message", role="assistant"), *start("think")]))
