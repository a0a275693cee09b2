"""The engine's part of a plugin: a ticket becomes a staged matcher that a scheduler can drive.

A scheduler fills the masks of a whole batch in one step, and an exception there would stop the
server. So a `Constraint` catches it, and refuses its next token, which fails that request alone.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from time import perf_counter
from typing import Any

import numpy as np
from cachetools import LRUCache

from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.format.definition import CALLS, CONTENT
from xtml_grammar.problem import printable
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import Request

from .. import staged
from .metrics import FIRST_MASK, SLOW_STEP_SECONDS, Record
from .service import Service
from .settings import VARIABLE
from .tickets import Sampling, read_ticket

_EVERY_TOKEN = -1
_REMEMBERED_RELAXATIONS = 4096


class Matchers:
    """Starts the constraints of one scheduler. Threads can share it."""

    def __init__(
        self, service: Service, vocab_size: int, logger: logging.Logger, record: Record
    ) -> None:
        self.logger = logger
        self.record = record
        self._service = service
        settings = service.settings
        self._settings: dict[str, Any] = {"vocab_size": vocab_size, "engine": settings.engine}
        self._settings |= settings.options
        markers = service.tokenizer.marker_ids(service.format)
        _, self.close_id, _, self.stop_id = markers
        self.other_controls = service.tokenizer.control_ids.difference(markers)
        self._logged: LRUCache[int, bool] = LRUCache(_REMEMBERED_RELAXATIONS)
        staged.warm_up(service.tokenizer, format=service.format, **self._settings)

    def start(self, ticket: str) -> Constraint:
        began, service = perf_counter(), self._service
        try:
            terms, request = read_ticket(ticket, service.format)
            if terms.settings != service.settings.stated:
                raise SetupError(VARIABLE, "must be the same in every process of the server")
            matcher = staged.matcher(request, service.tokenizer, **self._settings)
        except Exception as error:
            self.record("matcher_failures", _fault(error), 1)
            raise
        constraint = Constraint(matcher, self)
        if terms.sampling != Sampling():
            held = _last_free_channel(request)
            constraint = AdjustedConstraint(matcher, self, terms.sampling, held)
        constraint.start_seconds = perf_counter() - began
        return constraint

    def report_relaxations(self, relaxations: Iterable[Relaxation], request_id: str) -> None:
        """Called on the scheduler's own thread, when a turn ends."""
        for relaxation in relaxations:
            self.record("relaxations", relaxation.code, 1)
            if not self._logged.get(hash(relaxation)):
                self._logged[hash(relaxation)] = True
                self.warn(request_id, f"the grammar was relaxed: {relaxation}")

    def warn(self, request_id: str, message: str) -> None:
        # Both may hold a client's text, which must not forge log lines.
        self.logger.warning("Request %s: %s", printable(request_id), printable(message))


class Constraint:
    """The matcher of one sequence. After a `failure`, it refuses every token."""

    def __init__(self, matcher: Any, matchers: Matchers) -> None:
        self._matcher = matcher
        self._matchers = matchers
        self._stop_id = matchers.stop_id
        self.request_id = ""
        self.start_seconds = 0.0
        self.failure: Exception | None = None
        self.is_terminated = False
        self._has_masked = self._has_ended = self._was_slow = False

    def fill(self, bitmask: Any, index: int) -> None:
        began = perf_counter()
        try:
            self._matcher.fill_next_token_bitmask(bitmask, index)
        except Exception as error:
            self._fail(error)
            bitmask[index] = _EVERY_TOKEN
        seconds = perf_counter() - began
        if not self._has_masked:
            self._has_masked = True
            self._matchers.record("constrained_requests", "", 1)
            self._matchers.record(FIRST_MASK, "", self.start_seconds + seconds)
        if seconds > SLOW_STEP_SECONDS:
            self._report_slow(seconds)

    def accept(self, token: int) -> bool:
        """A refusal changes nothing."""
        began = perf_counter()
        try:
            if self.failure or not self._matcher.accept_token(token):
                return False
            self.is_terminated = token == self._stop_id
            # Drafts can end a turn several times.
            if self.is_terminated and not self._has_ended:
                self._has_ended = True
                self._matchers.report_relaxations(self._matcher.met_relaxations, self.request_id)
        except Exception as error:
            self._fail(error)
            return False
        if (seconds := perf_counter() - began) > SLOW_STEP_SECONDS:
            self._report_slow(seconds)
        return True

    def accept_prefix(self, tokens: list[int]) -> int:
        """Accept tokens up to a refusal or the turn's end, and count them."""
        for count, token in enumerate(tokens):
            if self.is_terminated or not self.accept(token):
                return count
        return len(tokens)

    def rollback(self, count: int) -> None:
        if count and not self.failure:
            self.is_terminated = False
            try:
                self._matcher.rollback(count)
            except Exception as error:
                self._fail(error)

    def restarted(self) -> Constraint:
        """Another constraint for the same ticket, at its first token."""
        return Constraint(self._new_matcher(), self._matchers)

    def _new_matcher(self) -> Any:
        matcher = self._matcher.fork()
        matcher.reset()
        return matcher

    def _report_slow(self, seconds: float) -> None:
        self._matchers.record("slow_steps", "", 1)
        if not self._was_slow:
            self._was_slow = True
            self._matchers.warn(self.request_id, f"a step held its batch for {seconds:.3f} s")

    def _fail(self, error: Exception) -> None:
        if self.failure:
            return
        self.failure = error
        self._matchers.record("matcher_failures", _fault(error), 1)
        if isinstance(error, RequestError):
            self._matchers.warn(self.request_id, str(error))
        else:
            said = "Request %s: its matcher failed"
            self._matchers.logger.error(said, printable(self.request_id), exc_info=error)


def _fault(error: Exception) -> str:
    return "request" if isinstance(error, RequestError) else "server"


class AdjustedConstraint(Constraint):
    """For a request with `ignore_eos`, `min_tokens` or stop tokens of its own.

    - With `ignore_eos`, any token may follow the turn, and the constraint never terminates.
    - Before `min_tokens`, stop tokens are barred, and so is the end of the last channel of free
      text: once that is closed, the grammar could leave nothing but the stop token.
    - A client's stop token stops wherever the grammar admits it. The grammar admits no control
      token but the markers, so any other that the client names is allowed everywhere.
    """

    def __init__(
        self, matcher: Any, matchers: Matchers, sampling: Sampling, held_channel: int | None
    ) -> None:
        super().__init__(matcher, matchers)
        self._sampling = sampling
        self._held_channel = held_channel
        self._min_tokens = 0 if sampling.ignore_eos else sampling.min_tokens
        self._control_stops = matchers.other_controls.intersection(sampling.stop_token_ids)
        self._count = 0
        # The positions of the close markers before `min_tokens`. Each channel of text has one.
        self._closes: list[int] = []
        # The position of the token that ended the turn, and whether the matcher took that token.
        self._end: tuple[int, bool] | None = None

    def fill(self, bitmask: Any, index: int) -> None:
        if self._end:
            bitmask[index] = _EVERY_TOKEN
            return
        super().fill(bitmask, index)
        if self._count < self._min_tokens:
            barred = self._sampling.stop_token_ids
            if len(self._closes) == self._held_channel:
                barred += (self._matchers.close_id,)
            if barred:
                _bar_unless_forced(_words(bitmask, index), barred)
        else:
            for token in self._control_stops:
                _words(bitmask, index)[token >> 5] |= 1 << (token & 31)

    def accept(self, token: int) -> bool:
        if self._end is None:
            if token in self._control_stops:
                self._end = (self._count, False)
            elif not super().accept(token):
                return False
            elif token == self._stop_id:
                self._end = (self._count, True)
            elif token == self._matchers.close_id and self._count < self._min_tokens:
                self._closes.append(self._count)
        self._count += 1
        self.is_terminated = self._end is not None and not self._sampling.ignore_eos
        return True

    def rollback(self, count: int) -> None:
        matched = self._end[0] + self._end[1] if self._end else self._count
        self._count -= count
        super().rollback(max(matched - self._count, 0))
        self._closes = [position for position in self._closes if position < self._count]
        if self._end and self._end[0] >= self._count:
            self._end, self.is_terminated = None, False

    def restarted(self) -> Constraint:
        matcher = self._new_matcher()
        return AdjustedConstraint(matcher, self._matchers, self._sampling, self._held_channel)


def _last_free_channel(request: Request) -> int | None:
    bound = (CALLS, CONTENT) if request.answer else (CALLS,)
    channels = enumerate(request.channels)
    return max((i for i, c in channels if c.field not in bound and c.body.is_free), default=None)


def _words(bitmask: Any, index: int) -> Any:
    """A view of one row, whether the mask is torch's or numpy's."""
    return np.asarray(bitmask)[index].view(np.uint32)


def _bar_unless_forced(words: Any, tokens: tuple[int, ...]) -> None:
    rest = words.copy()
    for token in tokens:
        if 0 <= token < 32 * len(rest):
            rest[token >> 5] &= 0xFFFFFFFF ^ (1 << (token & 31))
    if rest.any():
        words[:] = rest
