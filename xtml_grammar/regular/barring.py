"""What it means for text to spell a marker. The compiler and the lowerings all ask here.

All markers begin with the same two characters, `<|`. Free text is barred from whole markers only.
Constrained text is barred from that opening, which takes far fewer states to track.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xtml_grammar import ir
from xtml_grammar.regular.measure import measure


def opening(markers: Sequence[str]) -> str:
    return markers[0][:2]


def may_open_marker(language: ir.Node, markers: Sequence[str]) -> bool:
    """False only if no string of `language` holds the opening."""
    facts = measure(language)
    return not facts or facts.may_hold(opening(markers))


def holding(texts: Iterable[str]) -> ir.Node:
    """The strings in which one of `texts` occurs."""
    return ir.sequence(ir.ANY_TEXT, ir.choice(*map(ir.literal, texts)), ir.ANY_TEXT)
