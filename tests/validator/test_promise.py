"""Under the same options, the masks, `validate` and the reward agree on every turn.

Requests, options and turns are random. Only a listed relaxation excuses a difference.
"""

import json
import os
import random

import pytest

from tests import turns
from tests.engines import TARGETS
from tests.turns import INTEGER, STRING, answer_format, call, chat, dump, members, tool
from xtml_grammar import RequestError, compile_request, validate
from xtml_grammar.backends import sampling, staged
from xtml_grammar.options import VERDICT_DEFAULTS, Options
from xtml_grammar.training import ValidityReward

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "60")))
OPTIONS = {
    "undeclared_keys": ["forbid", "allow"],
    "strict": [None, True, False],
    "exact": [False, True],
    "length_limit": [4096, 1],
    "spelled_markers": [False, True],
    "start": ["first_token", "after_think"],
    "thinking_budget": [None, 0, 3],
    "response_beside_calls": ["json_or_empty", "json", "text"],
    "allow_empty_response": [False, True],
    "exact_index": [False, True],
    "key_order": ["any", "schema"],
}
CLOSED = {"additionalProperties": False}
SCHEMAS = [
    members(["a"], a=INTEGER, b=STRING),
    members(b={"type": "string", "maxLength": 2}, a={"type": "integer", "maximum": 1}) | CLOSED,
    members(["a"], a={"type": ["string", "null"], "enum": ["x"]}, b=members(b={}, a=INTEGER)),
    members(b={"allOf": [members(a=INTEGER) | CLOSED, members(b=STRING) | CLOSED]}),
    members(b={"type": "array", "items": STRING, "maxItems": 1}),
    members(),
]
VALUES = {
    "a": [1, 1, 2, "x", None],
    "b": ["x", "xyz", ["x"], {"a": 1, "b": "x"}, {"c": 1}],
    "c": [1],
}
BROKEN_BYTE = object()
TEXTS = ["", "", "Hi", "Hello", " \n", "\u3000", " a", "<|sep|>", BROKEN_BYTE]


def random_options(rng):
    """Each option is often left out, so that its default is tested too."""
    return {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.5}


def random_request(rng):
    request = chat()
    if rng.random() < 0.8:
        request["tools"] = [
            tool(name, rng.choice([*SCHEMAS, None]), strict=rng.random() < 0.8) for name in "fg"
        ]
        named = {"type": "function", "function": {"name": "f"}}
        allowed = {"type": "allowed_tools", "mode": "auto", "tools": [named]}
        request["tool_choice"] = rng.choice(["auto", "auto", "required", "none", named, allowed])
        request["parallel_tool_calls"] = rng.random() < 0.7
    if rng.random() < 0.4:
        schema = rng.choice([*SCHEMAS, {"type": "array", "items": INTEGER}])
        by_schema = answer_format(schema, strict=rng.random() < 0.7)
        request["response_format"] = rng.choice([by_schema] * 3 + [{"type": "json_object"}])
    thinking = [{"type": "enabled"}, {"type": "disabled"}, {"type": "enabled", "budget_tokens": 4}]
    request["thinking"] = rng.choice(thinking)
    if "response_format" not in request and rng.random() < 0.2:
        request["thinking"] = thinking[1]
        begun = {"role": "assistant", "content": rng.choice(["So", " "]), "partial": True}
        request["messages"].append(begun)
    return request


def random_object(rng):
    keys = rng.sample("ab", rng.randrange(3)) + ["c"] * (rng.random() < 0.15)
    return {key: rng.choice(VALUES[key]) for key in keys}


def random_turn(rng, request, options):
    """Mostly it has the outline that the request asks for, so that many turns are valid."""
    is_json = "response_format" in request and rng.random() < 0.7
    answers = [dump(random_object(rng))] * 6 + ["[1]", '["x"]', '{"b": "\\ud83d"}', "{}\n\n"]
    response = rng.choice(answers if is_json else TEXTS)
    count = rng.choice([0, 1, 1, 2] if "tools" in request else [0] * 9 + [1])
    calls = [
        call(rng.choice("fffgh"), random_object(rng), rng.choice([n, n, n, 7]))
        for n in range(1, count + 1)
    ]
    segments = turns.turn(*calls, think=None, response=[response])
    thinks = request["thinking"]["type"] == "enabled"
    if thinks != (rng.random() < 0.05):
        segments[:0] = turns.start("response")
        if (options.get("start") == "after_think") == (rng.random() < 0.05):
            segments[:0] = [rng.choice(["", "", "", "Hm", *TEXTS]), *turns.end("think")]
    return segments


def ids_of(segments, tokenizer):
    broken = [tokenizer.tokens.index(b"\xff")]
    parts = (broken if s is BROKEN_BYTE else turns.ids([s], tokenizer) for s in segments)
    return [token for part in parts for token in part]


def follows(cursor, ids):
    return all(sampling.is_allowed(cursor.bitmask(), t) and cursor.accept(t) for t in ids)


def causes(relaxation):
    """The problems that a turn may have because of it."""
    if relaxation.code == "may_repeat":
        return {"repeated_argument", "repeated_key"}
    if relaxation.keyword == "spelled_markers":
        return {"bad_unicode", "empty_response"}
    return {"schema_violation"}


def test_every_option_is_drawn():
    assert tuple(OPTIONS) == Options.__struct_fields__


def test_only_two_defaults_differ():
    masks, verdicts = Options.read({}), Options.for_verdicts({})
    differing = {name for name in OPTIONS if getattr(masks, name) != getattr(verdicts, name)}
    assert differing == {"undeclared_keys", "strict"} == VERDICT_DEFAULTS.keys()


@pytest.mark.parametrize("engine", ["staged", "xgrammar", "llguidance"])
@pytest.mark.parametrize("seed", SEEDS)
def test_masks_verdicts_and_rewards_agree(seed, engine, tokenizer):
    rng = random.Random(seed)
    request, options = random_request(rng), random_options(rng)
    try:
        if engine == "staged":
            listed = staged.matcher(request, tokenizer, **options).relaxations
        else:
            target = TARGETS[engine]
            listed = compile_request(
                request, tokenizer=tokenizer, target=target, **options
            ).relaxations
    except RequestError as error:
        assert options.get("exact") and "can't be enforced exactly" in str(error)
        return
    # A relaxation excuses only the problems that it can cause.
    excused = {code for r in listed if r.effect == "admits_invalid" for code in causes(r)}
    may_block = any(r.effect == "blocks_valid" and r.code != "call_count" for r in listed)
    reward = ValidityReward(request, tokenizer=tokenizer, **options)
    as_masks = {"undeclared_keys": "forbid", "strict": None} | options
    sampler = sampling.Sampler(request, tokenizer, engine, **options)
    drawn = [sampler.sample(seed + n) for n in range(3)]
    for ids in [
        *drawn,
        *(ids_of(random_turn(rng, request, options), tokenizer) for _ in range(25)),
    ]:
        is_admitted = follows(sampling.cursor(engine, request, tokenizer, **options), ids)
        problems = validate(ids, request, tokenizer=tokenizer, **as_masks)
        case = json.dumps([request, options, tokenizer.decode(ids), [*map(str, problems)]])
        if is_admitted:
            assert {problem.code for problem in problems} <= excused, case
        else:
            assert problems or may_block, case
        assert reward(completion_ids=[ids]) == [float(not problems)], case
