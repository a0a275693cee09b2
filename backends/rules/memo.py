"""What a dialect wrote for each node, kept from one grammar to the next."""

from __future__ import annotations

from dataclasses import dataclass

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.target import Context
from xtml_grammar.relaxation import Loss

# The alternatives that a node stands for, each a sequence in the dialect's syntax.
Options = tuple[str, ...]
Losses = dict[ir.Node, tuple[Loss, ...]]

_MEMO_BYTES = 64_000_000


@dataclass(eq=False, slots=True)
class Written:
    options: Options
    # The lines that the node added, and the other written nodes that it uses.
    parts: list[str | Written]
    losses: Losses | None = None
    steps: int = 0

    def gather(self) -> tuple[list[str], Losses, int]:
        """The lines, losses and steps of this node and of all that it uses, each once."""
        lines, losses, steps = [], {}, 0
        seen: set[str | Written] = set()
        pending: list[str | Written] = [self]
        while pending:
            part = pending.pop()
            if part in seen:
                continue
            seen.add(part)
            if isinstance(part, str):
                lines.append(part)
                continue
            pending += part.parts
            steps += part.steps
            if part.losses:
                losses.update(part.losses)
        return lines, losses, steps


class Memo:
    def __init__(self) -> None:
        self.written: dict[ir.Node, Written] = {}
        self.size = 0

    def within_limit(self) -> dict[ir.Node, Written]:
        """A full memo starts afresh. Writers that are under way keep the old one."""
        if self.size > _MEMO_BYTES:
            self.written, self.size = {}, 0
        return self.written


@bounded(8)
def memo_of(dialect: type, context: Context) -> Memo:
    return Memo()
