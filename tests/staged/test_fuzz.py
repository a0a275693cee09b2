"""Random requests on the real engines, with tokens of several characters and of parts of one."""

import os
import random

import numpy
import pytest

from tests.data import generated_tokenizer
from tests.engines import Judge
from tests.staged.schemas import random_grammar
from tests.staged.walking import accepted_tokens, follows, mask_of, start
from xtml_grammar import validate
from xtml_grammar.backends.sampling import Sampler

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "24")))


class CheckedCursor:
    """Keeps each mask, and now and then checks one, a rollback or a fork against them."""

    def __init__(self, matcher, rng):
        self.matcher, self.rng = matcher, rng
        self.masks, self.ids = [], []

    def bitmask(self):
        self.masks.append(mask_of(self.matcher))
        if self.rng.random() < (0.02 if self.matcher.stage == "tag" else 0.08):
            assert (accepted_tokens(self.matcher) == self.masks[-1]).all(), self.matcher.stage
        if self.rng.random() < 0.1:
            self.go_back_and_return()
        return numpy.packbits(self.masks[-1], bitorder="little").tobytes()

    def go_back_and_return(self):
        original, rng = self.matcher, self.rng
        matcher = self.matcher = original.fork() if rng.random() < 0.5 else original
        length = max(len(self.ids) - rng.choice([1, 2, 5, 30, 10**6]), 0)
        matcher.rollback(len(self.ids) - length)
        # As in speculative decoding, a few other tokens are taken first, and then taken back.
        detour = 0
        while detour < 3 and not matcher.is_terminated():
            assert matcher.accept_token(rng.choice(mask_of(matcher).nonzero()[0]))
            detour += 1
        matcher.rollback(detour)
        for token, mask in zip(self.ids[length:], self.masks[length:], strict=False):
            assert rng.random() < 0.5 or (mask_of(matcher) == mask).all()
            assert matcher.accept_token(token)
        assert (mask_of(matcher) == self.masks[-1]).all()
        assert (mask_of(original) == self.masks[-1]).all()

    def accept(self, token):
        self.ids.append(token)
        return self.matcher.accept_token(token)


def engine_for(seed):
    return (None, "xgrammar", "llguidance", "outlines")[seed % 4]


@pytest.mark.parametrize("seed", SEEDS)
def test_masks_rollback_and_forks_agree_and_turns_are_valid(seed):
    rng, tokenizer = random.Random(seed), generated_tokenizer()
    request, options, grammar = random_grammar(rng)
    sampler = Sampler(grammar, tokenizer)
    for number in range(3):
        matcher = start(request, engine=engine_for(seed), **options)
        ids = sampler.walk(CheckedCursor(matcher, rng), number)
        problems = validate(ids, request, tokenizer=tokenizer, **checked_as(request, options))
        is_exact = all(found.effect != "admits_invalid" for found in matcher.relaxations)
        assert not (is_exact and problems), tokenizer.decode(ids)


def checked_as(request, options):
    is_strict = all(entry["function"]["strict"] for entry in request["tools"])
    return options if is_strict else options | {"strict": False}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_valid_turn_of_a_whole_grammar_is_admitted(seed):
    rng, tokenizer = random.Random(seed), generated_tokenizer()
    request, options, _ = random_grammar(rng)
    whole = Judge(request, ("xgrammar", "llguidance")[seed % 2], tokenizer, **options)
    for ids in whole.samples(4):
        is_utf8 = "\ufffd" not in tokenizer.decode(ids)
        if is_utf8 and not validate(ids, request, tokenizer=tokenizer, **options):
            assert follows(start(request, **options), ids), tokenizer.decode(ids)
