"""Requests as data sets and logs store them, and things that are no request."""

import json

import datasets
import msgspec
import pyarrow
import pytest

from tests.request.clients import outcome
from tests.turns import INTEGER, STRING, TOOLS, answer_format, call, chat, members, text, tool, turn
from xtml_grammar import RequestError, jsontext, render, validate
from xtml_grammar.request import read_request

NULLABLE = {"anyOf": [STRING, {"type": "null"}], "default": None}
PLACE = members(["city"], city=STRING | {"description": "Where."}, note=NULLABLE)
SEARCH = members(
    ["query"],
    query=STRING,
    city=STRING | {"default": "Oslo"},
    note=STRING | {"const": "x"},
    default=members(["n"], n=INTEGER),
)


def row(name, schema, arguments, **fields):
    asked = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
    ]
    return {"messages": messages, "tools": [tool(name, schema)], **fields}


ROWS = [
    row("place", PLACE, {"city": "Oslo", "note": None}, response_format=answer_format(PLACE)),
    row(
        "search", SEARCH, {"default": {"n": 1}, "query": "x"}, response_format=answer_format(SEARCH)
    ),
    row(
        "count", members(default=members(m=INTEGER)), {"default": {"m": 2}}, reasoning_effort="low"
    ),
]
ROWS[2]["tools"].append({"type": "function", "function": {"name": "now", "strict": False}})


def through_parquet(rows, folder):
    table = pyarrow.Table.from_struct_array(pyarrow.array(rows))
    datasets.Dataset(table).to_parquet(folder / "rows.parquet")
    return list(datasets.Dataset.from_parquet(str(folder / "rows.parquet"), cache_dir=str(folder)))


def through_pandas(rows, _):
    return pyarrow.Table.from_struct_array(pyarrow.array(rows)).to_pandas().to_dict("records")


@pytest.mark.parametrize("store", [through_parquet, through_pandas])
def test_the_nulls_of_arrow_change_no_prompt_and_declare_nothing(store, tmp_path):
    stored = store(ROWS, tmp_path)
    assert stored[0]["tools"][0]["function"]["parameters"]["properties"]["query"] is None
    for original, padded in zip(ROWS, stored, strict=True):
        assert render(padded).text == render(original).text
    undeclared = text(turn(call("place", {"city": "Oslo", "query": "x"})))
    assert validate(undeclared, stored[0], undeclared_keys="forbid")
    assert not validate(text(turn(call("place", {"city": "Oslo", "note": "y"}))), stored[0])


def test_an_anthropic_conversation_through_arrow(tmp_path):
    def claude_row(name, schema, arguments):
        use = {"type": "tool_use", "id": "c", "name": name, "input": arguments}
        contents = [
            {"type": "text", "text": "Go."},
            use,
            {"type": "tool_result", "tool_use_id": "c"},
        ]
        roles = ("user", "assistant", "user")
        messages = [{"role": r, "content": [c]} for r, c in zip(roles, contents, strict=True)]
        return {"messages": messages, "tools": [{"name": name, "input_schema": schema}]}

    rows = [
        claude_row("place", PLACE, {"city": "Oslo", "note": None}),
        claude_row("search", SEARCH, {"query": "x"}),
    ]
    for original, padded in zip(rows, through_parquet(rows, tmp_path), strict=True):
        assert render(padded).text == render(original).text


def test_nulls_that_an_author_wrote_stay():
    schema = members(
        a=STRING | {"default": None}, b={"const": None}, c={"enum": [None, {"d": None}]}
    )
    for declared in (tool("f", schema), tool("f", schema, description=None)):
        assert json.loads(read_request([declared]).tools["f"].parameters) == schema
        assert "description" not in render([declared]).text
    assert 'key="x" type="null"' in render(row("f", schema, {"x": None})).text


@pytest.mark.parametrize(
    "store", [json.dumps, lambda value: msgspec.Raw(json.dumps(value, indent=1))]
)
def test_tools_and_messages_as_json_text(store):
    original = ROWS[0]
    assert outcome({name: store(value) for name, value in original.items()}) == outcome(original)


def test_single_tools_and_schemas_as_json_text():
    function = TOOLS[0]["function"]
    tools = [tool("find", json.dumps(function["parameters"])), json.dumps(TOOLS[1])]
    assert outcome(chat(tools=tools)) == outcome(chat(tools=TOOLS))
    assert outcome(chat(tools="")) == outcome(chat(tools=float("nan"))) == outcome(chat())


def test_half_an_emoji_and_nan_spoil_nothing():
    def body(mark):
        return chat(tools=[tool("f", PLACE, description=f"😀 {mark}")], score=float("nan"))

    broken, expected = body("\ud83d"), outcome(body("\ufffd"))
    assert outcome(broken) == expected
    assert outcome(jsontext.read_line(json.dumps(broken).encode())) == expected
    assert outcome(broken | {"tools": json.dumps(broken["tools"])}) == expected


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        (TOOLS[0], "single tool"),
        ({"name": "f", "inputSchema": PLACE}, "single tool"),
        ({"name": "f", "description": "x"}, "single tool"),
        ({"type": "namespace", "name": "n", "tools": TOOLS}, "single tool"),
        (len, "single tool"),
        (PLACE, "JSON Schema"),
        (STRING, "JSON Schema"),
        (answer_format(PLACE), "response format"),
        ({"request": chat(), "output": "x"}, "log record"),
        ({"custom_id": "1", "body": chat()}, "log record"),
        ({"model": "k3", "choices": []}, "reply"),
        ({"object": "response", "output": [], "tools": TOOLS}, "reply"),
        ({"role": "user", "content": "x"}, "single message"),
        (chat()["messages"], "list of messages"),
        ([chat()], "list of requests"),
        ({"mesages": chat()["messages"], "tools": TOOLS}, "`messages` misspelt"),
        ({"model": "k3", "history": chat()["messages"]}, "'history'"),
        (chat(tool=TOOLS), "`tools` misspelt"),
        (chat(tools=TOOLS, toolChoice="none"), "`tool_choice` misspelt"),
        ({"contents": [], "tools": TOOLS}, "Gemini"),
        ({"jsonrpc": "2.0", "id": 1, "error": {}}, "JSON-RPC"),
        ({"text": "Once upon a time"}, "no `messages`"),
        ("request.json", "json module"),
        (None, "must be an object"),
        (chat(tools=TOOLS[0]), "tools: must be a list"),
        (chat(tools=[1]), r"tools\[0\]: must be a tool"),
        (chat(tools="[{"), "not JSON"),
        ({"messages": ["Go."]}, r"messages\[0\]: must be an object"),
    ],
)
def test_what_is_no_request_says_what_it_looks_like(thing, words):
    with pytest.raises(RequestError, match=words):
        read_request(thing)


@pytest.mark.parametrize(
    "body",
    [{}, [], {"messages": []}, {"tools": None}, {"model": "k3", "top_k": 5}, {"temperature": 0}],
)
def test_empty_requests(body):
    assert outcome(body) == outcome({"messages": []})


def test_fields_that_change_nothing_pass():
    extras = {
        "top_k": 5,
        "id": 7,
        "tool": "find",
        "text": "x",
        "reasoning": "y",
        "output": "z",
        1: 2,
    }
    assert outcome(chat(tools=TOOLS) | extras) == outcome(chat(tools=TOOLS))
