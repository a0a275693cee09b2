"""The few HTML pieces that every display is made of. Text enters HTML through `text` alone."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources

from xtml_grammar.problem import printable

MOST_ROWS = 200


class Html(str):
    """Markup that is already safe."""


def text(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(printable(str(value), "\n\t")))


def element(tag: str, *content: object, kind: str = "", title: str = "") -> Html:
    attributes = "".join(f' {n}="{text(v)}"' for n, v in (("class", kind), ("title", title)) if v)
    return Html(f"<{tag}{attributes}>{''.join(map(text, content))}</{tag}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    def row(cells: Sequence[object], tag: str) -> Html:
        return element("tr", *(element(tag, "" if cell is None else cell) for cell in cells))

    listed = list(rows)
    shown = [row(cells, "td") for cells in listed[:MOST_ROWS]]
    shown += [row([f"and {len(listed) - MOST_ROWS:,} more"], "td")] * (len(listed) > MOST_ROWS)
    return element("table", element("thead", row(header, "th")), element("tbody", *shown))


@cache
def _style() -> Html:
    sheet = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return Html(f"<style>{sheet}</style>")


def page(*content: object) -> str:
    # The last two classes keep MathJax from reading `$` in users' text.
    return str(element("div", _style(), *content, kind="xtml tex2jax_ignore mathjax_ignore"))
