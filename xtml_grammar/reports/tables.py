"""A report as tables for a terminal."""

from __future__ import annotations

import io
import shutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from xtml_grammar.problem import printable
from xtml_grammar.reports.rates import Rate, difference_text, rate_text
from xtml_grammar.reports.tally import Tally

if TYPE_CHECKING:
    from xtml_grammar.reports.report import Report

_MOST_ROWS, _MOST_SIDE_BY_SIDE, _LEAST_WIDTH = 20, 3, 100


def as_text(report: Report) -> str:
    text = io.StringIO()
    width = max(shutil.get_terminal_size().columns, _LEAST_WIDTH)
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    for table in _tables(report):
        console.print(table, "")
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return "\n".join([*lines, report.summary])


def _tables(report: Report) -> Iterator[Table]:
    if not report.total.turn_count:
        return
    groups = report.compared
    first, baseline = next(iter(groups.items()))
    rows = [[name, _cell(tally.turns), _cell(tally.calls)] for name, tally in groups.items()]
    header = [report.by or "", "valid turns (95% interval)", "valid calls"]
    if len(groups) > 1:
        header.append(f"turns against {first}")
        for row, tally in zip(rows, groups.values(), strict=True):
            row.append(
                "" if tally is baseline else difference_text(tally.turns.minus(baseline.turns))
            )
    yield _table(header, rows)
    if report.causes:
        yield _comparison(report, "first cause", "share of turns", report.causes, Tally.cause)
    if report.total.tools:
        yield _comparison(report, "tool", "valid calls", report.tools, Tally.tool)


def _comparison(
    report: Report, title: str, measure: str, names: list[str], rate: Callable[[Tally, str], Rate]
) -> Table:
    groups, shown = report.compared, names[:_MOST_ROWS]
    if len(groups) <= _MOST_SIDE_BY_SIDE:
        header = [title, *(f"{measure}: {name}" if report.groups else measure for name in groups)]
        rows = [[name, *(_cell(rate(tally, name)) for tally in groups.values())] for name in shown]
    else:
        header, rows = [title, report.by or "", measure], []
        for name in shown:
            rates = [(group, rate(tally, name)) for group, tally in groups.items()]
            found = [[group, _cell(own)] for group, own in rates if own.total][:_MOST_ROWS]
            rows += ([name if not place else "", *row] for place, row in enumerate(found))
    if len(names) > len(shown):
        rows.append([f"and {len(names) - len(shown):,} more"])
    return _table(header, rows)


def _cell(rate: Rate) -> str:
    value, interval, counts = rate_text(rate)
    return f"{value:>6} ({interval})  {counts}" if rate.total else f"{value:>6}"


def _table(header: list[str], rows: list[list[str]]) -> Table:
    columns = (Column(Text(printable(title)), overflow="fold") for title in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
