"""Faults in a model's output, as the parser and the validator report them."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar.errors import brief

_CONTEXT = 36


class Problem(NamedTuple):
    # Stable; docs/reference.md lists them.
    code: str
    # The offset in the output's text, in characters. Ids count as the text that they decode to.
    position: int
    message: str
    expected: str
    tool: str | None = None
    # A JSON pointer into the call's arguments or into the answer.
    pointer: str | None = None
    # The place among a reply's `choices`, where it has several.
    choice: int | None = None

    def __str__(self) -> str:
        tool = "" if self.tool is None else f" in {brief(self.tool)}"
        pointer = f" at {brief(self.pointer)}" if self.pointer else ""
        choice = "" if self.choice is None else f" of choice {self.choice}"
        place = f"{choice}{tool}{pointer}"
        return printable(f"{self.code}{place}: {self.message}; expected {self.expected}")

    def excerpt(self, text: str) -> str:
        """The text around the problem on one line, and a caret under the place."""
        from rich.cells import cell_len

        before = printable(text[max(self.position - _CONTEXT, 0) : self.position])
        after = printable(text[self.position : self.position + _CONTEXT])
        return f"{before}{after}\n{' ' * cell_len(before)}^"


HALF_CHARACTER = ("half of a surrogate pair stands alone", "a whole character")


def printable(text: str, keep: str = "") -> str:
    """Text that a terminal shows and never obeys."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
