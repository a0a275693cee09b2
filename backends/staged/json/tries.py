"""Sets of words that never change. Adding a word copies only its path, so old sets cost nothing."""

from __future__ import annotations

from collections.abc import Iterable

# Where only one word is left, its rest stands for the whole subtree.
type Trie = dict[int, Trie] | bytes

# It follows each word. No UTF-8 has this byte.
END = 0xFF


def with_word(trie: Trie | None, word: bytes) -> Trie:
    word += bytes([END])
    root: dict[int, Trie] = {}
    holder, key = root, 0
    for depth, byte in enumerate(word):
        if trie is None:
            holder[key] = word[depth:]
            break
        holder[key] = holder = trie.copy() if isinstance(trie, dict) else {trie[0]: trie[1:]}
        key, trie = byte, holder.get(byte)
    else:
        holder[key] = b""
    return root[0]


def after(trie: Trie | None, text: bytes) -> Trie | None:
    """The rests of the words that begin with `text`."""
    for depth, byte in enumerate(text):
        if not isinstance(trie, dict):
            return trie[len(text) - depth :] if trie and trie.startswith(text[depth:]) else None
        trie = trie.get(byte)
    return trie


def next_bytes(trie: Trie) -> Iterable[int]:
    return trie if isinstance(trie, dict) else trie[:1]


def has(trie: Trie | None, word: bytes) -> bool:
    rests = after(trie, word)
    return rests is not None and END in next_bytes(rests)
