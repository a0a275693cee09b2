"""The JSON nodes that the compiler gives, before any lowering."""

import random

import pytest

from tests.engines import CONTEXT_FREE, Judge
from tests.turns import INTEGER, STRING, answer_request, call, dump, members, tool_request, turn
from xtml_grammar import ir, load_format
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.schemas import compile_schema, settings_of
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.json.numbers import number_language
from xtml_grammar.options import Options
from xtml_grammar.regular.derivatives import Stepper

FORMAT = load_format()
AB = {"enum": ["a", "b"]}


def compiled(schema, envelope=None):
    settings = settings_of(FORMAT, Options())
    return compile_schema(dump(schema).encode(), "tools", settings, envelope, False)


def value_of(schema):
    return compiled(schema).value.body.value


def array(**keywords):
    return {"type": "array"} | keywords


def keys_of(pattern, **keywords):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"patternProperties": {pattern: INTEGER}} | keywords


def test_nodes_keep_what_only_a_whole_grammar_has_to_relax():
    schema = array(items=STRING | {"maxLength": 10**6}, uniqueItems=True)
    found = compiled(schema)
    item = ir.JsonString(ir.ANY_TEXT, 0, 10**6)
    assert found.value.body == ir.JsonAnswer(ir.JsonArray((), item, 0, None, True, ()))
    assert found.notes == () and [site.pointer for site in found.sites[item]] == ["/items"]
    assert {note.keyword for note in found.lowered.notes} == {"uniqueItems", "maxLength"}


def test_an_open_object_keeps_its_barred_keys_and_any_text():
    schema = members(["a"], a=INTEGER, b=False) | {"additionalProperties": True}
    assert value_of(schema).properties == (
        ("a", ir.ANY_INTEGER, True),
        ("b", ir.NOTHING, False),
        (ir.ANY_TEXT, ir.ANY_JSON, False),
    )


def test_each_way_to_count_an_item_is_an_option():
    found = value_of(array(items=AB, contains={"const": "a"}, maxContains=2))
    assert found.contains == (ir.Contains(1, 2),)
    assert {way.hits: way.value.values for way in found.rest.items} == {0: ("b",), 1: ("a",)}


@pytest.mark.parametrize(
    ("schema", "has_value"),
    [
        (keys_of("^[ab]$", minProperties=2), True),
        (keys_of("^[ab]$", minProperties=3), False),
        (keys_of("^[ab]$", minProperties=3, properties={"a": INTEGER}), False),
        (keys_of("^[ab]$", minProperties=3, properties={"c": INTEGER}), True),
        (keys_of("^[ab]$", minProperties=2, properties={"a": False}), False),
        (keys_of("^[ab]{1,3}$", minProperties=14), True),
        (keys_of("^[ab]{1,3}$", minProperties=15), False),
        (keys_of("^a+$", minProperties=500), True),
        (array(items=AB, uniqueItems=True, minItems=2), True),
        (array(items=AB, uniqueItems=True, minItems=3), False),
        (array(items={"enum": list(range(20))}, uniqueItems=True, minItems=21), False),
        (array(items=AB, uniqueItems=True, contains={"const": "a"}, minContains=2), False),
        (array(contains=INTEGER, minContains=3, maxItems=2), False),
        (array(contains=INTEGER, minContains=2000), True),
        (array(items=STRING, contains=INTEGER), False),
        (array(items=INTEGER, contains=INTEGER, maxContains=1, minItems=2), False),
        (array(contains={"$ref": "#"}), False),
        (array(items={"$ref": "#"}, minItems=1), False),
        (INTEGER | {"exclusiveMinimum": 1, "exclusiveMaximum": 2}, False),
        (INTEGER | {"minimum": 1, "maximum": 6, "multipleOf": 7}, False),
        (INTEGER | {"minimum": 2, "maximum": 3, "not": {"multipleOf": 2}}, True),
        ({"type": "number", "exclusiveMinimum": 1e-30, "exclusiveMaximum": 2e-30}, True),
        (STRING | {"pattern": "^(ab)+$", "minLength": 5001, "maxLength": 5001}, False),
    ],
    ids=lambda case: dump(case)[16:90] or None,
)
def test_a_node_has_some_value(schema, has_value):
    found = compiled(schema)
    assert (found.value is not ir.NOTHING) == (found.lowered.node is not ir.NOTHING) == has_value
    assert found.notes == ()


def test_a_required_argument_that_spells_a_marker_leaves_no_call():
    found = compiled(members(["a"], a={"const": "<|sep|>"}), envelope_of(FORMAT))
    assert found.value is ir.NOTHING and "can't be written" in found.why


@pytest.mark.parametrize("engine", CONTEXT_FREE)
@pytest.mark.parametrize(
    ("schema", "admitted", "masked"),
    [
        (INTEGER, ["1500", "9" * 21], ["1500.0", "15e2", "9" * 22]),
        (INTEGER | {"minimum": 1, "multipleOf": 5}, ["1500"], ["1500.0"]),
        (INTEGER | {"enum": [1, 2]}, ["1"], ["1.0"]),
        (INTEGER | {"minimum": 1, "maximum": 3}, ["1"], ["1.0"]),
        ({"type": "number", "multipleOf": 1}, ["1", "1.0"], ["1.5"]),
        (INTEGER | {"maximum": 2**128 - 1}, [10**21, 2**128 - 1], [2**128]),
        (INTEGER | {"minimum": -(2**255)}, [-(10**30), -(2**255)], [-(2**255) - 1]),
        (INTEGER | {"minimum": 10**30}, [10**30, 10**31 + 7], [10**30 - 1]),
        ({"type": "number", "maximum": 1e30}, [10**21, "1e29"], [10**31]),
        (INTEGER | {"maximum": 1.7976931348623157e308}, [10**79], [10**309]),
        (INTEGER | {"minimum": 3**150, "maximum": 2**256}, [3**150, 2**256], [3**150 - 1]),
    ],
    ids=lambda case: dump(case)[:50],
)
def test_the_digits_of_an_integer(schema, admitted, masked, engine):
    judge = Judge(answer_request(schema), engine)
    verdicts = [judge.accepts(turn(response=str(number))) for number in admitted + masked]
    assert verdicts == [True] * len(admitted) + [False] * len(masked)


def test_an_integer_argument_has_no_point():
    judge = Judge(tool_request(members(n=INTEGER)))
    assert judge.accepts(turn(call("f", {"n": 1500})))
    assert not judge.accepts(turn(call("f", {"n": 1500.0})))


def test_wide_ranges_hold_their_integers_and_no_others():
    rng = random.Random(0)
    for _ in range(60):
        low, high = sorted(rng.randrange(10 ** rng.randint(18, 45)) for _ in range(2))
        low, high = (int(str(n)[: rng.randint(1, 45)].ljust(len(str(n)), "0")) for n in (low, high))
        node = ir.JsonNumber(
            (ir.NumberShape(low, high=max(low, high), step=1, typed_integer=True),)
        )
        stepper = Stepper(number_language(node, Budget(10**6))[0], Budget(10**8))
        offsets = [sign * 10**n for n in range(0, 45, 3) for sign in (-1, 0, 1)]
        for number in (abs(end + offset) for end in (low, high, 10**21) for offset in offsets):
            assert stepper.matches(str(number)) == (low <= number <= max(low, high))


def test_many_disjoint_patterns_each_keep_their_own_language():
    patterns = {
        f"^{letter}[a-z0-9_]{{1,12}}$": {"const": letter} for letter in "abcdefghijklmnopqrs"
    }
    schema = {"type": "object", "additionalProperties": False, "patternProperties": patterns}
    found = compiled(schema)
    assert found.notes == () and len(found.value.body.value.properties) == len(patterns)
