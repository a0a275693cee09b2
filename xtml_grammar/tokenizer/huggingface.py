"""Reads the bytes of a Hugging Face tokenizer's tokens, and encodes without its added tokens."""

from __future__ import annotations

import json
import re
from typing import Any

from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import Profile
from xtml_grammar.tokenizer.tokenizer import Tokenizer, cutting

# Byte-level BPE writes each printable byte as itself, and the others as U+0100 and up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = {0x100 + n: byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def wrap(tokenizer: Any, profile: Profile) -> Tokenizer:
    encoding = getattr(tokenizer, "model", None)
    if hasattr(encoding, "encode_ordinary"):
        return _wrap_tiktoken(encoding, profile)
    fast = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(fast, "to_str"):
        raise SetupError("tokenizer", "must be a fast tokenizer, or one built on tiktoken")
    return _wrap_fast(fast)


def _wrap_tiktoken(encoding: Any, profile: Profile) -> Tokenizer:
    """K3's own tokenizer class keeps a tiktoken encoding as `model`."""
    controls = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    tokens = encoding.decode_tokens_bytes(range(encoding.n_vocab))
    return Tokenizer(tokens, controls, cutting(encoding.encode_ordinary, profile))


def _wrap_fast(fast: Any) -> Tokenizer:
    config = json.loads(fast.to_str())
    controls = {token["content"]: token["id"] for token in config["added_tokens"]}
    byte_level = "ByteLevel" in json.dumps(config["decoder"])
    vocabulary = fast.get_vocab()
    tokens = [b""] * (max(vocabulary.values()) + 1)
    for piece, token in vocabulary.items():
        if piece in controls:
            tokens[token] = piece.encode()
        elif byte_level:
            tokens[token] = piece.translate(_SHIFTED).encode("latin-1", "replace")
        elif fallback := _FALLBACK_BYTE.fullmatch(piece):
            tokens[token] = bytes.fromhex(fallback[1])
        else:
            tokens[token] = piece.replace("▁", " ").encode()
    stripped = config | {"added_tokens": [], "truncation": None, "padding": None}
    ordinary = type(fast).from_str(json.dumps(_without_prefix_space(stripped)))
    return Tokenizer(
        tokens, controls, lambda text: ordinary.encode(text, add_special_tokens=False).ids
    )


def _without_prefix_space(config: dict[str, Any]) -> dict[str, Any]:
    """Segments are encoded one by one, so none may gain a leading space."""

    def strip(step: Any) -> Any:
        if isinstance(step, list):
            return [strip(part) for part in step if strip(part) is not None]
        if not isinstance(step, dict):
            return step
        if step.get("type") == "Prepend":
            return None
        off = {"add_prefix_space": False, "prepend_scheme": "never"}
        return {key: off.get(key, strip(value)) for key, value in step.items()}

    return config | {name: strip(config[name]) for name in ("normalizer", "pre_tokenizer")}
