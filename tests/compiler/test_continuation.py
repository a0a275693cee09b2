"""A continued message: prompt, grammar and parser meet at the same place."""

import pytest

from tests.engines import CONTEXT_FREE, ENGINES, Judge
from tests.turns import (
    INTEGER,
    STRING,
    TOOLS,
    answer_format,
    call,
    chat,
    dump,
    members,
    start,
    text,
    turn,
)
from xtml_grammar import RequestError, compile_request, parse, render, validate

SCHEMA = members(
    ["id", "name"],
    id={"type": "number", "maximum": 500},
    name={"type": "string", "pattern": "^[A-Z]", "maxLength": 6},
    kind={"enum": ["big", "bigger", True]},
    pair={"prefixItems": [INTEGER, STRING], "maxItems": 3},
    child={"$ref": "#"},
)
ANSWER = dump(
    {
        "kind": "big",
        "name": "Ab c",
        "pair": [1, "x", {"k": []}],
        "child": {"id": 1, "name": "Z"},
        "id": 12.5,
    }
)


def continued(request=None, **message):
    request = request or chat()
    return request | {
        "messages": [*request["messages"], {"role": "assistant", "partial": True, **message}]
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_a_response_is_continued(engine):
    request = continued(chat(tools=TOOLS), reasoning_content="Hm.", content="Dear")
    rest = turn(call("now"), think=None, response=" Ann")
    assert render(request).text.endswith(text([*start("response"), "Dear"]))
    assert Judge(request, engine).accepts(rest) and not Judge(request, engine).accepts(turn())
    assert parse(text(rest), request).message["content"] == " Ann"
    assert validate(text(rest), request) == []


def test_reasoning_is_continued_while_there_is_no_content():
    request = {
        "messages": [{"role": "assistant", "reasoning_content": "So"}],
        "continue_final_message": True,
    }
    assert render(request).text.endswith(text([*start("think"), "So"]))
    assert Judge(request).accepts(turn(think=" far", response="x"))
    assert parse(text(turn(think=" far")), request).message["reasoning_content"] == " far"


def test_options_stand_before_the_continued_message():
    prompt = render(continued(chat(response_format={"type": "json_object"}), content="{")).text
    assert prompt.index("response-format") < prompt.index('role="assistant"')


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_an_answer_is_continued_at_every_position(engine, tokenizer):
    for cut in range(1, len(ANSWER) + 1, 7 if engine == "llamacpp" else 1):
        request = continued(chat(response_format=answer_format(SCHEMA)), content=ANSWER[:cut])
        judge = Judge(request, engine)
        assert judge.accepts(turn(think=None, response=ANSWER[cut:])), cut
        assert not judge.accepts(turn(think=None, response=ANSWER[cut:] + "}"))
        problems = validate(judge.samples(1)[0], request, tokenizer=tokenizer)
        assert {problem.code for problem in problems} <= {"repeated_key"}


@pytest.mark.parametrize(
    "written", ["[", '{"name": "a', '{"name": "Abcdefg', '{"id": 1, "id"', '{"id": 1}']
)
def test_a_beginning_that_no_answer_has_is_refused(written):
    with pytest.raises(RequestError, match="begins with"):
        compile_request(continued(chat(response_format=answer_format(SCHEMA)), content=written))
