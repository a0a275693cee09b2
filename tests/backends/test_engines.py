"""The protocol that every engine in the registry follows."""

import random

import pytest

from tests.turns import TOOLS
from xtml_grammar import SetupError, compile_request, explain, ir
from xtml_grammar.backends import registry
from xtml_grammar.backends.engine import EngineFailure
from xtml_grammar.backends.sampling import Sampler, allowed_tokens
from xtml_grammar.compiler.target import Context
from xtml_grammar.format.loader import default_format

ENGINES = [name for name in registry.ENGINE_CHOICES if name != registry.STAGED]


def start(name, tokenizer, node, vocab_size=None):
    engine = registry.engine_class(name)(tokenizer, default_format(), vocab_size)
    return engine.compile(engine.emit(node, Context(engine.format, tokenizer, False)).text)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fork_in_any_state_goes_its_own_way(engine, tokenizer):
    words = ["1", "12", "123", "13", "2", "2222", "3122"]
    first = start(engine, tokenizer, ir.choice(*map(ir.Literal, words)), tokenizer.vocab_size + 45)
    rng, matchers = random.Random(0), [("", first)]
    for _ in range(200):
        written, matcher = rng.choice(matchers)
        if rng.random() < 0.5:
            bitmask, can_end = matcher.mask()
            following = {w[len(written)] for w in words if w.startswith(written) and w != written}
            assert {chr(token) for token in allowed_tokens(bitmask)} == following
            assert can_end == (written in words)
            assert len(bitmask) == (tokenizer.vocab_size + 45 + 31) // 32 * 4
        fork, digit = matcher.fork(), rng.choice("123")
        fits = any(word.startswith(written + digit) for word in words)
        assert fork.accept(ord(digit)) == fits
        matchers.append((written + digit * fits, fork))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_refused_grammar_is_an_engine_failure(engine, tokenizer):
    with pytest.raises(EngineFailure, match=f"{engine} refuses"):
        registry.engine_class(engine)(tokenizer, default_format()).compile("((")


@pytest.mark.parametrize("target", registry.TARGETS)
def test_every_listed_target_can_be_emitted(target):
    grammar = compile_request(TOOLS)
    assert grammar.emit(registry.emitter_for(target)) == grammar.emit(target) != ""


@pytest.mark.parametrize("engine", ["vllm", "llama.cpp", ["xgrammar"]], ids=str)
def test_an_engine_without_masks_is_refused_alike_everywhere(engine, tokenizer):
    for use in (
        lambda: Sampler(TOOLS, tokenizer, engine),
        lambda: explain("", TOOLS, engine=engine),
        lambda: registry.engine_classes(engine),
    ):
        with pytest.raises(SetupError, match="must be one of staged, llguidance, xgrammar"):
            use()
