"""What no grammar can say: that a key or an item may not come twice.

A token is vetoed if it would finish a repeat, and also if only a repeat could follow it. With the
items `1` to `3`, the array `[1, 2, 3` may not go on with a comma. To tell, a search tries to write
on from the token until the key or item is novel, or has ended.

A mask is that of the walk, less the vetoed tokens. Few tokens can be vetoed at all. They spell the
way to an earlier key or scalar, so only those ways are followed through the vocabulary.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..positions import NO_MOVES, Graph, Mask, Position
from ..states import ANY_MAY_BE_VETOED, BEFORE_KEY, CROWDED, PRIVATE, SHORT_KEY, WATCHED
from ..vocabulary import Part, unescaped
from . import tries
from .reader import BACKSLASH, BYTES, DELIMITERS, IN_TEXT, QUOTE, Mode, Reader
from .tries import Trie

_CLOSERS_FIRST = b'"]},'
_TWO_KEYS = re.compile(rb':.*,\s*".*"', re.DOTALL)
_UP_TO_QUOTE = re.compile(rb'((?:[^"\\]|\\.)+)"', re.DOTALL)
_NO_BYTES = frozenset[int]()
_ENCLOSES = re.compile(rb'".*"|\[.*,|\d[]},\s]', re.DOTALL)
_BLANKS = b" \t\r\n"
_VALUE_AFTER_COMMA = re.compile(rb'(?=,\s*("[^"]*"|\[\]|\{\}|true|false|null|[-\d.]+(?=[,\]\s])))')


class Watched(Position):
    """A position of the walk, with a reader that has followed the turn to it."""

    __slots__ = ("reader",)

    def __init__(self, reader: Reader) -> None:
        inner, level = reader.position, reader.level
        self.reader = reader
        self.state, self.then, self.options = inner.state, inner.then, inner.options
        self.flags = inner.flags
        self.mask = None
        is_unread = reader.mode is Mode.OUTSIDE or (
            reader.mode is Mode.STRING and not (level.is_compared or reader.escape)
        )
        self.stays = inner.stays if is_unread else None
        # Until a key leaves the declared ones, the reader holds nothing of this turn's own.
        is_shared = not (level.seen or level.is_compared or inner.flags & PRIVATE)
        is_shared = is_shared and (reader.taken or not reader.trail) and level.depth < 2
        self.moves = {} if is_shared and not (level.parent and level.parent.seen) else NO_MOVES


class Vetoes:
    """Gives the moves and the masks of the walk, less what is vetoed."""

    def __init__(self, graph: Graph, tag_quote: str) -> None:
        self.graph = graph
        self.vocabulary = vocabulary = graph.vocabulary
        self._tag_quote = tag_quote.encode()[0]
        # Tokens that may finish a key or item, and then a second one that equals it.
        texts = [(token, vocabulary.tokens[token]) for token in vocabulary.with_comma]
        self._twin_keys = [token for token, text in texts if _TWO_KEYS.search(text)]
        self._twin_items = self._twin_keys + [token for token, text in texts if _has_twins(text)]
        # Tokens that may both begin and finish a key or an item.
        closing = vocabulary.closing.under(b"")
        self._enclosing = [t for t in closing if _ENCLOSES.search(vocabulary.tokens[t])]
        # The tokens that end a string, by the text that they add, and the next bytes of such texts.
        self._endings: dict[bytes, list[int]] = {}
        self._before_quote: dict[bytes, frozenset[int]] = {}
        for token in closing:
            if found := _UP_TO_QUOTE.match(vocabulary.tokens[token]):
                text = unescaped(found[1])
                self._endings.setdefault(text, []).append(token)
                for end, byte in enumerate(text):
                    self._before_quote[text[:end]] = self._before_quote.get(
                        text[:end], _NO_BYTES
                    ) | {byte}

    def advance(self, position: Position, text: bytes, token: int | None) -> Position | None:
        """The position after a token, or after text that was written before the turn."""
        if type(position) is Watched:
            reader = position.reader.copy()
        else:
            after, passed = self.graph.read(position, text, token)
            if after is None or not (passed | after.flags) & WATCHED:
                return after
            reader = Reader(self.graph, position, self._tag_quote)
        if not reader.read(text, token):
            return None
        if not reader.position.flags & WATCHED:
            return reader.position
        return Watched(reader) if self._can_finish(reader) else None

    def mask(self, position: Position) -> Mask:
        """Work out a position's mask, and remember it there."""
        graph, tokens = self.graph, self.vocabulary.tokens
        if type(position) is Watched:
            reader = position.reader
            unvetoed = reader.position if self._is_tight(reader) else reader.barred_from_ending()
            mask = unvetoed.mask or self.mask(unvetoed)
            suspects, vetoed = self._suspects(reader)
        else:
            allowed = graph.scan(position, self.vocabulary.whole)
            mask, suspects, vetoed = graph.mask_of(allowed), [], []
            # A token may lead from here to a place with vetoes, and be vetoed there.
            if not (all(allowed) or position.flags & WATCHED):
                is_any = ANY_MAY_BE_VETOED in allowed
                suspects = _listed(allowed) if is_any else self._enclosing
        if suspects or vetoed:
            vetoed += [t for t in mask.among(suspects) if not self.advance(position, tokens[t], t)]
            mask = mask.without(vetoed)
        if not position.flags & PRIVATE:
            position.mask = mask
        return mask

    # Whether a reader is stuck

    @staticmethod
    def _is_tight(reader: Reader) -> bool:
        return reader.is_tight or reader.is_crowded or bool(reader.position.flags & CROWDED)

    def _may_be_stuck(self, reader: Reader) -> bool:
        """Text that has a roomy scalar ahead of it is never stuck, and that covers most text."""
        flags, is_tight = reader.position.flags, self._is_tight(reader)
        if is_tight and (reader.taken or (flags & BEFORE_KEY and flags & WATCHED)):
            return True
        return (is_tight or reader.is_exposed) and reader.may_repeat_item

    def _can_finish(self, start: Reader) -> bool:
        if not self._may_be_stuck(start):
            return True
        if start.level.is_compared:
            return self._search(start)
        key = start.position, start.mode, start.text() if start.taken else b"", start.escape
        if key not in start.verdicts:
            start.verdicts[key] = self._search(start)
        return start.verdicts[key]

    def _search(self, start: Reader) -> bool:
        pending, tried = [self._ways_on(start)], set()
        while pending:
            reader = next(pending[-1], None)
            if reader is None:
                pending.pop()
            elif not self._may_be_stuck(reader):
                return True
            elif reader.mode is not Mode.AFTER_VALUE:
                pending.append(self._ways_on(reader))
            elif (place := (reader.position, *_digests(reader))) not in tried:
                # Other orders and spellings of the same members lead here again.
                tried.add(place)
                pending.append(self._ways_on(reader))
        return False

    def _ways_on(self, reader: Reader) -> Iterator[Reader]:
        """The reader after each byte or id that may come next, the most promising first."""
        steps: Iterable[tuple[bytes, int | None]]
        if reader.mode is Mode.OUTSIDE:
            ids = _listed(self.graph.scan(reader.position, self.vocabulary.whole))
            steps = [(self.vocabulary.tokens[token], token) for token in ids]
        else:
            skipped = b"" if reader.mode in IN_TEXT else _BLANKS
            guides = self._guides(reader)
            ranked = sorted(
                (byte for byte in self._next_bytes(reader) if byte not in skipped),
                key=lambda byte: (byte == BACKSLASH, byte in guides, byte not in _CLOSERS_FIRST),
            )
            steps = [(BYTES[byte], None) for byte in ranked]
            if reader.mode is Mode.ATTRIBUTE:
                ending = self.vocabulary.ids.get(BYTES[self._tag_quote], ())
                steps = [*((BYTES[self._tag_quote], token) for token in ending), *steps]
        for text, token in steps:
            after = reader.copy()
            if after.read(text, token):
                yield after

    def _next_bytes(self, reader: Reader) -> list[int]:
        return _listed(self.graph.scan(reader.position, self.vocabulary.single_bytes))

    @staticmethod
    def _ways(reader: Reader) -> tuple[Trie, ...]:
        """The rests of the earlier keys and scalars that the text may still become."""
        known = reader.scalars if reader.mode is Mode.BEFORE_VALUE else reader.known
        return (*reader.taken, known) if known and reader.may_repeat_item else reader.taken

    def _guides(self, reader: Reader) -> set[int]:
        return {byte for trie in self._ways(reader) for byte in tries.next_bytes(trie)} - {
            tries.END
        }

    # Which tokens are vetoed

    def _suspects(self, start: Reader) -> tuple[list[int], list[int]]:
        """The tokens that have to be tried, and those that are known to be vetoed."""
        vocabulary, is_tight = self.vocabulary, self._is_tight(start)
        if start.mode is Mode.OUTSIDE:
            scanned = self.graph.scan(start.position, vocabulary.whole)
            is_any = is_tight or ANY_MAY_BE_VETOED in scanned
            return _listed(scanned) if is_any else [] if all(scanned) else self._enclosing, []
        twins = self._twin_items if start.level.is_compared else self._twin_keys
        suspects = [] if start.trail and start.trail[1] else twins.copy()
        if start.has_short_word or start.position.flags & SHORT_KEY:
            suspects += self._enclosing
        if start.mode is Mode.ATTRIBUTE:
            suspects = [*vocabulary.ids.get(BYTES[self._tag_quote], ())] if is_tight else []
        if start.mode in IN_TEXT and not (is_tight or start.escape):
            # Roomy text can't get stuck, so only a token that ends it can be vetoed.
            for trie in () if start.mode is Mode.ATTRIBUTE else self._ways(start):
                suspects += self._ending_as(trie, b"")
            if not (start.may_repeat_item and tries.has(start.known, b"")):
                return suspects, []
        vetoed: list[int] = []
        pending = [(start, b"")]
        while pending:
            reader, written = pending.pop()
            is_crowded = reader.is_crowded or bool(reader.position.flags & CROWDED)
            if is_crowded and reader.mode in (Mode.STRING, Mode.KEY):
                # Whatever the rest of this string is, what follows it may be stuck.
                suspects += vocabulary.closing.under(written) if written else vocabulary.with_comma
            is_open = reader.mode in IN_TEXT and not self._is_tight(reader)
            index = vocabulary.closing if is_open else vocabulary.everything
            for byte in self._risky_bytes(reader, is_crowded):
                text = written + BYTES[byte]
                unvetoed = index.has(text) and self.graph.step(reader.position, BYTES[byte], None)
                if not unvetoed:
                    continue
                after = reader.copy()
                if not (after.read_byte(byte) and self._can_finish(after)):
                    vetoed += vocabulary.everything.under(text)
                elif after.position is not unvetoed:  # some readings were dropped
                    suspects += vocabulary.everything.under(text)
                elif after.position.flags & WATCHED and after.mode is not Mode.OUTSIDE:
                    pending.append((after, text))
        return list(dict.fromkeys(suspects)), vetoed

    def _ending_as(self, trie: Trie, written: bytes) -> Iterator[int]:
        """The tokens that write the rest of some word, which is not empty, and then a quote."""
        for byte in self._before_quote.get(written, _NO_BYTES).intersection(tries.next_bytes(trie)):
            longer, rests = written + BYTES[byte], tries.after(trie, BYTES[byte])
            if rests:
                yield from self._endings.get(longer, ()) if tries.has(rests, b"") else ()
                yield from self._ending_as(rests, longer)

    def _risky_bytes(self, reader: Reader, is_crowded: bool) -> Iterable[int]:
        """The bytes after which a token may still be vetoed."""
        mode = reader.mode
        if mode in IN_TEXT:
            if not self._ways(reader):
                return ()
            if reader.escape:
                return self._next_bytes(reader)
            return self._guides(reader) | {QUOTE, BACKSLASH}
        if is_crowded or self._may_be_stuck(reader):
            guides = self._guides(reader)
            return [b for b in self._next_bytes(reader) if b in guides or not BYTES[b].isdigit()]
        return DELIMITERS if mode is Mode.BARE and reader.may_repeat_item else ()


def _listed(allowed: list[Part]) -> list[int]:
    return list({token: None for part in allowed if isinstance(part, tuple) for token in part})


def _digests(reader: Reader) -> Iterator[tuple[int, int]]:
    level = reader.level
    while level.is_compared and level.parent:
        yield level.key, level.digest
        level = level.parent


def _has_twins(text: bytes) -> bool:
    for found in _VALUE_AFTER_COMMA.finditer(text):
        before, value = text[: found.start()].rstrip(), found[1]
        if before and (value.endswith(before) or before.endswith(value)):
            return True
    return False
