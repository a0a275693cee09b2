"""What a dialect wrote for each node, kept from one grammar to the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned
from xtml_grammar.relaxation import Loss

# What a node stands for: each alternative is a sequence in the dialect's syntax.
type Alternatives = tuple[str, ...]
type Losses = dict[ir.Node, tuple[Loss, ...]]

_MEMO_BYTES = 64_000_000


@dataclass(eq=False, slots=True)
class Written:
    alternatives: Alternatives
    # The lines that the node added, and the other written nodes that it uses.
    parts: list[str | Written]
    losses: Losses | None = None
    # The node that was lowered here, and the steps that this took.
    cost: tuple[ir.Node, int] | None = None

    def gather(self) -> tuple[list[str], Losses, dict[ir.Node, int]]:
        """The lines, losses and costs of this node and of all that it uses, each once."""
        lines, losses, costs = [], {}, []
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
            if part.cost:
                costs.append(part.cost)
            if part.losses:
                losses.update(part.losses)
        return lines, losses, dict(costs)


class Memo:
    def __init__(self) -> None:
        self.written: dict[ir.Node, Written] = {}
        self.size = 0

    def within_limit(self) -> dict[ir.Node, Written]:
        """A full memo starts afresh. Writers that are under way keep the old one."""
        if self.size > _MEMO_BYTES:
            self.written, self.size = {}, 0
        return self.written


@owned(bounded(8))
def memo_of(owner: object, key: Hashable) -> Memo:
    """`owner` is the tokenizer or the format, and `key` is all else that the text depends on."""
    return Memo()
