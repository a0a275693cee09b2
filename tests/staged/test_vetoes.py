"""Unique items, keys that come once, and counts: exact, and never a dead end."""

import json
import random

import jsonschema
import pytest

from tests import turns
from tests.data import generated_tokenizer
from tests.staged.schemas import SMALL
from tests.staged.walking import accepted_tokens, admits, admits_call, encode, mask_of, start
from tests.turns import CLOSE, INTEGER, STRING, answer_request, members, turn
from xtml_grammar import RequestError

TOKENIZER = generated_tokenizer()
BOOLEAN = {"type": "boolean"}
NO_THINKING = {"thinking": {"type": "disabled"}}


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def keyed(pattern, **more):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"patternProperties": {pattern: {"const": None}}} | more


def admits_answer(schema, text, **options):
    return admits(answer_request(schema), turn(response=text), **options)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('["a", "b", "ab", "", ","]', True),
        ('["a", "b", "a"]', False),
        ('["",""]', False),
        ('["é", "\\u00e9"]', False),
        ('["😀", "\\ud83d\\ude00"]', False),
        ('[1, "1", true, 0, false, null, [], {}]', True),
        ("[1, 1.0]", False),
        ("[100, 1e2]", False),
        ("[0, -0.0]", False),
        ("[1, 12, 123, 1.5]", True),
        ("[9007199254740993, 9007199254740992]", True),
        ("[true, true]", False),
        ("[[1, 2], [2, 1], [1], [[1]], [[1], 2]]", True),
        ("[[1, 1], [1,1]]", False),
        ('[{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]', False),
        ('[{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 1}, {"a": {"b": 2}}]', True),
    ],
)
def test_items_are_compared_as_json_schema_does(text, is_valid):
    assert admits_answer(unique({}), text) == is_valid
    argument = turns.raw_argument("a", "array", text)
    assert admits_call(members(a=unique({})), argument) == is_valid


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('{"k": 1, "k": 2}', False),
        ('{"k": 1, "\\u006b": 2}', False),
        ('{"k": {"k": 1, "j": 1}, "j": {"k": 1}}', True),
        ('{"k": [{"j": 1, "i": {}, "j": 2}], "j": 1}', False),
        ('{"": 1, "":2}', False),
        ('{"a": 1, "a": 1}', False),
        ('{"\\u0061": "x", "b": 1}', False),
    ],
)
def test_no_key_comes_twice_or_passes_for_an_undeclared_one(text, is_valid):
    schema = members(a=INTEGER) | {"minProperties": 2, "additionalProperties": True}
    assert admits_answer(schema, text) == is_valid


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (members(a=INTEGER) | {"additionalProperties": STRING}, '{"a'),
        (members(**{"a.": INTEGER}) | {"additionalProperties": STRING}, '{"a'),
        ({"type": "object"}, '{"the": 1, "the'),
        ({"type": "object"}, '{"name": 1, "'),
        ({"anyOf": [unique(STRING), {"type": "array", "maxItems": 2}]}, '["a", "a'),
        (unique(STRING), '["", ",", "a'),
        (unique(members(["a"], a=STRING)), '[{"a": ""}, {"a'),
        (unique(members(["a"], a=STRING)), '[{"a": ""}, {"a":'),
        (unique(STRING), '["name", "a\\"", "'),
    ],
)
def test_a_token_that_goes_beyond_a_repeat_is_judged_by_the_readings_that_are_left(schema, written):
    matcher = start(continued(schema, written))
    assert (accepted_tokens(matcher) == mask_of(matcher)).all()


def test_a_repeat_is_barred_only_in_the_branch_that_forbids_it():
    schema = {"anyOf": [unique(INTEGER), {"type": "array", "items": INTEGER, "maxItems": 2}]}
    assert admits_answer(schema, "[1, 1]") and admits_answer(schema, "[1, 2, 3]")
    assert not admits_answer(schema, "[1, 1, 2]")


def test_a_pattern_with_too_few_keys_is_refused():
    with pytest.raises(RequestError, match="no answer fits"):
        start(answer_request(keyed("^[ab]$", minProperties=3)))


def test_an_array_that_might_run_out_is_relaxed_and_listed():
    schema = unique({"enum": list(range(30))}, minItems=31)
    assert [found.keyword for found in start(answer_request(schema)).relaxations] == ["uniqueItems"]


# Each has few values, with how many there are. An object counts once for each order of its keys.
FINITE = [
    (unique(SMALL), 16),
    (unique(SMALL, minItems=3), 6),
    (unique(BOOLEAN), 5),
    (unique({"enum": ["a", "ab", ","]}), 16),
    (unique({"enum": ["a", None]}), 5),
    (unique(STRING | {"pattern": "^[ab]$"}), 5),
    (unique(members(["a"], a=BOOLEAN)), 5),
    (unique(members(["a", "b"], a=BOOLEAN, b={"const": None})), 13),
    (unique(unique({"const": True})), 5),
    (unique(SMALL, contains={"const": 2}), 11),
    ({"type": "array", "items": BOOLEAN, "maxItems": 3, "contains": {"const": True}}, 11),
    (keyed("^[ab]$"), 5),
    (keyed("^[abc]$", minProperties=3), 6),
    (keyed("^x[12]$", properties={"x1": False}), 2),
    (keyed("^a$", properties={"a": {"const": None}}), 2),
]


@pytest.mark.parametrize(("schema", "count"), FINITE)
def test_every_way_ends_and_the_values_are_all_the_valid_ones(schema, count):
    (close,) = encode([CLOSE])
    letters = [
        TOKENIZER.tokens.index(bytes([byte])) for byte in range(33, 127) if byte not in b"\\."
    ]
    found, pending = [], [("", start(answer_request(schema, **NO_THINKING)))]
    while pending:
        text, matcher = pending.pop()
        mask = mask_of(matcher)
        found += [text] if mask[close] else []
        assert mask[close] or mask[letters].any(), text
        for token in letters:
            if mask[token]:
                twin = matcher.fork()
                assert twin.accept_token(token)
                pending.append((text + TOKENIZER.decode([token]), twin))
    assert all(jsonschema.Draft202012Validator(schema).is_valid(json.loads(t)) for t in found)
    assert len(found) == count


@pytest.mark.parametrize(
    "schema",
    [
        *(schema for schema, _ in FINITE),
        unique({}),
        unique(STRING),
        unique(STRING | {"maxLength": 1}),
        unique(members(["a"], a=STRING, b=BOOLEAN)),
        members(**{"": INTEGER, ",": STRING}) | {"additionalProperties": STRING},
        {"type": "object"},
    ],
)
def test_masks_bar_just_the_tokens_that_are_refused(schema):
    """Short tokens of punctuation are drawn, and so turns keep running into repeats."""
    rng = random.Random(0)
    weights = [(50 if t in b'"a,b:[1{' else 1) / 4 ** len(t) for t in TOKENIZER.tokens]
    for _ in range(2):
        matcher, text = start(answer_request(schema, **NO_THINKING)), b""
        while len(text) < 24 and not (mask := mask_of(matcher))[encode([CLOSE])]:
            wrong = (accepted_tokens(matcher) != mask).nonzero()[0]
            assert not len(wrong), (text, [TOKENIZER.tokens[token] for token in wrong])
            allowed = mask.nonzero()[0].tolist()
            (token,) = rng.choices(allowed, [weights[token] for token in allowed])
            assert matcher.accept_token(token)
            text += TOKENIZER.tokens[token]


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [([1] * 400 + ["a"] * 300, True), (["a"] * 299 + [1], False), (["a"] * 501, False)],
)
def test_contains_is_counted_however_far(value, is_valid):
    schema = {"type": "array", "contains": STRING, "minContains": 300, "maxContains": 500}
    assert admits_answer(schema, json.dumps(value)) == is_valid


def continued(schema, written):
    request = answer_request(schema, continue_final_message=True)
    request["messages"].append({"role": "assistant", "content": written})
    return request


def test_an_answer_is_continued_at_any_cut():
    schema = members(["tags"], tags=unique(STRING), n={"type": "number"})
    text = '{"tags": ["caf\\u00e9", "\\ud83d\\ude00"], "n": -1.5e3}'
    for cut in range(1, len(text) + 1):
        assert admits(continued(schema, text[:cut]), turn(think=None, response=text[cut:])), cut
    assert not admits(continued(schema, '{"tags": ["a", "'), turn(think=None, response='a"]}'))
    with pytest.raises(RequestError, match="begins with"):
        start(continued(schema, '{"tags": [1'))


def test_a_long_answer_is_continued():
    schema = {"type": "array", "items": members(["id"], id=INTEGER, name=STRING)}
    text = json.dumps([{"id": number, "name": "x"} for number in range(4000)])
    assert admits(continued(schema, text[:-3]), turn(think=None, response=text[-3:]))


def test_nesting_has_no_limit_and_unions_do_not_multiply():
    branches = [members(["a"], a={"$ref": "#"}, **{key: INTEGER}) for key in "bcd"]
    schema = {"anyOf": [*branches, unique({"$ref": "#"}), {"type": "null"}]}
    assert admits_answer(schema, '{"a": [' * 600 + "null" + "]}" * 600)


def test_unions_do_not_multiply_within_a_token_or_a_continued_text():
    arrays = [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in range(1, 30)]
    request = continued({"anyOf": arrays}, "[" * 100)
    assert admits(request, turn(think=None, response="]" * 100))


def test_the_values_of_shared_definitions_are_counted_once():
    levels = {
        f"d{n}": members(**{f"k{m}": {"$ref": f"#/$defs/d{n + 1}"} for m in range(150)})
        for n in range(4)
    }
    schema = unique({"$ref": "#/$defs/d0"}) | {"$defs": levels | {"d4": BOOLEAN}}
    assert admits_answer(schema, '[{}, {"k1": {}}]') and not admits_answer(schema, "[{}, {}]")
