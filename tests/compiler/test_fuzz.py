"""Random schemas and patterns, on real engines, against independent judges."""

import json
import os
import random
import re

import jsonschema
import pytest

from tests.engines import Judge, ValueJudge
from tests.turns import answer_request, dump, turn
from xtml_grammar import XtmlError, compile_request, parse

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "60")))
KEYS, WORDS = ["a", "b", "ab"], ["", "a", "b", "ab", "abc"]
NUMBERS = [-2, 0, 1, 2, 3, 4, 1.5, -0.5, 12]


def engine_for(seed):
    return ("xgrammar", "llguidance", "xgrammar", "llamacpp")[seed % 4]


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 4)
    if kind < 4:
        return rng.choice([NUMBERS, WORDS, NUMBERS, [None, True, False]][kind])
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample([*KEYS, "c"], rng.randrange(4))
    return {key: random_value(rng, depth - 1) for key in keys}


def random_schema(rng, depth=3):
    def sub():
        return rng.random() < 0.7 if rng.random() < 0.1 else random_schema(rng, depth - 1)

    def count():
        return rng.randrange(4)

    types = ["string", "integer", "number", "object", "array", "null", "boolean"]
    makers = {
        "type": lambda: rng.sample(types, rng.randint(1, 4)),
        "enum": lambda: [random_value(rng, 1) for _ in range(4)],
        "pattern": lambda: rng.choice(["^a", "b$", "^a?b*$"]),
        "multipleOf": lambda: rng.choice([2, 0.5, 3]),
        "required": lambda: rng.sample(KEYS, rng.randint(1, 2)),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(KEYS): [rng.choice(KEYS)]},
    }
    for bound in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        makers[bound] = lambda: rng.choice(NUMBERS)
    for noun in ("Length", "Items", "Properties", "Contains"):
        makers[f"min{noun}"] = makers[f"max{noun}"] = count
    chosen = rng.sample(sorted(makers), rng.randint(0, 2))
    if depth:
        nested = dict.fromkeys(
            ["not", "items", "contains", "additionalProperties", "propertyNames"], sub
        )
        nested |= dict.fromkeys(["if", "unevaluatedProperties", "unevaluatedItems"], sub)
        nested |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [sub(), sub()])
        nested["properties"] = lambda: {key: sub() for key in rng.sample(KEYS, 2)}
        nested["patternProperties"] = lambda: {rng.choice(["^a", "b$"]): sub()}
        nested["dependentSchemas"] = lambda: {rng.choice(KEYS): sub()}
        chosen += rng.sample(sorted(nested), rng.randint(0, 2))
        makers |= nested
    schema = {keyword: makers[keyword]() for keyword in chosen}
    if "properties" in schema and rng.random() < 0.2:
        schema["properties"]["a"] = {"$ref": "#"}
    return schema | {"then": sub(), "else": sub()} if "if" in schema else schema


def has_repeated_key(text):
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.append(len(dict(pairs)) < len(pairs)))
    return any(found)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_schemas_match_jsonschema(seed, tokenizer):
    rng = random.Random(seed)
    schema = random_schema(rng)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    values = [random_value(rng) for _ in range(40)]
    request = answer_request(schema, thinking={"type": "disabled"})
    try:
        judge = Judge(request, engine_for(seed), undeclared_keys="allow")
    except XtmlError as error:
        assert "no answer fits" in str(error)
        assert not any(map(is_valid, values))
        return
    is_exact = not judge.relaxed("admits_invalid")
    for value in values:
        accepted = judge.accepts(turn(think=None, response=dump(value)))
        assert accepted == is_valid(value) or (accepted and not is_exact), (schema, value)
    for ids in judge.samples(3):
        answer = parse(ids, request, tokenizer=tokenizer).message["content"]
        is_plain = not re.search(r"\d{9}|\d[eE]", answer) and not has_repeated_key(answer)
        assert not (is_exact and is_plain) or is_valid(json.loads(answer)), (schema, answer)


def random_pattern(rng, depth=3):
    atoms = ["a", "b", "-", "[ab]", "[^a]", ".", r"\d", '"', "<"]
    if not depth or rng.random() < 0.25:
        return rng.choice(atoms + ["^", "$", r"\b"] * (rng.random() < 0.3))
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    quantifier = rng.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}", "{0,2}?"])
    forms = [left + right] * 3 + [f"(?:{left}|{right})", f"(?!{left}){right}", f"(?={left}){right}"]
    return rng.choice(forms + [f"({left}){quantifier}", f"({left}{right}){quantifier}"] * 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_patterns_match_re(seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng)
    pattern = f"^(?:{pattern})$" if seed % 3 else pattern
    least, most = rng.choice([(0, 4096), (0, 4096), (2, 4096), (1, 3), (0, 70)])
    schema = {"type": "string", "pattern": pattern, "minLength": least}
    schema |= {"maxLength": most} if most < 4096 else {}
    judge = ValueJudge({"anyOf": [schema, {"type": "null"}]}, engine_for(seed))
    is_exact = not judge.judge.relaxed("admits_invalid")
    for _ in range(25):
        word = "".join(rng.choices('aab-1"<', k=rng.randrange(6)))
        is_valid = bool(re.search(pattern, word, re.ASCII)) and least <= len(word) <= most
        verdicts = judge.verdicts(word)
        may_block = word.endswith("<") and judge.judge.engine == "llamacpp"
        assert verdicts == {is_valid} or (may_block if is_valid else not is_exact), (pattern, word)


@pytest.mark.parametrize("seed", SEEDS[:40])
def test_random_ranges_match_arithmetic(seed):
    rng = random.Random(seed)

    def number():
        return round(
            rng.uniform(-1, 1) * 10 ** rng.randrange(-2, 6), rng.randrange(4)
        ) * rng.choice([1, 1, 1, 1e-9, 1e25])

    low, high = sorted([number(), number()])
    names = rng.choice([("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")])
    schema = {"type": [rng.choice(["number", "integer"]), "null"], names[0]: low, names[1]: high}
    judge = Judge(answer_request(schema), engine_for(seed))
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    near = [bound + step for bound in (low, high) for step in (0, 1, -1, 0.001, -0.001)]
    for value in [*near, *(number() for _ in range(10)), *map(round, near)]:
        is_float = isinstance(value, float)
        is_huge = max(map(abs, (value, low, high))) > 1e15
        is_spelled = not is_huge or (is_float and "number" in schema["type"])
        accepted = judge.accepts(turn(response=dump(value + 0)))
        assert accepted == is_valid(value) or not (is_spelled or accepted), (schema, value)


@pytest.mark.parametrize("seed", SEEDS)
def test_garbage_gives_a_grammar_or_an_xtml_error(seed):
    rng = random.Random(seed)
    pieces = [
        *"ab()[]{}|*+?^$\\.-,<>=!:019",
        "(?",
        "\\u",
        "\\p{L}",
        "\\k",
        "{2,1}",
        "\\ud83d",
        "🙂",
    ]
    for _ in range(10):
        schema = random_schema(rng, 2)
        schema["pattern"] = "".join(rng.choices(pieces, k=rng.randrange(9)))
        schema[rng.choice([*schema, "$ref", "$id", "$anchor", "format", "$schema"])] = random_value(
            rng
        )
        try:
            grammar = compile_request(answer_request(schema))
        except XtmlError as error:
            assert error.field.startswith("response_format")
        else:
            assert Judge(answer_request(schema)).cursor().bitmask()
            assert all(grammar.emit(target) for target in ("lark", "gbnf"))
