"""Draws random turns under a real engine's masks, in place of a model.

A uniform draw would hardly ever end: one token closes a text, and 160,000 go on with it. So the
sampler has an urge to close, which grows with the turn. It closes tags, strings and brackets when
the mask allows, and keeps from opening new ones.

Closing alone can go round in a circle. Where an object needs some member that is an object too,
`{"":"","":"",…` never gets to write one. So a long turn has spells without the urge, in which it
tries other values, and the words that its grammar waits for.

The sampler numbers its calls from 1, as a model does, though the masks take any index.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import Grammar
from xtml_grammar.options import Options
from xtml_grammar.request import read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

from ..registry import STAGED, read_engine
from .awaited import awaited_phrases
from .cursors import Cursor, allowed_tokens, cursor, is_allowed

# The preference for tokens that close something grows until a turn has this many tokens.
_PATIENCE = 600
# After that, it pauses for `_SPELL` tokens in every `_PATIENCE`, in case closing leads nowhere.
_SPELL = 150
# A mask that allows more than this many printable ASCII characters is taken to be inside a text.
_MOST_IN_STRUCTURE = 60
_PRINTABLE = [chr(code) for code in range(0x20, 0x7F)]


def _urge(length: int) -> float:
    """How strongly a turn of `length` tokens prefers to close, from 0 to 1."""
    if length < _PATIENCE:
        return length / _PATIENCE
    return float(length % _PATIENCE < _PATIENCE - _SPELL)


class Sampler:
    """Any allowed token can be drawn, but the longer a turn runs, the more it favours closing.

    `request` may be a `Grammar`. For any other, the options are those of `compile_request`.
    """

    def __init__(
        self,
        request: Any,
        tokenizer: Tokenizer,
        engine: str | None = STAGED,
        *,
        staged: bool = False,
        format: Format | None = None,
        **options: Any,
    ) -> None:
        self._engine = read_engine(engine)
        if isinstance(request, Grammar):
            if options or format not in (None, request.request.format):
                raise SetupError("request", "is a grammar already, with its own format and options")
            self._request, self._options = request.request, request.options
        else:
            self._options = Options.read(options)
            self._request = request = read_request(request, format)
        self._tokenizer = tokenizer = read_tokenizer(tokenizer, self._request.format)
        self._start = partial(cursor, engine, request, tokenizer, staged=staged, **options)
        self._open, self._close, _, self._stop = tokenizer.marker_ids(self._request.format)
        self._ids = {character: tokenizer.encode(character)[0] for character in _PRINTABLE}
        format = self._request.format
        self._call_tag = (format.call.tag + format.lead).encode()
        self._before_index = (format.lead + format.call.attribute("index") + format.equals).encode()
        self._closers = [self._close, *(self._ids[character] for character in '}]",')]

    def sample(
        self, seed: int | None = None, max_tokens: int = 100_000, *, words: Sequence[str] = ()
    ) -> list[int]:
        """One turn's ids, with the stop token. With `words`, free text is made of those."""
        if isinstance(words, str) or not all(isinstance(word, str) and word for word in words):
            raise SetupError("words", "must be a list of words")
        return self.walk(self._start(), seed, max_tokens, words)

    def walk(
        self,
        turn: Cursor,
        seed: int | None = None,
        max_tokens: int = 100_000,
        words: Sequence[str] = (),
    ) -> list[int]:
        """As `sample`, on a cursor of your own."""
        rng = random.Random(seed)
        ids: list[int] = []
        # The tokens to write next while the masks allow, from last to first.
        planned: list[int] = []
        # What is written of the start tag that the turn is in, if it is in one.
        tag: bytes | None = None
        calls = 0
        while len(ids) < max_tokens:
            mask = turn.bitmask()
            if tag and tag.startswith(self._call_tag) and tag.endswith(self._before_index):
                calls += 1
                planned = self._plan(str(calls), self._request.format.quote)
            if not (planned and is_allowed(mask, planned[-1])):
                # Words may never satisfy a pattern, so a long turn goes on without them.
                is_readable = words and len(ids) < _PATIENCE
                planned = self._readable(mask, rng, words, ids) if is_readable else []
                planned = planned or self._begin_phrase(mask, rng, len(ids))
            token = planned.pop() if planned else self.draw(mask, rng, len(ids))
            if not turn.accept(token):
                raise SetupError(self._engine, f"refused token {token}, which its mask allowed")
            ids.append(token)
            if token == self._stop:
                return ids
            if token in self._tokenizer.control_ids:
                tag = b"" if token == self._open else None
            elif tag is not None:
                tag += self._tokenizer.tokens[token]
        raise SetupError("max_tokens", f"the turn did not end within {max_tokens:,} tokens")

    def _plan(self, *texts: str) -> list[int]:
        return [token for text in texts for token in self._tokenizer.encode(text)][::-1]

    def _readable(
        self, mask: bytes, rng: random.Random, words: Sequence[str], ids: list[int]
    ) -> list[int]:
        """In free text, a word or the text's end. Elsewhere, a plain character, or else nothing."""
        characters = [c for c, token in self._ids.items() if is_allowed(mask, token)]
        if len(characters) > _MOST_IN_STRUCTURE:
            is_begun = self._tokenizer.decode(ids).endswith(tuple(words))
            # Raw text ends with a marker, and a JSON string with its quote.
            end = self._close if is_allowed(mask, self._close) else self._ids['"']
            if is_begun and is_allowed(mask, end) and rng.random() < 0.7:
                return [end]
            word = self._plan(" " * is_begun + rng.choice(words))
            return word if is_allowed(mask, word[-1]) else []
        fitting = [c for c in characters if c.isdigit()] or [c for c in characters if c != " "]
        closers = [token for token in self._closers if is_allowed(mask, token)]
        if closers and not is_allowed(mask, self._open) and (rng.random() < 0.5 or not fitting):
            return closers[:1]
        return [self._ids[rng.choice(fitting)]] if fitting else []

    @cached_property
    def _phrases(self) -> list[list[int]]:
        phrases = awaited_phrases(self._request, self._options)
        return [[t for c in phrase for t in self._tokenizer.encode(c)] for phrase in phrases]

    def _begin_phrase(self, mask: bytes, rng: random.Random, length: int) -> list[int]:
        """A phrase's tokens from last to first, or none."""
        if is_allowed(mask, self._close) or rng.random() > min(length / _PATIENCE, 0.3):
            return []
        fitting = [phrase for phrase in self._phrases if is_allowed(mask, phrase[0])]
        return rng.choice(fitting)[::-1] if fitting else []

    def draw(self, mask: bytes, rng: random.Random, length: int) -> int:
        """One allowed token, for a turn that has `length` tokens so far."""
        urge = _urge(length)
        closers = [token for token in self._closers if is_allowed(mask, token)]
        if closers and is_allowed(mask, self._open):
            return self._open if rng.random() < 0.6 * (1 - urge) else closers[0]
        characters = [c for c, token in self._ids.items() if is_allowed(mask, token)]
        is_in_text = len(characters) > _MOST_IN_STRUCTURE
        if closers and rng.random() < min(0.1 + urge, 0.9):
            # Inside a JSON string, a bracket is just text: the quote is the way out.
            is_in_string = is_in_text and closers[0] != self._close and '"' in characters
            return self._ids['"'] if is_in_string else closers[0]
        if characters and rng.random() < 0.85:
            weights = None if is_in_text else [_weight(c, urge) for c in characters]
            return self._ids[rng.choices(characters, weights)[0]]
        guesses = (rng.randrange(self._tokenizer.vocab_size) for _ in range(20))
        allowed = [t for t in guesses if is_allowed(mask, t)] or list(allowed_tokens(mask))
        if not allowed:
            raise SetupError(self._engine, "allows no token: the turn can't end")
        return rng.choice(allowed)


def _weight(character: str, urge: float) -> float:
    """Where a value begins, each kind of value is about as likely, though ten digits begin one."""
    if character.isdigit():
        return 0.15
    return 1 - 0.9 * urge if character in "[{ " else 1
