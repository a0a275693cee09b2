"""What the core and a backend's emitter hand each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.format.definition import Format
from xtml_grammar.relaxation import Loss

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer


class Context(NamedTuple):
    format: Format
    tokenizer: Tokenizer | None
    spelled_markers: bool

    def marker_id(self, spelling: str) -> int:
        return (self.tokenizer or self.format.profile).control_tokens[spelling]

    def control_ids(self) -> list[int]:
        if self.tokenizer:
            return sorted(self.tokenizer.control_ids)
        return list(range(self.format.profile.ranks, self.format.profile.size))


class Artifact(NamedTuple):
    text: str
    # What the target could not hold, by the node that asked for it.
    losses: dict[ir.Node, tuple[Loss, ...]]


Emitter = Callable[[ir.Node, Context], Artifact]


def emit_within_limits(emit: Emitter, root: ir.Node, context: Context) -> Artifact | None:
    """None if the grammar takes too much work or text."""
    try:
        artifact = emit(root, context)
    except (limits.TooComplex, RecursionError):
        return None
    return artifact if len(artifact.text) <= limits.MAX_ARTIFACT_BYTES else None
