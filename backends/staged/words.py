"""A choice among words: the names of tools, declared keys, or constants.

The words form a trie that grows only where a turn goes. With `get_time`, `get_date` and `stop`,
the branch after `get` is made when the model writes that. Each word has a number, and a state has
the numbers that are still available as bits, so an object's used keys are left out of its masks.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, override

from .memory import ENTRY_BYTES
from .states import States, Step, WalkState, scan_all
from .vocabulary import Group, Part, Vocabulary, united

# Exactly these ids, or these bytes in any tokens.
type Spelling = tuple[int, ...] | bytes
ALL = -1


class Owner(Protocol):
    """The state that a word was chosen for."""

    flags: int

    def after(self, number: int) -> States: ...


class _Table(NamedTuple):
    """What a branch makes of a group of tokens."""

    # The tokens that stay inside some word, and for each the bits of its words.
    tokens: tuple[int, ...]
    bits: list[int]
    # For the words that tokens go beyond, their number and what is left of those tokens.
    beyond: list[tuple[int, Group]]


class _Move(NamedTuple):
    """What a branch makes of one token."""

    branch: Branch | None
    # The words that the token finishes, each with what is left of the token.
    finished: list[tuple[int, bytes]]


class Branch:
    """What is left to write of the words that begin alike, each with its number."""

    __slots__ = ("_moves", "_tables", "bits", "stage", "vocabulary", "words")

    def __init__(self, words: list[tuple[int, Spelling]], vocabulary: Vocabulary, stage: str):
        self.words = words
        self.vocabulary = vocabulary
        self.stage = stage
        self.bits = 0
        for number, _ in words:
            self.bits |= 1 << number
        self._tables: dict[Group, _Table] = {}
        self._moves: dict[object, _Move] = {}

    def table(self, group: Group) -> _Table:
        found = self._tables.get(group)
        if found is None:
            found = self._tabulate(group)
            size = ENTRY_BYTES + 100 * len(found.tokens)
            self.vocabulary.memory.keep(self._tables, group, found, size)
        return found

    def _tabulate(self, group: Group) -> _Table:
        vocabulary, is_whole = self.vocabulary, group.is_whole
        # Each table of texts that a word may be in, and what the longer texts there begin with.
        sources: list[tuple[Mapping[bytes, Sequence[int]], frozenset[bytes] | None, Group]] = []
        sources += [(group.rests, group.beginnings, group)] if group.rests else []
        sources += [(vocabulary.ids, None, vocabulary.crossing)] if is_whole else []
        bits: dict[int, int] = {}
        beyond = []
        for number, word in self.words:
            bit = 1 << number
            if not word:
                beyond.append((number, group))
            elif isinstance(word, tuple):
                if is_whole:
                    bits[word[0]] = bits.get(word[0], 0) | bit
            else:
                for tokens, beginnings, longer in sources:
                    for end in range(1, min(len(word), vocabulary.longest) + 1):
                        start = word[:end]
                        for token in tokens.get(start, ()):
                            bits[token] = bits.get(token, 0) | bit
                        if beginnings is not None and start not in beginnings:
                            break
                    if word in longer.beginnings:
                        beyond.append((number, longer.after(word)))
        return _Table(tuple(bits), list(bits.values()), beyond)

    def move(self, text: bytes, token: int | None) -> _Move:
        key = text if token is None else token
        found = self._moves.get(key)
        if found is None:
            longer: list[tuple[int, Spelling]] = []
            finished = []
            for number, word in self.words:
                if not word:
                    finished.append((number, text))
                elif isinstance(word, tuple):
                    if word[0] == token:
                        longer += [(number, word[1:])] if word[1:] else []
                        finished += [] if word[1:] else [(number, b"")]
                elif text.startswith(word):
                    finished.append((number, text[len(word) :]))
                elif word.startswith(text):
                    longer.append((number, word[len(text) :]))
            found = _Move(Branch(longer, self.vocabulary, self.stage) if longer else None, finished)
            size = 2 * ENTRY_BYTES + len(longer) * (150 + len(longer[0][1]) if longer else 0)
            self.vocabulary.memory.keep(self._moves, key, found, size)
        return found


class Word(WalkState):
    """One of the `available` words of a branch. Without an owner, nothing depends on which."""

    __slots__ = ("available", "branch", "flags", "owner", "stage")
    recurs = False

    def __init__(self, branch: Branch, available: int = ALL, owner: Owner | None = None) -> None:
        self.branch, self.available, self.owner = branch, available, owner
        self.flags = owner.flags if owner else 0
        self.stage = branch.stage

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        available, owner = self.available, self.owner
        branch, finished = self.branch.move(text, token)
        steps: list[Step] = [
            # The driver knows an unread token by its identity, which a remembered move has lost.
            (owner.after(number) if owner else (), text if rest == text else rest)
            for number, rest in finished
            if available >> number & 1
        ]
        if branch and (left := available & branch.bits):
            steps.append(((Word(branch, left, owner),), b""))
        return steps

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        available, owner, branch = self.available, self.owner, self.branch
        tokens, bits, beyond = branch.table(group)
        if branch.bits & ~available:
            tokens = tuple([t for t, its in zip(tokens, bits, strict=True) if its & available])
        if tokens:
            allowed.append(tokens)
        left = None
        for number, rest in beyond:
            if available >> number & 1:
                left = united(left, scan_all(owner.after(number), rest, allowed) if owner else rest)
        return left
