"""A choice among words: the names of tools, the keys of arguments, or constants.

The words form a trie of tokens, which grows only where a turn goes. With the tools `get_time`,
`get_date` and `stop`, the root allows `get` and `stop`, and the node after `get` is made only if
the model writes it. Each node knows its words as bits, so used keys can be left out of a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .alphabet import Vocabulary
from .positions import Position, Run, Stack, Walk, either, proceed

# Exactly these ids, or these bytes in any tokens.
type Word = tuple[int, ...] | bytes
# From a word's number and the stack below the choice, to the stack that follows that word.
type Sequel = Callable[[int, Stack], Stack]
ALL = -1


class _Node:
    """`children` has the words that each token continues, with the length that they then have."""

    __slots__ = ("bits", "children", "ended", "ids")

    def __init__(self, ended: list[int], children: dict[int, list[tuple[int, int]]]) -> None:
        self.ended = ended
        self.children = children
        self.ids = tuple(children)
        self.bits: list[tuple[int, int]] | None = None

    def ids_among(self, available: int) -> Sequence[int]:
        if available == ALL:
            return self.ids
        if self.bits is None:
            self.bits = [
                (token, sum(1 << number for number, _ in words))
                for token, words in self.children.items()
            ]
        return [token for token, bits in self.bits if bits & available]


class Trie:
    def __init__(self, words: Sequence[Word], vocabulary: Vocabulary, stage: str) -> None:
        self.words = words
        self.stage = stage
        self._vocabulary = vocabulary
        # Tokenizations that reach the same place share a node, so the trie stays linear in size.
        self._nodes: dict[tuple[tuple[int, int], ...], _Node] = {}
        self._root = self._expand([(number, 0) for number in range(len(words))])

    def start(self, available: int, sequel: Sequel, rest: Stack, walk: Walk) -> list[Position]:
        """The positions before any of the words whose bits are `available`."""
        return self._positions(self._root, available, sequel, rest, walk)

    def after(
        self, places: list[tuple[int, int]], available: int, sequel: Sequel, rest: Stack, walk: Walk
    ) -> list[Position]:
        number, length = places[0]
        word = self.words[number]
        if len(places) == 1 and isinstance(word, tuple):
            if not available >> number & 1:
                return []
            rest = sequel(number, rest)
            return [Run(word[length:], rest) if length < len(word) else proceed(rest, walk)]
        key = tuple(places)
        node = self._nodes.get(key) or self._nodes.setdefault(key, self._expand(places))
        return self._positions(node, available, sequel, rest, walk)

    def _positions(
        self, node: _Node, available: int, sequel: Sequel, rest: Stack, walk: Walk
    ) -> list[Position]:
        found = [proceed(sequel(n, rest), walk) for n in node.ended if available >> n & 1]
        if ids := node.ids_among(available):
            found.append(_InWord(self, node, ids, available, sequel, rest))
        return found

    def _expand(self, places: list[tuple[int, int]]) -> _Node:
        ended = []
        children: dict[int, list[tuple[int, int]]] = {}
        for number, length in places:
            word = self.words[number]
            if length == len(word):
                ended.append(number)
            elif isinstance(word, tuple):
                children.setdefault(word[length], []).append((number, length + 1))
            else:
                for token, size in self._vocabulary.tokens_at(word, length):
                    children.setdefault(token, []).append((number, length + size))
        return _Node(ended, children)


class _InWord(Position):
    __slots__ = ("available", "node", "rest", "sequel", "trie")

    def __init__(
        self,
        trie: Trie,
        node: _Node,
        ids: Sequence[int],
        available: int,
        sequel: Sequel,
        rest: Stack,
    ) -> None:
        self.bitmask = None
        self.ids = ids
        self.trie = trie
        self.node = node
        self.available = available
        self.sequel = sequel
        self.rest = rest

    @property
    def stage(self) -> str:
        return self.trie.stage

    def advance(self, token: int, walk: Walk) -> Position | None:
        places = self.node.children.get(token)
        found = places and self.trie.after(places, self.available, self.sequel, self.rest, walk)
        return either(found) if found else None


@dataclass(eq=False, slots=True)
class Constants:
    """The instruction for any one word of a trie."""

    trie: Trie

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return either(self.trie.start(ALL, _just_the_rest, rest, walk))


def _just_the_rest(number: int, rest: Stack) -> Stack:
    return rest
