import json
import random

import anthropic.types
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.turns import (
    CLOSE,
    END,
    OPEN,
    SEP,
    STRING,
    TOOLS,
    answer_request,
    call,
    chat,
    element,
    end,
    members,
    start,
    text,
    turn,
)
from xtml_grammar import RequestError, StreamParser, parse, validate
from xtml_grammar.parser import parse_choices
from xtml_grammar.request import client_message

REQUEST = chat(tools=TOOLS)
CATS = ("find", {"query": "cats"})
BLOCK = text(element("tools", *call(*CATS)))
SEAM = text([*end("think"), *start("response")])
ENDING = text([*end("response"), *end("message")])
ARGUMENTS = '{"query": "cats"}'


def function(arguments=ARGUMENTS):
    return {"id": "c1", "type": "function", "function": {"name": "find", "arguments": arguments}}


def choice(finish_reason="stop", **message):
    return {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}


def completion(*choices):
    head = {"id": "x", "created": 0, "model": "m", "object": "chat.completion"}
    return head | {"choices": list(choices)}


def response(*items, status="completed"):
    head = {"id": "x", "created_at": 0, "model": "m", "object": "response", "status": status}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | {"output": list(items)}


def anthropic_message(*blocks, stop_reason):
    head = {"id": "x", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return head | {"content": list(blocks), "stop_reason": stop_reason, "usage": usage}


def result(parsed):
    calls = [(made.name, json.loads(made.arguments)) for made in parsed.calls]
    codes = " ".join(problem.code for problem in parsed.problems)
    return parsed.message["reasoning_content"], parsed.message["content"], calls, codes


CALL_ITEM = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": ARGUMENTS}
ITEMS = [
    {
        "type": "reasoning",
        "id": "r",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm."}],
    },
    {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": "Hi", "annotations": []}],
    },
    CALL_ITEM,
]
BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": ""},
    {"type": "text", "text": "Hi"},
    {"type": "tool_use", "id": "c1", "name": "find", "input": {"query": "cats"}},
]
CHOICE = choice("tool_calls", reasoning_content="Hm.", content="Hi", tool_calls=[function()])


@pytest.mark.parametrize(
    ("reply", "sdk_class", "part"),
    [
        (completion(CHOICE), ChatCompletion, "choices"),
        (response(*ITEMS), Response, "output"),
        (anthropic_message(*BLOCKS, stop_reason="tool_use"), anthropic.types.Message, "content"),
    ],
)
def test_each_apis_reply_gives_the_same_turn(reply, sdk_class, part):
    typed = sdk_class.model_validate(reply)
    for output in (reply, typed, reply[part], getattr(typed, part)):
        parsed = parse(output, REQUEST)
        assert result(parsed) == ("Hm.", "Hi", [CATS], "")
        assert (parsed.message["tool_calls"], parsed.finish_reason) == ([function()], "tool_calls")
        assert validate(output, REQUEST) == []


@pytest.mark.parametrize(
    "reply",
    [
        choice("length", tool_calls=[function("")]),
        choice("length", tool_calls=[function('{"query": "ca')]),
        choice("length", tool_calls=[{"id": "c", "custom": {"name": "find", "input": "ca"}}]),
        response(CALL_ITEM | {"status": "incomplete"}, status="incomplete"),
        anthropic_message(*BLOCKS, stop_reason="max_tokens"),
    ],
)
def test_a_call_that_was_cut_is_left_out(reply):
    parsed = parse(reply, REQUEST)
    assert (parsed.calls, parsed.finish_reason) == ([], "length")
    assert [attempt.is_broken for attempt in parsed.attempts] == [True]
    assert parsed.problems[-1].code == "truncated"


def test_a_call_without_a_name_is_the_models_fault():
    nameless = {"id": "c0", "type": "function", "function": {"name": "", "arguments": "{}"}}
    parsed = parse(choice("tool_calls", tool_calls=[nameless, function()]), REQUEST)
    assert result(parsed) == ("", "", [CATS], "malformed_call")


def test_every_choice_is_read_and_its_finish_reason_checked():
    reply = completion(
        CHOICE, choice("stop", tool_calls=[function()]), choice("tool_calls", content="Hi")
    )
    codes = [result(parsed)[3] for parsed in parse_choices(reply, REQUEST)]
    assert codes == ["", "wrong_finish_reason", "wrong_finish_reason"]
    named = REQUEST | {"tool_choice": {"type": "function", "function": {"name": "find"}}}
    assert parse(reply["choices"][1], named).problems == []
    ended = anthropic_message(*BLOCKS, stop_reason="end_turn")
    assert result(parse(ended, REQUEST))[3] == "wrong_finish_reason"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"choices": []}, "must hold a choice"),
        ({"choices": [{"delta": {"content": "a"}}]}, "chunk of a stream"),
        ({"error": {"message": "overloaded"}}, "overloaded"),
        ({"role": "user", "content": "Go."}, "has the role 'user'"),
        ({"answer": 1}, "must be a reply"),
    ],
)
def test_what_is_no_reply_is_named(reply, words):
    with pytest.raises(RequestError, match=words):
        parse(reply, REQUEST)


def test_the_first_of_a_repeated_key_counts_in_a_reply():
    parsed = parse(choice("tool_calls", tool_calls=[function('{"query": "cats", "query": 1}')]))
    assert (parsed.calls[0].arguments, result(parsed)[3]) == (ARGUMENTS, "repeated_key")
    parsed = parse(choice(content='{"a": 1, "a": 2}'), answer_request({}))
    assert result(parsed) == ("", '{"a": 1}', [], "repeated_key")


@pytest.mark.parametrize(
    "content",
    [
        f"A call looks like this:\n```\n{BLOCK}\n```\nAnd so on.",
        f"Like this:\n```xml\n{BLOCK}\n```",
        f"Like this: ```{BLOCK}```",
        f"~~~\n{BLOCK}\n~~~",
        f"````\n```\n{BLOCK}",
        f"```\nuse ``` here\n{BLOCK}",
        f"Like this:\r\n```\r\n{BLOCK}",
        f"Like this:\n\n    {BLOCK}",
        f"> You wrote: {BLOCK}",
        f"Write `{BLOCK}`",
        f"The marker `{OPEN}` opens, and ``{CLOSE}think{SEP}`` closes.",
    ],
)
def test_quoted_markup_is_text(content):
    assert result(parse(choice(content=content), REQUEST)) == ("", content, [], "")
    assert result(parse(choice(reasoning=content), REQUEST)) == (content, "", [], "")


@pytest.mark.parametrize(
    "content",
    [
        f"It is {BLOCK} and no more.",
        f'It is "{BLOCK}"',
        f"Hi{BLOCK}{text(end('message'))} Bye.",
        f"Hi{BLOCK[:130]}",
        f"Hi{BLOCK}{CLOSE}message comes last.",
        f"Use {OPEN} to start, and {SEP} to end.",
        f"The stop token is {END}",
        f"After {CLOSE}think{SEP} comes the answer.",
        'Hitoolscall tool="find" index="1"argument key="query" type="string"catsargumentcall',
    ],
)
def test_markup_that_is_no_final_block_is_reported_and_kept(content):
    reasoning, kept, calls, codes = result(parse(choice(content=content), REQUEST))
    assert (reasoning, kept, calls, codes.split()[0]) == ("", content, [], "leaked_markup")


CODE = {"query": "```\na `b\n> c"}
FUSED = BLOCK.replace(f"tools{SEP}{OPEN}call", "toolscall")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("", f"Done.{CLOSE}think\n"), ("", "Done.", [])),
        (("", f"Done.{ENDING}{END}"), ("", "Done.", [])),
        (("", f"{SEAM}Done."), ("", "Done.", [])),
        (("", f"Hm.{SEAM}Done."), ("Hm.", "Done.", [])),
        (("", f"Hm.{text(end('think'))}Done."), ("Hm.", "Done.", [])),
        (("Hm.", f"Say {CLOSE}think{SEP} now."), ("Hm.", f"Say {CLOSE}think{SEP} now.", [])),
        (("", f"Hi{FUSED}"), ("", "Hi", [CATS])),
        (("", f"Hi{CLOSE}response{FUSED.removeprefix(OPEN)}"), ("", "Hi", [CATS])),
        (("", f"Hi{text(call(*CATS))}\n"), ("", "Hi", [CATS])),
        (
            ("", f"It's a ` sign.\n\n{text(call('find', CODE))}"),
            ("", "It's a ` sign.\n\n", [("find", CODE)]),
        ),
        (("", f"```\n{BLOCK}\n```{BLOCK}"), ("", f"```\n{BLOCK}\n```", [CATS])),
        (("", f"Not {BLOCK} but: {BLOCK}"), ("", f"Not {BLOCK} but: ", [CATS])),
        ((f"Hm.{SEAM}Done.{ENDING}", ""), ("Hm.", "Done.", [])),
        ((f"Hm.{text(start('response'))}Done.", None), ("Hm.", "Done.", [])),
        ((f"Done.{ENDING}", ""), ("", "Done.", [])),
        ((f"Hm.{BLOCK}", ""), ("Hm.", "", [CATS])),
        ((f"Maybe {BLOCK}", "No."), (f"Maybe {BLOCK}", "No.", [])),
        ((f"Hm.{SEAM}", "Done."), ("Hm.", "Done.", [])),
    ],
)
def test_leaks_are_recovered(given, expected):
    parsed = parse(choice(reasoning_content=given[0], content=given[1]), REQUEST)
    assert result(parsed) == (*expected, "leaked_markup")


def test_a_call_that_is_both_parsed_and_leaked_runs_once():
    parsed = parse(choice("tool_calls", content=BLOCK, tool_calls=[function()]), REQUEST)
    assert parsed.message["tool_calls"] == [function()]


def test_no_word_of_a_reply_is_lost():
    rng = random.Random(0)
    parts = [BLOCK, SEAM, ENDING, *call(*CATS), *start("tools"), END, "`", "```", "\n", " ", "> "]
    for _ in range(3000):
        chosen = rng.choices([*parts, *["WORD"] * 6], k=rng.randint(1, 12))
        field = rng.choice(["content", "reasoning_content"])
        parsed = parse(choice(**{field: "".join(chosen)}), REQUEST)
        assert json.dumps(parsed.message).count("WORD") == chosen.count("WORD"), chosen


def whole_and_streamed(output, request):
    stream = StreamParser(request)
    deltas = [delta for character in output for delta in stream.feed(character)] + stream.finish()
    return parse(output, request), deltas


def test_a_custom_call_goes_back_as_one_and_only_when_whole():
    request = chat(tools=[{"type": "custom", "custom": {"name": "patch"}}])
    output = text(turn(call("patch", {"input": 'a "b"\n'})))
    parsed, deltas = whole_and_streamed(output, request)
    (sent,) = [entry for delta in deltas for entry in delta.get("tool_calls", [])]
    for entry in (sent, *parsed.message["tool_calls"]):
        assert (entry["type"], entry["custom"]) == ("custom", {"name": "patch", "input": 'a "b"\n'})
    reply = completion(choice(parsed.finish_reason, **parsed.message))
    assert validate(ChatCompletion.model_validate(reply), request) == []
    _, deltas = whole_and_streamed(output[: output.index('"b"')], request)
    assert not any("tool_calls" in delta for delta in deltas)


def test_a_legacy_call_goes_back_as_function_call():
    request = chat(functions=[{"name": "find", "parameters": members(query=STRING)}])
    parsed, deltas = whole_and_streamed(text(turn(call(*CATS))), request)
    assert parsed.message["function_call"] == function()["function"]
    assert "tool_calls" not in parsed.message and parsed.finish_reason == "function_call"
    assert (
        "".join(d["function_call"]["arguments"] for d in deltas if "function_call" in d)
        == ARGUMENTS
    )
    assert validate(choice("function_call", **parsed.message), request) == []


def test_a_call_in_a_namespace_goes_back_with_it():
    member = {"type": "function", "name": "find", "parameters": members(query=STRING)}
    space = {"type": "namespace", "name": "web", "description": "", "tools": [member]}
    request = {"input": "Go.", "tools": [space]}
    parsed = parse(text(turn(call("web__find", CATS[1]))), request)
    reply = Response.model_validate(response(*client_message(request, parsed.message)["output"]))
    assert (reply.output[-1].namespace, reply.output[-1].name) == ("web", "find")
    assert validate(reply, request) == []


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (choice("tool_calls", tool_calls=[function(), function()]), "bad_call_id"),
        (choice("tool_calls", tool_calls=[function() | {"id": None}]), "bad_call_id"),
        (choice("tool_calls", tool_calls=[{"function": function()["function"]}]), "bad_call_id"),
        ({"role": "assistant", "tool_calls": [function() | {"id": ""}]}, "bad_call_id"),
        (response(CALL_ITEM, CALL_ITEM), "bad_call_id"),
        (response(CALL_ITEM | {"call_id": None}), "bad_call_id"),
        (anthropic_message(*BLOCKS, BLOCKS[2], stop_reason="tool_use"), "bad_call_id"),
        (choice("tool_calls", tool_calls=[function(CATS[1])]), "arguments_not_text"),
        (
            choice("function_call", function_call=function(CATS[1])["function"]),
            "arguments_not_text",
        ),
        (response(CALL_ITEM | {"arguments": CATS[1]}), "arguments_not_text"),
    ],
)
def test_a_call_that_a_client_could_not_use_is_reported_and_mended(reply, code):
    assert [problem.code for problem in validate(reply, REQUEST)] == [code]
    calls = parse(reply, REQUEST).message["tool_calls"]
    assert len({made["id"] for made in calls if made["id"]}) == len(calls)
    assert {made["function"]["arguments"] for made in calls} == {ARGUMENTS}


def test_a_message_as_transformers_writes_it_is_no_broken_reply():
    made = {"type": "function", "function": {"name": "find", "arguments": CATS[1]}}
    assert validate({"role": "assistant", "tool_calls": [made]}, REQUEST) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("", "\n<think>Hm.</think>Done."), ("Hm.", "Done.", "leaked_markup")),
        (("Hm.", "<think>Hm.</think>Done."), ("Hm.", "Done.", "leaked_markup")),
        (("", "<think>Hm."), ("Hm.", "", "leaked_markup")),
        (("", "Hm.</think>Done."), ("", "Hm.</think>Done.", "leaked_markup")),
        (("", "So <think>Hm.</think>"), ("", "So <think>Hm.</think>", "leaked_markup")),
        (("", "Write `<think>Hm.</think>`."), ("", "Write `<think>Hm.</think>`.", "")),
        (("", "A <think> tag opens it."), ("", "A <think> tag opens it.", "")),
    ],
)
def test_think_tags_in_the_content(given, expected):
    reasoning, content, _, codes = result(parse(choice(reasoning=given[0], content=given[1])))
    assert (reasoning, content, codes) == expected
