"""The few HTML pieces that every display is made of. Text enters HTML through `text` alone."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from itertools import islice

from xtml_grammar.caching import bounded
from xtml_grammar.problem import printable

MOST_ROWS = 200
_MARKER = re.compile(r"(<\|\w{1,32}\|>)")


class Html(str):
    """Markup that is already safe."""


def text(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(printable(str(value), "\n\t")))


def element(tag: str, *content: object, kind: str = "", **attributes: object) -> Html:
    """`kind` is the class. An underscore in an attribute's name is written as a hyphen."""
    named = {"class": kind, **attributes}.items()
    written = "".join(f' {n.replace("_", "-")}="{text(v)}"' for n, v in named if v != "")
    return Html(f"<{tag}{written}>{''.join(map(text, content))}</{tag}>")


def unbroken(value: object) -> Html:
    """As `text`, but a line never breaks inside what is spelled like a marker."""
    if isinstance(value, Html):
        return value
    parts = enumerate(_MARKER.split(str(value)))
    return Html("".join(element("span", p, kind="whole") if n % 2 else text(p) for n, p in parts))


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], most_rows: int = MOST_ROWS
) -> Html:
    def row(cells: Sequence[object], tag: str) -> Html:
        return element(
            "tr", *(element(tag, "" if cell is None else unbroken(cell)) for cell in cells)
        )

    remaining = iter(rows)
    shown = [row(cells, "td") for cells in islice(remaining, most_rows)]
    if left_out := sum(1 for _ in remaining):
        shown.append(element("tr", element("td", f"and {left_out:,} more", colspan=len(header))))
    return element("table", element("thead", row(header, "th")), element("tbody", *shown))


@bounded(1)
def _style() -> Html:
    sheet = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return Html(f"<style>{sheet}</style>")


def page(*content: object) -> str:
    """What `_repr_html_` returns: the content, and the style sheet that it needs."""
    # The last two classes keep MathJax from reading `$` in users' text.
    return str(element("div", _style(), *content, kind="xtml tex2jax_ignore mathjax_ignore"))
