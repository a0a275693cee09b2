"""Finds the markers that Markdown does not quote.

Quoted are code spans, fenced code, lines of a block quote, and indented lines that begin with a
marker. A fence that is never closed quotes the rest of the text. When in doubt a marker is quoted,
since text that is shown does less harm than a call that is run.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict

_TICKS = re.compile("`+")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*\n")
_FENCE = re.compile(r"^[ \t>]*+(`{3,}+|~{3,}+)", re.MULTILINE)
_SHORTEST_FENCE = 3


class Quoting:
    def __init__(self, text: str, marker: re.Pattern[str]) -> None:
        self._text = text
        self._next = re.compile(
            # A fence's opening line holds no further backticks: that would be a code span.
            rf"^[ \t]*+(?P<fence>`{{3,}}+(?![^`\n]*+`)|~{{3,}}+)"
            rf"|(?P<line>^(?:[ \t]*+>|(?: {{4}}|\t)[ \t]*+(?={marker.pattern})).*)"
            rf"|(?P<ticks>`+)|(?P<marker>{marker.pattern})",
            re.MULTILINE,
        )
        self._paragraph_ends = [found.start() for found in _PARAGRAPH_END.finditer(text)]
        # Where the runs of backticks begin, by their length.
        self._ticks: dict[int, list[int]] = defaultdict(list)
        for run in _TICKS.finditer(text):
            self._ticks[len(run[0])].append(run.start())

    def next_unquoted(self, at: int) -> re.Match[str] | None:
        """The first such marker from `at` on, which must itself be outside quotes."""
        while found := self._next.search(self._text, at):
            if found["marker"]:
                return found
            at = found.end()
            if found["fence"]:
                at = self._fence_end(found["fence"], at)
            elif found["ticks"]:
                at = self._span_end(len(found["ticks"]), at)
        return None

    def _fence_end(self, fence: str, at: int) -> int:
        closers = (found for found in _FENCE.finditer(self._text, at) if found[1].startswith(fence))
        return next((found.end() for found in closers), len(self._text))

    def _span_end(self, length: int, at: int) -> int:
        closer = self._first_from(self._ticks[length], at)
        if length >= _SHORTEST_FENCE:
            return min(closer + length, len(self._text))
        return closer + length if closer < self._first_from(self._paragraph_ends, at) else at

    def _first_from(self, positions: list[int], at: int) -> int:
        index = bisect_left(positions, at)
        return positions[index] if index < len(positions) else len(self._text)
