"""A report as HTML. Charts are table rows with bars drawn in CSS, so the page needs no script."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from xtml_grammar.reports.rates import Rate, rate_text
from xtml_grammar.reports.summary import METRICS, PAIRS_NOTE, REAL, Summary, pairs_table
from xtml_grammar.reports.tally import Example, Tally
from xtml_grammar.study.markup import Html, element, page, table

_MOST_GROUPS, _COLOURS = 24, 6
_FIRST_TOOL_BARS, _MOST_TOOLS, _MOST_EXAMPLES = 18, 200, 4
_MARKER = re.compile(r"(<\|\w+\|>)")
_CAUSES_NOTE = "Each invalid turn counts once, under its first cause, as a share of all turns."
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Bar(NamedTuple):
    # The group's place among the groups, which picks its colour.
    place: int
    group: str
    rate: Rate
    note: str = ""


def document(report: Summary) -> str:
    head = element(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        element("title", f"Validation of {report.title}"),
    )
    title = element("h1", f"Validation of {report.title}")
    body = element("body", Html(fragment(report, title)), kind="xtml-page")
    return f"<!doctype html>\n{element('html', head, body, lang='en')}\n"


def fragment(report: Summary, title: str = "") -> str:
    sheet = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    content = element("div", title, _note(report.summary), *_sections(report), kind="report")
    return page(Html(f"<style>{sheet}</style>"), content)


def _sections(report: Summary) -> Iterator[Html]:
    groups = dict(islice(report.compared.items(), _MOST_GROUPS))
    if report.advice:
        yield element("p", report.advice)
    if report.total.failures.total:
        yield from _overview(report)
    if len(groups) < len(report.compared):
        yield _note(f"The charts below show the first {len(groups)} of {len(report.compared):,}.")
    if report.causes:
        yield element("h2", "Why turns are invalid")
        yield _note(_CAUSES_NOTE)
        rows = [
            (code, [_Bar(n, group, t.cause(code)) for n, (group, t) in enumerate(groups.items())])
            for code in report.causes
        ]
        yield _chart(report, "first cause", "turns", rows)
    if report.total.tools:
        yield from _tools(report, groups)
    if report.causes:
        yield element("h2", "Examples")
        yield from (_examples(report, code, not n) for n, code in enumerate(report.causes))
    if report.errors:
        yield element("h2", "Failed and unusable lines")
        count = report.total.lines["failed"] + report.total.lines["unusable"]
        first = f" These are the first {len(report.errors)}." * (count > len(report.errors))
        yield _note(f"They have no turn to check. An unusable line is in no rate.{first}")
        yield table(("where", "why"), ((_place(error), error["error"]) for error in report.errors))


def _tools(report: Summary, groups: Mapping[str, Tally]) -> Iterator[Html]:
    def chart(names: list[str]) -> Html:
        rows = [(name, _tool_bars(groups, name)) for name in names]
        return _chart(report, "tool", "calls", rows, "commonest problem", 1.0)

    tools, first = report.tools, max(_FIRST_TOOL_BARS // len(groups), 3)
    yield element("h2", "Valid calls by tool")
    yield _note("The tools with the most invalid calls come first.")
    yield chart(tools[:first])
    if rest := tools[first:_MOST_TOOLS]:
        of_all = f", of {len(tools):,} in all" * (len(tools) > _MOST_TOOLS)
        yield element("details", element("summary", f"{len(rest):,} more{of_all}"), chart(rest))


def _overview(report: Summary) -> Iterator[Html]:
    for heading, sentences in report.conclusions().items():
        items = (element("li", s, kind="real" if s.startswith(REAL) else "") for s in sentences)
        yield element("div", element("h3", heading), element("ul", *items), kind="conclusion")
    groups = list(enumerate(report.compared.items()))
    if not report.groups:
        figures = (_figure(m.title, m.rate(report.total)) for m in METRICS.values())
        yield element("div", *figures, kind="figures")
    else:
        rows = [
            (metric.title, [_Bar(n, name, metric.rate(tally)) for n, (name, tally) in groups])
            for metric in METRICS.values()
        ]
        yield element("h2", "Rates")
        yield _chart(report, "share of", "count", rows)
    yield _note("Ranges, and the thin lines in charts, are 95% confidence intervals.")
    if report.pairings:
        yield element("h2", "On the same requests")
        yield _note(PAIRS_NOTE)
        yield element("div", table(*pairs_table(report)), kind="scrolls")


def _figure(title: str, rate: Rate) -> Html:
    value, interval, counts = rate_text(rate)
    detail = element("small", f"{interval} · {counts}" if rate.total else "there were none")
    return element("div", element("b", value), f" {title}", detail, kind="figure")


def _tool_bars(groups: Mapping[str, Tally], name: str) -> list[_Bar]:
    bars = []
    for place, (group, tally) in enumerate(groups.items()):
        if name in tally.tools:
            causes = (code for code, _ in tally.tools[name].most_common() if code)
            bars.append(_Bar(place, group, tally.tool(name), next(causes, "")))
    return bars


def _chart(
    report: Summary,
    title: str,
    unit: str,
    rows: Sequence[tuple[str, list[_Bar]]],
    last: str = "",
    end: float = 0.0,
) -> Html:
    highest = max((i.high for _, bars in rows for b in bars if (i := b.rate.interval)), default=1)
    end = end or _axis_end(highest)
    ticks = element("div", *(element("span", f"{100 * end * n / 2:g}%") for n in range(3)))
    titles = [*[report.by] * bool(report.groups), ticks, "rate", "interval", unit]
    kinds = [*["group"] * bool(report.groups), "plot", "rate", "number", "number"]
    if last:
        titles, kinds = [*titles, last], [*kinds, "aside"]

    def line(tag: str, name: Html | str, cells: Sequence[object]) -> Html:
        return element(
            "tr", name, *(element(tag, c, kind=k) for c, k in zip(cells, kinds, strict=False))
        )

    bodies = []
    for name, bars in rows:
        lines: list[Html] = []
        for bar in bars:
            first = "" if lines else element("td", name, kind="name", rowspan=len(bars))
            cells = [*[bar.group] * bool(report.groups), _plot(bar, end), *rate_text(bar.rate)]
            lines.append(line("td", first, [*cells, bar.note]))
        bodies.append(element("tbody", *lines))
    head = element("thead", line("th", element("th", title, kind="name"), titles))
    chart = element("table", head, *bodies, kind="chart")
    return element("div", chart, kind="scrolls")


def _axis_end(highest: float) -> float:
    """The next round share, such as 0.04 for 0.031."""
    power = 10.0 ** math.floor(math.log10(highest))
    return min(next(n * power for n in (1, 2, 3, 4, 5, 6, 8, 10) if n * power >= highest), 1.0)


def _plot(bar: _Bar, end: float) -> Html:
    if not (found := bar.rate.interval):
        return element("div")
    value, low, high = (100 * share / end for share in found)
    filled = element("i", kind=f"bar {_colour(bar.place)}", style=f"width:{value:.2f}%")
    whisker = element("i", kind="whisker", style=f"left:{low:.2f}%;width:{high - low:.2f}%")
    return element("div", filled, whisker)


def _examples(report: Summary, code: str, is_open: bool) -> Html:
    # Groups take turns, so that each one has an example before any has two.
    by_group = (
        [(group, example) for example in tally.examples.get(code, ())]
        for group, tally in report.compared.items()
    )
    chosen = islice(filter(None, chain.from_iterable(zip_longest(*by_group))), _MOST_EXAMPLES)
    count = report.total.causes[code]
    summary = element("summary", element("code", code), f" {count:,} turn{'s' * (count != 1)}")
    shown = (_example(group if report.groups else "", example) for group, example in chosen)
    return element("details", summary, *shown, open="open" if is_open else "")


def _example(group: str, example: Example) -> Html:
    def marked(text: str) -> Iterator[object]:
        for index, piece in enumerate(_MARKER.split(text)):
            yield element("span", piece, kind="marker") if index % 2 else piece

    here = element("span", "▸", kind="fault", title="the problem is here")
    text = element("div", *marked(example.before), here, *marked(example.after), kind="excerpt")
    has_own_name = group and group != example.place.get("file")
    where = _note(f"{group} · {_place(example.place)}" if has_own_name else _place(example.place))
    return element("div", where, element("p", str(example.problem)), text, kind="example")


def _place(place: Mapping[str, Any]) -> str:
    shown = (item for item in place.items() if item[0] not in ("group", "error"))
    return " · ".join(f"{'' if n == 'file' else n} {str(v)[:200]}".lstrip() for n, v in shown)


def _note(text: str) -> Html:
    return element("p", text, kind="note")


def _colour(place: int) -> str:
    return f"colour-{place % _COLOURS}"
