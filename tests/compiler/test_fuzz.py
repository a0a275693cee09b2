"""Random schemas and patterns, on real engines, against independent judges."""

import json
import math
import os
import random
import re
from decimal import Decimal
from fractions import Fraction

import jsonschema
import pytest

from tests.engines import Judge, ValueJudge
from tests.turns import TYPES, answer_request, call, dump, members, text, tool_request, turn
from xtml_grammar import XtmlError, compile_request, limits, parse, validate
from xtml_grammar.compiler import schemas

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "60")))
KEYS, WORDS = ["a", "b", "ab"], ["", "a", "b", "ab", "abc"]
NUMBERS = [-2, 0, 1, 2, 3, 4, 1.5, -0.5, 12]
STANDARD_FORMATS = """date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6
uri uri-reference iri iri-reference uuid uri-template json-pointer relative-json-pointer regex"""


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


PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
PYTHON_TYPES |= {"object": "dict", "array": "list", "null": "None"}


def in_any_dialect(rng, schema):
    """The same schema, with some of its type names as Gemini or Python writes them."""
    if isinstance(schema, list):
        return [in_any_dialect(rng, part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    written = {key: in_any_dialect(rng, part) for key, part in schema.items()}
    if "type" in schema:
        written["type"] = [rng.choice([t, t.upper(), PYTHON_TYPES[t]]) for t in schema["type"]]
    return written


def is_valid_exactly(schema, answer):
    """jsonschema divides floats for `multipleOf`, so here that keyword gets decimal digits."""

    def multiple_of(checker, step, value, _):
        if checker.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
            yield jsonschema.ValidationError("no multiple")

    kind = jsonschema.validators.extend(
        jsonschema.Draft202012Validator, {"multipleOf": multiple_of}
    )
    return kind(schema).is_valid(json.loads(answer))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_schemas_match_jsonschema(seed, tokenizer):
    rng = random.Random(seed)
    schema = random_schema(rng)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    values = [random_value(rng) for _ in range(40)]
    request = answer_request(in_any_dialect(rng, schema), thinking={"type": "disabled"})
    try:
        judge = Judge(request, engine_for(seed), undeclared_keys="allow")
    except XtmlError as error:
        assert "no answer fits" in str(error)
        assert not any(map(is_valid, values))
        return
    is_exact = not judge.relaxed("admits_invalid")
    for value in values:
        answer = json.dumps(value, indent=rng.choice([None, 1, "\t"])) + rng.choice(["", "\n"])
        accepted = judge.accepts(turn(think=None, response=answer))
        assert accepted == is_valid(value) or (accepted and not is_exact), (schema, value)
    for ids in judge.samples(3):
        # The parser has dropped repeated undeclared keys, which the grammar lists.
        answer = parse(ids, request, tokenizer=tokenizer).message["content"]
        assert not is_exact or is_valid_exactly(schema, answer), (schema, answer)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_schema_out_of_steps_keeps_its_arguments_and_lists_the_rest(seed, monkeypatch):
    rng = random.Random(seed)
    kinds = {key: rng.choice(["string", "number", "array", "object"]) for key in KEYS}
    parts = {
        key: {"type": kind, "anyOf": [random_schema(rng) for _ in range(6)]}
        for key, kind in kinds.items()
    }
    schema = members(["id"], id={"type": "integer"}, **parts)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    with monkeypatch.context() as patch:
        steps = rng.choice([3000, 5000, 10_000])
        patch.setattr(schemas, "Budget", lambda _: limits.Budget(steps))
        judge = Judge(tool_request(schema), engine_for(seed), undeclared_keys="allow")
    assert not judge.accepts(turn(call("f"))) and not judge.accepts(turn(call("f", {"id": "1"})))
    for _ in range(30):
        key, value = rng.choice(KEYS), random_value(rng)
        accepted = judge.accepts(turn(call("f", {"id": 1, key: value})))
        if is_valid({"id": 1, key: value}):
            assert accepted or judge.relaxed("blocks_valid"), (schema, key, value)
        elif accepted:
            assert judge.relaxed("admits_invalid") and TYPES[type(value)] == kinds[key]


def random_pattern(rng, depth=3):
    atoms = ["a", "b", "-", "[ab]", "[^a]", ".", r"\d", '"', "<", "(?i:A)", "[]a]", r"\141"]
    if not depth or rng.random() < 0.25:
        return rng.choice(atoms + ["^", "$", r"\b", r"\A", r"\Z"] * (rng.random() < 0.3))
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    quantifier = rng.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}", "{0,2}?", "{,2}"])
    forms = [left + right] * 3 + [f"(?:{left}|{right})", f"(?!{left}){right}", f"(?={left}){right}"]
    return rng.choice(forms + [f"({left}){quantifier}", f"({left}{right}){quantifier}"] * 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_patterns_match_re(seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng)
    pattern = f"^(?:{pattern})$" if seed % 3 else pattern
    pattern = rng.choice(["", "", "(?i)", "(?s)"]) + pattern
    least, most = rng.choice([(0, 4096), (0, 4096), (2, 4096), (1, 3), (0, 70)])
    schema = {"type": "string", "pattern": pattern, "minLength": least}
    schema |= {"maxLength": most} if most < 4096 else {}
    judge = ValueJudge({"anyOf": [schema, {"type": "null"}]}, engine_for(seed))
    is_exact = not judge.judge.relaxed("admits_invalid")
    for _ in range(25):
        word = "".join(rng.choices('aabA-1"<', k=rng.randrange(6)))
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
        is_spelled = "number" in schema["type"] if is_float else not is_huge
        accepted = judge.accepts(turn(response=dump(value + 0)))
        assert accepted == is_valid(value) or not (is_spelled or accepted), (schema, value)


EDGES = [6000, 2**53, 2**53 + 1, 2**63 - 1, 2**64, 10**20, 1e20, 1e23, 10**23, 3.4028235e38]


@pytest.mark.parametrize("seed", SEEDS)
def test_large_numbers_are_admitted_only_as_a_client_reads_them(seed):
    rng = random.Random(seed)
    edge = rng.choice(EDGES) * rng.choice([1, -1])
    keyword = rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "enum"])
    schema = {
        "type": rng.choice(["number", "integer"]),
        keyword: [edge] if keyword == "enum" else edge,
    }
    schema |= rng.choice([{}, {}, {"multipleOf": 1}])
    if "exclusive" not in keyword and rng.random() < 0.4:
        schema["$schema"] = "http://json-schema.org/draft-04/schema#"
    is_valid = jsonschema.validators.validator_for(schema)(schema).is_valid
    request = answer_request(
        {**schema, "type": [schema["type"], "null"]}
        | ({"enum": [edge, None]} if keyword == "enum" else {})
    )
    judge = Judge(request, engine_for(seed))
    integers = {int(near) + step for near in (edge, Decimal(repr(edge))) for step in (-1, 0, 1)}
    floats = {math.nextafter(edge, toward) for toward in (-math.inf, float(edge), math.inf)}
    spellings = [f"{n}{tail}" for n in integers for tail in ("", ".0", ".5", "e0")]
    spellings += [spell(x) for x in floats for spell in (repr, "{:.20e}".format, "{:.1f}".format)]
    is_whole = schema["type"] == "integer" or "multipleOf" in schema
    for spelling in [*spellings, "5.0", "-5.0"]:
        output, value = turn(response=spelling), json.loads(spelling)
        accepted = judge.accepts(output)
        assert (validate(text(output), request) == []) == is_valid(value), (schema, spelling)
        assert is_valid(value) or not accepted, (schema, spelling)
        is_short = abs(value) < (10**21 if type(value) is int else 2**53)
        is_short &= type(value) is int or schema["type"] == "number"
        if spelling == repr(value) and (is_short or (type(value) is float and not is_whole)):
            assert accepted == is_valid(value), (schema, spelling)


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


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_empty_properties_close_no_value(seed):
    rng = random.Random(seed)
    schema = rng.choice([{"properties": {}}, {"type": "object", "properties": {}}])
    for _ in range(rng.randrange(3)):
        keyword = rng.choice(["items", "additionalProperties", "anyOf", "allOf"])
        schema = {keyword: [schema] if keyword.endswith("Of") else schema}
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    judge = ValueJudge(schema, engine_for(seed))
    for value in [{"a": 1}, [{"a": 1}], {"a": {"b": 1}}, *(random_value(rng) for _ in range(5))]:
        assert judge.verdicts(value) == {is_valid(value)}, (schema, value)


@pytest.mark.parametrize("name", STANDARD_FORMATS.split())
def test_no_standard_format_passes_silently(name):
    request = answer_request({"type": "string", "format": name})
    judge, output = Judge(request), turn(response=dump("( \\{"))
    assert not judge.accepts(output) or judge.relaxed("admits_invalid") == {"format"}
    assert validate(text(output), request)
