"""Compares two groups on the requests that both were sent.

A request is known by a hash of what it asks. A group's first answer to it is paired with the other
group's first, the second with the second, and so on. When the hashes outgrow `MAX_PAIRING_BYTES`,
the upper half of their range is dropped. That leaves a random sample of the requests, which is the
same in every group, whatever the order of the log.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from hashlib import sha1
from typing import Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.limits import MAX_PAIRING_BYTES
from xtml_grammar.reports.rates import Interval, paired_difference
from xtml_grammar.request import Request
from xtml_grammar.validator.judgement import Judgement

# An outcome is a sum of these.
FAILED, VALID, CALLED = 1, 2, 4
_HASHES, _BYTES_PER_REQUEST = 2**64, 200
_sorted = msgspec.json.Encoder(enc_hook=jsontext.plain, order="sorted").encode


def outcome(judgements: Sequence[Judgement]) -> int:
    """Of a reply's first choice."""
    return VALID * (not judgements[0].problems) + CALLED * bool(judgements[0].calls)


def request_hasher() -> Callable[[Request, str], int]:
    """Hashes what a request asks, without its model and its sampling. Make one for each batch."""
    # Tools repeat from record to record, and are most of a request's bytes.
    digest_json = cache(lambda data: _digest(msgspec.json.decode(data)))

    def request_hash(request: Request, name: str) -> int:
        tools = [digest_json(found.declarations) for found in request.tool_lists.values()]
        answer = request.answer and request.answer.schema and digest_json(request.answer.schema)
        asked = (name, request.conversation.messages, request.tool_choice, request.named_tool)
        return int.from_bytes(_digest((asked, tools, answer)))

    return request_hash


def _digest(value: Any) -> bytes:
    return sha1(_sorted(value), usedforsecurity=False).digest()[:8]


class Pairing(NamedTuple):
    # How often each outcome of the first group met each outcome of the other.
    counts: Counter[tuple[int, int]]
    # The share of all requests that is in the sample.
    share: float

    def cells(self, flag: int) -> tuple[int, int, int, int]:
        """The pairs where both have a flag, only the first, only the other, and neither.

        Only pairs of two answers say anything about turns.
        """
        cells = [0, 0, 0, 0]
        for (first, other), count in self.counts.items():
            if flag == FAILED or not (first | other) & FAILED:
                cells[2 * (not first & flag) + (not other & flag)] += count
        return cells[0], cells[1], cells[2], cells[3]

    def difference(self, flag: int) -> Interval | None:
        _, lost, gained, _ = cells = self.cells(flag)
        return paired_difference(gained, lost, sum(cells))

    def where_both_called(self) -> Pairing:
        counts = {pair: n for pair, n in self.counts.items() if pair[0] & pair[1] & CALLED}
        return Pairing(Counter(counts), self.share)

    @property
    def agreement(self) -> dict[str, float | None]:
        """On whether to call a tool, with the first group taken as right."""
        both, missed, extra, _ = self.cells(CALLED)
        totals = {"precision": extra, "recall": missed, "f1": (extra + missed) / 2}
        return {name: both / (both + n) if both + n else None for name, n in totals.items()}


class OutcomeStore:
    """Each group's outcomes, by the hash of their request."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[int, bytearray]] = {}
        self._bytes, self._hashes_kept = 0, _HASHES

    def add(self, group: str, outcomes: Iterable[tuple[int, int]]) -> None:
        requests = self._groups.setdefault(group, {})
        for key, found in outcomes:
            if key < self._hashes_kept:
                self._bytes += 1 if key in requests else 1 + _BYTES_PER_REQUEST
                requests.setdefault(key, bytearray()).append(found)
        while self._bytes > MAX_PAIRING_BYTES:
            self._hashes_kept //= 2
            for requests in self._groups.values():
                for key in [key for key in requests if key >= self._hashes_kept]:
                    self._bytes -= len(requests.pop(key)) + _BYTES_PER_REQUEST

    def pairing(self, first: str, other: str) -> Pairing:
        one, two = self._groups.get(first, {}), self._groups.get(other, {})
        pairs = (zip(one[key], found, strict=False) for key, found in two.items() if key in one)
        return Pairing(Counter(pair for own in pairs for pair in own), self._hashes_kept / _HASHES)
