import copy
import itertools
import re

import pytest

from tests.data import DATA, json_lines, needs, real_tools
from tests.engines import Judge
from tests.parser.test_transcript import REQUEST, calling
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

PLAIN = {"thinking": {"type": "disabled"}}


def message(*body, **attributes):
    return [*element("message", *body, **attributes), END]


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
    request = copy.deepcopy(REQUEST)
    render(request)
    assert repr(request) == repr(REQUEST)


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
    history = {"tools": TOOLS, "messages": REQUEST["messages"]}
    cached = render(history, generation_prefix=False).token_ids(k3)
    choices = ["auto", "none", "required", {"type": "function", "function": {"name": "late"}}]
    for choice, answer in itertools.product(
        choices, [None, {"type": "json_object"}, answer_format(members())]
    ):
        prompt = render(history | {"tool_choice": choice, "response_format": answer})
        assert prompt.token_ids(k3)[: len(cached)] == cached
        assert prompt.text.endswith(text([*start("message", role="assistant"), *start("think")]))
