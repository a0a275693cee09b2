"""Verdicts on values: right, and never a pass for what could not be checked."""

import random

import jsonschema
import pytest

from tests.data import json_lines, needs, public
from tests.turns import INTEGER, STRING, answer_request, dump, members, text, turn
from xtml_grammar import RequestError, validate

UNREADABLE = {"pattern": "(?<"}


def codes(schema, answer, **options):
    output = text(turn(response=answer))
    return [problem.code for problem in validate(output, answer_request(schema), **options)]


VALID, WRONG, UNCHECKED = [], ["schema_violation"], ["unchecked"]


@pytest.mark.parametrize(
    ("schema", "answer", "expected"),
    [
        ({"pattern": r"^[a-z]+\Z"}, '"123"', WRONG),
        ({"pattern": r"\A(?i:[a-z]+)\Z"}, '"Ab"', VALID),
        ({"pattern": r"^(a+)b\1$"}, '"aabaa"', VALID),
        ({"pattern": r"^(a+)b\1$"}, '"aaba"', WRONG),
        ({"not": {"pattern": r"^(a|aa)+\1b$"}}, f'"{"a" * 90}"', UNCHECKED),
        (UNREADABLE, '"a"', UNCHECKED),
        (UNREADABLE, "1", VALID),
        ({"not": UNREADABLE}, '"a"', UNCHECKED),
        ({"if": UNREADABLE, "then": False}, '"a"', UNCHECKED),
        ({"anyOf": [UNREADABLE, {"maxLength": 1}]}, '"a"', VALID),
        ({"anyOf": [UNREADABLE, {"maxLength": 1}]}, '"ab"', UNCHECKED),
        ({"oneOf": [UNREADABLE, STRING]}, '"a"', UNCHECKED),
        ({"patternProperties": {"(?<": STRING}}, '{"a": 1}', UNCHECKED),
        ({"pattern": "a"}, r'"\ud83d"', ["unchecked", "bad_unicode"]),
        ({"minimum": "5"}, "3", UNCHECKED),
        ({"minimum": "5"}, '"text"', VALID),
        (members(a={"$ref": "#/nowhere"}), '{"a": 1}', UNCHECKED),
        (members(a={"$ref": "#/nowhere"}), "{}", VALID),
        (members(a={"type": "object", "required": True}), '{"a": {}}', VALID),
        ({"maximum": 5}, "1e400", WRONG),
        ({"items": {"minimum": 5}}, "[-1e400]", WRONG),
        ({"type": "number"}, "1e400", UNCHECKED),
        ({"not": {"type": "number"}}, "1e400", UNCHECKED),
        ({"multipleOf": 7}, "1e400", UNCHECKED),
        ({"uniqueItems": True}, "[1e400, 2e400]", UNCHECKED),
        ({"enum": [1e23]}, "1e23", VALID),
        ({"enum": [1e23]}, "1" + "0" * 23, WRONG),
        ({"maximum": 2**63 - 1}, str(2**63 - 1), VALID),
        ({"maximum": 2**63 - 1}, f"{2**63 - 1}.0", WRONG),
        ({"multipleOf": 0.01}, "19.99", VALID),
        ({"$schema": "http://json-schema.org/draft-04/schema#", **INTEGER}, "1.0", WRONG),
        ({"type": "INTEGER"}, '"1"', WRONG),
        ({"type": "dict"}, "[]", WRONG),
        ({"type": "any"}, "[]", VALID),
    ],
)
def test_verdicts(schema, answer, expected):
    assert codes(schema, answer) == expected


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("regex", "^a(b|c)+$", "a(b"),
        ("iri", "http://例え.jp/パス", "/パス"),
        ("iri-reference", "/パス", "\\\\a b"),
        ("uri-template", "/a/{b}", "/a/{b"),
        ("idn-email", "실례@실례.테스트", "실례"),
        ("idn-hostname", "실례.테스트", "-실례"),
    ],
)
def test_formats(name, good, bad):
    assert [codes({"format": name}, dump(value)) for value in (good, bad)] == [VALID, WRONG]


def random_value(rng, depth):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice([None, True, False, 0, 1, 1.0, 2, 2.5, -3, "", "a", "ab", "b"])
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return values if kind == 2 else dict(zip(rng.sample("abc", 3), values, strict=False))


def random_schema(rng, depth):
    def sub():
        return random_schema(rng, depth - 1) if rng.random() < 0.85 else rng.random() < 0.5

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    counts = "minLength maxLength minItems maxItems minProperties maxProperties"
    counts += " minimum maximum exclusiveMinimum exclusiveMaximum minContains maxContains"
    makers = {
        **dict.fromkeys(counts.split(), lambda: rng.randrange(3)),
        "type": lambda: rng.sample(types, 3),
        "enum": lambda: [random_value(rng, 1) for _ in range(4)],
        "const": lambda: random_value(rng, 1),
        "multipleOf": lambda: rng.choice([2, 0.5]),
        "pattern": lambda: rng.choice(["^a", "b$"]),
        "uniqueItems": lambda: True,
        "required": lambda: rng.sample("abc", 1),
        "dependentRequired": lambda: {"a": ["b"]},
    }
    if depth:
        single = "items contains not if then else additionalProperties propertyNames"
        single += " unevaluatedProperties unevaluatedItems"
        makers |= dict.fromkeys(single.split(), sub)
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [sub(), sub()])
        maps = ["properties", "patternProperties", "dependentSchemas"]
        makers |= dict.fromkeys(maps, lambda: {rng.choice("abc"): sub()})
    return {name: makers[name]() for name in rng.sample(list(makers), rng.randint(1, 5))}


def test_random_schemas_agree_with_the_jsonschema_package():
    rng, verdicts = random.Random(0), []
    for _ in range(600):
        schema = random_schema(rng, 2)
        oracle = jsonschema.Draft202012Validator(schema)
        for value in (random_value(rng, 2) for _ in range(12)):
            verdicts.append(oracle.is_valid(value))
            assert (not codes(schema, dump(value))) == verdicts[-1], (schema, value)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@needs("schemas/maskbench.jsonl")
def test_labelled_instances_of_real_schemas():
    checked = 0
    for case in json_lines(public("schemas/maskbench.jsonl"))[::8]:
        for label in ("valid", "invalid"):
            for value in case[label]:
                try:
                    found = codes(case["schema"], dump(value).replace("<|", "<\\u007c"))
                except RequestError as error:
                    assert "never fetched" in str(error)
                    continue
                assert (not found) == (label == "valid"), (case["id"], found)
                checked += 1
    assert checked > 500
