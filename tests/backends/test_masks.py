"""Whole masks, on tokens that span states and that end inside a character."""

import itertools
import json
import os
import random
import re

import pytest

from tests import turns
from tests.backends.masks import TOKENIZER, is_utf8_so_far, masks_along
from tests.engines import Judge
from tests.turns import INTEGER, STRING, answer_request, call, dump, members, tool_request, turn

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "60")) // 5)
OPEN_OBJECT = members(name=STRING) | {"additionalProperties": INTEGER}
# One for each form that a text can be lowered to.
STRINGS = {
    "free": ({}, "a<|b é"),
    "expression": ({"pattern": "^[A-Za-z ]+$"}, "Ann the"),
    "wide expression": ({"pattern": "^[^a]é*$"}, "中éé"),
    "loop that looks back": ({"pattern": "^.+$"}, "a<b|😀"),
    "cut expression": ({"format": "uri"}, "http://a.b/c"),
    "scanned machine": ({"pattern": "^(?!ab)[abé]{2,3}$"}, "aéb"),
    "narrow bounds": ({"pattern": "^[0-9é]+$", "maxLength": 4}, "1é23"),
    "machine before free text": ({"pattern": "^a[^b]"}, "a<|x é"),
    "least length": ({"minLength": 3}, "é<a<|b"),
    "counted": ({"maxLength": 7}, "a<é中 b"),
    "counted far from the bound": ({"maxLength": 300}, "the 😀"),
    "counted pattern": ({"pattern": "^[a-zé ]+$", "maxLength": 70}, "the é"),
    "hinted machine": ({"format": "hostname"}, "api.eu-west"),
}


def assert_masks_are_right(request, turn_ids, engine, first):
    for ids, masked, accepted in masks_along(request, turn_ids, engine, first):
        written = b"".join(TOKENIZER.tokens[token] for token in ids)
        # Where text is forced, llguidance's mask holds a model to one tokenization.
        is_forced = engine == "llguidance" and len(masked) == 1
        wrong = masked - accepted if is_forced else masked ^ accepted
        assert not wrong, (written, [TOKENIZER.tokens[token] for token in wrong][:5])
        tail = written[written.rfind(b"|>") :] if b"|>" in written else written
        assert all(is_utf8_so_far(tail + TOKENIZER.tokens[token]) for token in masked), written


def from_body(output, body):
    return len(turns.ids(output[: output.index(body)], TOKENIZER))


def cut_after(output, body):
    return turns.ids(output[: output.index(body) + 2], TOKENIZER)


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
@pytest.mark.parametrize("is_json", [False, True], ids=["raw", "json"])
@pytest.mark.parametrize("name", STRINGS)
def test_a_string(name, is_json, engine):
    keywords, value = STRINGS[name]
    schema = {"type": "array", "items": STRING | keywords} if is_json else STRING | keywords
    output, body = (
        turn(call("f", {"x": [value] if is_json else value})),
        dump([value]) if is_json else value,
    )
    request = tool_request(members(x=schema))
    assert_masks_are_right(request, cut_after(output, body), engine, from_body(output, body))


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (OPEN_OBJECT, '{"na<é": 1, "name":"a"}'),
        (members(a={"type": "array"}), json.dumps({"a": [[], "x", {}, -1.5]}, indent=1) + "\n"),
        (members(a={"enum": ["é", "éa", 10, 100]}), '{ "a": "éa" }'),
    ],
    ids=["undeclared keys", "indented", "constants"],
)
def test_an_answer(schema, answer, engine):
    output = turn(response=answer)
    assert_masks_are_right(answer_request(schema), cut_after(output, answer), engine, 0)


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
@pytest.mark.parametrize(
    "schema", [OPEN_OBJECT, {"type": "object"}], ids=["beside others", "alone"]
)
def test_an_undeclared_argument(schema, engine):
    output = turn(call("f", {"na<é": 1}))
    request = tool_request(schema | {"additionalProperties": INTEGER})
    assert_masks_are_right(request, cut_after(output, "na<é"), engine, from_body(output, "na<é"))


def random_pattern(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(["a", "b", "é", "[ab]", "[^a]", ".", "[a-zé-中]", r"\S", "<"])
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{0,20}"])
    return rng.choice(
        [left + right, f"(?:{left}|{right})", f"(?:{left}){count}", f"(?!{left}){right}"]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pattern(seed):
    rng = random.Random(seed)
    bounds = rng.choice([{}, {}, {"maxLength": rng.choice([5, 80])}, {"minLength": 2}])
    string = STRING | bounds | {"pattern": "^" + random_pattern(rng) + rng.choice(["$", "$", ""])}
    schema = {"anyOf": [string, {"const": "x"}]}
    off = {"thinking": {"type": "disabled"}}
    request = (
        answer_request(schema, **off) if seed % 2 else tool_request(members("x", x=schema), **off)
    )
    sep = TOKENIZER.marker_ids()[2]
    ids = Judge(request, tokenizer=TOKENIZER).samples(1)[0]
    # The value follows the end tag of the response, and the start tags of tools, call and argument.
    first = 0 if seed % 2 else [at for at, token in enumerate(ids) if token == sep][3] + 1
    assert_masks_are_right(request, ids[: first + 8], "xgrammar", first)


@pytest.mark.parametrize("seed", SEEDS)
def test_alternatives_that_share_a_start_keep_their_counts(seed):
    rng, counts = random.Random(seed), ["", "", "?", "{1,2}", "{0,2}", "{2}", "+"]
    for _ in range(6):
        options = [rng.choice(["b", "[ab]", "ab"]) + rng.choice(counts) for _ in range(3)]
        pattern = f"^(?:{'|'.join(options)})$"
        judge = Judge(answer_request(STRING | {"pattern": pattern}, thinking={"type": "disabled"}))
        for word in map("".join, (w for n in range(5) for w in itertools.product("ab", repeat=n))):
            is_valid = bool(re.search(pattern, word))
            assert judge.accepts(turn(think=None, response=dump(word))) == is_valid, (pattern, word)
