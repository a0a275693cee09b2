"""What the staged matcher holds exactly, though a whole grammar can't."""

import codecs
import random

import pytest

from tests import turns
from tests.data import generated_tokenizer, k3_tokenizer, real_tools
from tests.staged.walking import (
    ENGINES,
    admits,
    admits_call,
    encode,
    follows,
    inside,
    mask_of,
    start,
)
from tests.turns import CLOSE, INTEGER, STRING, argument, call, chat, members, tool, turn
from xtml_grammar.backends import staged


def arguments(*pairs):
    return [segment for key, value in pairs for segment in argument(key, value)]


@pytest.mark.parametrize("engine", ENGINES)
def test_arguments_at_any_width(engine):
    keys = [f"key_{number}" for number in range(100)]
    parameters = members(keys[:70], **dict.fromkeys(keys, INTEGER))
    pairs = [(key, 1) for key in random.Random(0).sample(keys, 100)]
    assert admits_call(parameters, arguments(*pairs), engine=engine)
    assert not admits_call(parameters, arguments(*pairs, ("key_99", 1)), engine=engine)
    assert not admits_call(parameters, arguments(*set(pairs) - {("key_3", 1)}), engine=engine)
    assert start(turns.tool_request(parameters), engine=engine).relaxations == [] or (
        engine == "outlines"
    )


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        (["x", "xy", "a", "", 'q"&'], True),
        (["x", "a", "x"], False),
        (["", ""], False),
        (['q"', 'q"'], False),
        (["a", "a"], False),
    ],
)
def test_undeclared_keys_come_once(keys, is_valid):
    parameters = members(a=INTEGER) | {"additionalProperties": INTEGER}
    assert admits_call(parameters, arguments(*((key, 1) for key in keys))) == is_valid


def test_a_declared_key_does_not_pass_for_an_undeclared_one():
    parameters = members(a=INTEGER) | {"additionalProperties": STRING}
    assert admits_call(parameters, {"ab": "x"})
    assert not admits_call(parameters, {"a": "x"})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pattern_runs_out_of_keys_without_a_dead_end(engine):
    parameters = {"patternProperties": {"^x[12]$": INTEGER}, "additionalProperties": False}
    matcher = start(turns.tool_request(parameters), engine=engine)
    whole = turn(call("f", {"x1": 1, "x2": 2}))
    ids = encode(whole[: whole.index("x2")])
    assert follows(matcher, ids + encode(["x"]))
    assert mask_of(matcher).nonzero()[0].tolist() == encode(["2"])
    assert follows(matcher, encode(["2", *whole[whole.index("x2") + 1 : -10]]))
    assert mask_of(matcher).nonzero()[0].tolist() == encode([CLOSE])


def test_the_last_places_belong_to_required_arguments():
    parameters = members(["id"], id=INTEGER, a=INTEGER, b=INTEGER) | {"maxProperties": 2}
    assert admits_call(parameters, {"a": 1, "id": 1})
    whole = turn(call("f", {"a": 1, "b": 1}))
    assert not follows(start(turns.tool_request(parameters)), encode(whole[: whole.index("b") + 1]))


def test_branches_of_a_union_do_not_multiply_over_calls():
    request = turns.tool_request({"anyOf": [members(a=INTEGER), members(a=INTEGER, b=STRING)]})
    assert admits(request, turn(*[call("f", {"a": 1})] * 60))


@pytest.mark.parametrize("bound", [1, 3, 300, 5000, 2**40])
def test_raw_strings_keep_any_bound(bound):
    parameters = members(a={"type": "string", "minLength": min(bound, 5000), "maxLength": bound})
    assert start(turns.tool_request(parameters)).relaxations == []
    text = ("the <| 日本語 🙂 " * 500)[: min(bound, 5000)]
    assert admits_call(parameters, {"a": text})
    assert not admits_call(parameters, {"a": text[:-1]})
    assert admits_call(parameters, {"a": text + "é"}) == (bound > 5000)


def continues_text(written, most):
    """Whether bytes begin some valid text, judged by Python's own decoder."""
    try:
        decoder = codecs.getincrementaldecoder("utf-8")()
        text = decoder.decode(written)
    except UnicodeDecodeError:
        return False
    pending = decoder.getstate()[0]
    is_surrogate = pending[:1] == b"\xed" and pending[1:2] >= b"\xa0"
    has_marker = any(marker in text for marker in (turns.OPEN, CLOSE, turns.SEP, turns.END))
    return not (is_surrogate or has_marker) and len(text) + bool(pending) <= most


@pytest.mark.parametrize("most", [None, 9])
@pytest.mark.parametrize(
    "written",
    [
        b"",
        b"<",
        b"<|",
        b"<|sep",
        b"<|close|",
        b"<<|ope",
        b"\xe0",
        b"\xed",
        b"\xf4",
        b"1234567\xf0\x9f",
    ],
)
def test_free_text_masks_match_a_decoder(written, most):
    tokenizer = generated_tokenizer()
    matcher = inside(members(a=STRING | ({"maxLength": most} if most else {})), "a")
    assert follows(matcher, [tokenizer.tokens.index(bytes([byte])) for byte in written])
    expected = {
        token
        for token, text in enumerate(tokenizer.tokens)
        if token not in tokenizer.control_ids and continues_text(written + text, most or 1000)
    }
    expected |= set(encode([CLOSE])) if written.isascii() else set()
    assert set(mask_of(matcher).nonzero()[0].tolist()) == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_no_control_token_enters_a_value(engine):
    tokenizer = generated_tokenizer()
    matcher = inside(members(a={"type": "array", "items": STRING}), "a", "array", engine=engine)
    assert follows(matcher, encode(['["x']))
    assert not mask_of(matcher)[sorted(tokenizer.control_ids)].any()
    assert not any(map(matcher.accept_token, tokenizer.control_ids))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_value_may_continue_a_shorter_one(engine):
    parameters = members(n={"enum": [1, 12]}, s={"type": "string", "pattern": "^(a|ab)?$"})
    assert admits_call(parameters, {"n": 12, "s": "ab"}, engine=engine)
    assert admits_call(parameters, {"n": 1, "s": ""}, engine=engine)
    assert not admits_call(parameters, {"n": 121}, engine=engine)


def test_markers_are_spelled_only_on_request():
    answer = turn(think="<|open|>", response="Write <|close|> to end it.")
    assert admits(chat(), answer, spelled_markers=True)
    assert not admits(chat(), answer)


def test_a_budget_closes_reasoning_after_a_whole_character():
    tokenizer = generated_tokenizer()
    first, second, third = (tokenizer.tokens.index(bytes([byte])) for byte in "한".encode())
    matcher = start(chat(), thinking_budget=2)
    assert follows(matcher, [*encode(["a"]), first])
    assert not mask_of(matcher)[encode([CLOSE, "a"])].any()
    assert follows(matcher, [second, third])
    assert mask_of(matcher).nonzero()[0].tolist() == encode([CLOSE])
    matcher.rollback(3)
    assert mask_of(matcher)[encode([CLOSE, "a"])].all()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_continued_answer(engine):
    request = turns.answer_request(members(["n"], n=INTEGER), continue_final_message=True)
    request["messages"].append({"role": "assistant", "content": '{"n": 1'})
    assert admits(request, turn(think=None, response="2}"), engine=engine)
    assert not admits(request, turn(think=None, response='{"n": 1}'), engine=engine)


def test_no_real_tool_admits_invalid_output():
    tools = [tool(name, parameters) for name, parameters in real_tools().items()]
    relaxations = staged.matcher(tools, k3_tokenizer()).relaxations
    assert [found for found in relaxations if found.effect == "admits_invalid"] == []
