"""The engine's part of a plugin: a ticket becomes a staged matcher that a scheduler can drive.

A scheduler fills the masks of a whole batch in one step, and an exception there would stop the
server. So a `Constraint` catches it, and refuses its next token, which fails that request alone.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from xtml_grammar.caching import bounded
from xtml_grammar.errors import SetupError
from xtml_grammar.format.definition import CALLS, CONTENT
from xtml_grammar.problem import printable
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import Request

from .. import staged
from .service import Service
from .settings import VARIABLE
from .tickets import Sampling, read_ticket

_EVERY_TOKEN = -1
_REMEMBERED_RELAXATIONS = 4096


class Matchers:
    """Starts the constraints of one scheduler. Threads can share it."""

    def __init__(self, service: Service, vocab_size: int, logger: logging.Logger) -> None:
        self.logger = logger
        self._service = service
        self._vocab_size = vocab_size
        markers = service.tokenizer.marker_ids(service.format)
        _, self.close_id, _, self.stop_id = markers
        self.other_controls = service.tokenizer.control_ids.difference(markers)
        spelled = service.settings.options["spelled_markers"]
        staged.warm_up(
            service.tokenizer, vocab_size=vocab_size, format=service.format, spelled_markers=spelled
        )

    def start(self, ticket: str) -> Constraint:
        service = self._service
        terms, request = read_ticket(ticket, service.format)
        settings = service.settings
        if (terms.definition, terms.profile) != (settings.definition, settings.profile):
            raise SetupError(VARIABLE, "must name the same files in every process of the server")
        matcher = staged.matcher(
            request, service.tokenizer, vocab_size=self._vocab_size, **terms.options
        )
        if terms.sampling == Sampling():
            return Constraint(matcher, self)
        return AdjustedConstraint(matcher, self, terms.sampling, _last_free_channel(request))

    def log_relaxations(self, finished: Any) -> None:
        for relaxation in finished.met_relaxations:
            _log_once(self.logger, relaxation)


class Constraint:
    """The matcher of one sequence."""

    def __init__(self, matcher: Any, matchers: Matchers) -> None:
        self._matcher = matcher
        self._matchers = matchers
        self._stop_id = matchers.stop_id
        self._is_broken = False
        self.is_terminated = False

    def fill(self, bitmask: Any, index: int) -> None:
        try:
            self._matcher.fill_next_token_bitmask(bitmask, index)
        except Exception:
            self._break()
            bitmask[index] = _EVERY_TOKEN

    def accept(self, token: int) -> bool:
        """A refusal changes nothing."""
        try:
            if self._is_broken or not self._matcher.accept_token(token):
                return False
            if token == self._stop_id:
                self.is_terminated = True
                self._matchers.log_relaxations(self._matcher)
        except Exception:
            self._break()
            return False
        return True

    def accept_prefix(self, tokens: list[int]) -> int:
        """Accept tokens up to a refusal or the turn's end, and count them."""
        for count, token in enumerate(tokens):
            if self.is_terminated or not self.accept(token):
                return count
        return len(tokens)

    def rollback(self, count: int) -> None:
        if count and not self._is_broken:
            self.is_terminated = False
            try:
                self._matcher.rollback(count)
            except Exception:
                self._break()

    def restarted(self) -> Constraint:
        """Another constraint for the same request, at its first token."""
        return Constraint(self._new_matcher(), self._matchers)

    def _new_matcher(self) -> Any:
        matcher = self._matcher.fork()
        matcher.reset()
        return matcher

    def _break(self) -> None:
        if not self._is_broken:
            self._is_broken = True
            self._matchers.logger.exception("A matcher failed, and its request fails with it")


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


@bounded(_REMEMBERED_RELAXATIONS)
def _log_once(logger: logging.Logger, relaxation: Relaxation) -> None:
    # A reason may quote a client's schema, which must not forge log lines.
    logger.warning("A turn's grammar was relaxed: %s", printable(str(relaxation)))
