"""The states of a turn: what each reads, and what stands in its place afterwards.

Theory of operation
-------------------
The walk is a stack of states, and the top one reads next. There are two kinds:

- A terminal reads text or ids. `Run` is a row of ids, `Word` is one of some keys, names or
  constants, and the leaves are strings, numbers and JSON's punctuation.
- A `Nonterminal` reads nothing itself. It lists its ways: the states that may stand in its place.

JSON's nonterminals carry the counters that a grammar lacks. With `a` required and `b` optional:

    value             ->  "{"  Members(none)
    Members(none)     ->  Key(none)
    Key(none)         ->  "a" ":" value Members(a)  |  "b" ":" value Members(b)
    Members(a)        ->  "}"  |  "," Key(a)
    Members(b)        ->  "," Key(b)

A state answers two questions. `read` moves past one token, and `scan` judges a group of tokens at
once, for a mask. A nonterminal answers both from its ways, so the two can't disagree.

Invariants:
- States are told apart by identity, so a kind that has counters makes each state only once.
- A state never changes, and knows nothing of the stack below it.
- Every state can finish, so no token leads to a dead end. Only a veto needs to look ahead.
- A nonterminal's ways are worked out when a token reaches it, and never before.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import override

from .vocabulary import Group, Part, united

type States = tuple[WalkState, ...]
# What replaces a state, and the part of the token that is still to be read.
type Step = tuple[States, bytes]

# The flags of a state. A position has those of its whole stack.
OTHER_KEYS = 1  # an object has undeclared keys, or is getting one
IN_OTHER_KEY = 2  # such a key is being written
BEFORE_KEY = 4  # a key must come next
UNIQUE = 8  # an array's items must differ
INNERMOST_UNIQUE = 16  # that array is the innermost one
CROWDED = 32  # so few keys or items are possible that they may run out
BUDGETED = 64  # the reasoning has a budget of tokens
HOLE = 128  # the request's own tools have to be filled in
PRIVATE = 256  # the state belongs to one request, so nothing is remembered for it
SHORT_KEY = 512  # one token can spell a declared key of an open object, with both its quotes
WATCHED = OTHER_KEYS | UNIQUE

# These parts hold no token. A scan adds one where it passes a state with vetoes. The second is for
# a state in which only a token that holds a whole key or item can be vetoed.
ANY_MAY_BE_VETOED: Part = b""
FEW_MAY_BE_VETOED: Part = ()


class WalkState:
    __slots__ = ()

    flags = 0
    # The flags of the stack below that hold for this state too.
    inherits = ~(HOLE | PRIVATE)
    stage = "tag"
    # Whether different text can lead to it, so that its position has to be looked up.
    recurs = True
    # If given, true for each token that leaves the state as it is.
    stays: bytes | None = None

    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        """Each way to read `text`. `token` is its id, unless an earlier state has read a part."""
        return ()

    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        """Add the tokens that end inside this state, and return those that go on after it."""
        return None


class Nonterminal(WalkState):
    __slots__ = ("_ways",)

    def __init__(self) -> None:
        self._ways: list[States] | None = None

    def find_ways(self) -> Iterable[States]:
        raise NotImplementedError

    def ways(self) -> list[States]:
        if self._ways is None:
            self._ways = list(self.find_ways())
        return self._ways

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        return [(way, text) for way in self._ways or self.ways()]

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        left = None
        for way in self._ways or self.ways():
            rest: Group | None = group
            for state in way:
                if rest is None:
                    break
                rest = state.scan(rest, allowed)
            if rest:
                left = united(left, rest) if left else rest
        return left


class OneOf(Nonterminal):
    __slots__ = ()

    def __init__(self, ways: list[States]) -> None:
        self._ways = ways


def scan_all(states: States, group: Group, allowed: list[Part]) -> Group | None:
    for state in states:
        rest = state.scan(group, allowed)
        if rest is None:
            return None
        group = rest
    return group


class Run(WalkState):
    """Exactly these ids. A tag has one tokenization, so it is never read as text."""

    __slots__ = ("after", "allowed", "tokens")

    def __init__(self, tokens: tuple[int, ...]) -> None:
        self.tokens = tokens
        self.allowed = tokens[:1]
        self.after: tuple[Run, ...] = (Run(tokens[1:]),) if tokens[1:] else ()

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        return [(self.after, b"")] if token == self.tokens[0] else ()

    @override
    def scan(self, group: Group, allowed: list[Part]) -> None:
        if group.is_whole:
            allowed.append(self.allowed)


def series(*states: WalkState) -> States:
    """The same states, with neighbouring runs joined."""
    joined: list[WalkState] = []
    for state in states:
        if joined and isinstance(state, Run) and isinstance(last := joined[-1], Run):
            joined[-1] = Run(last.tokens + state.tokens)
        else:
            joined.append(state)
    return tuple(joined)


class Repetition(Nonterminal):
    """`body`, from `least` to `most` times."""

    __slots__ = ("body", "least", "most")

    def __init__(self, body: States, least: int, most: int | None) -> None:
        super().__init__()
        self.body, self.least, self.most = body, least, most

    @override
    def find_ways(self) -> Iterable[States]:
        if not self.least:
            yield ()
        if self.least or self.most:
            later = Repetition(self.body, max(self.least - 1, 0), self.most and self.most - 1)
            yield *self.body, later
        elif self.most is None:
            yield *self.body, self
