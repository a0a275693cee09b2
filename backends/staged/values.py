"""A value that an engine enforces: a number, an array, an object, or a string with a pattern.

A position in a value is only its trail of tokens. Each matcher has a session, which holds the
engine's own matcher and moves it to whichever trail is asked about. So positions stay immutable,
and a rollback across the border of a value needs nothing from the engine.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from xtml_grammar import ir, limits
from xtml_grammar.caching import owned, weighted
from xtml_grammar.compiler.target import Artifact, Context, emit_within_limits
from xtml_grammar.compiler.values import any_json
from xtml_grammar.errors import XtmlError
from xtml_grammar.relaxation import ADMITS, Loss

from . import ahead
from .alphabet import Vocabulary
from .engines import Engine, EngineFailure, EngineMatcher, Mask
from .positions import Allowed, KeySequel, Position, Stack, Trail, Walk, either, proceed, united

logger = logging.getLogger("xtml_grammar.staged")

Losses = dict[ir.Node, tuple[Loss, ...]]
_FREE_TEXT = ir.Text(ir.ANY_TEXT, 0, None, ir.Encoding.RAW)
_GIVEN_UP = Loss(
    "type", "a value is too complex for the engine, and is not enforced", ADMITS, "engine_gave_up"
)
_CACHED_BYTES = 128_000_000
# An engine's own memory can't be measured, so it is estimated from the grammar's text.
_BYTES_PER_VALUE, _BYTES_PER_CHARACTER = 200_000, 100
# A union has many values in progress at once, and a dropped session must read its value again.
_MOST_SESSIONS = 2 * limits.MAX_ALTERNATIVES
_MASKS_PER_LEXER = 4000


class Attempt(NamedTuple):
    """One way to enforce a value."""

    engine: Engine
    artifact: Artifact


class Compiler:
    """Compiles values for one vocabulary. Every tool and request with a value shares the result."""

    def __init__(self, context: Context, vocabulary: Vocabulary, engines: list[Engine]) -> None:
        self.context = context
        self.vocabulary = vocabulary
        self.engines = engines
        # What is compiled, for as long as a cache or a matcher holds it.
        self.ready: WeakValueDictionary[ir.Node, _Compiled] = WeakValueDictionary()

    def attempts(self, root: ir.Node) -> Iterator[Attempt]:
        """The value on each engine, then ever looser stand-ins. A turn must be able to end."""
        if isinstance(root, ir.Text) and root.encoding is ir.Encoding.ATTRIBUTE:
            looser: list[ir.Node] = [ir.Text(ir.ANY_TEXT, 0, None, root.encoding)]
        elif any(isinstance(node, ir.Text) for node in (root, *ir.children(root))):
            looser = [_FREE_TEXT]
        else:
            looser = [any_json(self.context.format.markers), _FREE_TEXT]
        for node in (root, *looser):
            for engine in self.engines:
                if artifact := _emit(self, engine, node):
                    lost = {} if node is root else dict.fromkeys(ir.walk(root), (_GIVEN_UP,))
                    yield Attempt(engine, Artifact(artifact.text, artifact.losses | lost))


@owned(weighted(16_000_000, lambda artifact: 16_000 + (len(artifact.text) if artifact else 0)))
def _emit(compiler: Compiler, engine: Engine, root: ir.Node) -> Artifact | None:
    try:
        return emit_within_limits(engine.emit, root, compiler.context)
    except XtmlError:
        return None


class _Compiled:
    """A value on its engine, before any token."""

    def __init__(self, compiler: Compiler, root: ir.Node, number: int, attempt: Attempt) -> None:
        self.compiler = compiler
        self.root = root
        # The attempt's place among all attempts.
        self.number = number
        self.attempt = attempt
        self.renew()
        self.first_mask = self._template.mask()

    def renew(self) -> None:
        self._template = self.attempt.engine.compile(self.attempt.artifact.text)
        self.masks_given = 0

    def new_matcher(self) -> EngineMatcher:
        """Copies of one llguidance matcher share a lexer that grows, so it is replaced in time."""
        if self.masks_given > _MASKS_PER_LEXER and not self.attempt.engine.compiles_masks:
            self.renew()
        return self._template.fresh()


def _weight(compiled: _Compiled) -> int:
    estimate = _BYTES_PER_VALUE + _BYTES_PER_CHARACTER * len(compiled.attempt.artifact.text)
    return min(estimate * (10 if compiled.attempt.engine.compiles_masks else 1), _CACHED_BYTES // 4)


@owned(weighted(_CACHED_BYTES, _weight))
def _compile(compiler: Compiler, root: ir.Node, first_attempt: int) -> _Compiled:
    for number, attempt in enumerate(compiler.attempts(root)):
        if number >= first_attempt:
            try:
                compiled = _Compiled(compiler, root, number, attempt)
            except EngineFailure:
                continue
            size = len(attempt.artifact.text)
            logger.debug("compiled a value of %d characters on %s", size, attempt.engine.name)
            compiler.ready[root] = compiled
            return compiled
    raise EngineFailure("no engine enforces even free text")


@dataclass(eq=False, slots=True)
class Value:
    """The instruction for a value. Nothing is compiled until a mask or a token asks for it."""

    compiler: Compiler
    root: ir.Node

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return _InValue(_Occurrence(self, proceed(rest, walk), None), _NO_TOKENS)

    def enter_key(self, sequel: KeySequel, walk: Walk) -> Position:
        return _InValue(_Occurrence(self, proceed(sequel(b""), walk), sequel), _NO_TOKENS)

    def prepare(self) -> None:
        """The turn is about to reach this value."""
        if self.compiler.engines[0].compiles_ahead and self.root not in self.compiler.ready:
            ahead.begin(self._job, partial(_compile, self.compiler, self.root, 0))

    def compiled(self) -> _Compiled:
        ahead.settle(self._job)
        return _compile(self.compiler, self.root, 0)

    @property
    def _job(self) -> tuple[Compiler, ir.Node]:
        return self.compiler, self.root

    def losses(self) -> Losses:
        """What is lost on the engine that takes the value."""
        attempt = next(self.compiler.attempts(self.root))
        if not attempt.engine.compiles_masks:
            attempt = self.compiled().attempt
        return attempt.artifact.losses


_NO_TOKENS = Trail(None, -1)


class _Occurrence(NamedTuple):
    value: Value
    # What follows the value. After a key, only its mask holds, and `sequel` gives the rest.
    after: Position
    sequel: KeySequel | None


class Session:
    """One matcher's copy of a value's engine, and the trail that it has read."""

    __slots__ = ("_compiled", "_engine", "_failed_at", "_mask", "_trail")

    def __init__(self, compiled: _Compiled) -> None:
        self._compiled = compiled
        self._engine: EngineMatcher | None = None
        self._trail = _NO_TOKENS
        self._mask: Mask | None = None
        self._failed_at: Trail | None = None

    def copy(self) -> Session:
        copied = Session(self._compiled)
        if self._engine and (engine := self._engine.copy()):
            copied._engine, copied._trail, copied._mask = engine, self._trail, self._mask
        return copied

    @property
    def attempt(self) -> Attempt:
        return self._compiled.attempt

    def mask(self, trail: Trail, walk: Walk) -> Mask:
        if trail is _NO_TOKENS:
            return self._compiled.first_mask
        while trail is not self._trail or self._mask is None:
            try:
                self._mask = self._engine_at(trail).mask()
                self._compiled.masks_given += 1
            except EngineFailure:
                self._recover(trail, walk)
        return self._mask

    def can_end(self, trail: Trail, walk: Walk) -> bool:
        return self.mask(trail, walk).can_end

    def extended(self, trail: Trail, token: int, walk: Walk) -> Trail | None:
        """The trail with one more token, if the value allows it."""
        has_mask = trail is _NO_TOKENS or (trail is self._trail and self._mask)
        try:
            if not has_mask and self._engine_at(trail).accept(token):
                self._trail, self._mask = Trail(trail, token), None
                return self._trail
        except EngineFailure:
            self._recover(trail, walk)
        # The mask has the last word, since an engine at its limits may refuse without saying so.
        is_allowed = self.mask(trail, walk).bitmask[token >> 3] >> (token & 7) & 1
        return Trail(trail, token) if is_allowed else None

    def _engine_at(self, trail: Trail) -> EngineMatcher:
        engine, shared = self._engine, trail.shared_depth(self._trail)
        surplus = self._trail.depth - shared
        if engine is None or (surplus and not (shared and engine.rollback(surplus))):
            engine, shared = self._compiled.new_matcher(), 0
        if trail is not self._trail:
            self._engine, self._trail, self._mask = engine, trail, None
        if not all(map(engine.accept, trail.tokens(shared))):
            raise EngineFailure("a token of its own mask was refused")
        self._engine = engine
        return engine

    def _recover(self, trail: Trail, walk: Walk) -> None:
        """An engine gave up at `trail`. Other turns may have used up its limits, so it gets a
        second try from a new start. After that, the next attempt takes the value."""
        failed = self._compiled
        if trail is self._failed_at:
            self._compiled = _compile(failed.compiler, failed.root, failed.number + 1)
            walk.losses.update(self.attempt.artifact.losses)
        else:
            failed.renew()
        self._failed_at = trail
        self._engine, self._trail, self._mask = None, _NO_TOKENS, None


class _InValue(Position):
    __slots__ = ("occurrence", "trail")

    def __init__(self, occurrence: _Occurrence, trail: Trail) -> None:
        self.bitmask = self.ids = None
        self.occurrence = occurrence
        self.trail = trail

    @property
    def stage(self) -> str:
        value, _, sequel = self.occurrence
        engine = value.compiled().attempt.engine
        return f"{'undeclared key' if sequel else 'value'} on {engine.name}"

    def _session(self, walk: Walk) -> Session:
        value, sessions = self.occurrence.value, walk.sessions
        session: Session | None = sessions.get(value.root)
        if session is None:
            if len(sessions) >= _MOST_SESSIONS:
                del sessions[next(iter(sessions))]
            session = sessions[value.root] = Session(value.compiled())
            walk.losses.update(session.attempt.artifact.losses)
        return session

    def allowed(self, walk: Walk) -> Allowed:
        bitmask, can_end = self._session(walk).mask(self.trail, walk)
        if not can_end:
            return bitmask, ()
        after = self.occurrence.after
        if after.ids is None or after.bitmask:
            return united([(bitmask, ()), after.allowed(walk)])
        return bitmask, after.ids

    def advance(self, token: int, walk: Walk) -> Position | None:
        occurrence, session = self.occurrence, self._session(walk)
        value, after, sequel = occurrence
        vocabulary, found = value.compiler.vocabulary, []
        if (after.ids is None or token in after.ids) and session.can_end(self.trail, walk):
            if sequel:
                after = proceed(sequel(vocabulary.spell(self.trail.tokens())), walk)
            if ended := after.advance(token, walk):
                found.append(ended)
        if vocabulary.tokens[token] and (trail := session.extended(self.trail, token, walk)):
            found.append(_InValue(occurrence, trail))
        return either(found) if found else None
