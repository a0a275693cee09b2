"""No grammar overflows an engine's stack, and a long list costs the same at every item."""

import json
import random
import subprocess
import sys

import llguidance
import pytest

from tests import turns
from tests.backends.deep import CASES
from tests.data import ROOT
from tests.engines import ENGINES, Judge
from tests.turns import INTEGER, answer_request, call, chat, dump, members, turn
from xtml_grammar import Tokenizer, compile_request
from xtml_grammar.backends.llguidance import depth, engine_tokenizer

# Every other case is exact, except on outlines, whose regex has no recursion and no counts.
DEPARTURES = {
    "xgrammar": {"24,000 prefixItems": "refused"},
    "llguidance": {"a tangle": "refused", "a long automaton": "listed"},
    "llamacpp": {},
}


@pytest.mark.parametrize("engine", ENGINES)
def test_deep_grammars_run_on_a_small_stack(engine):
    command = [sys.executable, "-m", "tests.backends.deep", engine]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stdout
    lines = (line.partition(":")[0].split("\t") for line in child.stdout.splitlines())
    outcomes = dict(lines)
    if engine == "outlines":
        assert list(outcomes) == list(CASES)
        assert set(outcomes.values()) <= {"exact", "listed", "refused"}
    else:
        assert outcomes == dict.fromkeys(CASES, "exact") | DEPARTURES[engine]


@pytest.mark.parametrize("stride", [1, 3, 8])
def test_prefaces_change_no_mask(stride, monkeypatch):
    tree = members(a={"type": "array", "maxItems": 9, "items": {"$ref": "#"}}, b={}, c=INTEGER)
    request = answer_request(tree, tools=turns.TOOLS)
    judge = Judge(request, "llguidance")
    text = judge.grammar.emit("lark")
    lines = text.replace("\n  |", " |").splitlines()
    monkeypatch.setattr(depth, "_STRIDE", stride)
    bodies = {name.rstrip(): body for name, body in (line.split(":", 1) for line in lines)}
    prefaced = "\n".join(depth.with_prefaces(bodies))
    assert prefaced.count(": never ") > 3
    vocabulary = engine_tokenizer(judge.tokenizer, judge.tokenizer.marker_ids()[-1])
    for ids in judge.samples(3):
        plain, other = (llguidance.LLMatcher(vocabulary, t, log_level=0) for t in (text, prefaced))
        for token in ids:
            assert plain.compute_bitmask() == other.compute_bitmask()
            assert plain.consume_token(token) and other.consume_token(token)


def test_a_text_that_spells_the_names_of_rules_hides_no_chain():
    links = [f'r{n} : "a" r{n + 1}' for n in range(100)]
    names = json.dumps(" ".join(f"r{n}" for n in reversed(range(101))))
    lines = [f"start : {names} | /{names}/ | r0", *links, 'r100 : "b"']
    assert any(line.startswith("never") for line in depth.shallow(lines))


NUMBERS = list(range(1500))
ENTRIES = {f"k{n}": n for n in NUMBERS}
OPEN = {"additionalProperties": INTEGER}
LONG = {
    "list": ({"type": "array", "items": INTEGER}, NUMBERS),
    "any value": ({}, NUMBERS),
    "contains": ({"type": "array", "contains": {"const": 700}}, NUMBERS),
    "prefixItems": ({"type": "array", "prefixItems": [INTEGER] * 2000}, NUMBERS),
    "map": ({"type": "object"} | OPEN, ENTRIES),
    "open object": (members(a=INTEGER, b=INTEGER, c=INTEGER) | OPEN, ENTRIES),
    "least keys": (members(a=INTEGER) | OPEN | {"minProperties": 2}, ENTRIES),
    "calls": (None, None),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_list_takes_few_items_at_every_step(name):
    schema, value = LONG[name]
    request = chat(tools=turns.TOOLS) if schema is None else answer_request(schema)
    output = turn(*[call("now")] * 300) if schema is None else turn(response=dump(value))
    tokenizer = Tokenizer.builtin()
    matcher = llguidance.LLMatcher(
        engine_tokenizer(tokenizer, tokenizer.marker_ids()[-1]),
        compile_request(request, tokenizer=tokenizer).emit("lark"),
        log_level=0,
        limits=llguidance.LLParserLimits(max_items_in_row=100),
    )
    assert matcher.consume_tokens(turns.ids(output, tokenizer)), matcher.get_error()[:200]


@pytest.mark.parametrize("least", [0, 17, 40])
def test_every_length_of_a_halved_row(least):
    constants = random.Random(least).choices(range(9), k=70)
    items = [{"const": constant} for constant in constants]
    schema = {"type": "array", "prefixItems": items, "items": False, "minItems": least}
    judge = Judge(answer_request(schema), "llguidance")
    for length in range(72):
        is_valid = least <= length <= 70
        assert judge.accepts(turn(response=dump([*constants, 0][:length]))) == is_valid
