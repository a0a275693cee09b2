"""Places in a turn, and the instructions that lead from one to the next.

A position says which tokens may come next, and which position each leads to. It never changes,
so rollback and fork only have to keep old positions. What comes after a position is a stack of
instructions. For example, in the middle of `<|close|>argument<|sep|>` the position is a `Run` of
ids, and its stack holds the arguments that are left, the call's end tag, and the rest of the turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, Protocol

# A bitmask or None, and further ids to allow. Most positions in a tag allow only a few ids.
type Allowed = tuple[bytes | bytearray | None, Sequence[int]]
type Stack = tuple[Instruction, Stack] | None
# An instruction's first token, and the rest of it.
type Halves = tuple[Instruction, Instruction]
# From an undeclared key, as it is written, to what follows it.
type KeySequel = Callable[[bytes], Stack]

_SHORTEST_MODEL_STEP = 0.0005


class Walk:
    """What one matcher does not share with any other."""

    __slots__ = ("began", "entered", "length", "losses", "sessions", "tools")

    def __init__(self, tools: Tools) -> None:
        # The tokens that were accepted, including one that is being tried.
        self.length = 0
        # The engines' own matchers, by the value that each enforces.
        self.sessions: dict[Any, Any] = {}
        self.tools = tools
        self.began = monotonic()
        # The tools that were called, in order.
        self.entered: dict[str, None] = {}
        # What the engines lose in the values that were reached.
        self.losses: dict[Any, Any] = {}

    @property
    def has_gaps(self) -> bool:
        """Whether a model sets the pace. In a replay, compiling ahead would only add work."""
        return monotonic() - self.began > _SHORTEST_MODEL_STEP * self.length


class Trail:
    """The tokens of a key or value so far. It shares all but the last with its `parent`."""

    __slots__ = ("depth", "parent", "token")

    def __init__(self, parent: Trail | None, token: int) -> None:
        self.parent = parent
        self.token = token
        self.depth: int = parent.depth + 1 if parent else 0

    def tokens(self, since: int = 0) -> list[int]:
        """Those after the first `since`."""
        found, trail = [], self
        while trail.parent and trail.depth > since:
            found.append(trail.token)
            trail = trail.parent
        return found[::-1]

    def shared_depth(self, other: Trail) -> int:
        mine = self
        while mine is not other and (mine.parent or other.parent):
            if mine.parent and mine.depth >= other.depth:
                mine = mine.parent
            elif other.parent:
                other = other.parent
        return mine.depth


class Instruction(Protocol):
    def enter(self, rest: Stack, walk: Walk) -> Position:
        """The position at the start of this instruction, with `rest` to follow it."""


class Tools(Protocol):
    def call(self, after_name: Halves, rest: Stack, walk: Walk) -> Position:
        """The position at the start of a tool's name."""


class Position:
    __slots__ = ("bitmask", "ids")

    # The mask, where it is known in advance. Otherwise `ids` is None, and `allowed` works it out.
    bitmask: bytes | None
    ids: Sequence[int] | None
    # If given, true for each token that leaves the position as it is.
    stays: bytes | None = None

    @property
    def stage(self) -> str:
        return "tag"

    def allowed(self, walk: Walk) -> Allowed:
        return self.bitmask, self.ids or ()

    def advance(self, token: int, walk: Walk) -> Position | None:
        """The position after `token`, or None if it is refused."""
        return None


class _Ended(Position):
    stage = "ended"

    def __init__(self) -> None:
        self.bitmask = self.ids = None


ENDED = _Ended()


def proceed(stack: Stack, walk: Walk) -> Position:
    return ENDED if stack is None else stack[0].enter(stack[1], walk)


@dataclass(eq=False, slots=True)
class Ids:
    """Exactly these tokens."""

    tokens: tuple[int, ...]

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return Run(self.tokens, rest)


class Run(Position):
    """Within tokens that leave no choice."""

    __slots__ = ("rest", "tokens")

    def __init__(self, tokens: tuple[int, ...], rest: Stack) -> None:
        self.bitmask = None
        self.ids = tokens[:1]
        self.tokens = tokens
        self.rest = rest

    def advance(self, token: int, walk: Walk) -> Position | None:
        tokens = self.tokens
        if token != tokens[0]:
            return None
        return Run(tokens[1:], self.rest) if len(tokens) > 1 else proceed(self.rest, walk)


class Either(Position):
    """Several readings of the tokens so far, such as two branches of a union."""

    __slots__ = ("options",)

    def __init__(self, options: list[Position]) -> None:
        self.options = options
        self.bitmask = None
        ids: list[int] | None = []
        for option in options:
            if ids is None or option.ids is None or option.bitmask:
                ids = None
            else:
                ids += option.ids
        self.ids = ids

    @property
    def stage(self) -> str:
        stages = dict.fromkeys(option.stage for option in self.options if option.stage != "tag")
        return " or ".join(stages) or "tag"

    def allowed(self, walk: Walk) -> Allowed:
        return united(option.allowed(walk) for option in self.options)

    def advance(self, token: int, walk: Walk) -> Position | None:
        left = [after for option in self.options if (after := option.advance(token, walk))]
        return either(left) if left else None


def either(options: list[Position]) -> Position:
    if len(options) == 1:
        return options[0]
    # Readings that meet again are merged, or every call would double their number.
    distinct: dict[object, Position] = {}
    for option in options:
        for part in option.options if type(option) is Either else (option,):
            distinct[(part.tokens, part.rest) if type(part) is Run else part] = part
    options = list(distinct.values())
    return options[0] if len(options) == 1 else Either(options)


def united(masks: Iterable[Allowed]) -> Allowed:
    bitmasks = []
    ids: list[int] = []
    for bitmask, more in masks:
        bitmasks += [bitmask] if bitmask else []
        ids += more
    if len(bitmasks) < 2:
        return (bitmasks[0] if bitmasks else None), ids
    bits = 0
    for bitmask in bitmasks:
        bits |= int.from_bytes(bitmask, "little")
    return bits.to_bytes(len(bitmasks[0]), "little"), ids


@dataclass(eq=False, slots=True)
class Series:
    """One instruction after the other."""

    instructions: tuple[Instruction, ...]

    def enter(self, rest: Stack, walk: Walk) -> Position:
        for instruction in reversed(self.instructions):
            rest = (instruction, rest)
        return proceed(rest, walk)


@dataclass(eq=False, slots=True)
class OneOf:
    options: tuple[Instruction, ...]

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return either([option.enter(rest, walk) for option in self.options])


class Loop(NamedTuple):
    """`item`, from `least` to `most` times. As a tuple, it equals a loop that is as far along."""

    item: Instruction
    least: int
    most: int | None

    def enter(self, rest: Stack, walk: Walk) -> Position:
        item, least, most = self
        if most == 0:
            return proceed(rest, walk)
        again = item.enter((Loop(item, max(least - 1, 0), most and most - 1), rest), walk)
        return again if least else either([again, proceed(rest, walk)])
