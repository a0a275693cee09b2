"""Stands in for the weights, the only part that needs a GPU: it picks tokens under real masks."""

import random

import numpy as np

from xtml_grammar import Tokenizer, compile_request
from xtml_grammar.backends.sampling import Sampler


class Model:
    def __init__(self, checkpoint):
        self.tokenizer = Tokenizer.from_pretrained(checkpoint)
        self.sampler = Sampler(compile_request({}, tokenizer=self.tokenizer), self.tokenizer)
        _, self.close_id, _, self.stop_id = self.tokenizer.marker_ids()
        self.plan(0)

    def plan(self, script, tokens_per_step=1):
        """Write `script` until a mask bars it, then draw at random. A number is a seed alone.

        A function is asked for the script of each sequence, by its number and its prompt's end.
        """
        self._script, self.tokens_per_step = script, tokens_per_step
        self.writers = []

    def begin(self, prompt):
        script = self._script
        if callable(script):
            script = script(len(self.writers), self.tokenizer.decode(prompt[-200:]))
        self.writers.append(Writer(self, list(prompt), script))
        return self.writers[-1]

    @property
    def prompt(self):
        return self.writers[-1].prompt if self.writers else None

    @property
    def output(self):
        return self.writers[-1].output

    @property
    def was_barred(self):
        return any(writer.was_barred for writer in self.writers)

    @property
    def was_masked(self):
        return any(writer.was_masked for writer in self.writers)


class Writer:
    """One sequence. A mask is a row of 32-bit words, or None without a grammar."""

    def __init__(self, model, prompt, script):
        if isinstance(script, str):
            script = model.tokenizer.encode_marked(script)
        self._model = model
        self._rng = random.Random(script if isinstance(script, int) else 0)
        self._script = [] if isinstance(script, int) else script
        self.prompt, self.output = prompt, []
        self.was_barred = self.was_masked = False
        self.rejected_drafts = 0

    def next_token(self, mask, banned=()):
        """`banned` are the stop ids that a server's sampler takes out for `min_tokens`."""
        self.was_masked |= mask is not None
        self.output.append(self._choose(mask, banned))
        return self.output[-1]

    def _choose(self, mask, banned):
        position = len(self.output)
        if position < len(self._script) and not self.was_barred:
            token = self._script[position]
            if token not in banned and (mask is None or mask[token >> 5] >> (token & 31) & 1):
                return token
            self.was_barred = True
        if mask is None:
            return self._model.stop_id
        mask = without(mask, banned)
        assert mask.any(), "the row has no legal token"
        return self._model.sampler.draw(mask.tobytes(), self._rng, position)

    def draft(self, length):
        """A few right tokens, then a leap to the next end tag, which the grammar often allows."""
        rest = self._script[len(self.output) :]
        right = self._rng.randrange(length + 1)
        closes = [at for at, token in enumerate(rest) if token == self._model.close_id]
        leap = next((at for at in closes if at > right), right)
        return (rest[:right] + rest[leap:])[:length]

    def verify(self, draft, masks, banned):
        """One token per mask, up to the first that differs from the draft."""
        tokens = []
        for guess, mask in zip([*draft, None], masks, strict=False):
            tokens.append(self.next_token(mask, banned(mask)))
            if tokens[-1] != guess or tokens[-1] == self._model.stop_id:
                self.rejected_drafts += guess not in (None, tokens[-1])
                break
        return tokens


def without(mask, tokens):
    mask = mask.copy().view(np.uint32)
    for token in tokens:
        mask[token >> 5] &= ~np.uint32(1 << (token & 31))
    return mask
