"""A leaf's language as an automaton over characters, which knows nothing of length bounds.

A bound is counted outside, so `maxLength` 300 and 301 share one automaton and all its masks. To
keep a counted string from a dead end, the automaton says how short a completion can be.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Hashable
from itertools import accumulate
from typing import Any, NamedTuple

from xtml_grammar import charset, ir, limits
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget
from xtml_grammar.regular.automaton import distances
from xtml_grammar.regular.derivatives import Stepper

# With this many strings to choose from, no turn is long enough to use them all up.
PLENTY = 100_000
_LONGEST_COUNTED = 1000


class Row(NamedTuple):
    accepting: bool
    edges: list[tuple[Charset, Hashable]]


class Automaton:
    """Its states are found as they are reached. Each of them must be able to finish, which holds
    for a Machine, and for an expression that has no intersection, complement or anchor."""

    def __init__(self, language: ir.Node) -> None:
        self.language = language
        # Threads share a leaf. This guards all of it that grows.
        self.lock = threading.RLock()
        self._rows: dict[Hashable, Row] = {}
        self._ranges: dict[int, Charset] = {}
        self._stepper = None
        if not isinstance(language, ir.Machine):
            self._stepper = Stepper(language, Budget(sys.maxsize))
        self.start: Hashable = self._stepper.start if self._stepper else 0
        # For each state, the state and the character that first led to it.
        self._sources: dict[Hashable, tuple[Hashable, int]] = {}
        self._counts: dict[tuple[Hashable, int, int | None], int] = {}
        # Entry k has each state's fewest characters to finish, beyond k that must come anyway.
        self._overshoots: list[list[float]] = []
        self._slacks: list[float] = [0]

    def row(self, state: Hashable) -> Row:
        found = self._rows.get(state)
        if found is None:
            with self.lock:
                found = self._rows[state] = self._new_row(state)
        return found

    def _new_row(self, state: Any) -> Row:
        if isinstance(machine := self.language, ir.Machine):
            accepting, labelled = machine.states[state]
            labels: Any = machine.labels
            row = Row(accepting, [(labels[label].ranges, after) for label, after in labelled])
        else:
            assert self._stepper
            accepting, masked = self._stepper.advance(state)
            row = Row(accepting, [(self._characters(mask), after) for mask, after in masked])
        for ranges, after in row.edges:
            self._sources.setdefault(after, (state, ranges[len(ranges) // 2][1]))
        return row

    def _characters(self, mask: int) -> Charset:
        assert self._stepper
        if mask not in self._ranges:
            self._ranges[mask] = self._stepper.atoms.ranges(mask)
        return self._ranges[mask]

    def text_to(self, state: Hashable) -> str:
        """Some text that leads from the start to a state."""
        characters = []
        while state != self.start:
            state, code = self._sources[state]
            characters.append(chr(code))
        return "".join(reversed(characters))

    def after(self, text: str) -> Hashable | None:
        state = self.start
        for character in text:
            targets = (
                t for ranges, t in self.row(state).edges if charset.contains(ranges, character)
            )
            if (state := next(targets, None)) is None:
                return None
        return state

    def takes_anything(self, state: Hashable) -> bool:
        return self.row(state) == (True, [(charset.ALL, state)])

    # Lengths. Only a Machine, or any text, can be asked about these.

    def prepare_lengths(self, least: int) -> None:
        """Raises TooComplex if `least` takes too many steps."""
        if not isinstance(self.language, ir.Machine):
            return
        states, found = self.language.states, self._overshoots
        if not found:
            fewest = distances(states)
            found.append([fewest[state] for state in range(len(states))])
        budget = Budget(limits.MAX_AUTOMATON_STEPS - len(found) * len(states))
        while len(found) <= least and not (len(found) > 1 and found[-1] == found[-2]):
            budget.spend(len(states))
            last = found[-1]
            found.append([min((last[t] for _, t in s.edges), default=math.inf) for s in states])
        self._slacks = list(accumulate(map(max, found), max))

    def fits(self, state: Any, least: int, most: int | None) -> bool:
        """Whether a state can finish in `least` to `most` more characters."""
        found = self._overshoots
        shortest = least + (found[min(least, len(found) - 1)][state] if found else 0)
        return shortest < math.inf if most is None else shortest <= most

    def slack(self, least: int) -> float:
        """The most characters beyond its least length that any state may need to finish."""
        return self._slacks[min(least, len(self._slacks) - 1)]

    def count(self, state: Hashable, least: int, most: int | None) -> int:
        """The strings that finish from a state, up to PLENTY. For long ones it may say too few."""
        key = state, least, most
        if key not in self._counts:
            if len(self._counts) > _LONGEST_COUNTED:
                self._counts.clear()
            self._counts[key] = min(self._count(*key), PLENTY)
        return self._counts[key]

    def _count(self, start: Hashable, least: int, most: int | None) -> int:
        total, ways, seen = 0, {start: 1}, {start}
        is_bounded = least or most is not None
        for length in range(_LONGEST_COUNTED):
            # A path that is longer than the states on it are many has a loop.
            if total + sum(ways.values()) >= PLENTY or (
                most is None and ways and length > len(seen)
            ):
                return PLENTY
            longer: dict[Hashable, int] = {}
            left = max(least - length - 1, 0), None if most is None else most - length - 1
            for state, count in ways.items():
                accepting, edges = self.row(state)
                total += count * (accepting and length >= least)
                for ranges, after in edges:
                    if not is_bounded or self.fits(after, *left):
                        longer[after] = longer.get(after, 0) + count * charset.size(ranges)
            if not longer:
                break
            ways = longer
            seen.update(ways)
        return total
