"""Vocabularies: tiktoken ranks, Hugging Face tokenizers, and a built-in one of single bytes."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from xtml_grammar.caching import bounded
from xtml_grammar.errors import SetupError, brief, require
from xtml_grammar.format.definition import Format, Profile
from xtml_grammar.format.loader import default_format
from xtml_grammar.tokenizer.ids import read_ids

_RANKS_FILE, _CONFIG_FILE, _FAST_FILE = "tiktoken.model", "tokenizer_config.json", "tokenizer.json"
_RUN = re.compile(r"\s+|\S+")


class Tokenizer:
    """Turns text into ordinary tokens, and knows which ids are control tokens.

    Make one with `from_file`, `from_pretrained`, `from_huggingface` or `builtin`.
    """

    def __init__(
        self,
        tokens: list[bytes],
        control_tokens: dict[str, int],
        encode: Callable[[str], list[int]],
    ) -> None:
        self.tokens = tokens
        self.control_tokens = control_tokens
        self.control_ids = frozenset(control_tokens.values())
        self.encode = encode
        """Text to ids. A control token's spelling stays ordinary text."""
        self.encode_segment: Callable[[str], tuple[int, ...]] = bounded(8192)(
            lambda text: tuple(encode(text))
        )
        """`encode` for the short, recurring pieces of tags."""

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], format: Format | None = None) -> Tokenizer:
        """A file of tiktoken ranks; the profile gives the pattern and the control tokens."""
        if _path(path).is_dir():
            return cls.from_pretrained(path, format)
        return _from_ranks(_read_ranks(Path(path)), (format or default_format()).profile, {})

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], format: Format | None = None
    ) -> Tokenizer:
        """A ranks file, a model folder or a name on the Hugging Face hub. Runs no remote code."""
        if _path(name).is_file():
            return cls.from_file(name, format)
        folder = Path(name) if Path(name).is_dir() else _download(os.fspath(name))
        if (folder / _RANKS_FILE).exists():
            profile = (format or default_format()).profile
            return _from_ranks(_read_ranks(folder / _RANKS_FILE), profile, _added_tokens(folder))
        if (folder / _FAST_FILE).exists():
            return cls.from_huggingface(_read_fast(folder / _FAST_FILE), format)
        raise SetupError(os.fspath(name), f"has neither {_RANKS_FILE} nor {_FAST_FILE}")

    @classmethod
    def from_huggingface(cls, tokenizer: Any, format: Format | None = None) -> Tokenizer:
        """A tokenizer of `transformers` or `tokenizers` that has the four markers, at any ids."""
        from xtml_grammar.tokenizer.huggingface import wrap

        wrapped = wrap(tokenizer, (format or default_format()).profile)
        wrapped.marker_ids(format)
        return wrapped

    @classmethod
    def builtin(cls, format: Format | None = None) -> Tokenizer:
        """The 256 bytes, then the control tokens. It needs no download."""
        return _builtin((format or default_format()).profile)

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    def marker_ids(self, format: Format | None = None) -> tuple[int, ...]:
        """The ids of the open, close, sep and end markers."""
        markers = (format or default_format()).markers
        missing = [marker for marker in markers if marker not in self.control_tokens]
        if missing:
            raise SetupError("tokenizer", f"lacks the control tokens {' '.join(missing)}")
        return tuple(self.control_tokens[marker] for marker in markers)

    def encode_marked(self, text: str) -> list[int]:
        """Text to ids, with every spelled control token as its id. For trusted text only."""
        ids: list[int] = []
        for position, piece in enumerate(self._control_pattern.split(text)):
            ids += [self.control_tokens[piece]] if position % 2 else self.encode(piece)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        ids, tokens = read_ids(ids), self.tokens
        if ids and not 0 <= min(ids) <= max(ids) < len(tokens):
            unknown = next(token for token in ids if not 0 <= token < len(tokens))
            raise SetupError(
                "ids", f"{unknown} is outside the vocabulary of {len(tokens):,} tokens"
            )
        return b"".join([tokens[token] for token in ids]).decode(errors="replace")

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.control_tokens, key=len, reverse=True)
        return re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")


@bounded(8)
def _builtin(profile: Profile) -> Tokenizer:
    return _from_ranks({bytes([byte]): byte for byte in range(256)}, profile, {})


def _path(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise SetupError("tokenizer", f"must be a path or a name, not {brief(name)}")
    return Path(name)


def _read_fast(path: Path) -> Any:
    tokenizers = require("tokenizers", "hub")
    try:
        return tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # `tokenizers` raises no class of its own
        raise SetupError(str(path), f"is not a Hugging Face tokenizer: {error}") from None


def _read_ranks(path: Path) -> dict[bytes, int]:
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


def _added_tokens(folder: Path) -> dict[int, str]:
    path = folder / _CONFIG_FILE
    try:
        config = json.loads(path.read_bytes()) if path.exists() else {}
        return {int(i): t["content"] for i, t in config.get("added_tokens_decoder", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(str(path), f"is not a tokenizer configuration: {error}") from None


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or name.endswith(".model"):
        raise SetupError(name, "no such file or folder")
    hub = require("huggingface_hub", "hub")
    try:
        files = [_RANKS_FILE, _CONFIG_FILE, _FAST_FILE]
        return Path(hub.snapshot_download(name, allow_patterns=files))
    except Exception as error:  # the hub's errors share no base class across its versions
        raise SetupError(name, f"is no file or folder, and the hub said: {error}") from error


def _from_ranks(ranks: dict[bytes, int], profile: Profile, added: dict[int, str]) -> Tokenizer:
    import tiktoken

    shift = len(ranks) - profile.ranks
    names = added or {token + shift: name for name, token in profile.control_tokens.items()}
    control_ids = range(len(ranks), max(profile.size + shift, max(names) + 1))
    controls = {names.get(i, f"<|reserved_token_{i}|>"): i for i in control_ids}
    encoding = tiktoken.Encoding(
        "xtml", pat_str=profile.pattern, mergeable_ranks=ranks, special_tokens={}
    )
    tokens = [*sorted(ranks, key=ranks.__getitem__), *(name.encode() for name in controls)]
    return Tokenizer(tokens, controls, cutting(encoding.encode_ordinary, profile))


def cutting(encode: Callable[[str], list[int]], profile: Profile) -> Callable[[str], list[int]]:
    """Cut long text where the reference encoder does, which also keeps time linear."""

    def encode_in_pieces(text: str) -> list[int]:
        if len(text) <= profile.longest_run:
            return encode(text)
        ids: list[int] = []
        for start in range(0, len(text), profile.longest_text):
            for piece in _cut_runs(text[start : start + profile.longest_text], profile.longest_run):
                ids += encode(piece)
        return ids

    return encode_in_pieces


def _cut_runs(text: str, longest: int) -> Iterator[str]:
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
