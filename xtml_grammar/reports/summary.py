"""What a log adds up to: each group's tally, how the groups differ, and that in plain words."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from xtml_grammar.problem import printable
from xtml_grammar.reports.pairs import CALLED, FAILED, VALID, Pairing
from xtml_grammar.reports.rates import Interval, Rate, difference_text, percent
from xtml_grammar.reports.tally import Tally

PAIRS_NOTE = "Both answered each pair. Precision, recall and F1 are of whether to call."
REAL = "Real difference"
_MOST_GROUPS_IN_WORDS = 8


class Metric(NamedTuple):
    title: str
    rate: Callable[[Tally], Rate]
    # Its flag in a pair's outcomes, or 0 if it has none.
    flag: int
    # A difference in words, with a place for "more" or "less".
    wording: str


METRICS = {
    "valid_turns": Metric("valid turns", attrgetter("turns"), VALID, "is valid {} often"),
    "failed_requests": Metric("failed requests", attrgetter("failures"), FAILED, "fails {} often"),
    "turns_with_call": Metric(
        "turns with a call", attrgetter("calling_turns"), CALLED, "calls a tool {} often"
    ),
    "valid_calls": Metric("valid calls", attrgetter("calls"), 0, "writes valid calls {} often"),
}
_BOTH_CALLED = METRICS["valid_turns"]._replace(
    title="valid turns where both call", wording="is valid {} often where both call"
)


class Summary:
    def __init__(self, title: str, by: str | None) -> None:
        self.title = title
        # The field whose values name the groups, or "log" where each log is a group.
        self.by = by
        self.total = Tally()
        self.groups: dict[str, Tally] = {}
        # For each later group that shares requests with the first, their pairs.
        self.pairings: dict[str, Pairing] = {}
        # The first records that failed or were unusable, each with its place and its `error`.
        self.errors: list[dict[str, Any]] = []
        # The requests in a batch's input that have no result.
        self.unanswered = 0
        # The fields of the first unusable record.
        self.fields_found: list[str] = []

    @property
    def compared(self) -> dict[str, Tally]:
        """The groups that have requests, or the whole log as the only one."""
        groups = {name: tally for name, tally in self.groups.items() if tally.failures.total}
        return groups or {"all": self.total}

    def differences(self) -> dict[str, Interval]:
        """Each later group's rate of valid turns, less that of the first group."""
        (_, first), *others = self.compared.items()
        return {name: found for name, t in others if (found := t.turns.minus(first.turns))}

    @property
    def causes(self) -> list[str]:
        """The first causes, the commonest first."""
        return [code for code, _ in self.total.causes.most_common()]

    @property
    def tools(self) -> list[str]:
        """The tools that were called, those with the most invalid calls first."""
        rates = {name: self.total.tool(name) for name in self.total.tools}
        return sorted(rates, key=lambda n: (rates[n].hits - rates[n].total, -rates[n].total, n))

    @property
    def summary(self) -> str:
        lines = self.total.lines
        shown = (s for s in lines if lines[s] or s in ("valid", "invalid", "unusable"))
        counts = ", ".join(f"{lines[status]:,} {status}" for status in shown)
        missing = f"; requests without a result: {self.unanswered:,}" if self.unanswered else ""
        return f"{lines.total():,} line{'s' * (lines.total() != 1)}: {counts}{missing}"

    @property
    def advice(self) -> str | None:
        """What to try if no record was usable."""
        if self.total.turn_count or not self.fields_found:
            return None
        return printable(
            f"No record is usable. The first has the fields {', '.join(self.fields_found)}. "
            "Name its request and its output with --request-field and --output-field."
        )

    def conclusions(self) -> dict[str, list[str]]:
        """For each later group, a heading, and a sentence on each way in which it may differ."""
        (first, _), *others = self.compared.items()
        found = dict(self._conclusion(first, n) for n, _ in islice(others, _MOST_GROUPS_IN_WORDS))
        if rest := len(others) - len(found):
            found[f"{rest:,} more groups are in the tables, and in the report's data."] = []
        return found

    def _conclusion(self, first: str, name: str) -> tuple[str, list[str]]:
        one, two = self.groups[first], self.groups[name]
        pairing = self.pairings.get(name)
        # A few requests that two groups share by chance do not speak for the groups.
        smaller = min(one.failures.total, two.failures.total)
        if pairing and 2 * pairing.counts.total() >= smaller * pairing.share:
            sample = f", a sample of {percent(pairing.share)}%" if pairing.share < 1 else ""
            basis = f"paired on {pairing.counts.total():,} requests{sample}"
        else:
            pairing, basis = None, "not paired, so a difference may be due to their requests"
        heading = printable(f"{name} against {first}, {basis}:")
        return heading, list(_sentences(name, one, two, pairing))


def _sentences(name: str, first: Tally, other: Tally, pairing: Pairing | None) -> Iterator[str]:
    def sentence(metric: Metric, found: Interval | None) -> str:
        if not found:
            return f"There are no answers by which to compare {metric.title}."
        if not found.excludes_zero:
            return f"No clear difference in {metric.title}: {difference_text(found)}."
        words = metric.wording.format("more" if found.value > 0 else "less")
        return printable(f"{REAL}: {name} {words}, {difference_text(found)}.")

    def difference(metric: Metric) -> Interval | None:
        if pairing and metric.flag:
            return pairing.difference(metric.flag)
        return metric.rate(other).minus(metric.rate(first))

    turns, failures, calling, calls = METRICS.values()
    for metric in (failures, calling):
        if metric.rate(first).hits or metric.rate(other).hits:
            yield sentence(metric, difference(metric))
    # An answer in words is seldom invalid, so a group gains valid turns just by calling less.
    if (found := difference(calling)) and found.excludes_zero:
        if pairing:
            yield sentence(_BOTH_CALLED, pairing.where_both_called().difference(VALID))
        else:
            yield sentence(calls, difference(calls))
        if found := difference(turns):
            yield f"Valid turns in all, which favour fewer calls: {difference_text(found)}."
    else:
        yield sentence(turns, difference(turns))


def pairs_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the paired comparisons, as text."""
    header = [f"against {next(iter(summary.compared))}", "pairs", "valid turns"]
    rows = []
    for name, pairing in summary.pairings.items():
        found, shares = pairing.difference(VALID), pairing.agreement.values()
        row = [name, f"{sum(pairing.cells(VALID)):,}", difference_text(found) if found else "–"]
        rows.append([*row, *("–" if share is None else f"{percent(share)}%" for share in shares)])
    return [*header, "precision", "recall", "F1"], rows
