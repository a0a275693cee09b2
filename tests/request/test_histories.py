"""The histories that agents, routers and proxies really send."""

import copy
import itertools
import re

import pytest

from tests.data import needs, public
from tests.engines import Judge
from tests.renderer.conversations import REASONINGS, SEALED_REASONINGS, calling, result
from tests.request.test_apis import CODEX, in_anthropic, in_chat, in_responses
from tests.turns import END, STRING, TOOLS, answer_format, call, end, members, text, tool, turn
from xtml_grammar import (
    RequestError,
    Tokenizer,
    client_message,
    compile_request,
    parse,
    parse_transcript,
    read_request,
    render,
    validate,
)

USER = {"role": "user", "content": "Go."}
SAID = {"role": "assistant", "content": "Wait."}


def names(request):
    return "".join(re.findall(r'role="tool" tool="(\w+)"', render(request).text))


def history(api, steps):
    """`f` calls the tool f, `F` is its result, `.` an answer and `?` a user's message."""
    messages = [USER]
    for step in steps:
        name = step.lower()
        if step in ".?":
            messages.append(SAID if step == "." else USER)
        elif api == "chat":
            messages.append(calling((name, {}), ids=[name]) if step == name else result(name, "ok"))
        elif api == "responses":
            made = {"type": "function_call", "name": name, "arguments": "{}"}
            given = {"type": "function_call_output", "output": "ok"}
            messages.append((made if step == name else given) | {"call_id": name})
        else:
            made = {"type": "tool_use", "id": name, "name": name, "input": {}}
            given = {"type": "tool_result", "tool_use_id": name}
            role, block = ("assistant", made) if step == name else ("user", given)
            messages.append({"role": role, "content": [block]})
    return read_request({"input" if api == "responses" else "messages": messages}, api=api)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("steps", ["fgFG", "fgF", "f.F", "f..gFG", "fgG.F", "fg?FG", "fF?gh.GH"])
def test_each_result_has_the_name_of_its_own_call(api, steps):
    assert names(history(api, steps)) == "".join(filter(str.isupper, steps)).lower()


def test_an_id_names_its_latest_call_since_a_user_spoke():
    first, second = calling(("f", {}), ids=["c"]), calling(("g", {}), ids=["c"])
    assert names({"messages": [first, result("c", ""), second, SAID, result("c", "")]}) == "fg"
    with pytest.raises(RequestError, match="matches no call"):
        render({"messages": [first, USER, SAID, result("c", "")]})


@pytest.mark.parametrize("fields", REASONINGS)
def test_reasoning_in_the_fields_of_routers(fields):
    plain = SAID | {"reasoning_content": "Hm, so."}
    assert render({"messages": [SAID | fields]}).text == render({"messages": [plain]}).text
    assert parse(SAID | fields).message == plain


@pytest.mark.parametrize("fields", SEALED_REASONINGS)
def test_reasoning_that_is_only_encrypted_stops_the_renderer(fields):
    with pytest.raises(RequestError, match="encrypted") as refusal:
        render({"messages": [USER, SAID | fields]})
    assert refusal.value.field == f"messages[1].{next(iter(fields))}"
    assert validate(SAID | fields, {"messages": [USER, SAID | fields]}) == []


def test_hidden_reasoning_travels_in_its_signature():
    thinking = {"type": "adaptive", "display": "omitted"}
    body = {"system": "S", "messages": [USER], "thinking": thinking}
    written = text(turn(think="Sécret", response="Hi"))
    reply = client_message(body, parse(written, body).message)
    assert reply["content"][0]["thinking"] == ""
    assert written in render(body | {"messages": [USER, reply, USER]}).text
    reply["content"][0]["signature"] = "EqQBCkYI"
    with pytest.raises(RequestError, match=r"messages\[1\].content\[0\].signature"):
        render(body | {"messages": [USER, reply, USER]})


def continued(**fields):
    begun = {"role": "assistant", "content": "incomplete", "partial": True}
    return {"messages": [{"role": "user", "content": "hello"}, begun | fields]}


@needs("tokenizer")
def test_a_continued_answer_has_moonshots_count_of_tokens():
    tokenizer = Tokenizer.from_pretrained(public("tokenizer"))
    reasonings = [{}, {"reasoning_content": ""}, {"reasoning_content": "reasoning"}]
    counts = [len(render(continued(**fields)).token_ids(tokenizer)) for fields in reasonings]
    assert counts == [91, 91, 99]


def test_a_continued_answer_without_reasoning_has_no_think_channel(tokenizer):
    prompt, opened = render(continued()), "<|open|>response<|sep|>incomplete"
    assert prompt.text.endswith(f'role="assistant"<|sep|>{opened}')
    row = render(continued(), generation_prefix=False).training_row(tokenizer)
    assert tokenizer.decode(itertools.compress(*row.values())) == opened
    rest = [".", *end("response"), *end("message"), END]
    assert Judge(continued()).accepts(rest) and validate(text(rest), continued()) == []
    assert parse_transcript(prompt.text + text(rest)).problems == []


def test_a_message_from_another_agent_is_a_users():
    content = [{"type": "input_text", "text": "Go."}]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}
    assert render({"input": [item]}).text == render({"input": "Go."}).text
    content.append({"type": "encrypted_content", "encrypted_content": "x"})
    with pytest.raises(RequestError, match=r"input\[0\].content\[1\]"):
        render({"input": [item]})


@pytest.mark.parametrize("tools", [[], [tool("f", members(a=STRING))], [tool("f", members())]])
def test_a_dumped_message_does_not_cost_a_live_call_its_null(tools):
    past = [calling(("f", {"a": None})), result("c0", "ok")]
    dumped = {"messages": [USER | {"tool_calls": None, "tool_call_id": None}, *past]}
    assert (
        render(dumped | {"tools": tools}).text
        == render({"messages": [USER, *past], "tools": tools}).text
    )
    assert 'key="a"' not in render(read_request(dumped, padded=True)).text


def test_a_sample_is_padded_if_it_has_a_null_that_its_tool_does_not_declare():
    def sample(arguments):
        messages = [USER | {"tool_calls": None}, calling(("f", arguments))]
        body = {"messages": messages, "tools": [tool("f", members(a=STRING))]}
        return render(body, generation_prefix=False).text

    assert sample({"a": "x", "other": None}) == sample({"a": "x"})
    assert 'key="a" type="null"' in sample({"a": None})


ORPHAN = {"type": "tool_result", "tool_use_id": "c"}
UNWRITABLE = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": {1}}}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (
            {"system": "S", "messages": [{"role": "user", "content": [ORPHAN]}]},
            "messages[0].content[0].tool_use_id",
        ),
        (
            {
                "instructions": "S",
                "input": [USER, {"type": "function_call_output", "call_id": "c"}],
            },
            "input[1].call_id",
        ),
        ({"system": "S", "messages": [USER, result("c", "x")]}, "messages[1].tool_call_id"),
        ({"instructions": "S", "input": [USER, SAID | {"weight": 2}]}, "input[1].weight"),
        ({"system": "S", "messages": [SAID | {"weight": 2}, USER]}, "messages[0].weight"),
        ({"system": "S", "messages": [SAID | {"content": [UNWRITABLE]}]}, "messages[0]"),
        ({"system": "S", "messages": [USER | {"partial": True}]}, "messages[0].partial"),
    ],
)
def test_an_error_names_a_place_in_the_clients_own_body(body, field):
    with pytest.raises(RequestError) as refusal:
        render(body)
    assert refusal.value.field == field


def nested(depth=990):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def with_each_value_replaced(value, replacement):
    yield replacement
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for changed in with_each_value_replaced(value[key], replacement):
                whole = copy.copy(value)
                whole[key] = changed
                yield whole


def refusals(uses, values):
    """How many uses end in a RequestError. Any other error fails the test."""
    count = 0
    for value in values:
        for use in uses:
            try:
                use(value)
            except RequestError:
                count += 1
    return count


@pytest.mark.parametrize("build", [in_chat, in_responses, in_anthropic])
def test_deep_nesting_anywhere_is_never_a_recursion_error(build):
    body = build() | {"thinking": {"type": "enabled"}, "response_format": answer_format({})}
    reply = client_message(body, parse(text(turn(call("find", {"query": "x"}))), body).message)
    assert refusals([render, compile_request], with_each_value_replaced(body, nested())) > 100
    changed = list(with_each_value_replaced(reply, nested()))[1:]
    assert refusals([lambda output: validate(output, body)], changed) > 3


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [calling(("f", {"a": nested()}))]},
        {"tools": [tool("f", {"enum": nested()})]},
        {"input": "Go.", "tools": [*CODEX, {"name": "f", "description": nested()}]},
        {"response_format": answer_format({"const": nested()})},
        {"messages": [USER | {"content": nested()}]},
    ],
)
def test_no_python_writes_a_prompt_that_is_nested_too_deeply(body):
    with pytest.raises(RequestError):
        render(body)


def test_nesting_is_counted_outside_strings():
    arguments = {"a": [nested(398), ['\\"' + "[" * 999]]}
    assert "[[[[" in render({"messages": [calling(("f", arguments))], "tools": TOOLS}).text
    deep = '{"a": ' + "[" * 401 + "]" * 401 + "}"
    assert f'json type="object"<|sep|>{deep}' in render({"messages": [calling(("f", deep))]}).text
