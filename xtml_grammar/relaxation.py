"""Listed departures of a grammar from its request."""

from __future__ import annotations

from typing import Literal, NamedTuple

from xtml_grammar.errors import brief

Effect = Literal["admits_invalid", "blocks_valid"]
ADMITS: Effect = "admits_invalid"
BLOCKS: Effect = "blocks_valid"


class Relaxation(NamedTuple):
    # None for response_format and for the turn as a whole.
    tool: str | None
    # A JSON pointer to the subschema, within the tool's parameters or the answer's schema.
    pointer: str
    keyword: str
    reason: str
    effect: Effect

    def __str__(self) -> str:
        owner = "turn" if self.tool is None else f"tool {brief(self.tool)}"
        place = f" at {brief(self.pointer, 200)}" if self.pointer else ""
        return f"{owner}{place}: {self.keyword}: {self.reason} ({self.effect})"


class Loss(NamedTuple):
    """A departure that does not know its place yet. `role` is the usual keyword behind it."""

    role: str
    reason: str
    effect: Effect


UNCOUNTED = Loss("thinking_budget", "this engine can't count tokens", ADMITS)
STILL_BARRED = Loss("spelled_markers", "this engine can't tell them from the real ones", BLOCKS)


class Origin(NamedTuple):
    """The keyword that plays a role in a shape: under `not`, a `minLength` plays `maxLength`."""

    role: str
    pointer: str
    keyword: str


def place(loss: Loss, pointer: str, origins: tuple[Origin, ...]) -> list[Relaxation]:
    culprits = [o for o in origins if o.role == loss.role] or [Origin("", pointer, loss.role)]
    return [Relaxation(None, o.pointer, o.keyword, loss.reason, loss.effect) for o in culprits]
