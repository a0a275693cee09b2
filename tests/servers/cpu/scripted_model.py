"""Stands in for K3's weights. It gives logits, and the server's own sampler and masks do the rest.

The model wants to write a script. Where a mask bars that, and after its end, it draws at random,
with a liking for the tokens that end a value or a turn. Its logits depend only on the script, the
seed and the position, so a request gives the same turn whole and streamed.

A test plans a script in the checkpoint's folder, as `<token limit>.plan` for the requests with that
limit, or as `any.plan`.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from xtml_grammar import Tokenizer

_OFFSETS = 1 << 16
# Logarithms of weights, where all other tokens together weigh one.
_LIKINGS = {'"': 2, "}": 1.5, "]": 1.5, ",": -1, "1": -2, "a": 1.5, "b": 1.5}
_LIKINGS |= {"<|close|>": 2, "<|open|>": 1.5, "<|end_of_msg|>": 1}


class Sequence(NamedTuple):
    script: list[int]
    seed: int
    prompt_length: int


class ScriptedModel:
    def __init__(self, folder):
        self._folder = Path(folder)
        tokenizer = Tokenizer.from_pretrained(self._folder)
        self._size = size = tokenizer.vocab_size
        self._bias = np.full(size, -np.log(size), np.float32)
        for text, liking in _LIKINGS.items():
            self._bias[tokenizer.encode_marked(text)] = liking
        # The largest sum of a logarithm and this noise is a draw by the weights.
        self._noise = np.random.default_rng(0).gumbel(size=size + _OFFSETS).astype(np.float32)

    def begin(self, prompt, token_limit):
        path = self._folder / f"{token_limit}.plan"
        if not path.exists():
            path = self._folder / "any.plan"
            (self._folder / "prompt.json").write_text(json.dumps(list(map(int, prompt))))
        return Sequence(**json.loads(path.read_text()), prompt_length=len(prompt))

    def logits(self, sequences, positions):
        """One row for each sequence, for the token after the one at that position."""
        rows = np.empty((len(positions), self._size), np.float32)
        for row, sequence, position in zip(rows, sequences, positions, strict=True):
            step = position + 1 - sequence.prompt_length
            offset = hash((sequence.seed, step)) % _OFFSETS
            np.add(self._bias, self._noise[offset : offset + self._size], out=row)
            if 0 <= step < len(sequence.script):
                row[sequence.script[step]] = 100
        return torch.from_numpy(rows)


def apply_mask(row, words):
    """On a GPU this is a kernel that takes microseconds, so it should cost little here too."""
    barred = np.unpackbits(~words.view(np.uint8), count=len(row), bitorder="little")
    np.copyto(row, -np.inf, where=barred.view(bool))
