"""Requests that run into llguidance's lexer or its limits. Its default limits hold here."""

import itertools
import random
import re

import llguidance
import pytest

from tests import turns
from tests.backends.masks import ORDINARY, TOKENIZER
from tests.engines import Judge, ValueJudge
from tests.turns import (
    INTEGER,
    STRING,
    answer_request,
    call,
    chat,
    dump,
    members,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import compile_request
from xtml_grammar.backends import llguidance as backend
from xtml_grammar.backends.sampling import allowed_tokens, is_allowed

STOP = TOKENIZER.marker_ids()[-1]
WORDS = [text for token in ORDINARY if re.fullmatch(r" ?[\w-]+", text := TOKENIZER.decode([token]))]


def follows(request, output, tokenizer=TOKENIZER):
    text = compile_request(request, tokenizer=tokenizer).emit("lark")
    vocabulary = backend.engine_tokenizer(tokenizer, tokenizer.marker_ids()[-1])
    matcher = llguidance.LLMatcher(vocabulary, text, log_level=0)
    ids = turns.ids(output, tokenizer)
    fits = all(is_allowed(matcher.compute_bitmask(), t) and matcher.consume_token(t) for t in ids)
    assert not matcher.is_error(), matcher.get_error()[:200]
    return fits


@pytest.mark.parametrize("most", [1, 2, 3])
@pytest.mark.parametrize("required", ["", "a", "ab"])
def test_optional_members_leave_room_for_required_ones(required, most):
    most = max(most, len(required))
    schema = members(required, **dict.fromkeys("abcd", INTEGER)) | {"maxProperties": most}
    judge = Judge(answer_request(schema), "llguidance")
    for keys in (p for size in range(4) for p in itertools.permutations("abcd", size)):
        text, needed = dump(dict.fromkeys(keys, 1)), len({*keys, *required})
        ids = turns.ids(turn(response=text), judge.tokenizer)
        assert judge.accepts_ids(ids) == (needed == len(keys) <= most), keys
        # Without its end, the text is allowed just if it can still be finished.
        assert judge.accepts_ids(ids[: ids.index(ord("}"))]) == (needed <= most), keys


@pytest.mark.parametrize(
    "names", [WORDS[:2100], [f"tool_{n}" for n in range(2100)]], ids=["words", "numbered"]
)
def test_thousands_of_alternatives(names):
    assert len(set(names)) > 2000
    tools = chat(tools=[tool(name, members(a=INTEGER)) for name in names])
    values = tool_request(members(a={"enum": names}, b={"type": "array", "items": {"enum": names}}))
    keys = tool_request(members(**dict.fromkeys(names, INTEGER)))
    for name in (names[1], names[-1], "undeclared"):
        assert follows(tools, turn(call(name, {"a": 1}))) == (name in names)
        assert follows(values, turn(call("f", {"a": name, "b": [name]}))) == (name in names)
        assert follows(keys, turn(call("f", {name: 1}))) == (name in names)


@pytest.mark.parametrize(
    "keywords", [{"maxLength": 100}, {"minLength": 90}, {"pattern": "^.{1,200}$"}], ids=str
)
def test_most_of_a_marker_in_a_counted_string(keywords, k3):
    request = tool_request(
        members(a=STRING | keywords, b={"type": "array", "items": STRING | keywords})
    )
    text = "the <|open| token".ljust(95, ".")
    assert follows(request, turn(call("f", {"a": text, "b": [text]})), k3)
    assert not follows(request, turn(call("f", {"b": [text.replace("| ", "|>")]})), k3)


@pytest.mark.parametrize("seed", range(6))
def test_numbers_beside_multiples(seed):
    rng = random.Random(seed)
    step, high = rng.choice([7, 13, 3]), rng.choice([100, 12, 1000])
    kinds = [
        INTEGER | {"multipleOf": step},
        INTEGER | {"minimum": 1, "maximum": high},
        {"const": 1001.5},
    ]
    # The two numbers meet in one value, or in the same member of two objects.
    schema = {"anyOf": [members("n", n=kind) for kind in kinds] if seed % 2 else kinds}
    judge = ValueJudge(schema, "llguidance")
    for number in (105, 104, 7, 100, 1001, 1002, 1001.5, -7 * 13 * 3, 0):
        is_valid = number % step == 0 or (number in range(1, high + 1)) or number == 1001.5
        assert judge.verdicts({"n": number} if seed % 2 else number) == {is_valid}, number


def test_padded_logits_are_masked():
    matcher = backend.matcher(chat(), TOKENIZER, vocab_size=TOKENIZER.vocab_size + 500)
    mask = matcher.compute_bitmask()
    assert len(mask) * 8 >= TOKENIZER.vocab_size + 500
    assert max(allowed_tokens(mask)) < TOKENIZER.vocab_size


@pytest.mark.parametrize(
    ("schema", "answer"),
    [({"type": "object"}, '{"a": 1}'), ({"type": ["integer", "array"]}, "-12"), (STRING, '"a"')],
)
def test_an_answer_where_text_may_stand_beside_calls(schema, answer):
    request = answer_request(schema, tools=turns.TOOLS)
    judge = Judge(request, "llguidance", response_beside_calls="text")
    assert judge.accepts(turn(response=answer))
    assert not judge.accepts(turn(response="On it."))
    assert all(judge.accepts(turn(call("now"), response=text)) for text in ("", "On it.", answer))
    assert "response_format" in judge.relaxed("blocks_valid")
