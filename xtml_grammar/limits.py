"""Limits on what a request may ask for. docs/limits.md explains each.

Work is counted in steps, never in seconds, so the same request always gets the same grammar.
A step is about a microsecond.
"""

MAX_TOOLS = 4096
MAX_TOOLS_BYTES = 8_000_000
MAX_NAME_LENGTH = 1024
MAX_SCHEMA_BYTES = 2_000_000
MAX_LINE_BYTES = 128_000_000
MAX_SUBSCHEMAS = 25_000
MAX_SCHEMA_DEPTH = 100
MAX_PATTERN_LENGTH = 10_000
MAX_PATTERN_DEPTH = 50
MAX_PATTERN_PROPERTIES = 32

MAX_ENUM_STRINGS = 50_000
MAX_ENUM_NUMBERS = 4000
MAX_CONSTANT_LENGTH = 10_000

MAX_ALTERNATIVES = 64
MAX_AUTOMATON_STEPS = 100_000
MAX_KEY_STATES = 2500
MAX_SCHEMA_KEY_STATES = 10_000
MAX_SCHEMA_STEPS = 400_000
MAX_EXACT_STEPS = 1_500_000
MAX_COMPILE_STEPS = 10_000_000
MAX_REQUEST_STEPS = 1_200_000
MAX_ARTIFACT_BYTES = 8_000_000

MAX_VALIDATION_STEPS = 2_000_000
MAX_VIOLATIONS = 100
MAX_REPORT_ROWS = 1000
MAX_PAIRING_BYTES = 50_000_000


class TooComplex(Exception):
    """A budget ran out. Whoever catches this relaxes a keyword or refuses the request."""


class Budget:
    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.spent = 0
        # The steps of each piece of cached work that was paid for.
        self.cached_work: dict[object, int] = {}

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.steps:
            raise TooComplex

    @property
    def is_exhausted(self) -> bool:
        return self.spent > self.steps

    def extend(self, steps: int) -> None:
        """Allow `steps` more. Work that was refused for its cost was never done, so it is free."""
        self.spent = min(self.spent, self.steps)
        self.steps += steps

    def raise_if_exhausted(self) -> None:
        """After catching TooComplex: pass it on if this budget ran out, and not a smaller one."""
        if self.is_exhausted:
            raise TooComplex

    def spend_once(self, work: object, steps: int) -> None:
        """For cached work, which costs the same whether or not it is in the cache yet."""
        if work not in self.cached_work:
            self.cached_work[work] = steps
            self.spend(steps)
