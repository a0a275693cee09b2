"""The methods of xgrammar's matcher, and what laziness must not cost."""

import copy
import gc
import logging
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch

from tests import turns
from tests.data import generated_tokenizer
from tests.staged.walking import admits_call, encode, follows, inside, mask_of, start
from tests.turns import FIND, INTEGER, STRING, TOOLS, call, chat, members, tool, turn
from xtml_grammar import RequestError, SetupError, Tokenizer, clear_caches, compile_request
from xtml_grammar.backends import staged
from xtml_grammar.backends.llguidance import engine as on_llguidance
from xtml_grammar.backends.staged import memory

REQUEST = chat(tools=TOOLS, tool_choice="required")
TURN = turn(
    call("find", {"query": "the 日本", "limit": 12, "globs": ["a", "b"]}), call("now", index=2)
)
WORDS = (generated_tokenizer().vocab_size + 31) // 32


def masks_along(matcher, ids):
    found = []
    for token in ids:
        found.append(mask_of(matcher).tobytes())
        assert matcher.accept_token(token)
    return found


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize("padding", [0, 3])
def test_only_the_named_row_is_filled(library, padding):
    bitmask = library.full((3, WORDS + padding), -1, dtype=library.int32)
    matcher = start(REQUEST)
    for _ in range(2):
        bitmask[1] = -1
        assert matcher.fill_next_token_bitmask(bitmask, 1)
        rows = numpy.asarray(bitmask)
        assert rows[1].tobytes() == numpy.packbits(
            mask_of(matcher), bitorder="little"
        ).tobytes() + bytes(4 * padding)
        assert (rows[[0, 2]] == -1).all()


@pytest.mark.parametrize(
    ("bitmask", "index", "field"),
    [
        (numpy.zeros((1, WORDS), numpy.int64), 0, "bitmask"),
        (numpy.zeros((1, WORDS), numpy.float32), 0, "bitmask"),
        (numpy.zeros((1, WORDS - 1), numpy.int32), 0, "bitmask"),
        (numpy.zeros((WORDS, 2), numpy.int32).T, 0, "bitmask"),
        (torch.zeros((1, WORDS), dtype=torch.int32, device="meta"), 0, "bitmask"),
        ([[0] * WORDS], 0, "bitmask"),
        (None, 0, "bitmask"),
        (numpy.zeros((1, WORDS), numpy.int32), 1, "index"),
        (numpy.zeros((1, WORDS), numpy.int32), -1, "index"),
    ],
)
def test_a_wrong_bitmask_is_refused(bitmask, index, field):
    with pytest.raises(SetupError) as error:
        start(REQUEST).fill_next_token_bitmask(bitmask, index)
    assert error.value.field == field


@pytest.mark.parametrize(
    "settings", [{"engine": "other"}, {"engine": 1}, {"vocab_size": 10}, {"strictly": True}]
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(SetupError) as error:
        start(REQUEST, **settings)
    assert [error.value.field] == list(settings)


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar", "outlines"])
def test_padding_is_never_allowed(engine):
    size = generated_tokenizer().vocab_size
    matcher = start(REQUEST, vocab_size=size + 100, engine=engine)
    for token in encode(TURN):
        assert not mask_of(matcher)[size:].any()
        assert not any(map(matcher.accept_token, (size, size + 100, -1)))
        assert matcher.accept_token(numpy.int64(token))


def test_the_end_reset_and_rollback_of_everything():
    matcher, ids = start(REQUEST), encode(TURN)
    masks = masks_along(matcher, ids)
    assert matcher.is_terminated() and not matcher.accept_token(ids[-1])
    with pytest.raises(SetupError, match="has ended"):
        mask_of(matcher)
    with pytest.raises(SetupError, match="num_tokens"):
        matcher.rollback(len(ids) + 1)
    matcher.rollback(len(ids))
    assert masks_along(matcher, ids) == masks
    matcher.reset()
    assert masks_along(matcher, ids) == masks


def test_forced_tokens_run_up_to_the_next_choice():
    matcher = start(REQUEST)
    assert matcher.forced_tokens() == []
    assert follows(matcher, encode([turns.CLOSE]))
    assert matcher.forced_tokens() == encode(["think", turns.SEP, *turns.start("response")])
    assert matcher.forced_tokens() == encode(["think", turns.SEP, *turns.start("response")])
    matcher = inside(members(["a"], a={"const": "the end"}), "a")
    assert matcher.forced_tokens() == encode(
        ["the end", *turns.end("argument"), *turns.end("call")]
    )


def test_only_what_is_called_is_compiled(caplog):
    tools = [tool(f"t{n}", members(a={"type": "integer", "maximum": n})) for n in range(4096)]
    staged.warm_up(generated_tokenizer())
    with caplog.at_level(logging.DEBUG, "xtml_grammar.staged"):
        assert follows(start(chat(tools=tools)), encode(turn(call("t4000", {"a": 4000}))))
    assert len(caplog.messages) == 2 and "t4000" in caplog.messages[0]


def nested(depth):
    return members(a=nested(depth - 1)) if depth else STRING


@pytest.mark.parametrize(
    "tools",
    [
        [tool("f", FIND), tool("deep", nested(120))],
        [tool("<|open|>", FIND)],
    ],
)
def test_faults_that_need_no_compiling_are_errors_at_the_start(tools):
    request = chat(tools=tools, tool_choice="required")
    with pytest.raises(RequestError) as expected:
        compile_request(request)
    with pytest.raises(RequestError) as found:
        start(request)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("others", [[], TOOLS])
def test_a_tool_that_nothing_fits_fails_the_turn_rather_than_be_called(others):
    never = members(["a"], a={"type": "integer", "minimum": 5, "maximum": 1})
    request = chat(tools=[tool("never", never), *others], tool_choice="required")
    matcher = start(request)
    assert matcher.met_relaxations == []
    with pytest.raises(RequestError, match="no arguments fit 'never'"):
        follows(matcher, encode(turn(call("never"))))
    (found,) = matcher.met_relaxations
    assert (found.tool, found.code) == ("never", "unsatisfiable")
    assert found in matcher.relaxations


@pytest.mark.parametrize("engine", [None, "llguidance"])
def test_a_leaf_stays_exact_when_an_engine_gives_up_on_it(engine, monkeypatch):
    staged.warm_up(generated_tokenizer(), engine=engine)
    monkeypatch.setattr(on_llguidance, "_LIMITS", on_llguidance._LIMITS | {"max_lexer_states": 20})
    parameters = members(a={"type": "string", "pattern": "^(?:[a-z]+ ){60}$"})
    assert admits_call(parameters, {"a": "the " * 60}, engine=engine)
    assert not admits_call(parameters, {"a": "the " * 61}, engine=engine)
    clear_caches()


def test_copies_are_forks():
    ids, matcher = encode(TURN), start(REQUEST)
    masks = masks_along(start(REQUEST), ids)
    for length, token in enumerate(ids):
        for twin in (copy.copy(matcher), copy.deepcopy(matcher)):
            assert twin.accept_token(token)
            twin.rollback(length // 2 + 1)
            assert mask_of(twin).tobytes() == masks[length - length // 2]
        assert masks_along(matcher, [token]) == [masks[length]]


def test_masks_are_the_same_when_little_is_remembered(monkeypatch):
    ids = encode(TURN)
    expected = masks_along(start(REQUEST), ids)
    monkeypatch.setattr(memory, "CAPACITY", 5000)
    clear_caches()
    assert masks_along(start(REQUEST), ids) == expected
    clear_caches()


def test_masks_depend_on_no_cache_and_no_other_thread():
    ids = encode(TURN)
    expected = masks_along(start(REQUEST), ids)
    clear_caches()
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda _: masks_along(start(REQUEST), ids), range(8))) == [expected] * 8
        )


@pytest.mark.parametrize("options", [{}, {"thinking_budget": 500_000}])
def test_long_reasoning_takes_one_pointer_a_token(options):
    tokenizer, matcher = generated_tokenizer(), start(chat(), **options)
    sentence = encode(["Let me think. "]) + [
        tokenizer.tokens.index(bytes([b])) for b in "한".encode()
    ]
    ids = sentence * (60_000 // len(sentence))
    tracemalloc.start()
    assert all(map(matcher.accept_token, ids))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 10 * len(ids)
    matcher.rollback(len(ids) - len(sentence) + 1)
    assert not matcher.accept_token(ids[0]) and matcher.accept_token(sentence[-1])


def test_a_discarded_tokenizer_is_freed():
    builtin = Tokenizer.builtin()
    tokenizer = Tokenizer(builtin.tokens, builtin.control_tokens, builtin.encode)
    assert all(map(staged.matcher(REQUEST, tokenizer).accept_token, turns.ids(TURN, tokenizer)))
    alive = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert alive() is None


def test_one_turn_cannot_use_up_an_engines_limits_for_the_next(monkeypatch):
    staged.warm_up(generated_tokenizer(), engine="llguidance")
    limits = on_llguidance._LIMITS | {"max_lexer_states": 1500}
    monkeypatch.setattr(on_llguidance, "_LIMITS", limits)
    parameters = members(a={"type": "array", "items": {"type": "string", "maxLength": 2999}})
    admits_call(parameters, {"a": ["x y " * 700]}, engine="llguidance")
    assert admits_call(parameters, {"a": ["x"]}, engine="llguidance")
    assert not admits_call(parameters, {"a": ["x", 1]}, engine="llguidance")
    clear_caches()


def test_llguidance_needs_no_torch():
    script = f"""
import sys
from xtml_grammar import Tokenizer
from xtml_grammar.backends import staged
matcher = staged.matcher({turns.tool_request(members(a=INTEGER))}, Tokenizer.builtin())
assert all(map(matcher.accept_token, {turns.ids(turn(call("f", {"a": 1})), Tokenizer.builtin())}))
assert "torch" not in sys.modules and "xgrammar" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
