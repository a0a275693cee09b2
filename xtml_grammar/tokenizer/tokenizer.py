"""`Tokenizer`: a vocabulary, from whichever source, as the rest of the library sees it."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from functools import cached_property
from pathlib import Path
from typing import Any

from xtml_grammar.caching import bounded
from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import Format, Profile
from xtml_grammar.format.loader import default_format
from xtml_grammar.tokenizer import huggingface
from xtml_grammar.tokenizer.huggingface import FAST_FILE, RANKS_FILE
from xtml_grammar.tokenizer.ranks import Encode, from_ranks, read_ranks


class Tokenizer:
    """Turns text into ordinary tokens, and knows which ids are control tokens.

    Make one with `from_file`, `from_pretrained`, `from_huggingface` or `builtin`.
    """

    def __init__(self, tokens: list[bytes], control_tokens: dict[str, int], encode: Encode) -> None:
        self.tokens = tokens
        self.control_tokens = control_tokens
        self.control_ids = frozenset(control_tokens.values())
        self.encode = encode
        """Text to ids. A control token's spelling stays ordinary text."""
        self.encode_segment: Callable[[str], tuple[int, ...]] = bounded(8192)(
            lambda text: tuple(encode(text))
        )
        """`encode` for the short, recurring pieces of tags."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out all that is cached on the tokenizer, such as engines' tables."""
        return type(self), (self.tokens, self.control_tokens, self.encode)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], format: Format | None = None) -> Tokenizer:
        """A file of tiktoken ranks; the profile gives the pattern and the control tokens."""
        if _path(path).is_dir():
            return cls.from_pretrained(path, format)
        return cls(*from_ranks(read_ranks(Path(path)), (format or default_format()).profile, {}))

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], format: Format | None = None
    ) -> Tokenizer:
        """A ranks file, a model folder or a name on the Hugging Face hub. Runs no remote code."""
        if _path(name).is_file():
            return cls.from_file(name, format)
        folder = Path(name) if Path(name).is_dir() else huggingface.download(os.fspath(name))
        if (folder / RANKS_FILE).exists():
            ranks, added = read_ranks(folder / RANKS_FILE), huggingface.read_added_tokens(folder)
            return cls(*from_ranks(ranks, (format or default_format()).profile, added))
        if (folder / FAST_FILE).exists():
            return cls.from_huggingface(huggingface.read_fast(folder / FAST_FILE), format)
        raise SetupError(os.fspath(name), f"has neither {RANKS_FILE} nor {FAST_FILE}")

    @classmethod
    def from_huggingface(cls, tokenizer: Any, format: Format | None = None) -> Tokenizer:
        """A tokenizer of `transformers` or `tokenizers` that has the four markers, at any ids."""
        wrapped = cls(*huggingface.wrap(tokenizer, (format or default_format()).profile))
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
            reason = f"{unknown} is outside the vocabulary of {len(tokens):,} tokens"
            raise SetupError("ids", reason)
        return b"".join([tokens[token] for token in ids]).decode(errors="replace")

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.control_tokens, key=len, reverse=True)
        return re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")


@bounded(8)
def _builtin(profile: Profile) -> Tokenizer:
    return Tokenizer(*from_ranks({bytes([byte]): byte for byte in range(256)}, profile, {}))


def _path(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise SetupError("tokenizer", f"must be a path or a name, not {brief(name)}")
    return Path(name)


def read_ids(ids: Any, field: str = "ids") -> list[int]:
    """One id or a sequence of them, also of numpy or torch, as a list of ints."""
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if type(ids) is int:
        return [ids]
    if type(ids) is list or not isinstance(ids, str | bytes | bytearray | Mapping | Set):
        try:
            return list(map(operator.index, ids))
        except TypeError:
            pass
    raise SetupError(field, f"must be one flat sequence of integer token ids, not {brief(ids)}")


def load_tokenizer(source: Any, format: Format | None = None) -> Tokenizer:
    """For callers that load one only once: it also takes a name, or one of Hugging Face."""
    if isinstance(source, Tokenizer) or source == "builtin":
        return read_tokenizer(source, format)
    if isinstance(source, str | os.PathLike):
        return Tokenizer.from_pretrained(source, format)
    return Tokenizer.from_huggingface(source, format)


def read_tokenizer(tokenizer: Any, format: Format | None = None) -> Tokenizer:
    """A `Tokenizer` as it is, or the built-in one for "builtin".

    Loading or wrapping a real vocabulary is too slow to repeat unseen on every call, so a path or
    a Hugging Face tokenizer is refused with the call that makes a `Tokenizer` of it.
    """
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if isinstance(tokenizer, str) and tokenizer == "builtin":
        return Tokenizer.builtin(format)
    if tokenizer is None:
        advice = "pass one, such as Tokenizer.from_pretrained(name)"
    elif isinstance(tokenizer, str | os.PathLike):
        advice = "load it once with Tokenizer.from_pretrained(name)"
    else:
        advice = "wrap a Hugging Face tokenizer once with Tokenizer.from_huggingface(tokenizer)"
    kind = "None" if tokenizer is None else type(tokenizer).__name__
    raise SetupError("tokenizer", f'must be a Tokenizer or "builtin", not {kind}; {advice}')
