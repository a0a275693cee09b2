"""Each keyword, on a raw argument, in nested JSON and in an answer."""

import random

import pytest

from tests.engines import CONTEXT_FREE, Judge, ValueJudge
from tests.turns import (
    INTEGER,
    STRING,
    answer_request,
    call,
    dump,
    members,
    text,
    tool_request,
    turn,
)
from xtml_grammar import validate

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
OPEN = {"additionalProperties": True}


def string(**keywords):
    return {"type": "string", **keywords}


def array(**keywords):
    return {"type": "array", **keywords}


# A schema, values that fit, and values that don't. docs/schema-keywords.md is checked against it.
CASES = [
    ({"type": ["integer", "null"]}, [1, -20, None], [1.5, "1", [], True]),
    (
        {"enum": ["a", "ü\n", 2, None, [1], {"k": True}]},
        ["a", "ü\n", 2, 2.0, None, [1], {"k": True}],
        ["b", 3, [], {"k": 1}, False],
    ),
    ({"const": 0.5}, [0.5], [0.55, 5]),
    (string(minLength=2, maxLength=3), ["ab", '🙂\n"', "<<a"], ["a", "🙂", "abcd"]),
    (string(minLength=3), ["abc", "a\nb<c|" * 9], ["ab", ""]),
    (string(minLength=50, maxLength=300), ["é" * 50, "a<\n" * 100], ["a" * 49, "a<\n" * 100 + "x"]),
    (string(pattern="b+c"), ["abbcd", "bc", "\nbc<x"], ["ac", "b"]),
    (
        string(pattern=r"^\d{3}(-\w+)?$|^x"),
        ["123", "123-a_", "xyz"],
        ["12", "123-", "123a", "123\n"],
    ),
    (
        string(pattern=r"^(?!tmp)(?=.*\d)\S+$", maxLength=5),
        ["a1", "tm1p"],
        ["tmp1", "abc", "abcde1"],
    ),
    (string(pattern=r"^\p{Lu}\p{Ll}*\b"), ["Ab", "Éa b"], ["ab", "AB"]),
    (string(pattern="^[a-z0-9_-]{2,255}$"), ["a" * 255, "a9"], ["a" * 256, "a", "aB"]),
    (string(pattern='^["\\\\]$'), ['"', "\\"], ["a", '""']),
    (
        string(format="date"),
        ["2024-02-29", "2000-02-29"],
        ["2023-02-29", "1900-02-29", "2024-04-31"],
    ),
    (
        string(format="time"),
        ["23:59:60Z", "08:00:00.5+01:00"],
        ["24:00:00Z", "08:00:00", "08:00:001Z"],
    ),
    (
        string(format="date-time"),
        ["2024-01-01T12:00:00Z"],
        ["2024-01-01 12:00:00Z", "2022-01-01T12:00:001Z"],
    ),
    (string(format="duration"), ["P1Y2M3DT4H", "PT5S", "P2W"], ["P", "PT", "P1H"]),
    (string(format="email", maxLength=12), ["a.b+c@d.org"], ["a..b@c", "@a", "abcdefgh@d.org"]),
    (string(format="hostname"), ["a-1.example", "a" * 63], ["-a", "a..b", "a" * 64]),
    (string(format="ipv4"), ["10.0.255.1"], ["10.0.256.1", "01.1.1.1"]),
    (string(format="ipv6"), ["::", "1::2:3.4.5.6", "1:2:3:4:5:6:7:8"], ["1::2::3", "12345::"]),
    (string(format="uuid"), ["123e4567-E89b-12d3-a456-426614174000"], ["123e4567"]),
    (
        string(format="uri"),
        ["https://u@[::1]:80/a%20?b#c", "urn:a:b", "a:"],
        ["/a", "http://a b", "a://b%2", "a:#b#"],
    ),
    (string(format="uri-reference"), ["", "../a?b", "//h", "a:b", "/a:b#c"], ["1:b", "a b"]),
    (
        string(format="iri"),
        ["http://ƒøø.ßår/?∂é=π#ü", "urn:é", "a:?\ue000"],
        ["/é", "http://é é", "a:/\ue000", "a:%é"],
    ),
    (string(format="iri-reference"), ["", "//é/ü?x#y", "é/a:b", "a:é"], ["é:a", "\\é", "#é#"]),
    (
        string(format="uri-template"),
        ["", "http://a/{x}/é{?y.z,w*}{+p:12}"],
        ["{x", "a}", "{}", "{x:0}", "a b"],
    ),
    (string(format="json-pointer"), ["", "/a~0/b"], ["a", "/~2"]),
    (string(format="relative-json-pointer"), ["0#", "12/a"], ["01", "/a"]),
    (string(format="unheard-of", **{"x-unknown": 1}), ["anything"], [1]),
    ({"type": "integer", "minimum": -12, "maximum": 1040}, [-12, 0, 999, 1040], [-13, 1041, 10000]),
    (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 2.5},
        [1e-07, 2.4999, 1],
        [0, 0.0, -1, 2.5, 1e30],
    ),
    ({"type": "number", "minimum": -0.25}, [-0.25, -1e-09, 1e30], [-0.2501, -1e30]),
    ({"type": "integer", "multipleOf": 7, "minimum": 0}, [0, 49, 700007], [48, -7]),
    ({"type": "number", "multipleOf": 1500}, [0, -4500, 3000.0], [150, 1501, 1500.5]),
    ({"type": "number", "multipleOf": 0.25}, [-0.75, 3, 1.5], [0.1, 0.251]),
    (array(items=INTEGER, minItems=2, maxItems=70), [[1, 2], [0] * 70], [[1], [0] * 71, [1, "2"]]),
    (array(prefixItems=[INTEGER, STRING], items=False), [[], [1], [1, "a"]], [["a"], [1, "a", 2]]),
    (array(items=[INTEGER], additionalItems=STRING), [[1, "a", "b"]], [[1, 2]]),
    (
        array(items={"enum": ["a", "b", 1]}, uniqueItems=True),
        [["b", 1, "a"], []],
        [["a", "b", "a"], [1, 1.0]],
    ),
    (
        array(contains=INTEGER, minContains=2, maxContains=3),
        [[1, "a", 2], [1, 2, 3]],
        [[1, "a"], [1, 2, 3, 4]],
    ),
    (array(allOf=[{"prefixItems": [INTEGER]}], unevaluatedItems=False), [[1]], [[1, 2]]),
    (
        members(["a"], a=INTEGER, **{"": STRING, "é": False}),
        [{"": "", "a": 1}],
        [{}, {"a": 1, "é": 1}],
    ),
    (
        members(ab=INTEGER) | {"additionalProperties": STRING},
        [{"a": "x", "abc": "", "ab": 1, "<|": ""}],
        [{"ab": "x"}, {"a": 1}],
    ),
    (
        {
            "type": "object",
            "patternProperties": {"^x": INTEGER, "y$": {"minimum": 5}},
            "additionalProperties": False,
        },
        [{"xy": 5, "x": 1, "y": "s"}],
        [{"xy": 4}, {"z": 1}, {"x": "s"}],
    ),
    (
        {
            "type": "object",
            "propertyNames": {"maxLength": 2},
            "minProperties": 1,
            "maxProperties": 2,
        },
        [{"ab": 1, "": 2}],
        [{}, {"abc": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    (
        members(a=INTEGER, b=INTEGER, c=INTEGER) | {"minProperties": 2, "maxProperties": 2},
        [{"c": 1, "a": 1}],
        [{"a": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    (
        {
            "type": "object",
            "dependentRequired": {"a": ["b"]},
            "dependentSchemas": {"b": {"required": ["c"]}},
        },
        [{}, {"c": 1, "a": 1, "b": 1}],
        [{"a": 1}, {"b": 1}],
    ),
    (
        {"type": "object", "dependencies": {"a": ["b"], "c": {"maxProperties": 1}}},
        [{"b": 1, "a": 1}, {"c": 1}],
        [{"a": 1}, {"c": 1, "b": 1}],
    ),
    (
        {"type": "object", "allOf": [members(a=INTEGER)], "unevaluatedProperties": STRING},
        [{"a": 1, "b": ""}],
        [{"b": 1}],
    ),
    (
        {"allOf": [members(["a"], a=INTEGER), members(b=STRING, a={"minimum": 2})]},
        [{"b": "", "a": 2}],
        [{"a": 1}, {"b": ""}],
    ),
    ({"anyOf": [string(maxLength=1), {"enum": ["long"]}, INTEGER]}, ["a", "long", 1], ["lo", None]),
    ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, [1, 2.5], [3, 1.5]),
    (
        members(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    ({"not": {"enum": ["a", 1, None, [1]]}}, ["b", "", 2, True, [2], {}], ["a", 1, None, [1]]),
    (
        {"type": "object", "not": {"additionalProperties": INTEGER}},
        [{"a": 1, "b": "x"}],
        [{}, {"a": 1}],
    ),
    (
        members(["k"], k={"enum": [1, 2]})
        | {
            "if": {"properties": {"k": {"const": 1}}},
            "then": {"required": ["a"]},
            "else": {"required": ["b"]},
        },
        [{"k": 1, "a": 0}, {"b": 0, "k": 2, "a": 0}],
        [{"k": 1, "b": 0}, {"k": 2}],
    ),
    ({"type": "object", "properties": {}}, [{}, {"any": [1], "thing": {}}], [[], "a"]),
    (members(["a"]), [{"b": 1, "a": 2}], [{"b": 1}]),
    (members() | {"additionalProperties": False}, [{}], [{"a": 1}]),
    (
        {"type": "OBJECT", "properties": {"n": {"type": "INTEGER", "nullable": True}}},
        [{"n": 1}, {"n": None}],
        [{"n": "1"}, {"n": 1.5}, []],
    ),
    (
        {"type": "ARRAY", "maxItems": "1", "items": {"type": "INTEGER", "enum": ["101", "201"]}},
        [[201]],
        [["201"], [5], [101, 101]],
    ),
    ({"type": ["int", "str", "bool"]}, [1, "a", True], [1.5, None, [], {}]),
    ({"type": "tuple", "items": {"type": "float"}}, [[1.5, 2]], [["a"], {}]),
    ({"type": "dict", "additionalProperties": {"type": "list"}}, [{"a": []}], [{"a": 1}, []]),
    ({"type": "any", "minimum": 2}, [2, "a", None, {}], [1]),
    ({"enum": [1e23, 10**24]}, [1e23, 10**24], [10**23, 1e24]),
    ({"type": "number", "maximum": 2**63 - 1}, [2**63 - 1, 9.2e18, 0.5], [2**63, 2.0**63]),
    ({"type": "integer", "maximum": 2**63 - 1}, [2**63 - 1, 5], [2**63, 2.0**63]),
    ({"type": "number", "exclusiveMinimum": 2**60}, [2**60 + 1, 1e19], [2**60, 2.0**60]),
    ({"enum": [*range(100, 400), 7, 0.5]}, [100, 399, 250.0, 7, 0.5], [99, 400, 100.5]),
    (string(pattern=r"(?i)\A(?P<word>[a-c]{,2})\Z"), ["", "aB"], ["abc", "123", "a\n"]),
    (string(enum=["a"], nullable=True), ["a", None], ["b"]),
    ({"type": "integer", "nullable": True}, [1, None], ["a"]),
]
TREE = members(["n"], n=INTEGER, kids=array(items={"$ref": "#"}))
# Schemas that only mean the same at the root.
ROOT_CASES = [
    (DRAFT4 | members(a={"type": "number", "multipleOf": 1}), [{"a": 6000.0}], [{"a": 0.5}]),
    (DRAFT4 | members(a={"enum": [2]}, b={"multipleOf": 3}), [{"a": 2.0, "b": 6.0}], [{"b": 4.0}]),
    (TREE, [{"kids": [{"n": 1, "kids": [{"n": 2}]}], "n": 0}], [{"n": 0, "kids": [{}]}]),
    (
        members(a={"$ref": "#/$defs/a~1b", "maximum": 3}) | {"$defs": {"a/b": INTEGER}},
        [{"a": 3}],
        [{"a": 4}, {"a": "x"}],
    ),
    (
        members(a={"$ref": "#it"}, b={"$ref": "inner.json"})
        | {
            "$id": "urn:root",
            "$defs": {"x": {"$anchor": "it", **INTEGER}, "y": {"$id": "inner.json", **STRING}},
        },
        [{"a": 1, "b": ""}],
        [{"a": ""}, {"b": 1}],
    ),
    (
        members(a={"$dynamicRef": "#it"}) | {"$defs": {"x": {"$dynamicAnchor": "it", **INTEGER}}},
        [{"a": 1}],
        [{"a": ""}],
    ),
    (
        members(a={"$recursiveRef": "#"})
        | {"$schema": "https://json-schema.org/draft/2019-09/schema"},
        [{"a": {"a": {}}}],
        [{"a": 1}],
    ),
    (
        DRAFT4 | members(a={"type": "integer", "minimum": 1, "exclusiveMinimum": True}),
        [{"a": 2}],
        [{"a": 1}],
    ),
    (
        DRAFT4
        | members(a={"$ref": "#/definitions/a", "maximum": 3})
        | {"definitions": {"a": INTEGER}},
        [{"a": 4}],
        [{"a": ""}],
    ),
    (
        {
            "oneOf": [
                members(["k"], k={"const": "a"}, n=INTEGER),
                members(["k"], k={"const": "b"}, n=STRING) | OPEN,
            ]
        },
        [{"n": 1, "k": "a"}, {"n": "", "k": "b", "kk": 1}],
        [{"n": "", "k": "a"}, {"k": "c"}],
    ),
    (
        members(a=INTEGER, loop={"$ref": "#/$defs/x"})
        | {"$defs": {"x": members(["x"], x={"$ref": "#/$defs/x"})}},
        [{"a": 1}],
        [{"loop": {"x": {}}}],
    ),
]


@pytest.mark.parametrize("engine", CONTEXT_FREE)
@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES, ids=lambda case: dump(case)[:40])
def test_keyword(schema, valid, invalid, engine):
    judge = ValueJudge(schema, engine)
    assert judge.judge.relaxed("admits_invalid") == set()
    assert [value for value in valid if judge.verdicts(value) != {True}] == []
    assert [value for value in invalid if judge.verdicts(value) != {False}] == []


@pytest.mark.parametrize("engine", CONTEXT_FREE)
@pytest.mark.parametrize(
    ("schema", "valid", "invalid"), ROOT_CASES, ids=lambda case: dump(case)[:40]
)
def test_keyword_at_the_root(schema, valid, invalid, engine):
    calls, answers = Judge(tool_request(schema), engine), Judge(answer_request(schema), engine)
    for value in valid + invalid:
        assert calls.accepts(turn(call("f", value))) == (value in valid), value
        assert answers.accepts(turn(response=dump(value))) == (value in valid), value


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"), CASES + ROOT_CASES, ids=lambda case: dump(case)[:40]
)
def test_the_validator_agrees_and_passes_every_sample(schema, valid, invalid, tokenizer):
    request = answer_request(schema)
    assert not any(validate(text(turn(response=dump(value))), request) for value in valid)
    assert all(validate(text(turn(response=dump(value))), request) for value in invalid)
    for ids in Judge(request).samples(4):
        problems = validate(ids, request, tokenizer=tokenizer)
        assert not problems or "repeated_key" in {problem.code for problem in problems}


def test_a_declared_key_does_not_escape_its_schema_through_an_escape():
    judge = Judge(answer_request(members(**{"a/é": INTEGER}) | {"additionalProperties": STRING}))
    for key in ("a\\/é", "\\u0061/é", "a/\\u00e9", "a/\\u00E9"):
        assert not judge.accepts(turn(response=f'{{"{key}": "text"}}'))
    assert judge.accepts(turn(response='{"a/\\u00e9": 1, "a\\/\\u00e8": "text"}'))


def test_an_escape_counts_as_one_character():
    judge = Judge(answer_request(string(maxLength=2)))
    assert judge.accepts(turn(response='"\\u0041\\ud83d\\ude42"'))
    assert judge.accepts(turn(response='"<\\u007c"'))
    assert not judge.accepts(turn(response='"\\n\\n\\n"'))


@pytest.mark.parametrize(
    "schema",
    [string(maxLength=2000), string(pattern="^.*$"), string(pattern="a"), string(minLength=4)],
)
def test_constrained_strings_hold_no_marker(schema, k3):
    from tests.turns import END, SEP, raw_argument

    judge = ValueJudge(schema, tokenizer=k3).judge
    for marker in (SEP, END, str(SEP)):
        assert not judge.accepts(turn(call("f", raw_argument("bare", "string", "a", marker))))
        assert not judge.accepts(turn(response=['"a', marker, '"']))


@pytest.mark.parametrize("bound", [5, 33, 47, 130, 777])
def test_masks_are_exact_up_to_a_length_bound(bound, k3):
    judge = ValueJudge(string(maxLength=bound), tokenizer=k3)
    words = ('Some ordinary words, "quoted" <b>and</b> | so on.\n' + "-" * 40) * 10
    assert judge.verdicts(words[:bound]) == {True}
    assert judge.verdicts(words[: bound + 1]) == {False}


def test_undeclared_keys_default_and_option():
    schema = members(["r"], a=INTEGER) | {"anyOf": [members(b=INTEGER), members(c=INTEGER)]}
    assert ValueJudge(schema).verdicts({"r": 1, "b": 1, "c": 1}) == {True}
    assert ValueJudge(schema).verdicts({"r": 1, "z": 1}) == {False}
    assert ValueJudge(schema, undeclared_keys="allow").verdicts({"r": 1, "z": 1}) == {True}
    assert ValueJudge({"type": "object"}).verdicts({"z": 1}) == {True}


@pytest.mark.parametrize(("objects", "keys"), [(1, 400), (100, 15)])
def test_no_declared_key_escapes_among_very_many(objects, keys):
    rng = random.Random(0)
    names = [[rng.randbytes(6).hex() for _ in range(keys)] for _ in range(objects)]
    inner = (members(**dict.fromkeys(n, INTEGER)) | {"additionalProperties": True} for n in names)
    judge = Judge(answer_request(members(**{f"o{i}": schema for i, schema in enumerate(inner)})))
    for value, is_valid in ((1, True), ("one", False)):
        answer = dump({f"o{objects - 1}": {names[-1][0]: value}})
        assert judge.accepts(turn(response=answer)) == is_valid
    assert "additionalProperties" in judge.relaxed("blocks_valid")
    assert "additionalProperties" not in judge.relaxed("admits_invalid")


def test_empty_properties_at_a_tools_root_mean_no_arguments():
    judge = Judge(tool_request({"type": "object", "properties": {}}))
    assert judge.accepts(turn(call("f"))) and not judge.accepts(turn(call("f", {"a": 1})))


def test_an_integer_has_no_point_in_draft_4():
    judge = Judge(answer_request(DRAFT4 | members(a=INTEGER, b=INTEGER | {"enum": [1, 2]})))
    assert judge.accepts(turn(response='{"a": 1, "b": 2}'))
    assert not any(judge.accepts(turn(response=f'{{"{key}": 1.0}}')) for key in "ab")


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("regex", "^(a|b)+$", None),
        ("idn-hostname", "실례.테스트", "a b"),
        ("idn-email", "é@실례.테스트", "2962"),
    ],
)
def test_formats_that_no_grammar_holds_are_listed(name, valid, invalid):
    judge = ValueJudge(string(format=name))
    assert judge.judge.relaxed("admits_invalid") == {"format"}
    assert judge.verdicts(valid) == {True}
    assert invalid is None or judge.verdicts(invalid) == {False}
    negated = ValueJudge(string(**{"not": {"format": name}}))
    assert negated.judge.relaxed("admits_invalid") == {"not"}
    assert negated.verdicts("(") == {True}
