"""Random schemas and requests, with the keywords that make a walk hard."""

from tests.data import generated_tokenizer
from tests.turns import INTEGER, STRING, answer_format, chat, members, tool
from xtml_grammar import RequestError, compile_request

KEYS = ["a", "ab", "the", "_id", "é", 'q"&', "", ",", "x1"]
SMALL = {"type": "integer", "minimum": 1, "maximum": 3}


def random_leaf(rng):
    return rng.choice(
        [
            STRING,
            INTEGER,
            SMALL,
            {},
            {"type": "boolean"},
            {"type": "number"},
            {"type": ["string", "null"], "maxLength": rng.randrange(6)},
            {"type": "string", "minLength": 2, "maxLength": rng.randrange(2, 40)},
            STRING | {"pattern": rng.choice(["^[A-Za-z ]+$", "^a.?é$", "b$", "^[^<]{2}$"])},
            STRING | {"pattern": "^(ab|c)+d?$", "minLength": 3, "maxLength": rng.randrange(3, 7)},
            STRING | {"pattern": "^[,.]$"},
            {"type": "string", "format": rng.choice(["date", "ipv4"])},
            {"type": "number", "minimum": -1.5, "maximum": 20},
            {"enum": rng.sample(["", "a", "ab", "the end", "日本", ","], 3)},
            {"enum": rng.sample(["", "a", "ab", "the end", "日本", 1, 12, None, [1]], 4)},
            {"anyOf": [{"const": "auto"}, {"type": "string", "pattern": "^a[a-z]$"}]},
        ]
    )


def random_value(rng, depth):
    if not depth or rng.random() < 0.5:
        return random_leaf(rng)
    if rng.random() < 0.4:
        return random_object(rng, depth - 1)
    extras = [
        {},
        {"maxItems": 3},
        {"minItems": 2},
        *[{"uniqueItems": True}] * 3,
        {"uniqueItems": True, "minItems": 2},
        {"contains": {"type": "string"}, "maxContains": 2, "maxItems": 4},
        {"prefixItems": [random_leaf(rng)], "uniqueItems": rng.random() < 0.5},
    ]
    return {"type": "array", "items": random_value(rng, depth - 1)} | rng.choice(extras)


def random_object(rng, depth):
    keys = rng.sample(KEYS, rng.randint(1, 4))
    properties = {key: random_value(rng, depth) for key in keys}
    extras = [
        *[{}] * 5,
        {"additionalProperties": rng.choice([True, INTEGER])},
        {"patternProperties": {"^x[12]$": INTEGER}, "additionalProperties": False},
        {"minProperties": rng.randint(1, len(keys))},
        {"maxProperties": 2},
        {"dependentRequired": {keys[0]: [keys[-1]]}},
        {"properties": properties | {"next": {"$ref": "#"}}},
    ]
    return members(keys[: rng.randrange(3)]) | {"properties": properties} | rng.choice(extras)


def random_grammar(rng, without=()):
    """A request whose tools can all be called, its options but for some, and its whole grammar."""
    while True:
        request, options = _random_case(rng)
        options = {name: value for name, value in options.items() if name not in without}
        try:
            grammar = compile_request(request, tokenizer=generated_tokenizer(), **options)
        except RequestError as error:
            assert " fit" in error.reason
            continue
        if all(found.code != "unsatisfiable" for found in grammar.relaxations):
            return request, options, grammar


def _random_case(rng):
    def parameters():
        is_union = rng.random() < 0.2
        return (
            {"anyOf": [random_object(rng, 1) for _ in "ab"]} if is_union else random_object(rng, 2)
        )

    names = rng.sample(["get", "get_time", "get_the_time", "写", "a&b"], rng.randint(1, 3))
    request = chat(
        tools=[tool(name, parameters(), strict=rng.random() < 0.9) for name in names],
        tool_choice=rng.choice(["auto", "required", "required"]),
        parallel_tool_calls=rng.random() < 0.7,
        thinking={"type": rng.choice(["enabled", "disabled"])},
    )
    if rng.random() < 0.4:
        request["response_format"] = answer_format(random_object(rng, 2))
    options = [{}, {}, {"exact_index": True}, {"undeclared_keys": "allow"}, {"thinking_budget": 3}]
    return request, rng.choice([*options, {"spelled_markers": True}, {"key_order": "schema"}])
