"""Inputs on which the masks and `validate` once disagreed, each with its right verdict."""

import pytest

from tests.engines import ENGINES, Judge
from tests.turns import (
    INTEGER,
    STRING,
    answer_format,
    answer_request,
    call,
    chat,
    dump,
    ids,
    members,
    raw_argument,
    start,
    text,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import RequestError, StreamParser, compile_request, parse, validate
from xtml_grammar.backends import sampling, staged
from xtml_grammar.compiler.tools import check_required_call
from xtml_grammar.request import read_request
from xtml_grammar.request.contract import Contract

OPTIONAL_ENUM = {"type": ["string", "null"], "enum": ["a"]}
A, B, C = (members([key], **{key: INTEGER}) | {"additionalProperties": False} for key in "abc")
ZOD = members(x={"allOf": [{"allOf": [A, B]}, {"$ref": "#/$defs/C"}]}) | {"$defs": {"C": C}}
IMPOSSIBLE = members(["n"], n={"type": "integer", "minimum": 5, "maximum": 1})
AFTER_THINK = [*start("response"), *turn(think=None, response="Hi")]


def loose(schema):
    return chat(response_format=answer_format(schema, strict=False))


def called(schema, arguments, code=None):
    return tool_request(schema), turn(call("f", arguments)), {}, code


CASES = {
    "after think": (chat(), AFTER_THINK, {"start": "after_think"}, None),
    "think again": (chat(), turn(response="Hi"), {"start": "after_think"}, "stray_text"),
    "loose array": (loose({"type": "array", "items": INTEGER}), turn(response='["a"]'), {}, None),
    "loose type": (loose({"type": "array"}), turn(response="{}"), {}, "schema_violation"),
    "loose object": (loose({"properties": {}}), turn(response="[]"), {}, "schema_violation"),
    "loose union": (loose({"anyOf": [STRING, INTEGER]}), turn(response="1"), {}, None),
    "required enum": called(members(["e"], e=OPTIONAL_ENUM), {"e": None}),
    "required enum of booleans": called(
        members(["e"], e={"type": ["boolean", "null"], "enum": [True]}),
        {"e": None},
        "schema_violation",
    ),
    "omissible enum": called(members(e=OPTIONAL_ENUM), {"e": None}, "schema_violation"),
    "intersection": called(ZOD, {"x": {"a": 1, "b": 2, "c": 3}}),
    "part of it": called(ZOD, {"x": {"a": 1, "b": 2}}, "missing_required"),
    "more than it": called(ZOD, {"x": dict.fromkeys("abcd", 1)}, "undeclared_key"),
    "blank": (chat(), turn(response=" \n\u3000"), {}, "empty_response"),
    "blank first": (chat(), turn(response="\n\nHi"), {}, None),
    "blank before calls": (chat(tools=[tool("f", None)]), turn(call("f"), response="\n"), {}, None),
    "half an answer": (answer_request(STRING), turn(response='"\\ud83d"'), {}, "bad_unicode"),
    "escaped backslash": (answer_request(STRING), turn(response='"\\\\ud83d"'), {}, None),
    "half an item": called(
        members(a={"items": STRING}), raw_argument("a", "array", '["\\uDE00"]'), "bad_unicode"
    ),
    "spelled": (chat(), turn(response="a<|sep|>"), {}, "spelled_marker"),
}


@pytest.mark.parametrize("engine", ["staged", *ENGINES])
@pytest.mark.parametrize("name", CASES)
def test_masks_and_verdicts(name, engine, tokenizer):
    request, output, options, code = CASES[name]
    tokens = ids(output, tokenizer)
    problems = validate(tokens, request, tokenizer=tokenizer, strict=None, **options)
    assert [problem.code for problem in problems[:1]] == [code] * bool(code)
    if engine == "staged":
        is_admitted = all(
            map(sampling.cursor(engine, request, tokenizer, **options).accept, tokens)
        )
    else:
        is_admitted = Judge(request, engine, **options).accepts(output)
    assert is_admitted == (code is None)


def test_the_parser_starts_after_think_too():
    stream = StreamParser(start="after_think")
    deltas = [delta for character in text(AFTER_THINK) for delta in stream.feed(character)]
    stream.finish()
    assert "".join(delta.get("content", "") for delta in deltas) == "Hi"
    for parsed in (stream.turn, parse(text(AFTER_THINK), start="after_think")):
        assert (parsed.message["content"], parsed.problems) == ("Hi", [])


@pytest.mark.parametrize("broken", [b"\xff", b"\xe2\x82"])
def test_bytes_that_are_no_utf8_are_a_problem(broken, tokenizer):
    spelled = [tokenizer.tokens.index(bytes([byte])) for byte in broken]
    tokens = [*tokenizer.encode("a"), *spelled, *ids(turn(think="", response="Hi"), tokenizer)]
    stream = StreamParser(tokenizer=tokenizer)
    for token in tokens:
        stream.feed(token)
    stream.finish()
    assert [problem[:2] for problem in stream.turn.problems] == [("bad_unicode", 1)]
    assert validate(tokens, chat(), tokenizer=tokenizer) == stream.turn.problems
    assert validate(ids(turn(response="\ufffd"), tokenizer), chat(), tokenizer=tokenizer) == []


def test_a_character_that_the_budget_cuts_is_no_fault(tokenizer):
    cut = [*tokenizer.encode("a"), tokenizer.tokens.index(b"\xe2")]
    tokens = [*cut, *ids(turn(think="", response="Hi"), tokenizer)]
    for budget, codes in ((2, []), (3, ["bad_unicode"])):
        problems = validate(tokens, chat(), tokenizer=tokenizer, thinking_budget=budget)
        assert [problem.code for problem in problems] == codes


def test_a_lone_surrogate_in_text_is_a_problem():
    (problem,) = validate(text(turn(think="a\ud83d", response="Hi")), chat())
    assert problem[:2] == ("bad_unicode", 1)


def test_a_required_call_that_nothing_fits_is_refused():
    request = tool_request(IMPOSSIBLE)
    for check in (compile_request, lambda body: check_required_call(Contract(read_request(body)))):
        with pytest.raises(RequestError, match="a call is required, but no arguments fit 'f'"):
            check(request)
        check(request | {"tools": [*request["tools"], tool("g", None)]})


@pytest.mark.parametrize("reference", ["#/nowhere", "http://json-schema.org/draft-07/schema#"])
def test_a_single_tools_unusable_reference_is_listed(reference, tokenizer):
    request = tool_request(members(a={"$ref": reference}))
    for made in (compile_request(request), staged.matcher(request, tokenizer)):
        assert ("f", "/properties/a", "$ref") in [note[:3] for note in made.relaxations]
    assert Judge(request).accepts(turn(call("f", {"a": 1})))


def test_a_null_that_an_enum_bars_is_listed():
    (note,) = compile_request(tool_request(members(e=OPTIONAL_ENUM))).relaxations
    assert (note.pointer, note.keyword, note.effect) == ("/properties/e", "enum", "blocks_valid")


def test_a_whole_grammar_lists_that_undeclared_keys_may_repeat():
    (note,) = compile_request(answer_request({"type": "object"}), exact=True).relaxations
    assert (note.keyword, note.code) == ("undeclared_keys", "may_repeat")
    assert compile_request(answer_request(A)).relaxations == []


def test_relaxations_are_those_of_the_target():
    request = chat(thinking={"type": "enabled", "budget_tokens": 5})
    counting, other = compile_request(request), compile_request(request, target="gbnf")
    assert counting.relaxations == [] and other.emit() == counting.emit("gbnf")
    assert "thinking_budget" in {note.keyword for note in other.relaxations}


def test_an_answer_is_checked_whatever_its_strict_says():
    output, request = text(turn(response=dump(["a"]))), loose({"type": "array", "items": INTEGER})
    assert [problem.code for problem in validate(output, request)] == ["schema_violation"]


def test_an_excluded_object_may_leave_no_key_to_differ_in():
    keys = {"type": "object", "patternProperties": {"^x": {}}, "additionalProperties": False}
    judge = Judge(answer_request(keys | {"not": keys | {"required": ["x"]}}))
    assert judge.accepts(turn(response='{"xy": 1}')) and not judge.accepts(
        turn(response='{"x": 1}')
    )
