"""Time and memory stay bounded. Work is counted in steps and calls, never timed."""

import json
import subprocess
import sys
import tracemalloc

import pytest

from tests.turns import INTEGER, STRING, answer_request, call, dump, members, text, tool, turn
from xtml_grammar import limits, render, validate, validate_transcript
from xtml_grammar.validator.schema import checker


def check(schema, value, **options):
    """The violations, and the steps that finding them took."""
    budget = limits.Budget(10**8)
    return checker(dump(schema).encode(), "schema").violations(
        value, budget, **options
    ), budget.spent


def node(operator, **properties):
    return members([*properties, "op"], **properties, op={"const": operator})


CHILD = {"$ref": "#"}
CHILDREN = {"type": "array", "items": CHILD}
BRANCHES = [node("and", args=CHILDREN), node("or", args=CHILDREN), node("not", args=CHILDREN)]
BRANCHES += [node("eq", value=STRING)]


def expression(depth, leaf):
    if not depth:
        return {"value": leaf, "op": "eq"}
    return {"args": [expression(depth - 1, leaf)], "op": "not"}


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("leaf", ["a", 1])
def test_a_recursive_union_takes_linear_work(keyword, leaf):
    (_, few), (found, many) = (
        check({keyword: BRANCHES}, expression(depth, leaf), closes_objects=True)
        for depth in (15, 30)
    )
    assert [violation.code for violation in found] == ([] if leaf == "a" else ["schema_violation"])
    assert many < 5 * few and many < 100_000


def test_references_that_double_at_each_level():
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"40": INTEGER}}
    for value, count in ((1, 0), ("a", 1)):
        found, steps = check(schema, value)
        assert len(found) == count and steps < 100_000


def test_many_wrong_items_take_no_memory():
    items = ["a"] * 200_000
    tracemalloc.start()
    found, steps = check({"items": INTEGER}, items)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == limits.MAX_VIOLATIONS and steps < 1000 and peak < 500_000


def test_unique_integers_whose_hashes_all_collide():
    items = [n * sys.hash_info.modulus for n in range(100_000)]
    assert check({"uniqueItems": True}, items)[0] == []
    assert len(check({"uniqueItems": True}, [*items, items[7]])[0]) == 1


def test_past_the_limits_a_value_is_unchecked():
    wide = {"items": {"anyOf": [{"minimum": n} for n in range(3000, -1, -1)]}}
    deep = "[" * 400 + "]" * 400
    for schema, answer in ((wide, dump([0] * 2000)), ({"anyOf": [CHILDREN]}, deep)):
        problems = validate(text(turn(response=answer)), answer_request(schema))
        assert [problem.code for problem in problems] == ["unchecked"]


def test_late_declarations_take_linear_work():
    def calls_made(count):
        messages = []
        for n in range(count):
            made = {"id": "c", "function": {"name": f"f{n}", "arguments": "{}"}}
            messages.append({"role": "system", "tools": [tool(f"f{n}", members())]})
            messages.append({"role": "assistant", "tool_calls": [made]})
        transcript = render({"messages": messages}).text + text(turn(call("f0")))
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert validate_transcript(transcript) == []
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls_made(200) < 5 * calls_made(50)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_schemas_share_their_formats():
    script = """
import json, sys
from xtml_grammar import validate
request, output = json.loads(sys.argv[1])
for n in range(1500):
    request["response_format"]["json_schema"]["schema"]["title"] = str(n)
    assert validate(output, request) == []
    if n in (0, 1499):
        print(open("/proc/self/statm").read().split()[1])
"""
    given = [answer_request({"format": "uri"}), text(turn(response='"a:b"'))]
    printed = subprocess.check_output([sys.executable, "-c", script, json.dumps(given)])
    before, after = map(int, printed.split())
    assert (after - before) * 4096 < 20_000_000
