"""Listed departures of a grammar from its request."""

from __future__ import annotations

from typing import Literal, NamedTuple

from xtml_grammar.errors import brief

Effect = Literal["admits_invalid", "blocks_valid"]
ADMITS: Effect = "admits_invalid"
BLOCKS: Effect = "blocks_valid"
# The kind of a departure. Programs and metrics may rely on a code; the wording of a reason changes.
type Code = Literal[
    # In the request or its schema
    "not_strict",
    "server_tool",
    "ignored_keyword",
    "unsatisfiable",
    "call_count",
    # Past a limit of size or work
    "too_complex",
    "too_many_states",
    "too_many_values",
    "over_length_limit",
    # What a grammar can't say
    "unsupported",
    "not_negatable",
    "may_repeat",
    "fixed_order",
    "bounded_depth",
    "uncounted_tokens",
    "ambiguous_start",
    # Text that looks like a marker
    "spells_marker",
    "marker_text",
    "spellable_markers",
    # An engine's own limits
    "engine_gave_up",
    "refused_alone",
    "refused_together",
    "slow_index",
]


class Relaxation(NamedTuple):
    # None for response_format and for the turn as a whole.
    tool: str | None
    # A JSON pointer to the subschema, within the tool's parameters or the answer's schema.
    pointer: str
    keyword: str
    reason: str
    effect: Effect
    code: Code

    def __str__(self) -> str:
        owner = "turn" if self.tool is None else f"tool {brief(self.tool)}"
        place = f" at {brief(self.pointer, 200)}" if self.pointer else ""
        return f"{owner}{place}: {self.keyword}: {self.reason} ({self.effect})"


class Loss(NamedTuple):
    """A departure that does not know its place yet. `role` is the usual keyword behind it."""

    role: str
    reason: str
    effect: Effect
    code: Code


UNCOUNTED = Loss("thinking_budget", "this engine can't count tokens", ADMITS, "uncounted_tokens")
STILL_BARRED = Loss(
    "spelled_markers", "this engine can't tell them from the real ones", BLOCKS, "spells_marker"
)


class Origin(NamedTuple):
    """The keyword that plays a role in a shape: under `not`, a `minLength` plays `maxLength`."""

    role: str
    pointer: str
    keyword: str


def place(loss: Loss, pointer: str, origins: tuple[Origin, ...]) -> list[Relaxation]:
    culprits = [o for o in origins if o.role == loss.role] or [Origin("", pointer, loss.role)]
    return [
        Relaxation(None, o.pointer, o.keyword, loss.reason, loss.effect, loss.code)
        for o in culprits
    ]
