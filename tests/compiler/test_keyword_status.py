"""docs/schema-keywords.md says of each keyword what the compiler does."""

import re

import pytest

from tests.compiler.test_keywords import CASES, ROOT_CASES
from tests.data import ROOT
from tests.turns import INTEGER, STRING, answer_request, dump, members
from xtml_grammar import compile_request
from xtml_grammar.format.lexemes import FORMATS, LOOSE_FORMATS
from xtml_grammar.schema.dialect import KEYWORDS

PAGE = (ROOT / "docs/schema-keywords.md").read_text()


def crossed(make):
    return {"allOf": [make(f"a{n}", f"b{n}") for n in range(8)]}


def either(a, b):
    return [{"required": [a]}, {"required": [b]}]


IRREGULAR = r"(a)\1"
# For each keyword that is only partly enforced, a schema in which it is relaxed.
BEYOND = {
    "enum": {"enum": list(range(0, 10_000, 2))},
    "const": {"const": "x" * 10_001},
    "format": {"format": "regex"},
    "multipleOf": {"multipleOf": 97},
    "maxLength": {"format": "uri", "maxLength": 2000},
    "minLength": {"minLength": 5000},
    "pattern": {"pattern": IRREGULAR},
    "uniqueItems": {"items": {"enum": list(range(12))}, "uniqueItems": True},
    **{
        keyword: {"contains": STRING, "minContains": 900, "maxContains": 999}
        for keyword in ("contains", "minContains", "maxContains")
    },
    "properties": members(**dict.fromkeys("abcdefg", INTEGER)),
    **{
        keyword: {"patternProperties": {IRREGULAR: False}, "additionalProperties": False}
        for keyword in ("patternProperties", "additionalProperties")
    },
    "propertyNames": {"propertyNames": {"pattern": "a.{30}b"}},
    **{
        keyword: {"required": list("abcdefghi"), "minProperties": 50, "maxProperties": 900}
        for keyword in ("minProperties", "maxProperties")
    },
    "dependencies": {"dependencies": {f"a{n}": [f"b{n}"] for n in range(8)}},
    "dependentRequired": {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(8)}},
    "dependentSchemas": {"dependentSchemas": {f"a{n}": {"required": [f"b{n}"]} for n in range(8)}},
    "allOf": crossed(lambda a, b: {"anyOf": either(a, b)}),
    "anyOf": {
        "allOf": [{"anyOf": either(f"a{n}", f"b{n}")} for n in range(5)],
        "anyOf": either("x", "y") + either("z", "w"),
    },
    "oneOf": {"oneOf": [{"uniqueItems": True}, {"minItems": 1}]},
    **{
        keyword: {"if": {"pattern": IRREGULAR}, "then": False, "else": True}
        for keyword in ("if", "then", "else")
    },
    "not": {"not": {"uniqueItems": True}},
    "unevaluatedProperties": {"anyOf": [members(a=INTEGER), {}], "unevaluatedProperties": False},
    "unevaluatedItems": {"contains": STRING, "unevaluatedItems": False},
}


def test_each_keywords_status():
    rows = re.findall(r"^\| (`.*?) \| (exact|partly) \|", PAGE, re.MULTILINE)
    status = {name: word for cell, word in rows for name in re.findall(r"`([^`]+)`", cell)}
    assert set(status) == KEYWORDS
    assert {name for name in status if status[name] == "partly"} == set(BEYOND)
    enforced = dump([case[0] for case in CASES + ROOT_CASES])
    assert [name for name in KEYWORDS if f'"{name}":' not in enforced] == []
    assert [name for name in FORMATS if f"`{name}`" not in PAGE] == []
    assert [name for name in FORMATS - LOOSE_FORMATS if f'"format": "{name}"' not in enforced] == []


@pytest.mark.parametrize("keyword", BEYOND)
def test_partly_enforced_keywords_are_listed(keyword):
    relaxations = compile_request(answer_request(BEYOND[keyword])).relaxations
    assert keyword in {r.keyword for r in relaxations if r.effect == "admits_invalid"}
