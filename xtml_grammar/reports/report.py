"""`Report`: a log's rates, as data, as text and as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from xtml_grammar.reports.rates import Interval, Rate
from xtml_grammar.reports.tally import Tally


class Report:
    """`validate_log` makes one. It prints as tables, and a notebook shows it as charts."""

    def __init__(self, title: str, by: str | None) -> None:
        self.title = title
        # The field whose values name the groups, or "log" where each log is a group.
        self.by = by
        self.total = Tally()
        self.groups: dict[str, Tally] = {}
        # The first records that could not be checked, each with its place and its `error`.
        self.errors: list[dict[str, Any]] = []
        # The requests in a batch's input that have no result.
        self.unanswered = 0

    @property
    def compared(self) -> dict[str, Tally]:
        """The groups that have turns, or the whole log as the only one."""
        groups = {name: tally for name, tally in self.groups.items() if tally.turn_count}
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

    def as_dict(self) -> dict[str, Any]:
        """Plain data, as `xtml validate --json` prints it."""
        data = self._tally_data(self.total)
        if self.unanswered:
            data["unanswered"] = self.unanswered
        if self.groups:
            groups = {name: self._tally_data(tally) for name, tally in self.groups.items()}
            for name, difference in self.differences().items():
                groups[name]["difference"] = difference._asdict()
            data |= {"by": self.by, "groups": groups}
        return data

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each rate in each group, for a data frame."""
        return [
            {"group": group, "measure": measure, "name": name, **rate.as_dict()}
            for group, tally in self.compared.items()
            for measure, name, rate in self._rates(tally)
        ]

    def to_html(self) -> str:
        """One page that needs no other file."""
        from xtml_grammar.reports.page import document

        return document(self)

    def _repr_html_(self) -> str:
        from xtml_grammar.reports.page import fragment

        return fragment(self)

    def __str__(self) -> str:
        from xtml_grammar.reports.tables import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<Report of {self.summary}>"

    @property
    def summary(self) -> str:
        lines = self.total.lines
        counts = ", ".join(f"{count:,} {status}" for status, count in lines.items())
        missing = f"; requests without a result: {self.unanswered:,}" if self.unanswered else ""
        return f"{lines.total():,} line{'s' * (lines.total() != 1)}: {counts}{missing}"

    def _rates(self, tally: Tally) -> Iterator[tuple[str, str | None, Rate]]:
        yield "valid_turns", None, tally.turns
        yield "valid_calls", None, tally.calls
        yield from (("cause", code, tally.cause(code)) for code in self.causes)
        yield from (("tool", name, tally.tool(name)) for name in self.tools if name in tally.tools)

    def _tally_data(self, tally: Tally) -> dict[str, Any]:
        def tool(name: str, calls: Counter[str]) -> dict[str, Any]:
            causes = {code: count for code, count in calls.most_common() if code}
            return tally.tool(name).as_dict() | {"causes": causes}

        return {
            "lines": tally.lines.total(),
            **tally.lines,
            "valid_turns": tally.turns.as_dict(),
            "valid_calls": tally.calls.as_dict(),
            "causes": {code: tally.cause(code).as_dict() for code in self.causes},
            "tools": {name: tool(name, tally.tools[name]) for name in sorted(tally.tools)},
            "by_problem": dict(tally.by_problem.most_common()),
            "by_tool": dict(tally.by_tool.most_common()),
        }
