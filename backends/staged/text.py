"""Free text, with the counters that a grammar lacks: characters, tokens, and keys that are used."""

from __future__ import annotations

from dataclasses import dataclass

from .alphabet import CLEAR, Alphabet, Phase
from .positions import KeySequel, Position, Stack, Trail, Walk, either, proceed


@dataclass(eq=False, slots=True)
class FreeText:
    """The instruction for raw text of `least` to `most` characters, and at most `tokens` tokens."""

    alphabet: Alphabet
    least: int
    most: int | None
    tokens: int | None

    def enter(self, rest: Stack, walk: Walk) -> Position:
        deadline = None if self.tokens is None else walk.length + self.tokens
        return _Passage(self, proceed(rest, walk), deadline).at(CLEAR, 0, walk)


class _Passage:
    """One occurrence of free text. A marker follows it, so `after` shares no token with it."""

    def __init__(self, text: FreeText, after: Position, deadline: int | None) -> None:
        self.alphabet = text.alphabet
        self.least = text.least
        self.most = text.most
        self.after = after
        self.deadline = deadline
        # Once nothing is left to count, a phase has one position, and memory stays flat.
        self._uncounted: dict[Phase, Position] = {}

    def at(self, phase: Phase, count: int, walk: Walk) -> Position:
        most = self.most
        if self.deadline is not None and walk.length >= self.deadline:
            # Past the budget, the model may only finish the character that it is in.
            return _Counted(self, phase, max(count, self.least), 0)
        if most is not None or count < self.least:
            return _Counted(self, phase, count, None if most is None else most - count)
        position = self._uncounted.get(phase)
        if position is None:
            kind = _Free if phase is CLEAR and self.deadline is None else _Counted
            position = self._uncounted[phase] = kind(self, phase, self.least, None)
        return position


class _Counted(Position):
    """After `count` characters, with `room` for more."""

    __slots__ = ("count", "passage", "phase", "room")
    stage = "text"

    def __init__(self, passage: _Passage, phase: Phase, count: int, room: int | None) -> None:
        self.passage = passage
        self.phase = phase
        self.count = count
        self.room = room
        self.bitmask = passage.alphabet.bitmask(phase, room)
        can_end = count >= passage.least and (phase is CLEAR or phase.can_end)
        self.ids = passage.after.ids if can_end else ()

    def advance(self, token: int, walk: Walk) -> Position | None:
        passage, phase = self.passage, self.phase
        alphabet = passage.alphabet
        width = alphabet.plain[token]
        if not width or phase is not CLEAR:
            following = alphabet.after(phase, token)
            if following is None:
                return passage.after.advance(token, walk) if self.ids else None
            phase, width = following, alphabet.vocabulary.widths[token]
        if self.room is not None and width > self.room:
            return None
        return passage.at(phase, self.count + width, walk)


class _Free(_Counted):
    """In the clear phase with nothing to count, a plain token changes nothing."""

    __slots__ = ("stays",)

    def __init__(self, passage: _Passage, phase: Phase, count: int, room: int | None) -> None:
        super().__init__(passage, phase, count, room)
        self.stays = passage.alphabet.plain


class FreeKey:
    """One undeclared key: anything but one of `taken`. `sequel` gives what follows a whole key."""

    def __init__(
        self, alphabet: Alphabet, taken: frozenset[bytes], sequel: KeySequel, walk: Walk
    ) -> None:
        self.alphabet = alphabet
        self.taken = taken
        self.longest_taken = max(map(len, taken), default=-1)
        self.sequel = sequel
        # The rest of the tag begins alike, whatever the key is.
        self.ending = proceed(sequel(b""), walk)

    def start(self) -> Position:
        return _InFreeKey(self, Trail(None, -1), 0, CLEAR)


class _InFreeKey(Position):
    __slots__ = ("key", "phase", "size", "trail")
    stage = "undeclared key"

    def __init__(self, key: FreeKey, trail: Trail, size: int, phase: Phase) -> None:
        self.key = key
        self.trail = trail
        self.size = size
        self.phase = phase
        self.bitmask = key.alphabet.bitmask(phase, None)
        is_taken = size <= key.longest_taken and self._written() in key.taken
        self.ids = key.ending.ids if phase.can_end and not is_taken else ()

    def _written(self) -> bytes:
        return self.key.alphabet.vocabulary.spell(self.trail.tokens())

    def advance(self, token: int, walk: Walk) -> Position | None:
        key, found = self.key, []
        if self.ids and token in self.ids:
            found.append(proceed(key.sequel(self._written()), walk).advance(token, walk))
        if phase := key.alphabet.after(self.phase, token):
            size = self.size + len(key.alphabet.vocabulary.tokens[token])
            found.append(_InFreeKey(key, Trail(self.trail, token), size, phase))
        return either(list(filter(None, found))) if found else None
