"""Vocabularies from Hugging Face: its tokenizer objects, its files and its hub."""

from __future__ import annotations

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from xtml_grammar.errors import SetupError, require
from xtml_grammar.format.definition import Profile
from xtml_grammar.tokenizer.ranks import Parts, encoder

RANKS_FILE, CONFIG_FILE, FAST_FILE = "tiktoken.model", "tokenizer_config.json", "tokenizer.json"

# Byte-level BPE writes each printable byte as itself, and the others as U+0100 and up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = {0x100 + n: byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or name.endswith(".model"):
        raise SetupError(name, "no such file or folder")
    hub = require("huggingface_hub", "hub")
    try:
        files = [RANKS_FILE, CONFIG_FILE, FAST_FILE]
        return Path(hub.snapshot_download(name, allow_patterns=files))
    except Exception as error:  # the hub's errors share no base class across its versions
        raise SetupError(name, f"is no file or folder, and the hub said: {error}") from error


def read_fast(path: Path) -> Any:
    tokenizers = require("tokenizers", "hub")
    try:
        return tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # `tokenizers` raises no class of its own
        raise SetupError(str(path), f"is not a Hugging Face tokenizer: {error}") from None


def read_added_tokens(folder: Path) -> dict[int, str]:
    path = folder / CONFIG_FILE
    try:
        config = json.loads(path.read_bytes()) if path.exists() else {}
        return {int(i): t["content"] for i, t in config.get("added_tokens_decoder", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(str(path), f"is not a tokenizer configuration: {error}") from None


def wrap(tokenizer: Any, profile: Profile) -> Parts:
    encoding = getattr(tokenizer, "model", None)
    if hasattr(encoding, "encode_ordinary"):
        return _wrap_tiktoken(encoding, profile)
    fast = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(fast, "to_str"):
        raise SetupError("tokenizer", "must be a fast tokenizer, or one built on tiktoken")
    return _wrap_fast(fast)


def _wrap_tiktoken(encoding: Any, profile: Profile) -> Parts:
    """K3's own tokenizer class keeps a tiktoken encoding as `model`."""
    controls = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    tokens = encoding.decode_tokens_bytes(range(encoding.n_vocab))
    return tokens, controls, encoder(encoding, profile)


def _wrap_fast(fast: Any) -> Parts:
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
    # Without its added tokens, it encodes a spelled marker as ordinary text.
    stripped = config | {"added_tokens": [], "truncation": None, "padding": None}
    ordinary = type(fast).from_str(json.dumps(_without_prefix_space(stripped)))
    return tokens, controls, partial(_encode_fast, ordinary)


def _encode_fast(fast: Any, text: str) -> list[int]:
    ids: list[int] = fast.encode(text, add_special_tokens=False).ids
    return ids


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
