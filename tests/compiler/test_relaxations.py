"""What a grammar can't hold is listed, left out or refused, and never silently wrong."""

import concurrent.futures
import os
import subprocess
import sys

import pytest

from tests.data import ROOT
from tests.engines import Judge, ValueJudge
from tests.turns import (
    INTEGER,
    OPEN,
    STRING,
    TOOLS,
    answer_request,
    argument,
    call,
    chat,
    ids,
    members,
    text,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import RequestError, compile_request, validate

NOTHING = {"type": "string", "minLength": 3, "maxLength": 2}
# A schema, the keyword that is listed, and a value that only the validator refuses.
LOOSE = [
    ({"type": "array", "uniqueItems": True}, "uniqueItems", [1, 1]),
    ({"type": "string", "pattern": r"^(a)\1$"}, "pattern", "ab"),
    ({"type": "string", "pattern": "(?<=a)b"}, "pattern", "b"),
    ({"type": "string", "pattern": "a.{30}b", "minLength": 2}, "pattern", "xx"),
    ({"type": "string", "pattern": "a.{30}b", "maxLength": 60}, "pattern", "xx"),
    ({"type": "string", "maxLength": 5000}, "maxLength", "x" * 5001),
    ({"type": "integer", "multipleOf": 9973}, "multipleOf", 5),
    ({"type": "array", "not": {"uniqueItems": True}}, "not", [1, 2]),
    (
        {"type": "object", "anyOf": [members(a=INTEGER), {}], "unevaluatedProperties": False},
        "unevaluatedProperties",
        {"a": ""},
    ),
]


@pytest.mark.parametrize(("schema", "keyword", "value"), LOOSE, ids=[case[1] for case in LOOSE])
def test_a_relaxation_is_listed_refusable_and_caught_by_the_validator(schema, keyword, value):
    request = tool_request(members(x=schema))
    listed = [
        r[:3]
        for r in compile_request(request).relaxations
        if r.effect == "admits_invalid" and r.keyword != "undeclared_keys"
    ]
    assert listed == [("f", "/properties/x", keyword)]
    output = turn(call("f", {"x": value}))
    assert Judge(request).accepts(output)
    assert [problem.tool for problem in validate(text(output), request)] == ["f"]
    with pytest.raises(RequestError, match=keyword):
        compile_request(request, exact=True)


def test_length_bounds_can_be_dropped_for_speed():
    judge = ValueJudge({"type": "string", "minLength": 1, "maxLength": 3}, length_limit=0)
    assert judge.judge.relaxed("admits_invalid") == {"maxLength"}
    assert (judge.verdicts("long"), judge.verdicts("")) == ({True}, {False})


def wide(count, required):
    keys = [f"k{n:02}" for n in reversed(range(count))]
    return keys, tool_request(members(keys[:required], **dict.fromkeys(keys, INTEGER)))


def with_keys(keys):
    return turn(call("f", [segment for key in keys for segment in argument(key, 1)]))


@pytest.mark.parametrize("engine", ["xgrammar", "llamacpp"])
def test_wide_tools_track_required_arguments_and_let_optional_ones_repeat(engine):
    keys, request = wide(20, 3)
    judge = Judge(request, engine)
    assert [(r.keyword, r.effect) for r in judge.relaxations] == [("properties", "admits_invalid")]
    assert judge.accepts(with_keys(keys[::-1])) and judge.accepts(with_keys([*keys, keys[9]]))
    assert not judge.accepts(with_keys(keys[1:])) and not judge.accepts(with_keys([*keys, keys[0]]))


def test_too_many_required_arguments_keep_schema_or_sorted_order():
    keys, request = wide(14, 12)
    judge = Judge(request)
    assert judge.relaxed("blocks_valid") == {"required"}
    assert judge.accepts(with_keys(keys)) and judge.accepts(with_keys(sorted(keys)))
    assert judge.accepts(with_keys([*keys[:5], keys[13], *keys[5:12]]))
    assert not judge.accepts(with_keys([keys[1], keys[0], *keys[2:]]))
    assert not judge.accepts(with_keys(keys[:11]))


def test_llguidance_is_exact_on_wide_tools():
    keys, request = wide(60, 30)
    judge = Judge(request, "llguidance")
    assert judge.relaxations == []
    assert judge.accepts(with_keys(keys[1::2] + keys[::2]))
    assert not judge.accepts(with_keys([*keys, keys[50]])) and not judge.accepts(
        with_keys(keys[1:])
    )


@pytest.mark.parametrize(
    "parameters",
    [
        members(["a"], a=NOTHING),
        {"type": "string"},
        members(a={"$ref": "#/nowhere"}),
        {"$ref": "#"},
        members(a={"type": "text", "pattern": "(", "required": True}),
        members(["a"], a={"const": f"{OPEN}"}),
        members(["a"], a={"type": "string", "pattern": r"^<\|open\|>$"}),
    ],
)
def test_one_awkward_tool_does_not_fail_the_others(parameters):
    judge = Judge(chat(tools=[tool("awkward", parameters), *TOOLS], tool_choice="required"))
    assert {relaxation.tool for relaxation in judge.relaxations} == {"awkward"}
    assert judge.accepts(turn(call("find", {"query": "cats"})))
    assert len(judge.samples(3)) == 3


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (members(["a"], a=NOTHING), "required member 'a'.*minLength, maxLength at '/properties/a'"),
        (members(["a"], a={"$ref": "#"}), "contain itself"),
        (members(["a"], a={"type": "integer", "minimum": 1.2, "maximum": 1.8}), "'/properties/a'"),
        (members(a={"$ref": "http://127.0.0.1:9/a.json"}), "never fetched"),
    ],
)
def test_a_request_that_cannot_work_says_why(schema, why):
    for request in (tool_request(schema), answer_request(schema)):
        with pytest.raises(RequestError, match=why):
            compile_request(request)


def test_an_optional_member_that_nothing_satisfies_is_left_out():
    judge = Judge(tool_request(members(a=NOTHING, b=STRING)))
    assert judge.relaxations == []
    assert not judge.accepts_ids(ids(turn(call("f", {"a": "abc"})), judge.tokenizer)[:-50])
    assert judge.accepts(turn(call("f", {"b": ""})))


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance", "llamacpp", "outlines"])
def test_names_and_constants_stay_text(engine):
    names = ['"] | root ::= {0} {name} \\', "a\nb\t\x7f/", "Token(1) <[2]> (?:", "🙂\u2028"]
    for name in names:
        request = chat(tools=[tool(name, members([name], **{name: {"enum": [name, [name]]}}))])
        judge = Judge(request, engine)
        assert judge.accepts(turn(call(name, {name: name})))
        assert judge.accepts(turn(call(name, {name: [name]})))
        assert not judge.accepts(turn(call(name, {name: "x"})))


def test_grammars_are_the_same_bytes_in_every_process():
    script = """
import hashlib, sys
from tests.compiler.test_keywords import CASES
from tests.turns import *
from xtml_grammar import compile_request
tools = [tool(f"t{n}", members(x=case[0])) for n, case in enumerate(CASES)]
if sys.argv[1] == "warm":
    compile_request(tools[::-2]).emit("ebnf")
for target in ("ebnf", "lark", "gbnf"):
    grammar = compile_request(tools)
    print(hashlib.sha1((grammar.emit(target) + str(grammar.relaxations)).encode()).hexdigest())
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script, cache],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for cache, seed in (("cold", "1"), ("warm", "2"))
    }
    assert len(outputs) == 1


def test_threads_get_the_same_grammar():
    def emitted(number):
        schema = members(a={"type": "string", "maxLength": 100 + number % 8, "pattern": "^th.*d$"})
        return number % 8, compile_request(tool_request(schema)).emit("ebnf")

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(emitted, sorted(range(64), key=lambda n: n % 8)))) == 8


def test_a_bare_argument_is_placed_whatever_was_compiled_before():
    places = [
        compile_request([tool("f", members(**{key: STRING}))]).schemas[0][1].sites.values()
        for key in ("first", "second")
    ]
    assert [[site.pointer for sites in found for site in sites] for found in places] == [
        ["/properties/first", ""],
        ["/properties/second", ""],
    ]
