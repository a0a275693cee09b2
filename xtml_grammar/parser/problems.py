"""The list of an output's problems, together with the output that they point into."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xtml_grammar.format.definition import Format
from xtml_grammar.problem import Problem


class Source(NamedTuple):
    """An output as it was read: text, with its control tokens at the odd places."""

    pieces: list[str]
    format: Format
    # The field of the channel that is open at the start.
    first_field: str | None


class Problems(list[Problem]):
    """A plain list that also knows the output, so that the faults can be shown in it."""

    def __init__(self, problems: Iterable[Problem] = (), output: Source | None = None) -> None:
        super().__init__(problems)
        self.output = output
        self._text: str | None = None

    @property
    def text(self) -> str:
        """The text that positions refer to."""
        if self._text is None:
            self._text = "".join(self.output.pieces) if self.output else ""
        return self._text

    def _repr_html_(self) -> str:
        from xtml_grammar.study.turns import problems_html

        return problems_html(self, self.output)
