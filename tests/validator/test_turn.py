import pytest

from tests.turns import (
    INTEGER,
    TOOLS,
    answer_format,
    call,
    chat,
    members,
    raw_argument,
    text,
    tool,
    turn,
)
from xtml_grammar import RequestError, load_format, validate

REQUEST = chat(tools=TOOLS)
FOUND = call("find", {"query": "cats"})
ANSWER = {"response_format": answer_format(members(["n"], n=INTEGER))}


@pytest.mark.parametrize(
    ("fields", "output", "expected"),
    [
        ({"tool_choice": "required"}, turn(), ("call_required", None, None)),
        ({"tool_choice": "none"}, turn(FOUND), ("call_forbidden", "find", None)),
        (
            {"tool_choice": {"type": "function", "function": {"name": "now"}}},
            turn(FOUND),
            ("wrong_tool", "find", None),
        ),
        ({"parallel_tool_calls": False}, turn(FOUND, call("now")), ("too_many_calls", "now", None)),
        ({}, turn(call("drop")), ("undeclared_tool", "drop", None)),
        ({}, turn(call("find")), ("missing_required", "find", "/query")),
        ({}, turn(call("find", {"query": "", "a/b": 1})), ("undeclared_key", "find", "/a~1b")),
        (
            {},
            turn(call("find", {"query": "", "globs": ["", 1]})),
            ("schema_violation", "find", "/globs/1"),
        ),
        (
            {},
            turn(call("now", raw_argument("a", "array", "{}"))),
            ("wrong_type_attribute", "now", "/a"),
        ),
        (
            {},
            turn(call("now", raw_argument("a", "object", '{"k":1,"k":2}'))),
            ("repeated_key", "now", "/a"),
        ),
        ({}, turn(call("now", index="x")), ("bad_attributes", "now", None)),
        (ANSWER, turn(response="```json"), ("invalid_json", None, None)),
        (ANSWER, turn(FOUND, response="On it."), ("invalid_json", None, None)),
        (ANSWER, turn(response='{"n": "1"}'), ("schema_violation", None, "/n")),
        (
            {"response_format": {"type": "json_object"}},
            turn(response="[]"),
            ("schema_violation", None, ""),
        ),
    ],
)
def test_problems_have_a_code_a_tool_and_a_pointer(fields, output, expected):
    (problem,) = validate(text(output), REQUEST | fields)
    assert (problem.code, problem.tool, problem.pointer) == expected
    assert problem.expected and 0 <= problem.position <= len(text(output))


def test_the_excerpt_points_at_the_value():
    output = text(turn(call("find", {"query": "名\x1b", "limit": 51})))
    (problem,) = validate(output, REQUEST)
    line, caret = problem.excerpt(output).split("\n")
    assert line[caret.index("^") :].startswith("51") and problem.expected == "maximum 50"


def test_validation_follows_the_specification_and_strict():
    assert validate(text(turn(call("now", {"undeclared": 1}))), REQUEST) == []
    loose = chat(tools=[tool("f", members(["a"]), strict=False)])
    assert validate(text(turn(call("f"))), loose, strict=False) == []
    assert len(validate(text(turn(call("f"))), loose)) == 1
    assert len(validate(text(turn(call("f"))), loose, strict=True)) == 1


def test_an_openai_response_is_checked_too():
    def response(arguments):
        made = {"id": "c", "type": "function", "function": {"name": "find", "arguments": arguments}}
        return {"choices": [{"message": {"content": None, "tool_calls": [made]}}]}

    codes = [[p.code for p in validate(response(a), REQUEST)] for a in ('{"query": ""}', "{}", "{")]
    assert codes == [[], ["missing_required"], ["invalid_json"]]


def test_nothing_remote_is_fetched():
    request = chat(tools=[tool("f", members(a={"$ref": "http://127.0.0.1:9/a.json"}))])
    with pytest.raises(RequestError, match="never fetched"):
        validate(text(turn(call("f"))), request)


def reply(*choices):
    def choice(arguments, finish_reason):
        made = {"id": "c", "type": "function", "function": {"name": "find", "arguments": arguments}}
        message = {"content": "Hi", "tool_calls": [made] if arguments else None}
        return {"message": message, "finish_reason": finish_reason}

    return {"choices": [choice(*one) for one in choices]}


def test_every_choice_is_checked_with_its_finish_reason():
    good = '{"query": ""}'
    output = reply((good, "tool_calls"), ("{}", "tool_calls"), (None, "tool_calls"), (good, "stop"))
    assert [(p.choice, p.code) for p in validate(output, REQUEST)] == [
        (1, "missing_required"),
        (2, "wrong_finish_reason"),
        (3, "wrong_finish_reason"),
    ]


def test_allowed_tools():
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "now"}}]}
    request = REQUEST | {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
    assert validate(text(turn(call("now"))), request) == []
    assert [p.code for p in validate(text(turn(FOUND)), request)] == ["wrong_tool"]


@pytest.mark.parametrize(
    ("syntax", "definition", "expected"),
    [
        ("regex", "[0-9]+", []),
        ("regex", "[a-z]+", ["schema_violation"]),
        ("lark", 'start: "1" start | "2"', []),
        ("lark", 'start: "2" start | "1"', ["schema_violation"]),
        ("regex", r"(1)\1", ["unchecked"]),
    ],
)
def test_a_custom_tools_format(syntax, definition, expected):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    request = {"input": "Go.", "tools": [{"type": "custom", "name": "f", "format": format}]}
    item = {"type": "custom_tool_call", "call_id": "c", "name": "f", "input": "12"}
    for output in (text(turn(call("f", {"input": "12"}))), {"output": [item]}):
        assert [problem.code for problem in validate(output, request)] == expected
        assert validate(output, request, strict=False) == []


@pytest.mark.parametrize(
    ("old", "new", "good", "bad"),
    [
        ("response tools?", "response tools", turn(FOUND), turn(response="Hi")),
        ("call+", "call", turn(FOUND), turn(FOUND, FOUND)),
        (
            "reasoning_content: TEXT?",
            'reasoning_content: "low" | "high"',
            turn(FOUND, think="low"),
            turn(FOUND),
        ),
    ],
)
def test_an_edited_definition_is_followed(old, new, good, bad, tmp_path):
    (path := tmp_path / "own.lark").write_text(load_format().source.replace(old, new))
    assert validate(text(bad), REQUEST) == []
    assert validate(text(good), REQUEST, format=load_format(path)) == []
    assert len(validate(text(bad), REQUEST, format=load_format(path))) == 1
