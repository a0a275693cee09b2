"""Vocabularies of tiktoken ranks, as K3's is."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Profile

type Encode = Callable[[str], list[int]]
# What a `Tokenizer` is made of: each id's bytes, the control tokens' ids, and the encoder.
type Parts = tuple[list[bytes], dict[str, int], Encode]

_RUN = re.compile(r"\s+|\S+")


def read_ranks(path: Path) -> dict[bytes, int]:
    try:
        words = path.read_text(encoding="utf-8-sig").split()
        tokens = map(base64.b64decode, words[::2])
        ranks = dict(zip(tokens, map(int, words[1::2]), strict=True))
    except OSError as error:
        raise SetupError(str(path), error.strerror or str(error)) from None
    except ValueError as error:
        raise SetupError(str(path), f"is not a file of tiktoken ranks: {error}") from None
    has_all_bytes = all(bytes([byte]) in ranks for byte in range(256))
    if not has_all_bytes or set(ranks.values()) != set(range(len(ranks))):
        raise SetupError(str(path), "its ranks must count from 0 and include all 256 bytes")
    return ranks


def from_ranks(ranks: dict[bytes, int], profile: Profile, added: dict[int, str]) -> Parts:
    """The control tokens are those in `added`, or else the profile's, moved to follow the ranks."""
    import tiktoken

    shift = len(ranks) - profile.ranks
    names = added or {token + shift: name for name, token in profile.control_tokens.items()}
    control_ids = range(len(ranks), max(profile.size + shift, max(names) + 1))
    controls = {names.get(i, f"<|reserved_token_{i}|>"): i for i in control_ids}
    encoding = tiktoken.Encoding(
        "xtml", pat_str=profile.pattern, mergeable_ranks=ranks, special_tokens={}
    )
    tokens = [*sorted(ranks, key=ranks.__getitem__), *(name.encode() for name in controls)]
    return tokens, controls, encoder(encoding, profile)


def encoder(encoding: Any, profile: Profile) -> Encode:
    """A tiktoken encoding's `encode_ordinary`, for text of any length. It can be pickled."""
    return partial(_encode, encoding.encode_ordinary, profile.longest_run, profile.longest_text)


def _encode(encode: Encode, longest_run: int, longest_text: int, text: str) -> list[int]:
    """Cut long text where K3's own encoder does, which also keeps time linear."""
    if len(text) <= longest_run:
        return encode(text)
    ids: list[int] = []
    for start in range(0, len(text), longest_text):
        for piece in _cut_runs(text[start : start + longest_text], longest_run):
            ids += encode(piece)
    return ids


def _cut_runs(text: str, longest: int) -> Iterator[str]:
    """Cut each run of spaces, or of other characters, after every `longest` of them."""
    # Any run that is too long covers a multiple of `longest`, so only those places are probed.
    start, probe = 0, longest
    while probe < len(text):
        ahead = _RUN.match(text, probe)
        behind = _RUN.match(text[probe - longest : probe + 1][::-1])
        assert ahead and behind
        for cut in range(probe + 1 - behind.end() + longest, ahead.end(), longest):
            yield text[start:cut]
            start = cut
        probe = -(-ahead.end() // longest) * longest
    yield text[start:]
