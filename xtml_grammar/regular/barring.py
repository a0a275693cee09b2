"""What it means for text to spell a marker. The compiler and the lowerings all ask here.

All markers begin with the same two characters, `<|`. Free text is barred from whole markers only.
Constrained text is barred from that opening, which takes far fewer states to track.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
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


def without_opening(language: ir.Node, pair: str) -> ir.Node:
    """The strings of `language` that are not empty and don't hold the opening, `pair`."""
    return ir.intersection(language, ir.repeat(ir.ANY_CHAR, 1), ir.complement(holding([pair])))


class Ends(NamedTuple):
    """What some string of an expression does with the opening's two characters."""

    may_be_empty: bool = False
    starts_with_second: bool = False
    ends_with_first: bool = False
    holds_opening: bool = False

    def then(self, right: Ends) -> Ends:
        joins = self.ends_with_first and right.starts_with_second
        return Ends(
            self.may_be_empty and right.may_be_empty,
            self.starts_with_second or (self.may_be_empty and right.starts_with_second),
            right.ends_with_first or (right.may_be_empty and self.ends_with_first),
            self.holds_opening or right.holds_opening or joins,
        )


@bounded(1024)
def ends(node: ir.Node, pair: str) -> Ends:
    """For a plain expression, or a machine of `without_opening`."""
    parts = [ends(child, pair) for child in ir.children(node)]
    match node:
        case ir.Literal(text):
            return Ends(False, text[0] == pair[1], text[-1] == pair[0], pair in text)
        case ir.Chars(ranges):
            return Ends(False, *(charset.contains(ranges, c) for c in reversed(pair)))
        case ir.Choice():
            return Ends(*map(any, zip(*parts, strict=True)))
        case ir.Repeat(_, least, _):
            twice = parts[0].then(parts[0])
            return twice._replace(may_be_empty=twice.may_be_empty or not least)
        case ir.Machine(_, states):
            last = (label for s in states for label, to in s.edges if states[to].accepting)
            starts = any(parts[label].starts_with_second for label, _ in states[0].edges)
            return Ends(False, starts, any(parts[label].ends_with_first for label in last))
    return reduce(Ends.then, parts, Ends(may_be_empty=True))
