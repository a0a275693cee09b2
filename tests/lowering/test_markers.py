"""Text that comes close to a marker, in each place where text can stand."""

import random
import re

import pytest

from tests.engines import CONTEXT_FREE, Judge, ValueJudge
from tests.turns import (
    CLOSE,
    END,
    INTEGER,
    OPEN,
    SEP,
    STRING,
    answer_request,
    call,
    chat,
    dump,
    members,
    tool_request,
    turn,
)
from xtml_grammar import load_format
from xtml_grammar.format.loader import packaged

MARKERS = (OPEN, CLOSE, SEP, END)
PIECES = [*'<<||>>oe_x"\n', "<|", "|>", "<|", "|>", "open", "close", "sep", "end_of_msg", "ope"]


def near_misses(rng, count, markers=MARKERS):
    """Random pieces, and each marker with one character changed, added or left out."""
    for _ in range(count):
        marker = rng.choice(markers)
        place = rng.randrange(len(marker) + 1)
        changed = marker[:place] + rng.choice(["", *PIECES]) + marker[place + rng.randrange(2) :]
        yield rng.choice(["", *PIECES]) + changed + rng.choice(["", *PIECES])
        yield "".join(rng.choices(PIECES, k=rng.randrange(1, 6)))


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_free_text_holds_anything_but_a_marker(engine):
    judge = ValueJudge(STRING, engine)
    for text in near_misses(random.Random(0), 200 if engine == "xgrammar" else 40):
        assert judge.verdicts(text) == {not any(marker in text for marker in MARKERS)}, text


def test_so_does_a_key_that_leaves_the_declared_ones():
    judge = Judge(answer_request(members(id=STRING) | {"additionalProperties": INTEGER}))
    for text in near_misses(random.Random(1), 200):
        for key in (text, f"i{text}"):
            is_valid = not any(marker in key for marker in MARKERS)
            assert judge.accepts(turn(response=dump({key: 1}))) == is_valid, key


@pytest.mark.parametrize("declared", [{}, {"id": STRING}])
def test_an_undeclared_argument_has_any_name_that_begins_no_marker(declared):
    judge = Judge(tool_request(members(**declared) | {"additionalProperties": True}))
    for key in near_misses(random.Random(2), 100):
        assert judge.accepts(turn(call("f", {key: 1}))) == ("<|" not in key), key


def test_a_marker_that_repeats_its_last_character_is_barred_up_to_the_first(tmp_path):
    odd = "<|s>p|>"
    (definition := tmp_path / "odd.lark").write_text(packaged("xtml.lark").replace(SEP, odd))
    (profile := tmp_path / "odd.toml").write_text(packaged("k3.toml").replace(SEP, odd))
    judge = Judge(chat(), format=load_format(definition, profile=profile))
    barred = (OPEN, CLOSE, END, "<|s>")
    for text in near_misses(random.Random(3), 100, (odd, OPEN)):
        cursor = judge.cursor()
        is_admitted = all(map(cursor.accept, judge.tokenizer.encode(text)))
        assert is_admitted == (not any(marker in text for marker in barred)), text


@pytest.mark.parametrize("engine", ["xgrammar", "llamacpp"])
@pytest.mark.parametrize(
    "keywords",
    [
        {"pattern": "^.+$"},
        {"pattern": "^[^o]*o[^x]+$"},
        {"pattern": "x$"},
        {"pattern": "^(?:[^e]+e)*$"},
        {"pattern": r"^\S*\|\S*$"},
        {"minLength": 2},
        {"minLength": 9},
        {"maxLength": 6},
    ],
    ids=str,
)
def test_a_constrained_string_loses_only_what_is_listed(keywords, engine):
    judge = ValueJudge(STRING | keywords, engine)
    assert judge.judge.relaxed("blocks_valid") and not judge.judge.relaxed("admits_invalid")
    for text in near_misses(random.Random(4), 60 if engine == "xgrammar" else 15):
        fits = re.search(keywords.get("pattern", "").replace("$", r"\Z"), text)
        fits = fits and keywords.get("minLength", 0) <= len(text) <= keywords.get("maxLength", 99)
        verdicts = judge.verdicts(text)
        if not fits or any(marker in text for marker in MARKERS):
            assert verdicts == {False}, text
        elif "<|" not in text and not (engine == "llamacpp" and text.endswith("<")):
            assert verdicts == {True}, text


@pytest.mark.parametrize("keywords", [{"pattern": "^.+$"}, {"minLength": 3}, {"maxLength": 3}])
@pytest.mark.parametrize("written", [r"<\u007c|", r"\u003c||"])
def test_an_escape_keeps_the_two_characters_apart(keywords, written):
    assert Judge(answer_request(STRING | keywords)).accepts(turn(response=f'"{written}"'))
