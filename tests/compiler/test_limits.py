"""Large requests compile, and explosive ones end in a grammar or an XtmlError.

`python -m benchmarks limits` times the same requests.
"""

import random

import pytest

from tests.compiler.hostile import EXPLOSIVE, LARGE, chain, crossed, keys, nested
from tests.engines import Judge
from tests.turns import INTEGER, STRING, TOOLS, call, chat, dump, members, tool, tool_request, turn
from xtml_grammar import RequestError, compile_request, validate
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.precheck import check_limits


@pytest.mark.parametrize("name", LARGE)
def test_large_requests_are_enforced(name):
    judge = Judge(LARGE[name]())
    assert any(judge.cursor().bitmask())
    assert judge.relaxed("admits_invalid") <= {"properties"}


@pytest.mark.parametrize("name", EXPLOSIVE)
def test_explosive_requests_are_relaxed_or_refused(name):
    request = EXPLOSIVE[name]()
    try:
        judge = Judge(request)
    except RequestError as error:
        assert error.field.startswith(("tools", "response_format"))
    else:
        assert any(judge.cursor().bitmask())
        assert "truncated" in [problem.code for problem in validate("", request)]


COSTLY = {
    "enum": {"type": "integer", "enum": list(range(0, 30_000, 3))},
    "const": {"const": "x" * 20_000},
    "anyOf": {"anyOf": [{"type": "number", "minimum": n / 7, "maximum": n} for n in range(3000)]},
}


@pytest.mark.parametrize("keyword", COSTLY)
def test_one_costly_keyword_is_relaxed_alone(keyword):
    small = {"enum": ["on", "off"]}
    schema = members(["big", "after"], before=small, big=COSTLY[keyword], after=small)
    judge = Judge(tool_request(schema))
    assert [(r.pointer, r.keyword) for r in judge.relaxations] == [("/properties/big", keyword)]
    good = {"big": COSTLY[keyword].get("const", 3), "after": "on"}
    assert judge.accepts(turn(call("f", good)))
    for bad in ({"after": "on"}, good | {"big": []}, good | {"after": "x"}, good | {"before": "x"}):
        assert not judge.accepts(turn(call("f", bad)))


def test_a_long_run_of_integers_is_exact():
    judge = Judge(tool_request(members(["n"], n={"enum": list(range(10_000))})))
    assert judge.relaxations == []
    accepted = [n for n in (-1, 0, 1.5, 9999, 10_000) if judge.accepts(turn(call("f", {"n": n})))]
    assert accepted == [0, 9999]


def test_a_costly_union_keeps_what_its_branches_share():
    branches = [members(["kind"], kind=STRING, **keys(3, f"k{n}")) for n in range(3000)]
    judge = Judge(tool_request({"oneOf": branches}))
    assert "oneOf" in judge.relaxed("admits_invalid")
    assert judge.accepts(turn(call("f", {"kind": "a", "k7_0": ""})))
    assert not judge.accepts(turn(call("f", {"k7_0": ""})))
    assert not judge.accepts(turn(call("f", {"kind": 1})))


def test_costly_tools_take_nothing_from_the_ordinary_ones_before_them():
    costly = [tool(f"t{n}", members(["a"], a=STRING) | crossed(40 + n)) for n in range(40)]
    judge = Judge(chat(tools=[*TOOLS, *costly]), "llguidance")
    assert not {"find", "now"} & {relaxation.tool for relaxation in judge.relaxations}
    assert not judge.accepts(turn(call("t39"))) and not judge.accepts(turn(call("t39", {"a": 1})))


@pytest.mark.parametrize(("count", "fewest", "most"), [(80, 10, 10), (1000, 10, 40)])
def test_many_strict_tools_compile_whole(count, fewest, most):
    rng = random.Random(0)
    kinds = [STRING, INTEGER, {"type": "string", "format": "date"}, {"enum": ["a", "b"]}]
    kinds += [{"type": "array", "items": STRING}, {"type": "number", "minimum": 0}]
    arguments = [
        {f"a{n}_{k}": rng.choice(kinds) for k in range(rng.randint(fewest, most))}
        for n in range(count)
    ]
    grammar = compile_request([tool(f"t{n}", members(a, **a)) for n, a in enumerate(arguments)])
    assert not any(schema.lowered.notes for _, schema in grammar.schemas)
    for target in ("ebnf", "lark", "gbnf"):
        assert {r.keyword for r in grammar.relaxations_for(target) if r.tool} <= {"required"}


def refusal(check, data):
    try:
        check(data, "tools")
    except RequestError as error:
        return str(error)


@pytest.mark.parametrize(
    ("schema", "is_refused"),
    [
        (members(**keys(300)), False),
        (members(**keys(30_000)), True),
        (nested(45, lambda inner: members(a=inner)), False),
        (nested(101, lambda inner: {"title": '}"}\\', "items": inner}), True),
        (chain(50, lambda ref, n: ref), False),
        (chain(150, lambda ref, n: ref), True),
        (chain(40, lambda ref, n: {"not": {"not": ref}}), True),
        (members(a={"$ref": "other.json"}), True),
        ({"title": "x" * 2_000_000}, True),
    ],
    ids=range(9),
)
def test_the_quick_check_refuses_what_reading_would(schema, is_refused):
    data = dump(schema, compact=True).encode()
    assert refusal(check_limits, data) == refusal(upgrade, data)
    assert bool(refusal(check_limits, data)) == is_refused


def test_too_many_open_objects_lose_only_their_undeclared_keys():
    rng = random.Random(0)

    def open_object():
        names = [rng.randbytes(6).hex() for _ in range(150)]
        return members(**dict.fromkeys(names, True)) | {"additionalProperties": INTEGER}

    schema = members(["o0"], **{f"o{n}": open_object() for n in range(60)})
    judge = Judge(tool_request(schema), "llguidance")
    assert "additionalProperties" in judge.relaxed("blocks_valid")
    assert judge.accepts(turn(call("f", {"o0": {}})))
    assert not judge.accepts(turn(call("f"))) and not judge.accepts(turn(call("f", {"o0": 1})))


def test_when_even_outlines_are_too_much_the_arguments_keep_their_types():
    wide = {f"o{n}": {"$ref": "#/$defs/wide", "required": [f"k_{n}"]} for n in range(300)}
    schema = members(["o0"], **wide) | {"$defs": {"wide": members(**keys(2000, "k"))}}
    judge = Judge(tool_request(schema), "llguidance")
    assert "required" in judge.relaxed("admits_invalid")
    assert judge.accepts(turn(call("f", {"o0": {}})))
    assert not judge.accepts(turn(call("f"))) and not judge.accepts(turn(call("f", {"o0": 1})))
