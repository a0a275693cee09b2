"""The Jinja template, under transformers and under llama.cpp's server."""

import copy
import json

import httpx
import pytest
import tokenizers
import transformers

from tests.data import json_lines, public
from tests.format.edits import HONOURED, edited
from tests.llama import llama_server
from tests.renderer.conversations import AGENT, REASONINGS, SEALED_REASONINGS, calling, result
from tests.turns import CLOSE, END, OPEN, SEP, chat
from xtml_grammar import chat_template, load_format, render

PARTIAL = {"role": "assistant", "partial": True, "reasoning_content": "Hm.", "content": "Dear"}
CONTINUED = [
    {"messages": [PARTIAL | fields], "tool_choice": "none"}
    for fields in ({}, {"reasoning_content": ""}, {"reasoning_content": None}, {"content": ""})
]
OTHERS = [
    {"messages": [calling(("f", {}), ("g", {}), ids=[i, i]), result(i, "1"), result(i, "2")]}
    for i in (" ", "same")
]
SAID, USER = {"role": "assistant", "content": "Wait."}, {"role": "user", "content": "Go."}
F, G, SAME = calling(("f", {}), ids="c"), calling(("g", {}), ids="d"), calling(("h", {}), ids="c")
OTHERS += [
    {"messages": [USER, *calls, *(result(identity, "ok") for identity in answered)]}
    for calls, answered in [
        ([F, G], "cd"),
        ([F, G], "c"),
        ([F, SAID], "c"),
        ([F, G, USER], "dc"),
        ([F, SAME, SAID], "c"),
        ([F, USER, G], "c"),
        ([F, calling(("g", {}), ("h", {}), ids="cc")], "cc"),
    ]
]


def with_object_arguments(request):
    """None where a call's arguments are no JSON object."""
    request = copy.deepcopy(request)
    for function in (c["function"] for m in request["messages"] for c in m.get("tool_calls", [])):
        if isinstance(function["arguments"], str):
            try:
                function["arguments"] = json.loads(function["arguments"] or "{}")
            except ValueError:
                return None
        if not isinstance(function["arguments"], dict):
            return None
    return request


def requests():
    path = public("prompts/rendered.jsonl")
    others = [case["request"] for case in json_lines(path)] if path else []
    return list(filter(None, map(with_object_arguments, [AGENT, *OTHERS, *others])))


def under_transformers(request):
    fast = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=fast, chat_template=chat_template()
    )
    fields = {name: value for name, value in request.items() if name != "messages"}
    return tokenizer.apply_chat_template(
        request["messages"], tokenize=False, add_generation_prompt=True, **fields
    )


def test_transformers():
    for request in [*requests(), *CONTINUED]:
        assert under_transformers(request) == render(request).text


@pytest.mark.parametrize("last_turn_only", [False, True])
def test_transformers_marks_the_renderers_mask(last_turn_only, tokenizer):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    fast = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    fast.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    fast.add_tokens(list(map(str, (OPEN, CLOSE, SEP, END))))
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=fast, chat_template=chat_template()
    )
    messages = [
        {"role": "user", "content": "Grüß 猫"},
        calling(("f", {"a": "é", "b": [1]}), ("g", "no object")),
        result("c0", "one"),
        {"role": "assistant", "content": "Wrong.", "weight": 0},
        {"role": "assistant", "content": "Right.", "name": "R2"},
        {"role": "user", "content": "Thanks."},
    ]
    fields = {"tools": AGENT["tools"], "response_format": AGENT["response_format"]}
    marked = theirs.apply_chat_template(
        messages,
        return_dict=True,
        return_assistant_tokens_mask=True,
        last_turn_only=last_turn_only,
        **fields,
    )
    ours = render({"messages": messages, **fields}, generation_prefix=False)
    assert marked["assistant_masks"] == ours.assistant_mask(
        tokenizer, last_turn_only=last_turn_only
    )
    assert theirs.apply_chat_template(messages, tokenize=False, **fields) == ours.text


def test_reasoning_in_the_fields_of_routers():
    for request in ({"messages": [SAID | fields]} for fields in REASONINGS):
        assert under_transformers(request) == render(request).text
    for fields in SEALED_REASONINGS:
        with pytest.raises(Exception, match="only encrypted"):
            under_transformers({"messages": [SAID | fields]})


def test_a_legacy_call():
    request = {"messages": [{"role": "assistant", "function_call": {"name": "f", "arguments": {}}}]}
    assert under_transformers(request) == render(request).text


def test_servers_own_switch_for_thinking():
    switch = {"enable_thinking": False}
    assert under_transformers(chat(**switch)) == render(chat(chat_template_kwargs=switch)).text


def test_string_arguments_go_to_the_json_block():
    prompt = under_transformers({"messages": [calling(("f", '{"a": 1}'))]})
    assert '<|open|>json type="object"<|sep|>{"a": 1}<|close|>json<|sep|>' in prompt


def test_an_unknown_role_is_an_error():
    with pytest.raises(Exception, match="unknown role"):
        under_transformers({"messages": [{"role": "robot", "content": "x"}]})


def as_llama_cpp_passes_it(request):
    """Without the fields that its server drops or rewrites; docs/prompts.md lists them."""
    request = copy.deepcopy(request)
    request["messages"] = [m for m in request["messages"] if "tools" not in m]
    for message in request["messages"]:
        message.pop("reasoning", None)
        if isinstance(message.get("content"), list):
            message["content"] = "".join(part.get("text", "") for part in message["content"])
        message["content"] = message.get("content") or ""
    for function in (entry["function"] for entry in request.get("tools", [])):
        function.pop("strict", None)
        function.setdefault("description", "")
    if isinstance(request.get("tool_choice"), dict):
        request["tool_choice"] = "required" if request.get("tools") else "auto"
    if request["messages"][-1]["role"] == "assistant":
        request["messages"].append({"role": "user", "content": "Go on."})
    return request if request.get("tools") or request.get("tool_choice") != "required" else None


def test_llama_cpp(tmp_path):
    (template := tmp_path / "xtml.jinja").write_text(chat_template())
    with (
        llama_server(tmp_path, "--jinja", "--chat-template-file", template) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        for request in filter(None, map(as_llama_cpp_passes_it, requests()[:60])):
            body = {name: request[name] for name in ("messages", "tools") if name in request}
            body["chat_template_kwargs"] = {k: v for k, v in request.items() if k not in body}
            reply = client.post("/apply-template", json=body).json()
            assert reply.get("prompt", reply) == render(request).text


def test_llama_cpp_with_an_edited_definition(tmp_path):
    edits = [
        "a response of literals",
        "up to two calls",
        "a slash in end tags",
        "type names",
        "a length",
    ]
    (path := tmp_path / "edited.lark").write_text(edited(*(c for e in edits for c in HONOURED[e])))
    format = load_format(path)
    (template := tmp_path / "xtml.jinja").write_text(chat_template(format))
    turn = calling(("find", '{"query": "cats"}'))
    with (
        llama_server(tmp_path, "--jinja", "--chat-template-file", template) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        body = {"messages": [*chat()["messages"], turn | {"content": "low"}, result("c0", "one")]}
        reply = client.post("/apply-template", json=body).json()
        assert reply.get("prompt", reply) == render(body, format=format).text
