import json
import pickle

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
from xtml_grammar import BatchValidator, RequestError, validate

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


def test_the_batch_function_pickles():
    lines = [
        json.dumps({"request": REQUEST, "output": text(o)})
        for o in (turn(FOUND), turn(call("find")))
    ]
    result = pickle.loads(pickle.dumps(BatchValidator()))({"text": [*lines, "", "{"]})
    assert result["status"] == ["valid", "invalid", "blank", "unusable"]
    assert result["codes"] == ["", "missing_required", "", ""]
