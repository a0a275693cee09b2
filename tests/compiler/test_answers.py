"""How an answer may be laid out: its whitespace, and the order of its keys."""

import itertools
import json
import random

import pytest

from tests.compiler.test_continuation import continued
from tests.engines import CONTEXT_FREE, ENGINES, Judge
from tests.turns import (
    INTEGER,
    STRING,
    answer_request,
    call,
    chat,
    dump,
    members,
    raw_argument,
    text,
    tool_request,
    turn,
)
from xtml_grammar import validate

SCHEMA = members(
    ["n"], n=INTEGER, rows={"type": "array", "items": members(ok={"type": "boolean"})}, s=STRING
)
VALUE = {"s": "a b", "rows": [{"ok": True}, {}], "n": 1}
LAYOUTS = [
    *(json.dumps(VALUE, indent=indent) for indent in (None, 0, 2, 4, "\t")),
    json.dumps(VALUE, indent=2) + "\n",
    json.dumps(VALUE, indent=2).replace("\n", "\r\n") + "\r\n",
    '{ "rows": [ ], "n": 1 }',
    '{"rows":[\n],"n":1}\n',
    '{"n": 1}\n\n',
]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_answer_may_be_indented_but_not_without_end(engine):
    request = answer_request(SCHEMA)
    judge = Judge(request, engine)
    for answer in LAYOUTS:
        assert judge.accepts(turn(response=answer)), answer
        assert validate(text(turn(response=answer)), request) == []
    for blank in (" " * 200, "\n" * 5, "\n" + " " * 200, "\n " * 5):
        for answer in (f'{{{blank}"n": 1}}', f'{{"n": 1{blank}}}', f'{{"n": 1}}{blank}'):
            assert not judge.accepts(turn(response=answer)), answer


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_any_json_and_scalars_may_be_indented(engine, k3):
    judge = Judge(chat(response_format={"type": "json_object"}), engine, k3)
    deep = {"a": [[[{"b": [1, "x", None, {"c": []}]}]]], "d": "e"}
    assert judge.accepts(turn(response=json.dumps(deep, indent=4) + "\n"))
    judge = Judge(answer_request({"type": ["string", "number"]}), engine, k3)
    assert judge.accepts(turn(response="12\n")) and judge.accepts(turn(response='"a"\n'))


def test_arguments_stay_on_one_line():
    judge = Judge(tool_request(members(a={"type": "array"})))
    assert not judge.accepts(turn(call("f", raw_argument("a", "array", "[\n1]"))))


@pytest.mark.parametrize("key_order", ["any", "schema"])
@pytest.mark.parametrize("engine", ENGINES)
def test_an_indented_answer_is_continued(engine, key_order):
    answer = json.dumps({"n": 12, "rows": [{"ok": True}, {}]}, indent=2) + "\n"
    for cut in range(1, len(answer) + 1, 1 if engine == "llguidance" else 5):
        request = continued(answer_request(SCHEMA), content=answer[:cut])
        judge = Judge(request, engine, key_order=key_order)
        assert judge.accepts(turn(think=None, response=answer[cut:])), cut
        assert judge.samples(1)


@pytest.mark.parametrize("seed", range(24))
def test_schema_order_admits_exactly_the_ordered_answers(seed):
    rng = random.Random(seed)
    keys = rng.sample("abcd", rng.randint(1, 4))
    required = [key for key in keys if rng.random() < 0.3]
    is_open = rng.random() < 0.4
    least, most = rng.choice([(0, 9), (0, 9), (1, 9), (0, max(2, len(required)))])
    schema = members(required, **dict.fromkeys(keys, INTEGER)) | {"minProperties": least}
    schema |= {"maxProperties": most} if most < 9 else {}
    schema |= {"additionalProperties": INTEGER} if is_open else {}
    judge = Judge(answer_request(schema), ENGINES[seed % 4], key_order="schema")
    assert not judge.relaxed("admits_invalid")
    order = [*keys, "z"]
    for count in range(5):
        for chosen in itertools.permutations(order, count):
            fits = set(required) <= set(chosen) and least <= count <= most
            fits &= list(chosen) == sorted(chosen, key=order.index) and (
                is_open or "z" not in chosen
            )
            if fits or rng.random() < 0.2:
                answer = dump(dict.fromkeys(chosen, 1))
                assert judge.accepts(turn(response=answer)) == fits, (schema, answer)


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_schema_order_holds_at_any_depth_and_width_but_not_in_calls(engine):
    keys = [f"k{n}" for n in reversed(range(200))]
    inner = members(**dict.fromkeys(keys, INTEGER))
    schema = members(["why", "result"], why=STRING, result=inner)
    request = answer_request(schema, tools=tool_request(schema)["tools"])
    judge = Judge(request, engine, key_order="schema")

    def accepts(*chosen):
        return judge.accepts(turn(response=dump({"why": "", "result": dict.fromkeys(chosen, 1)})))

    assert accepts(*keys[3::7]) and accepts(keys[-1]) and not accepts(keys[150], keys[20])
    backwards = {"result": {keys[1]: 1, keys[0]: 1}, "why": ""}
    assert not judge.accepts(turn(response=dump(backwards)))
    assert judge.accepts(turn(call("f", backwards)))
