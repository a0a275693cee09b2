"""Under the same options, `validate` and a real engine's grammar give the same verdict."""

import pytest

from tests.engines import Judge
from tests.turns import (
    INTEGER,
    STRING,
    TOOLS,
    answer_request,
    call,
    chat,
    dump,
    ids,
    members,
    text,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import SetupError, validate

A, B = members(a=INTEGER), members(b=INTEGER)
WITH_TOOLS = chat(tools=TOOLS)
JSON_AND_TOOLS = answer_request(A, tools=TOOLS)
NOW = call("now")
FORBID, ORDER = {"undeclared_keys": "forbid"}, {"key_order": "schema"}


def tagged(tag, **properties):
    return members(["tag"], tag={"const": tag}, **properties)


def answered(schema, value, options, code=None):
    return answer_request(schema), turn(response=dump(value)), options, code


CASES = [
    answered(A, {"b": 1}, {"undeclared_keys": "allow"}),
    answered(A, {"b": 1}, FORBID, "undeclared_key"),
    answered({"items": A}, [{"a": 1}, {"b": 1}], FORBID, "undeclared_key"),
    answered({"allOf": [A, B]}, {"a": 1, "b": 1}, FORBID),
    answered({"allOf": [A, B]}, {"c": 1}, FORBID, "undeclared_key"),
    answered({"allOf": [members(x=A), members(x=B)]}, {"x": {"a": 1, "b": 1}}, FORBID),
    answered({"anyOf": [A, B]}, {"a": 1, "b": 1}, FORBID),
    answered({"anyOf": [A, {"type": "object"}]}, {"c": 1}, FORBID),
    answered({"anyOf": [tagged(1, a=STRING), tagged(2)]}, {"tag": 1, "a": ""}, FORBID),
    answered(
        {"anyOf": [tagged(1, a=STRING), tagged(2)]}, {"tag": 2, "a": ""}, FORBID, "undeclared_key"
    ),
    answered(A | {"additionalProperties": True}, {"c": 1}, FORBID),
    answered(A | {"patternProperties": {"^x": {}}}, {"xy": 1}, FORBID),
    answered(A | {"required": ["c"]}, {"c": 1}, FORBID),
    answered(members(free=members()), {"free": {"c": 1}}, FORBID),
    (WITH_TOOLS, turn(call("now", {"c": 1})), FORBID, "undeclared_key"),
    (tool_request(None), turn(call("f", {"c": 1})), FORBID, "undeclared_key"),
    answered(members(b=INTEGER, a=INTEGER), {"b": 1, "a": 1}, ORDER),
    answered(members(b=INTEGER, a=INTEGER), {"a": 1, "b": 1}, ORDER, "wrong_key_order"),
    answered(members(b=INTEGER, a=INTEGER), {"a": 1, "b": 1}, {}),
    answered({"items": members(b={}, a={})}, [{"a": 1, "b": 1}], ORDER, "wrong_key_order"),
    answered({"allOf": [B, A]}, {"a": 1, "b": 1}, ORDER, "wrong_key_order"),
    (tool_request(members(b={}, a={})), turn(call("f", {"a": 1, "b": 1})), ORDER, None),
    (WITH_TOOLS, turn(NOW, NOW), {}, None),
    (WITH_TOOLS, turn(NOW, NOW), {"exact_index": True}, "wrong_index"),
    (WITH_TOOLS, turn(NOW, call("now", index=2)), {"exact_index": True}, None),
    (WITH_TOOLS, turn(), {}, "empty_response"),
    (WITH_TOOLS, turn(), {"allow_empty_response": True}, None),
    (JSON_AND_TOOLS, turn(NOW), {}, None),
    (JSON_AND_TOOLS, turn(NOW), {"response_beside_calls": "json"}, "invalid_json"),
    (JSON_AND_TOOLS, turn(NOW, response="On it."), {"response_beside_calls": "text"}, None),
    (JSON_AND_TOOLS, turn(response="No."), {"response_beside_calls": "text"}, "invalid_json"),
    (WITH_TOOLS, turn(call("find")), {"strict": False}, None),
    (
        chat(tools=[tool("f", A, strict=False)]),
        turn(call("f", {"a": ""})),
        {"strict": True},
        "schema_violation",
    ),
    (chat(), turn(think="abc", response="Hi"), {"thinking_budget": 3}, None),
    (chat(), turn(think="abcd", response="Hi"), {"thinking_budget": 3}, "over_budget"),
]


@pytest.mark.parametrize(("request_", "output", "options", "code"), CASES)
def test_validate_agrees_with_the_grammar(request_, output, options, code, tokenizer):
    for form in (text(output), ids(output, tokenizer)):
        problems = validate(form, request_, tokenizer=tokenizer, **options)
        assert [problem.code for problem in problems] == [code] * bool(code)
    assert Judge(request_, **options).accepts(output) == (code is None)


@pytest.mark.parametrize(
    "options", [{"undeclared": "forbid"}, {"exact_index": "yes"}, {"thinking_budget": 5}]
)
def test_an_option_that_cannot_be_honoured_is_refused(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        validate(text(turn(NOW)), WITH_TOOLS, **options)
