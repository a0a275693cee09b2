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

_MOST_ROWS, _MOST_SIDE_BY_SIDE, _WIDTH_OF_A_FILE = 20, 4, 160


def as_text(report: Report) -> str:
    text = io.StringIO()
    width = shutil.get_terminal_size((_WIDTH_OF_A_FILE, 0)).columns
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    for table in _tables(report):
        console.print(table)
        console.print()
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return "\n".join([*lines, report.summary])


def _tables(report: Report) -> Iterator[Table]:
    if not report.total.turn_count:
        return
    groups = report.compared
    rows = [[name, _cell(tally.turns), _cell(tally.calls)] for name, tally in groups.items()]
    yield _table([report.by or "", "valid turns (95% interval)", "valid calls"], rows)
    if differences := report.differences():
        header = [report.by or "", f"valid turns, against {next(iter(groups))}"]
        yield _table(header, [[name, difference_text(d)] for name, d in differences.items()])
    if report.causes:
        yield _comparison(report, "first cause", "share of turns", report.causes, Tally.cause)
    if report.total.tools:
        yield _comparison(report, "tool", "valid calls", report.tools, Tally.tool)


def _comparison(
    report: Report, title: str, measure: str, names: list[str], rate: Callable[[Tally, str], Rate]
) -> Table:
    groups, shown = report.compared, names[:_MOST_ROWS]
    if len(groups) == 1:
        header = [title, measure]
        rows = [[name, _cell(rate(report.total, name))] for name in shown]
    elif len(groups) <= _MOST_SIDE_BY_SIDE:
        header = [f"{title} ({measure})", *groups]
        rows = [[name, *(_cell(rate(t, name), False) for t in groups.values())] for name in shown]
    else:
        header, rows = [title, report.by or "", measure], []
        for name in shown:
            rates = [(group, rate(tally, name)) for group, tally in groups.items()]
            found = [[group, _cell(own)] for group, own in rates if own.total]
            rows += ([name if not place else "", *row] for place, row in enumerate(found))
    if len(names) > len(shown):
        rows.append([f"and {len(names) - len(shown):,} more"])
    return _table(header, rows)


def _cell(rate: Rate, with_counts: bool = True) -> str:
    value, interval, counts = rate_text(rate)
    return f"{value:>6} ({interval})  {counts * with_counts}".rstrip() if rate.total else "     –"


def _table(header: list[str], rows: list[list[str]]) -> Table:
    columns = (Column(Text(printable(title)), overflow="fold") for title in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
