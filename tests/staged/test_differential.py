"""The engines are the oracle: each mask is that of the whole grammar, or is explained."""

import os
import random
import re

import numpy
import pytest

from tests.data import generated_tokenizer
from tests.staged.schemas import random_grammar
from tests.staged.walking import mask_of, start
from xtml_grammar.backends import registry, sampling
from xtml_grammar.backends.engine import WholeTurn
from xtml_grammar.backends.staged.json.vetoes import Watched

SEEDS = range(int(os.environ.get("XTML_FUZZ_SEEDS", "20")))
TOKENIZER = generated_tokenizer()
# A patterned string has fewer `\u` spellings in a whole grammar, by how its classes are written.
ESCAPE = re.compile(rb"\\(u[0-9a-fA-F]{0,4})?\Z|\\u")
MARKER_OPENING = re.compile(rb"<\||<\Z")


class Both:
    """Walks the tokens that both allow, and compares their masks on the way."""

    def __init__(self, matcher, whole, relaxations):
        self.matcher, self.whole, self.text = matcher, whole, b""
        self.codes = {(found.code, found.effect) for found in relaxations}

    def bitmask(self):
        ours = mask_of(self.matcher)
        theirs = numpy.frombuffer(self.whole.bitmask(), numpy.uint8)
        theirs = numpy.unpackbits(theirs, bitorder="little").astype(bool)
        for token in (ours != theirs).nonzero()[0].tolist():
            explain = self.why_only_ours if ours[token] else self.why_only_theirs
            text = TOKENIZER.tokens[token]
            assert self.is_in_escape(text) or explain(token), (self.text[-80:], text, ours[token])
        return numpy.packbits(ours & theirs, bitorder="little").tobytes()

    def is_in_escape(self, text):
        begun = re.search(rb"\\(u[0-9a-fA-F]{0,3}|ud[89ab]..\\?u?.{0,3})?\Z", self.text[-12:])
        return begun or ESCAPE.search(text)

    def why_only_ours(self, token):
        recent = self.text[-1:] + TOKENIZER.tokens[token]
        is_marker_text = ("marker_text", "blocks_valid") in self.codes
        # Nor can an undeclared argument's key hold `<|` in a whole grammar.
        is_marker_text |= b"<|sep|>" not in self.text.rpartition(b"<|open|>")[2]
        return is_marker_text and MARKER_OPENING.search(recent)

    def why_only_theirs(self, token):
        """The walk allows it but for a veto, or the whole grammar says that it admits too much."""
        position = self.matcher._position
        unwatched = position.reader.position if type(position) is Watched else position
        graph = self.matcher._program.graph
        is_vetoed = graph.read(unwatched, TOKENIZER.tokens[token], token)[0]
        return is_vetoed or any(effect == "admits_invalid" for _, effect in self.codes)

    def accept(self, token):
        self.text += TOKENIZER.tokens[token]
        return self.matcher.accept_token(token) and self.whole.accept(token)


@pytest.mark.parametrize(("engine", "target"), [("xgrammar", "ebnf"), ("llguidance", "lark")])
@pytest.mark.parametrize("seed", SEEDS)
def test_masks_are_those_of_the_whole_grammar(engine, target, seed):
    # With these options, an engine counts or spells by its own documented rules.
    without = ("thinking_budget", "spelled_markers")
    request, options, grammar = random_grammar(random.Random(seed), without)
    relaxations = grammar.relaxations_for(target)
    # That an undeclared key may repeat there explains nothing that a veto does not.
    relaxations = [found for found in relaxations if found.keyword != "undeclared_keys"]
    sampler = sampling.Sampler(grammar, TOKENIZER)
    # As a leaf, llguidance allows every tokenization of text that is forced.
    masker = registry.engine_class(engine)(TOKENIZER, grammar.context.format)
    unforced = masker.compile(grammar.emit(target))
    for number in range(2):
        whole = sampling.Cursor(WholeTurn(unforced, masker.stop_id), TOKENIZER.vocab_size)
        assert sampler.walk(Both(start(request, **options), whole, relaxations), number)
