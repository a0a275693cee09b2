"""Stands in for the weights, the only part that needs a GPU: it picks tokens under real masks."""

import random

from xtml_grammar import Tokenizer, compile_request
from xtml_grammar.backends.sampling import Sampler, is_allowed


class Model:
    def __init__(self, checkpoint):
        self.tokenizer = Tokenizer.from_pretrained(checkpoint)
        self._sampler = Sampler(compile_request({}, tokenizer=self.tokenizer), self.tokenizer)
        self._unused = self.tokenizer.control_ids - set(self.tokenizer.marker_ids())
        self.plan(0)

    def plan(self, script, tokens_per_step=1):
        """Write `script` until a mask bars it, then draw at random. A number is a seed alone."""
        if isinstance(script, str):
            script = self.tokenizer.encode_marked(script)
        self._rng = random.Random(script if isinstance(script, int) else 0)
        self._script = [] if isinstance(script, int) else script
        self.tokens_per_step = tokens_per_step
        self.prompt, self.output, self.was_barred = None, [], False

    def next_token(self, mask, position):
        if position < len(self._script) and not self.was_barred:
            if mask is None or is_allowed(mask, self._script[position]):
                return self._emit(self._script[position])
            self.was_barred = True
        assert mask is not None, "the request runs unconstrained"
        mask = bytearray(mask)
        # On a server's vocabulary, a grammar's text admits these. A trained model avoids them.
        for token in self._unused:
            mask[token >> 3] &= ~(1 << (token & 7))
        return self._emit(self._sampler.draw(bytes(mask), self._rng, position))

    def _emit(self, token):
        self.output.append(token)
        return token
