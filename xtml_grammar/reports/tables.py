"""A report as tables for a terminal."""

from __future__ import annotations

import io
import shutil
from collections.abc import Callable, Collection, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xtml_grammar.problem import printable
from xtml_grammar.reports.rates import Rate, rate_text
from xtml_grammar.reports.summary import METRICS, PAIRS_NOTE, Summary, pairs_table
from xtml_grammar.reports.tally import Tally

_MOST_ROWS, _MOST_SIDE_BY_SIDE, _WIDTH_OF_A_FILE = 20, 4, 160
_RATES = {metric.title: metric.rate for metric in METRICS.values()}


def as_text(summary: Summary) -> str:
    text = io.StringIO()
    for heading, sentences in summary.conclusions().items():
        print(heading, *sentences, sep="\n  ", end="\n\n", file=text)
    width = shutil.get_terminal_size((_WIDTH_OF_A_FILE, 0)).columns
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    for table in _tables(summary):
        console.print(table)
        console.print()
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return "\n".join([*lines, *filter(None, (summary.advice, summary.summary))])


def _tables(summary: Summary) -> Iterator[Table]:
    if summary.total.failures.total:
        yield _one_below_another(summary, "", [*_RATES], lambda tally, name: _RATES[name](tally))
    if summary.pairings:
        table = _table(*pairs_table(summary), left=(0,))
        table.caption, table.caption_justify = PAIRS_NOTE, "left"
        yield table
    is_narrow = 1 < len(summary.compared) <= _MOST_SIDE_BY_SIDE
    layout = _side_by_side if is_narrow else _one_below_another
    for title, names, rate in [
        ("first cause, in all turns", summary.causes, Tally.cause),
        ("valid calls of", summary.tools, Tally.tool),
    ]:
        if names:
            table = layout(summary, title, names[:_MOST_ROWS], rate)
            if len(names) > _MOST_ROWS:
                table.add_row(f"and {len(names) - _MOST_ROWS:,} more")
            yield table


def _one_below_another(
    summary: Summary, title: str, names: list[str], rate: Callable[[Tally, str], Rate]
) -> Table:
    labels = [title, summary.by] if summary.by else [title]
    rows = []
    for name in names:
        rates = [(g, own) for g, t in summary.compared.items() if (own := rate(t, name)).total]
        for place, (group, own) in enumerate(rates):
            rows.append([*["" if place else name, group][: len(labels)], *rate_text(own)])
    return _table([*labels, "rate", "95% interval", "count"], rows, left=range(len(labels)))


def _side_by_side(
    summary: Summary, title: str, names: list[str], rate: Callable[[Tally, str], Rate]
) -> Table:
    header = [title, *(cell for group in summary.compared for cell in (group, ""))]
    tallies = summary.compared.values()
    rows = [[n, *(cell for t in tallies for cell in rate_text(rate(t, n))[:2])] for n in names]
    return _table(header, rows, left=range(0, len(header), 2))


def _table(header: list[str], rows: list[list[str]], left: Collection[int]) -> Table:
    """`left` are the columns that are aligned to the left."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(header):
        heading = Text(printable(title))
        table.add_column(heading, justify="left" if place in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
