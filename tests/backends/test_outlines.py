import re

import pytest

from tests.data import real_tools
from tests.engines import Judge
from tests.turns import (
    INTEGER,
    TOOLS,
    answer_request,
    call,
    chat,
    members,
    text,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import RequestError, SetupError, Tokenizer, compile_request, validate
from xtml_grammar.backends import outlines as backend
from xtml_grammar.backends import xgrammar


def test_the_regex_matches_a_turns_text():
    pattern = re.compile(compile_request(chat(tools=TOOLS)).emit("regex"))
    assert pattern.fullmatch(text(turn(call("find", {"limit": 3, "query": "a<b"}))[:-1]))
    assert not pattern.fullmatch(text(turn(call("find", {"limit": 3}))[:-1]))


def test_each_loss_is_listed_for_this_target_alone():
    schema = members(
        "abc",
        a=INTEGER,
        b={"type": "string", "maxLength": 900},
        c={"type": "array", "items": {"$ref": "#"}},
    )
    grammar = compile_request(tool_request(schema))
    listed = {(r.pointer, r.keyword, r.effect) for r in grammar.relaxations_for("regex") if r.tool}
    assert listed >= {
        ("", "required", "blocks_valid"),
        ("", "$ref", "blocks_valid"),
        ("/properties/b", "maxLength", "admits_invalid"),
    }
    assert all(r.effect == "blocks_valid" for r in grammar.relaxations)


def test_recursion_is_bounded():
    judge = Judge(answer_request(members(a={"$ref": "#"})), "outlines")
    assert judge.accepts(turn(response='{"a":{"a":{}}}'))
    assert not judge.accepts(turn(response='{"a":' * 9 + "{}" + "}" * 9))


def test_real_tools_give_valid_calls(tokenizer):
    for parameters in list(real_tools().values())[::15]:
        request = tool_request(parameters)
        judge = Judge(request, "outlines")
        for ids in judge.samples(2):
            problems = validate(ids, request, tokenizer=tokenizer)
            assert (
                not problems
                or judge.relaxed("admits_invalid")
                or problems[0].code.startswith("repeated")
            )


def test_a_slow_index_is_refused_with_advice(k3):
    request = chat(tools=[tool(*entry) for entry in real_tools().items()][:40])
    with pytest.raises(RequestError, match='kind="cfg"'):
        backend.index(request, k3, max_seconds=0.001)


def test_a_grammar_for_other_ids_is_refused():
    with pytest.raises(SetupError, match="this tokenizer"):
        xgrammar.matcher(compile_request(chat()), Tokenizer.builtin())


def test_a_declared_key_never_passes_as_an_undeclared_one():
    properties = {f"{letter}_rather_long_name": INTEGER for letter in "abcde"}
    parameters = members(**properties) | {"additionalProperties": {"type": "string"}}
    judge = Judge(chat(tools=[tool("f", parameters)]), "outlines")
    assert judge.accepts(turn(call("f", {"a_rather_long_name": 30})))
    assert not judge.accepts(turn(call("f", {"a_rather_long_name": "thirty"})))
    assert "additionalProperties" in judge.relaxed("blocks_valid")
