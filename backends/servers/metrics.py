"""The plugins' Prometheus metrics. A label is one of the library's codes, never a client's text."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

# Takes a metric's name, the value of its label if it has one, and an amount.
type Record = Callable[[str, str, float], None]

SLOW_STEP_SECONDS = 0.01
FIRST_MASK = "first_mask_seconds"
_FIRST_MASK_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
# Each counter's help, and its labels.
_COUNTERS: dict[str, tuple[str, list[str]]] = {
    "constrained_requests": ("Sequences that ran under a turn's grammar.", []),
    "slow_steps": (f"Masks and accepted tokens that took over {SLOW_STEP_SECONDS} s.", []),
    "relaxations": ("Relaxations that finished turns have met.", ["code"]),
    "cut_calls": ("Replies that ended inside a call.", []),
    "repairs": ("Faults in the model's output that the parser repaired.", ["code"]),
    "matcher_failures": ("Sequences that failed in their matcher.", ["fault"]),
}


@cache
def register() -> dict[str, Any]:
    # A server tells this library whether processes share metrics before it is first imported.
    from prometheus_client import Counter, Histogram

    said = "Time spent on a sequence's matcher up to its first mask."
    first_mask = Histogram(f"xtml:{FIRST_MASK}", said, buckets=_FIRST_MASK_BUCKETS)
    counters = {name: Counter(f"xtml:{name}", *spec) for name, spec in _COUNTERS.items()}
    return counters | {FIRST_MASK: first_mask}


def record(name: str, label: str = "", amount: float = 1) -> None:
    metric = register()[name]
    if name == FIRST_MASK:
        metric.observe(amount)
    else:
        (metric.labels(label) if label else metric).inc(amount)
