"""Draws random turns under a real engine's masks, in place of a model."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from typing import Protocol

from xtml_grammar import ir
from xtml_grammar.errors import SetupError, brief
from xtml_grammar.grammar import Grammar
from xtml_grammar.regular.automaton import determinize, distances
from xtml_grammar.tokenizer import Tokenizer

from .. import llguidance, outlines, xgrammar

ENGINES = {"xgrammar": xgrammar, "llguidance": llguidance, "outlines": outlines}
_NONZERO = re.compile(rb"[^\0]")
_BITS = [[bit for bit in range(8) if byte >> bit & 1] for byte in range(256)]
# After about this many tokens, a walk takes every way out.
_PATIENCE = 600


class Cursor(Protocol):
    def bitmask(self) -> bytes: ...

    def accept(self, token: int) -> bool: ...


def cursor(engine: str, grammar: Grammar, tokenizer: Tokenizer) -> Cursor:
    if engine not in ENGINES:
        raise SetupError("engine", f"must be one of {', '.join(ENGINES)}; not {brief(engine)}")
    found: Cursor = ENGINES[engine].Cursor(grammar, tokenizer)
    return found


def is_allowed(bitmask: bytes, token: int) -> bool:
    return bool(bitmask[token >> 3] >> (token & 7) & 1)


def allowed_tokens(bitmask: bytes) -> Iterator[int]:
    return (8 * m.start() + bit for m in _NONZERO.finditer(bitmask) for bit in _BITS[m[0][0]])


class Sampler:
    """Any allowed token can be drawn, but the longer a turn runs, the more it favours closing."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer, engine: str = "xgrammar") -> None:
        self._grammar = grammar
        self._tokenizer = tokenizer
        self._engine = engine
        self._open, close, _, self._stop = tokenizer.marker_ids(grammar.context.format)
        self._closers = [close, *(tokenizer.encode(c)[0] for c in '}]",')]
        self._printable = [tokenizer.encode(chr(code))[0] for code in range(0x20, 0x7F)]
        phrases = dict.fromkeys(filter(None, _awaited_words(grammar)))
        self._phrases = [[t for c in phrase for t in tokenizer.encode(c)] for phrase in phrases]

    def sample(self, seed: int | None = None, max_tokens: int = 100_000) -> list[int]:
        """One turn's ids, with the stop token."""
        return self.walk(cursor(self._engine, self._grammar, self._tokenizer), seed, max_tokens)

    def walk(self, turn: Cursor, seed: int | None = None, max_tokens: int = 100_000) -> list[int]:
        rng = random.Random(seed)
        ids: list[int] = []
        phrase: list[int] = []
        while len(ids) < max_tokens:
            mask = turn.bitmask()
            if not (phrase and is_allowed(mask, phrase[-1])):
                phrase = self._begin_phrase(mask, rng, len(ids))
            token = phrase.pop() if phrase else self.draw(mask, rng, len(ids))
            if not turn.accept(token):
                raise SetupError(self._engine, f"refused token {token}, which its mask allowed")
            ids.append(token)
            if token == self._stop:
                return ids
        raise SetupError("max_tokens", f"the turn did not end within {max_tokens:,} tokens")

    def _begin_phrase(self, mask: bytes, rng: random.Random, length: int) -> list[int]:
        """A phrase's tokens from last to first, or none."""
        if is_allowed(mask, self._closers[0]) or rng.random() > min(length / _PATIENCE, 0.3):
            return []
        fitting = [phrase for phrase in self._phrases if is_allowed(mask, phrase[0])]
        return rng.choice(fitting)[::-1] if fitting else []

    def draw(self, mask: bytes, rng: random.Random, length: int) -> int:
        size = self._tokenizer.vocab_size
        closers = [token for token in self._closers if is_allowed(mask, token)]
        if closers and is_allowed(mask, self._open):
            return self._open if rng.random() < 0.6 * (1 - length / _PATIENCE) else closers[0]
        printable = [token for token in self._printable if is_allowed(mask, token)]
        if closers and rng.random() < min(0.1 + length / _PATIENCE, 0.9):
            # Inside a string, a bracket is just text: the quote is the way out.
            inside = len(printable) > 60 and closers[0] != self._closers[0]
            return self._closers[3] if inside and self._closers[3] in closers else closers[0]
        if printable and rng.random() < 0.85:
            return rng.choice(printable)
        guesses = (rng.randrange(size) for _ in range(20))
        allowed = [t for t in guesses if is_allowed(mask, t)] or list(allowed_tokens(mask))
        if not allowed:
            raise SetupError(self._engine, "allows no token: the turn can't end")
        return rng.choice(allowed)


def _awaited_words(grammar: Grammar) -> Iterator[str]:
    """Chance would hardly write what a pattern asks for, or a required key among free ones."""
    for node in ir.walk(grammar.root):
        if isinstance(node, ir.Text):
            yield _shortest_string(node.language)
        elif isinstance(node, ir.Members) and any(member.repeats for member in node.members):
            ending = grammar.context.format.quote if node.separator is ir.EMPTY else ""
            for key in (member.key for member in node.members if member.required):
                yield from (n.text + ending for n in ir.walk(key) if isinstance(n, ir.Literal))


def _shortest_string(language: ir.Node) -> str:
    machine = determinize(language).machine
    if not isinstance(machine, ir.Machine):
        return ""
    remaining = distances(machine.states)
    state, characters = 0, []
    while remaining[state]:
        label, state = min(machine.states[state].edges, key=lambda edge: remaining[edge[1]])
        chars = machine.labels[label]
        assert isinstance(chars, ir.Chars)
        low, high = next((pair for pair in chars.ranges if pair[1] > 0x2F), chars.ranges[0])
        characters.append(chr(min(max(low, 0x30), high)))
    return "".join(characters)
