"""Reads the JSON that a turn writes, beside the walk, and remembers its keys and items.

The walk's positions are shared by all requests, so they can't hold what one turn has written. A
`Reader` does, and only where it matters: from an object's first undeclared key, and inside an array
of unique items. It hands each byte on to the walk. When a key or an item turns out to be a repeat,
it drops the readings that forbid one.

It also notes when an item has become novel, which means that it can no longer turn into a repeat.
That is so as soon as one of its strings or numbers is unlike all that came before.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Self

from ..leaves.automaton import PLENTY
from ..leaves.text import InText
from ..positions import Graph, Position
from ..states import IN_OTHER_KEY, INNERMOST_UNIQUE, UNIQUE, WalkState
from . import tries
from .arrays import BetweenItems
from .objects import Key, OtherKeyEnd
from .tries import Trie

QUOTE, BACKSLASH = b'"\\'
DELIMITERS = b",]} \t\r\n"
BYTES = [bytes([byte]) for byte in range(256)]
# The pieces of a text so far, last first.
type _Trail = tuple[bytes, _Trail] | None


class Mode(Enum):
    OUTSIDE = auto()  # in tags, raw text, or JSON that needs no watching
    ATTRIBUTE = auto()  # in an argument's key
    BEFORE_KEY = auto()
    KEY = auto()
    BEFORE_VALUE = auto()
    STRING = auto()
    BARE = auto()  # in a number, true, false or null
    AFTER_VALUE = auto()


IN_TEXT = (Mode.STRING, Mode.KEY, Mode.ATTRIBUTE)


class Level(NamedTuple):
    """An open object or array. The outermost level is the call, or else stands for nothing."""

    parent: Level | None = None
    depth: int = 0
    is_object: bool = True
    is_unique: bool = False
    # Whether it is an array of unique items, or lies within one.
    is_compared: bool = False
    # The depth of the nearest array of unique items around it that has an earlier item, or 0.
    rivalled_at: int = 0
    # The keys that it has, or the hashes of its items.
    seen: Trie | None = None
    # The hashes of the latest key and of the members so far. Equal JSON values get equal hashes.
    key: int = 0
    digest: int = 0


class Reader:
    """A step is made on a copy, so that a reader never changes once it is in a position."""

    __slots__ = (
        "deepest",
        "escape",
        "graph",
        "has_short_word",
        "is_crowded",
        "is_exposed",
        "is_tight",
        "known",
        "level",
        "mode",
        "novel_to",
        "position",
        "roomy_to",
        "scalars",
        "tag_quote",
        "taken",
        "trail",
        "verdicts",
    )

    def __init__(self, graph: Graph, position: Position, tag_quote: int) -> None:
        self.graph = graph
        self.position = position
        self.tag_quote = tag_quote
        self.mode = Mode.OUTSIDE
        self.level = Level()
        # The current key or scalar, and an escape in it that is not finished.
        self.trail: _Trail = None
        self.escape = b""
        # Every scalar and key in the unique items so far, and the rests of those that begin as
        # the current one does. For a key, `taken` has the rests of the keys that it may not be.
        self.scalars: Trie | None = None
        self.known: Trie | None = None
        self.taken: tuple[Trie, ...] = ()
        self.deepest = 0
        # The current item of each array up to this depth is novel; or has a roomy scalar, which
        # is one that could have gone on in more ways than a turn can use up.
        self.novel_to = self.roomy_to = 0
        # Whether some key or item had nothing roomy, so that text on its way to it may be stuck;
        # whether a single token could get stuck from outside; and whether the current item has
        # written a roomy scalar that is not novel.
        self.is_tight = self.is_crowded = self.is_exposed = False
        # Whether one token can spell some earlier key or scalar from its start to its end.
        self.has_short_word = False
        # What the searches for a new key have found since the last key was added.
        self.verdicts: dict[tuple[Position, Mode, bytes, bytes], bool] = {}

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.graph, twin.position, twin.tag_quote = self.graph, self.position, self.tag_quote
        twin.mode, twin.level, twin.trail = self.mode, self.level, self.trail
        twin.escape, twin.scalars, twin.known = self.escape, self.scalars, self.known
        twin.taken, twin.deepest, twin.novel_to = self.taken, self.deepest, self.novel_to
        twin.roomy_to, twin.is_tight = self.roomy_to, self.is_tight
        twin.is_crowded, twin.is_exposed = self.is_crowded, self.is_exposed
        twin.has_short_word, twin.verdicts = self.has_short_word, self.verdicts
        return twin

    @property
    def may_repeat_item(self) -> bool:
        level = self.level
        is_rivalled = level.is_unique and level.seen and self.mode is not Mode.AFTER_VALUE
        return self.novel_to < (level.depth if is_rivalled else level.rivalled_at)

    def read(self, text: bytes, token: int | None) -> bool:
        """Move past a token, or a part of one. False if the walk or a veto refuses it."""
        mode = self.mode
        if mode is Mode.OUTSIDE:
            after, passed = self.graph.read(self.position, text, token)
            if not after or not (passed | after.flags) & (UNIQUE | IN_OTHER_KEY):
                return self._pass_tag(after)
        elif mode is Mode.ATTRIBUTE and text[0] == self.tag_quote:
            return self._end_key() and self._pass_tag(self.graph.step(self.position, text, token))
        elif mode in IN_TEXT and not (self.escape or QUOTE in text or BACKSLASH in text):
            self._write(text)
            return self._move(self.graph.step(self.position, text, token))
        return all(map(self.read_byte, text))

    def _move(self, position: Position | None) -> bool:
        if position:
            self.position = position
        return position is not None

    def _pass_tag(self, position: Position | None) -> bool:
        self.mode = Mode.OUTSIDE
        if position and any(type(reading.state) is Key for reading in position.readings):
            self.position = position
            if not any(key.members.shape.syntax.before_key for key in self._states(Key)):
                # A key has no opening quote here, so its ways are opened by hand.
                starts = [
                    self.graph.stack(way, reading.then) if way else reading
                    for reading in position.readings
                    for way in (reading.state.ways() if type(reading.state) is Key else [()])
                ]
                self._move(self.graph.either(starts))
                self._begin(Mode.ATTRIBUTE)
                return True
        return self._move(position)

    def read_byte(self, byte: int) -> bool:
        mode, text = self.mode, BYTES[byte]
        if mode is Mode.KEY and byte == QUOTE and not self.escape:
            is_new, self.mode = self._end_key(), Mode.BEFORE_VALUE
            return is_new and self._move(self.graph.step(self.position, text, None))
        if mode is Mode.BARE and byte in DELIMITERS:
            written = self.text()
            value = _number(written) if written[-1:].isdigit() else written
            self._end_scalar(written, value)
            if not self._end_value(hash(value)):
                return False
        is_closing = mode is Mode.STRING and byte == QUOTE and not self.escape
        if is_closing:
            written = self.text()
            self._end_scalar(written, written)
        if not self._move(self.graph.step(self.position, text, None)):
            return False
        if is_closing:
            return self._end_value(hash(b'"' + written))
        if self.mode in IN_TEXT or self.mode is Mode.BARE:
            self._write_escaped(text)
            return True
        return self._read_mark(byte)

    def _read_mark(self, byte: int) -> bool:
        """A byte between values, which the walk has taken."""
        mode, level, flags = self.mode, self.level, self.position.flags
        if mode is Mode.OUTSIDE:
            if flags & IN_OTHER_KEY:
                self._open(is_object=True)
                self._begin(Mode.KEY)
            elif flags & INNERMOST_UNIQUE:
                self._open(is_object=False)
        elif byte == QUOTE:
            self._begin(Mode.KEY if mode is Mode.BEFORE_KEY else Mode.STRING)
        elif byte == ord(","):
            self.mode = Mode.BEFORE_KEY if level.is_object else Mode.BEFORE_VALUE
        elif byte in b"[{":
            self._open(is_object=byte == ord("{"))
        elif byte in b"]}":
            assert level.parent
            self.level, self.verdicts = level.parent, {}
            return self._end_value(_mixed(byte, level.digest))
        elif byte not in b": \t\r\n":
            self._begin(Mode.BARE)
            self._write(BYTES[byte])
        return True

    def _open(self, is_object: bool) -> None:
        outer, self.verdicts = self.level, {}
        is_unique = not is_object and bool(self.position.flags & INNERMOST_UNIQUE)
        rivalled_at = outer.depth if outer.is_unique and outer.seen else outer.rivalled_at
        is_compared = is_unique or outer.is_compared
        self.level = Level(outer, outer.depth + 1, is_object, is_unique, is_compared, rivalled_at)
        self.mode = Mode.BEFORE_KEY if is_object else Mode.BEFORE_VALUE
        if is_compared and self.level.depth > self.deepest:
            self.deepest, self.novel_to = self.level.depth, outer.depth

    # Keys and scalars

    def _begin(self, mode: Mode) -> None:
        self.mode, self.trail, self.taken = mode, None, ()
        self.known = self.scalars if self.level.is_compared else None
        if mode is Mode.KEY or mode is Mode.ATTRIBUTE:
            shapes = dict.fromkeys(end.members.shape for end in self._states(OtherKeyEnd))
            barred = (self.level.seen, *(shape.declared_keys for shape in shapes))
            self.taken = tuple(filter(None, barred)) if shapes else ()

    def _write_escaped(self, text: bytes) -> None:
        if self.mode is not Mode.ATTRIBUTE and (self.escape or text[0] == BACKSLASH):
            escape = self.escape = self.escape + text
            is_pair = escape[1:4].lower() in (b"ud8", b"ud9", b"uda", b"udb")
            if len(escape) < (12 if is_pair else 6 if escape[1:2] == b"u" else 2):
                return
            text, self.escape = json.loads(b'"%s"' % escape).encode(), b""
        self._write(text)

    def _write(self, text: bytes) -> None:
        level = self.level
        if level.is_compared or self.mode in (Mode.KEY, Mode.ATTRIBUTE, Mode.BARE):
            self.trail = text, self.trail
        if self.taken:
            self.taken = tuple(filter(None, [tries.after(trie, text) for trie in self.taken]))
        if level.is_compared:
            self.known = tries.after(self.known, text)
            # A number has many spellings, so only its end can show that it is novel.
            if self.known is None and self.mode is not Mode.BARE:
                self.novel_to = level.depth

    def text(self) -> bytes:
        pieces, trail = [], self.trail
        while trail:
            piece, trail = trail
            pieces.append(piece)
        return b"".join(reversed(pieces))

    def _is_roomy(self) -> bool:
        tops = (reading.state for reading in self.position.readings)
        return any(isinstance(top, InText) and top.endings() >= PLENTY for top in tops)

    def _note(self, word: bytes) -> bool:
        """Add a word to the scalars, and say if it is novel."""
        if is_novel := not tries.has(self.scalars, word):
            self.scalars = tries.with_word(self.scalars, word)
            self.novel_to = self.level.depth
        return is_novel

    def _end_scalar(self, written: bytes, value: bytes) -> None:
        if self.level.is_compared:
            is_novel = self._note(value)
            if written != value:
                self.scalars = tries.with_word(self.scalars, written)
            self.has_short_word |= written in self.graph.vocabulary.enclosed
            if self._is_roomy():
                self.roomy_to = self.level.depth
                self.is_exposed |= not is_novel

    def _end_key(self) -> bool:
        key, level, vocabulary = self.text(), self.level, self.graph.vocabulary
        if level.is_compared:
            self._note(key)
        seen, self.taken = level.seen, ()
        if ends := self._states(OtherKeyEnd):
            if tries.has(seen, key):
                return False
            declaring = {end for end in ends if tries.has(end.members.shape.declared_keys, key)}
            if declaring and not self._drop(declaring.__contains__):
                return False
            seen, self.verdicts = tries.with_word(seen, key), {}
            is_tight = len(declaring) < len(ends) and self.trail and not self._is_roomy()
            self.is_tight |= bool(is_tight)
            self.is_crowded |= bool(is_tight and key[0] in vocabulary.after_comma)
            self.has_short_word |= key in vocabulary.enclosed
        self.level = Level(*level[:6], seen, hash(key), level.digest)
        return True

    def _end_value(self, digest: int) -> bool:
        level, seen = self.level, self.level.seen
        self.mode = Mode.AFTER_VALUE if level.depth else Mode.OUTSIDE
        self.known = None
        if not level.is_compared:
            self.scalars, self.deepest, self.novel_to, self.roomy_to = None, 0, 0, 0
            return True
        if level.is_unique:
            item = b"%x" % (digest % 2**64)
            if tries.has(seen, item) and not self._drop(_forbids_repeats):
                return False
            seen = tries.with_word(seen, item)
            if self.roomy_to < level.depth:
                self.is_tight = self.is_crowded = True
            self.is_exposed &= bool(level.rivalled_at)
        self.novel_to = min(self.novel_to, level.depth - 1)
        self.roomy_to = min(self.roomy_to, level.depth - 1)
        # A sum is the same in any order of the members.
        whole = (
            level.digest + _mixed(level.key, digest)
            if level.is_object
            else _mixed(level.digest, digest)
        )
        self.level = Level(*level[:6], seen, level.key, whole)
        return True

    # The walk's readings

    def barred_from_ending(self) -> Position:
        """The walk's position, in which a key that is taken needs at least one more character."""
        if self.escape or not any(tries.has(trie, b"") for trie in self.taken):
            return self.position
        graph, key, readings = self.graph, self.text(), []
        is_seen = tries.has(self.level.seen, key)
        for reading in self.position.readings:
            if not isinstance(text := reading.state, InText):
                readings.append(reading)
                continue
            longer = text.leaf.at(text.place, max(text.least, 1), text.most)
            for frame in reading.then.readings:
                end = frame.state
                is_taken = isinstance(end, OtherKeyEnd) and (
                    is_seen or tries.has(end.members.shape.declared_keys, key)
                )
                readings.append(graph.stack((longer if is_taken else text,), frame))
        return graph.either(readings) or self.position

    def _frames(self) -> Iterator[Position]:
        """Each reading, without the text of a key or number that is on top of it."""
        for reading in self.position.readings:
            yield from reading.then.readings if isinstance(reading.state, InText) else (reading,)

    def _states[Kind: WalkState](self, kind: type[Kind]) -> list[Kind]:
        return [frame.state for frame in self._frames() if isinstance(frame.state, kind)]

    def _drop(self, is_dropped: Callable[[WalkState], bool]) -> bool:
        graph, kept = self.graph, []
        for reading in self.position.readings:
            above = (reading.state,) if isinstance(reading.state, InText) else ()
            for frame in reading.then.readings if above else (reading,):
                kept += [] if is_dropped(frame.state) else [graph.stack(above, frame)]
        return self._move(graph.either(kept))


def _mixed(first: int, second: int) -> int:
    """A tuple's hash is so nearly linear that sums of them collide. That of bytes is SipHash."""
    return hash(b"%x %x" % (first, second))


def _forbids_repeats(state: WalkState) -> bool:
    return isinstance(state, BetweenItems) and bool(state.shape.flags)


def _number(written: bytes) -> bytes:
    """One spelling for all those that a client reads as equal, such as 1, 1.0 and 10e-1."""
    value = json.loads(written)
    return repr(int(value) if value % 1 == 0 else value).encode()
