"""What the engines compile: a leaf's language, or a custom tool's recursive grammar."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import override

import numpy

from xtml_grammar import ir
from xtml_grammar.compiler.target import Artifact, Context, emit_within_limits
from xtml_grammar.errors import XtmlError
from xtml_grammar.relaxation import ADMITS, Loss

from ...engine import Engine, EngineFailure, LeafMatcher
from ..states import PRIVATE, Step, WalkState
from ..vocabulary import Bits, Group, Part, Vocabulary
from .text import InText

logger = logging.getLogger("xtml_grammar.staged")

GIVEN_UP = Loss("type", "the engine gave up on it, so any text passes", ADMITS, "engine_gave_up")
# An engine's own memory can't be seen from here. These are estimates for K3's vocabulary.
_COMPILED_BYTES, _MASK_BYTES = 300_000, 10_000


def artifacts(
    node: ir.Node, engines: list[Engine], context: Context
) -> Iterator[tuple[Engine, Artifact]]:
    """Each engine that can write a node, with its text."""
    for engine in engines:
        with suppress(XtmlError):
            if artifact := emit_within_limits(engine.emit, node, context):
                yield engine, artifact


def _compiled(engine: Engine, artifact: Artifact, vocabulary: Vocabulary) -> LeafMatcher | None:
    logger.debug("compiled a leaf of %d characters on %s", len(artifact.text), engine.name)
    vocabulary.memory.charge(_COMPILED_BYTES * (10 if engine.compiles_masks else 1))
    with suppress(EngineFailure):
        return engine.compile(artifact.text)
    return None


class EngineMasks:
    """Asks an engine for the masks of a regular language, which it compiles when first asked."""

    def __init__(
        self, language: ir.Node, engines: list[Engine], context: Context, vocabulary: Vocabulary
    ) -> None:
        self._vocabulary = vocabulary
        exact = (a for a in artifacts(ir.lexeme(language), engines, context) if not a[1].losses)
        self._attempts = filter(None, (_compiled(*found, vocabulary) for found in exact))
        self._start: LeafMatcher | None = None

    def __call__(self, text: str) -> Bits | None:
        """The mask after `text`, or None if every engine has given up."""
        tokens = self._vocabulary.encode(text.encode())
        while tokens is not None and (start := self._start or next(self._attempts, None)):
            self._start = start
            with suppress(EngineFailure):
                matcher = start.fork()
                if all(map(matcher.accept, tokens)):
                    self._vocabulary.memory.charge(_MASK_BYTES)
                    return numpy.frombuffer(matcher.mask().bitmask, numpy.uint8)
            self._start = None
        return None


class CustomGrammar:
    """A recursive grammar, on the first engine that follows all of it, or else on the first."""

    def __init__(
        self,
        unit: ir.Unit,
        engines: list[Engine],
        context: Context,
        free: InText,
        losses: dict[ir.Node, tuple[Loss, ...]],
    ) -> None:
        """What the engine loses, now or later, is written into `losses`."""
        self.vocabulary = free.leaf.vocabulary
        self._losses = losses
        self._places = [ir.Reference(name) for name, _ in unit.rules]
        self.start: WalkState = free
        for engine, artifact in sorted(
            artifacts(unit, engines, context), key=lambda found: bool(found[1].losses)
        ):
            if matcher := _compiled(engine, artifact, self.vocabulary):
                self.stage = f"value on {engine.name}"
                self.start = InGrammar(self, free, None, 0)
                self.start.kept = matcher
                losses.update(artifact.losses)
                return
        self.give_up()

    def give_up(self) -> None:
        self._losses.update(dict.fromkeys(self._places, (GIVEN_UP,)))


class InGrammar(WalkState):
    """After some tokens of a custom grammar. Beside it runs free text, which bars markers.

    An engine's matcher can only go forward, so each state passes it on to the next. After a
    rollback or a fork, it is copied from the last state that has `kept` one, and led here again.
    """

    __slots__ = ("_held", "free", "grammar", "kept", "parent", "token")
    flags = PRIVATE

    def __init__(
        self, grammar: CustomGrammar, free: InText, parent: InGrammar | None, token: int
    ) -> None:
        self.grammar = grammar
        self.free = free
        self.parent = parent
        self.token = token
        self.kept: LeafMatcher | None = None
        # Taking the matcher out of a list is one step, so two threads never get the same one.
        self._held: list[LeafMatcher] = []

    @property
    @override
    def stage(self) -> str:  # type: ignore[override]
        return self.grammar.stage

    def _take(self) -> LeafMatcher:
        with suppress(IndexError):
            return self._held.pop()
        source, tokens = self, []
        while not (kept := source.kept):
            assert source.parent
            tokens.append(source.token)
            source = source.parent
        matcher = kept.fork()
        if not all(map(matcher.accept, reversed(tokens))):
            raise EngineFailure("tools", "the engine refused a token of its own mask")
        if tokens:
            self.kept = matcher.fork()
            source.kept = None if source.parent else kept
        return matcher

    @override
    def read(self, text: bytes, token: int | None) -> Sequence[Step]:
        place, taken, _ = self.free.place.follow(text)
        free = self.free.leaf.at(place, 0, None)
        try:
            matcher = self._take()
            if token is not None and taken == len(text) and matcher.accept(token):
                after = InGrammar(self.grammar, free, self, token)
                after._held.append(matcher)
                return [((after,), b"")]
            can_end = matcher.mask().can_end
        except EngineFailure:
            self.grammar.give_up()
            return self.free.read(text, token)
        self._held.append(matcher)
        return [((), text)] if can_end else ()

    @override
    def scan(self, group: Group, allowed: list[Part]) -> Group | None:
        try:
            matcher = self._take()
            bitmask, can_end = matcher.mask()
        except EngineFailure:
            self.grammar.give_up()
            return self.free.scan(group, allowed)
        self._held.append(matcher)
        self.grammar.vocabulary.memory.charge(_MASK_BYTES // 10)
        texts: list[Part] = []
        self.free.scan(group, texts)
        for part in texts:
            if isinstance(part, tuple):
                allowed.append(tuple(t for t in part if bitmask[t >> 3] >> (t & 7) & 1))
            else:
                both = numpy.frombuffer(part, numpy.uint8) & numpy.frombuffer(bitmask, numpy.uint8)
                allowed.append(both.tobytes())
        return group if can_end else None
