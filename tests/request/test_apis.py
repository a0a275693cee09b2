"""One conversation, sent through each real SDK, gives one prompt and one grammar."""

import json

import anthropic
import openai
import pydantic
import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseOutputItem

from tests.engines import Judge
from tests.request.clients import anthropic_body, chat_body, outcome, responses_body
from tests.turns import FIND, STRING, TOOLS, answer_format, call, chat, members, text, tool, turn
from xtml_grammar import RequestError, SetupError, compile_request, parse, render, validate
from xtml_grammar.request import client_message, grammar_json, read_grammar_json, read_request

ANSWER = members(["city"], city=STRING)
ARGUMENTS = [{"query": "é", "globs": ["a", "b"]}, {"query": "y", "limit": 2}]
IMAGE = "data:image/png;base64,AAAA"
FLAT = [{"type": "function", **entry["function"]} for entry in TOOLS]
CLAUDE = [{"name": entry["name"], "input_schema": entry["parameters"]} for entry in FLAT]
ASKED = [{"role": "user", "content": "Go."}]


def parts(*texts, kind="text"):
    return [{"type": kind, "text": text} for text in texts]


def function_call(identity, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": identity, "type": "function", "function": function}


def in_chat(**fields):
    calls = [function_call(f"c{n}", "find", given) for n, given in enumerate(ARGUMENTS)]
    messages = [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [*parts("See"), {"type": "image_url", "image_url": {"url": IMAGE}}],
        },
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": parts("two", "parts")},
        {"role": "tool", "tool_call_id": "c0", "content": "one"},
        {"role": "user", "content": "And?"},
        {"role": "assistant", "content": "Done."},
        *ASKED,
    ]
    return chat_body(messages=messages, tools=TOOLS, **fields)


def in_responses(**fields):
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    items = [
        {
            "role": "user",
            "content": [
                *parts("See", kind="input_text"),
                {"type": "input_image", "image_url": IMAGE},
            ],
        },
        {
            "type": "reasoning",
            "id": "r",
            "summary": [],
            "content": parts("Hm.", kind="reasoning_text"),
        },
        said | {"content": parts("Wait.", kind="output_text")},
        *(
            {
                "type": "function_call",
                "call_id": f"c{n}",
                "name": "find",
                "arguments": json.dumps(given),
            }
            for n, given in enumerate(ARGUMENTS)
        ),
        {
            "type": "function_call_output",
            "call_id": "c1",
            "output": parts("two", "parts", kind="input_text"),
        },
        {"type": "function_call_output", "call_id": "c0", "output": "one"},
        {"role": "user", "content": "And?"},
        {"role": "assistant", "content": "Done."},
        *ASKED,
    ]
    return responses_body(instructions="Be brief.", input=items, tools=FLAT, **fields)


def in_anthropic(**fields):
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    uses = [
        {"type": "tool_use", "id": f"c{n}", "name": "find", "input": given}
        for n, given in enumerate(ARGUMENTS)
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": parts("two", "parts")},
        {"type": "tool_result", "tool_use_id": "c0", "content": "one"},
    ]
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    messages = [
        {"role": "user", "content": [*parts("See"), {"type": "image", "source": source}]},
        {"role": "assistant", "content": [thought, *parts("Wait."), *uses]},
        {"role": "user", "content": [*results, *parts("And?")]},
        {"role": "assistant", "content": "Done."},
        *ASKED,
    ]
    system = parts("x-anthropic-billing-header: 1f3", "Be brief.")
    return anthropic_body(system=system, messages=messages, tools=CLAUDE, **fields)


SCHEMA_FORMAT = {"type": "json_schema", "schema": ANSWER}
SETTINGS = {
    "plain": ({}, {}, {}),
    "required": (
        {"tool_choice": "required"},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "any"}},
    ),
    "none": ({"tool_choice": "none"}, {"tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
    "named": (
        {"tool_choice": {"type": "function", "function": {"name": "now"}}},
        {"tool_choice": {"type": "function", "name": "now"}},
        {"tool_choice": {"type": "tool", "name": "now"}},
    ),
    "one call": (
        {"parallel_tool_calls": False},
        {"parallel_tool_calls": False},
        {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
    ),
    "schema": (
        {"response_format": answer_format(ANSWER)},
        {"text": {"format": SCHEMA_FORMAT | {"name": "answer"}, "verbosity": "low"}},
        {"output_config": {"format": SCHEMA_FORMAT}},
    ),
    "effort": (
        {"reasoning_effort": "low"},
        {"reasoning": {"effort": "low", "summary": "auto"}},
        {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
    ),
    "no thinking": (
        {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}},
        {"reasoning": {"effort": "none"}},
        {"thinking": {"type": "disabled"}},
    ),
    "budget": (
        {"extra_body": {"thinking_token_budget": 5}},
        {"extra_body": {"thinking_token_budget": 5}},
        {"thinking": {"type": "enabled", "budget_tokens": 5}},
    ),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_same_conversation_gives_the_same_prompt_and_grammar(name):
    builders = (in_chat, in_responses, in_anthropic)
    bodies = [build(**fields) for build, fields in zip(builders, SETTINGS[name], strict=True)]
    assert [read_request(body).api for body in bodies] == ["chat", "responses", "anthropic"]
    expected = outcome(bodies[0])
    assert (expected == outcome(in_chat())) == (name == "plain")
    for body in bodies:
        assert outcome(body) == expected
        compact = grammar_json(read_request(body))
        assert "Be brief" not in compact
        for request in (read_grammar_json(compact), json.loads(compact)):
            assert compile_request(request).emit("ebnf") == expected[1]


def test_a_body_that_mixes_two_apis_loses_nothing():
    expected = outcome(in_chat())
    assert outcome(in_anthropic() | {"tools": TOOLS}) == expected
    assert outcome(in_chat() | {"tools": CLAUDE}) == expected
    assert outcome(in_responses() | {"tools": TOOLS}) == expected
    system, *messages = in_chat()["messages"]
    assert outcome({"system": system["content"], "messages": messages, "tools": FLAT}) == expected


def test_the_keyword_arguments_of_an_sdk_are_a_request():
    arguments = chat(
        tools=[tool("find", FIND, strict=openai.omit)],
        tool_choice=openai.omit,
        response_format=openai.NOT_GIVEN,
        system=anthropic.omit,
        extra_body={"thinking": {"type": "disabled"}},
    )
    assert outcome(arguments) == outcome(chat(tools=TOOLS[:1], reasoning_effort="none"))


class Place(pydantic.BaseModel):
    city: str


@pytest.mark.parametrize(
    ("build", "fields"),
    [
        (chat_body, {"messages": ASKED, "response_format": Place}),
        (responses_body, {"input": "Go.", "text_format": Place}),
        (anthropic_body, {"messages": ASKED, "output_format": Place}),
    ],
)
def test_the_models_that_parse_methods_take(build, fields):
    for request in (fields, build("parse", **fields)):
        assert not validate(text(turn(response='{"city": "Oslo"}')), request)
        assert validate(text(turn(response='{"city": 1}')), request)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_grammar_and_keep_the_prompt(mode):
    nested = {"mode": mode, "tools": [{"type": "function", "function": {"name": "now"}}]}
    flat = {"mode": mode, "tools": [{"type": "function", "name": "now"}]}
    for body in (
        in_chat(tool_choice={"type": "allowed_tools", "allowed_tools": nested}),
        in_responses(tool_choice={"type": "allowed_tools", **flat}),
    ):
        assert render(body).segments == render(in_chat(tool_choice=mode)).segments
        judge, barred = Judge(body), turn(call("find", {"query": "x"}))
        assert judge.accepts(turn(call("now"), call("now", index=2)))
        assert judge.accepts(turn(response="Hi")) == (mode == "auto")
        assert not judge.accepts(barred)
        assert validate(text(barred), body)


def test_a_thinking_budget_ends_the_reasoning():
    judge = Judge(in_anthropic(thinking={"type": "enabled", "budget_tokens": 4}))
    assert judge.accepts(turn(think="four", response="Hi"))
    assert not judge.accepts(turn(think="five!", response="Hi"))
    for unlimited in (-1, 10**30):
        assert read_request(chat(thinking_token_budget=unlimited)).thinking_budget is None


def test_legacy_functions():
    past = {"name": "find", "arguments": '{"query": "x"}'}
    legacy = chat_body(
        messages=[
            *ASKED,
            {"role": "assistant", "content": None, "function_call": past},
            {"role": "function", "name": "find", "content": "one"},
        ],
        functions=[entry["function"] for entry in TOOLS],
        function_call={"name": "now"},
    )
    messages = [
        *ASKED,
        {"role": "assistant", "tool_calls": [function_call("c", "find", {"query": "x"})]},
        {"role": "tool", "tool_call_id": "c", "content": "one"},
    ]
    named = {"type": "function", "function": {"name": "now"}}
    assert outcome(legacy) == outcome(chat(messages=messages, tools=TOOLS, tool_choice=named))
    free = Judge(legacy | {"function_call": "auto"})
    assert free.accepts(turn(call("now")))
    assert not free.accepts(turn(call("now"), call("now", index=2)))
    reply = client_message(legacy, parse(text(turn(call("now"))), legacy).message)
    assert ChatCompletionMessage.model_validate(reply).function_call.name == "now"


def test_a_final_assistant_message_is_continued_where_the_api_says_so():
    begun = {"role": "assistant", "content": "It is"}
    expected = outcome({"messages": [*ASKED, begun | {"partial": True}]})
    claude = anthropic_body(messages=[*ASKED, begun], stop_sequences=["."])
    assert outcome(claude) == expected
    assert outcome(responses_body(input=[*ASKED, begun | {"status": "incomplete"}])) == expected
    plain = {"messages": [*ASKED, begun]}
    assert outcome(read_request(plain, api="anthropic")) == expected != outcome(plain)
    samples = [render(body, generation_prefix=False).text for body in (claude, plain)]
    assert samples[0] == samples[1]
    for request in (
        claude,
        chat(messages=[{"role": "assistant", "reasoning": "So", "partial": True}]),
    ):
        read = read_request(request)
        back = read_grammar_json(grammar_json(read))
        assert (back.prefill, back.channels) == (read.prefill, read.channels)


GRAMMAR = {"syntax": "regex", "definition": "[a-z]+"}
CODEX = [
    {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}},
    {
        "type": "namespace",
        "name": "files",
        "description": "Files.",
        "tools": [FLAT[0], {"type": "custom", "name": "note"}],
    },
    {"type": "tool_search", "execution": "client"},
    {"type": "web_search"},
]
CODEX_CALLS = [
    call("patch", {"input": "abc"}),
    call("files__find", {"query": "x"}, 2),
    call("files__note", {"input": '"a"\n'}, 3),
    call("tool_search", {"query": "time"}, 4),
]


def test_calls_go_back_as_declared_and_come_in_again():
    body = responses_body(input=ASKED, tools=CODEX)
    written = turn(*CODEX_CALLS, response="Wait.")
    assert Judge(body).accepts(written)
    assert not Judge(read_grammar_json(grammar_json(read_request(body)))).accepts(
        turn(call("patch", {"input": "ABC"}))
    )
    output = client_message(body, parse(text(written), body).message)["output"]
    items = pydantic.TypeAdapter(list[ResponseOutputItem]).validate_python(output)
    _, _, patch, find, note, search = items
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", "abc")
    assert (find.type, find.namespace, find.name) == ("function_call", "files", "find")
    assert (note.namespace, note.name, note.input) == ("files", "note", '"a"\n')
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "time"})

    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [FLAT[1], CODEX[0]]}
    result = {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "ok"}
    history = [*ASKED, *items, found, result]
    again = responses_body(input=history, tools=CODEX)
    assert outcome(again) == outcome({"input": history, "tools": CODEX})
    prompt = render(again).text
    assert prompt.startswith(render(body).text + text(written))
    assert prompt.index('tool="patch" index="1"<|sep|>ok') < prompt.index("New Tools Available")
    assert Judge(again).accepts(turn(call("now")))


def test_a_custom_tool_of_chat():
    declared = {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}
    body = chat_body(
        messages=ASKED,
        tools=[{"type": "custom", "custom": declared}],
        tool_choice={"type": "custom", "custom": {"name": "patch"}},
    )
    flat = {"input": "Go.", "tools": CODEX[:1], "tool_choice": {"type": "custom", "name": "patch"}}
    assert outcome(body) == outcome(flat)
    assert "[a-z]+" in render(body).text
    written = text(turn(CODEX_CALLS[0]))
    reply = ChatCompletionMessage.model_validate(client_message(body, parse(written, body).message))
    assert reply.tool_calls[0].custom.input == "abc"
    assert written in render(body | {"messages": [*ASKED, reply]}).text


def test_an_anthropic_reply_goes_back_and_comes_in_again():
    body = anthropic_body(messages=ASKED, tools=CLAUDE)
    written = text(turn(call("find", ARGUMENTS[0]), response="Wait."))
    envelope = {
        "id": "m",
        "type": "message",
        "model": "k3",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    reply = Message.model_validate(envelope | client_message(body, parse(written, body).message))
    assert reply.content[2].input == ARGUMENTS[0]
    again = body | {"messages": [*ASKED, {"role": "assistant", "content": reply.content}]}
    assert render(again).text.startswith(render(body).text + written)


def test_tools_that_a_server_runs_are_left_out_and_listed():
    searching = {"type": "web_search_20250305", "name": "web_search"}
    for body in (
        responses_body(input="Go.", tools=[*FLAT, {"type": "web_search"}]),
        anthropic_body(messages=ASKED, tools=[searching, *CLAUDE]),
        chat_body(messages=ASKED, tools=TOOLS, web_search_options={}),
    ):
        assert outcome(body) == outcome(chat(tools=TOOLS))
        (note,) = compile_request(body).relaxations
        assert "web_search" in note.reason and note.effect == "blocks_valid"


def test_kimis_builtin_function_takes_any_arguments():
    builtin = {"type": "builtin_function", "function": {"name": "$web_search"}}
    body = chat_body(messages=ASKED, tools=[builtin])
    assert '{"function":{"name":"$web_search"},"type":"builtin_function"}' in render(body).text
    written = turn(call("$web_search", {"search_result": {"id": 1}}))
    assert Judge(body).accepts(written) and not validate(text(written), body)


def test_tool_references_and_changes():
    reference = {"type": "tool_reference", "tool_name": "now"}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CLAUDE[1]}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "find"}}
    messages = [
        *ASKED,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": [reference]}],
        },
        {"role": "system", "content": [added, removed]},
    ]
    body = anthropic_body(messages=messages, tools=CLAUDE[:1])
    assert "<|sep|>now<|close|>" in render(body).text and "New Tools" in render(body).text
    assert Judge(body).accepts(turn(call("now")))
    assert not Judge(body).accepts(turn(call("find", {"query": "x"})))


def said(role, *blocks):
    return {"system": "S", "messages": [{"role": role, "content": list(blocks)}, *ASKED]}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"input": "Go.", "previous_response_id": "r"}, "previous_response_id"),
        ({"input": "Go.", "prompt": {"id": "p"}}, "prompt"),
        ({"input": [{"id": "m"}]}, "input[0]"),
        ({"input": [{"type": "web_search_call", "id": "w"}]}, "input[0]"),
        (
            {"input": [{"type": "reasoning", "encrypted_content": "x"}]},
            "input[0].encrypted_content",
        ),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0]"),
        ({"input": "Go.", "system": "S"}, "system"),
        (said("user", {"type": "document"}), "messages[0].content[0]"),
        (said("assistant", {"type": "redacted_thinking"}), "messages[0].content[0]"),
        (
            chat(messages=[{"role": "user", "content": [{"type": "input_audio"}]}]),
            "messages[0].content[0]",
        ),
        (chat(messages=[{"role": "assistant", "audio": {"id": "a"}}]), "messages[0].audio"),
        (chat(instructions="Be brief."), "instructions"),
        (chat(documents=[{"text": "x"}]), "documents"),
        (chat(add_generation_prompt=False), "add_generation_prompt"),
        (chat(chat_template_kwargs={"tool_choice": "none"}), "chat_template_kwargs.tool_choice"),
    ],
)
def test_what_no_prompt_can_hold_stops_only_the_renderer(body, field):
    with pytest.raises(RequestError) as refusal:
        render(body)
    assert refusal.value.field == field
    assert not validate(text(turn(response="Hi")), body)
    assert compile_request(body).emit("ebnf") == compile_request({}).emit("ebnf")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"tools": CODEX, "tool_choice": {"type": "web_search"}}, "tool_choice"),
        (
            {
                "tools": FLAT,
                "tool_choice": {
                    "type": "allowed_tools",
                    "mode": "auto",
                    "tools": [{"type": "function", "name": "x"}],
                },
            },
            "tool_choice.tools[0].name",
        ),
        ({"tools": [{"type": "fucntion", "name": "f"}]}, "tools[0].type"),
        (
            {"tools": [{"type": "custom", "name": "f", "format": {"type": "grammar"}}]},
            "tools[0].format.syntax",
        ),
        ({"tools": [*CODEX, {"type": "custom", "name": "files__find"}]}, "tools[4].name"),
        ({"tools": FLAT, "functions": [{"name": "f"}]}, "functions"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": {"enum": []}}}},
            "text.format.schema",
        ),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort"),
        ({"thinking": {"budget_tokens": "many"}}, "thinking.budget_tokens"),
        ({"structured_outputs": {"regex": "a"}}, "structured_outputs"),
        ({"input": [{"type": "function_call", "call_id": "c"}]}, "input[0].name"),
        ({"input": [{"role": "robot", "content": "x"}]}, "input[0].role"),
    ],
)
def test_refusals_name_the_field_as_the_client_wrote_it(fields, field):
    with pytest.raises(RequestError) as refusal:
        compile_request({"input": "Go."} | fields)
    assert refusal.value.field == field


@pytest.mark.parametrize("arguments", [{"api": "gemini"}, {"format": "k3"}])
def test_a_wrong_argument_is_the_callers_fault(arguments):
    with pytest.raises(SetupError, match=next(iter(arguments))):
        read_request({}, **arguments)
