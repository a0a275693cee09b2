"""`Report`: a log's rates, as data, as text and as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from xtml_grammar.reports.pairs import VALID, Pairing
from xtml_grammar.reports.rates import Rate
from xtml_grammar.reports.summary import METRICS, Summary
from xtml_grammar.reports.tally import Tally


class Report(Summary):
    """`validate_log` makes one. It prints as tables, and a notebook shows it as charts."""

    def as_dict(self) -> dict[str, Any]:
        """Plain data, as `xtml validate --json` prints it."""
        data = self._tally_data(self.total)
        if self.unanswered:
            data["unanswered"] = self.unanswered
        if self.advice:
            data["fields_found"] = self.fields_found
        if self.groups:
            groups = {name: self._tally_data(tally) for name, tally in self.groups.items()}
            for name, difference in self.differences().items():
                groups[name]["difference"] = difference._asdict()
            for name, pairing in self.pairings.items():
                groups[name]["paired"] = _pairing_data(pairing)
            data |= {"by": self.by, "groups": groups, "conclusions": self.conclusions()}
        return data

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each rate in each group, for a data frame."""
        return [
            {"group": group, "measure": metric, "name": name, **rate.as_dict()}
            for group, tally in self.compared.items()
            for metric, name, rate in self._rates(tally)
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

    def _rates(self, tally: Tally) -> Iterator[tuple[str, str | None, Rate]]:
        yield from ((key, None, metric.rate(tally)) for key, metric in METRICS.items())
        yield from (("cause", code, tally.cause(code)) for code in self.causes)
        yield from (("tool", name, tally.tool(name)) for name in self.tools if name in tally.tools)

    def _tally_data(self, tally: Tally) -> dict[str, Any]:
        def tool(name: str, calls: Counter[str]) -> dict[str, Any]:
            causes = {code: count for code, count in calls.most_common() if code}
            return tally.tool(name).as_dict() | {"causes": causes}

        return {
            "lines": tally.lines.total(),
            **tally.lines,
            **{key: metric.rate(tally).as_dict() for key, metric in METRICS.items()},
            "causes": {code: tally.cause(code).as_dict() for code in self.causes},
            "tools": {name: tool(name, tally.tools[name]) for name in sorted(tally.tools)},
            "by_problem": dict(tally.by_problem.most_common()),
            "by_tool": dict(tally.by_tool.most_common()),
        }


def _pairing_data(pairing: Pairing) -> dict[str, Any]:
    differences = {key: pairing.difference(m.flag) for key, m in METRICS.items() if m.flag}
    return {
        "requests": pairing.counts.total(),
        "both_answered": sum(pairing.cells(VALID)),
        "sampled_share": pairing.share,
        **pairing.agreement,
        **{key: found and found._asdict() for key, found in differences.items()},
    }
