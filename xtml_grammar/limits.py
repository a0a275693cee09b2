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

MAX_ALTERNATIVES = 64
MAX_AUTOMATON_STEPS = 100_000
MAX_KEY_STATES = 2500
MAX_SCHEMA_KEY_STATES = 10_000
MAX_SCHEMA_STEPS = 400_000
MAX_REQUEST_STEPS = 1_200_000
MAX_ARTIFACT_BYTES = 8_000_000
# xgrammar's compile time grows with its states times its rules: this is about 20 seconds.
MAX_STATES_TIMES_RULES = 10**9

MAX_VALIDATION_STEPS = 2_000_000
MAX_VIOLATIONS = 100
MAX_REPORT_ROWS = 1000


class TooComplex(Exception):
    """A budget ran out. Whoever catches this relaxes a keyword or refuses the request."""


class Budget:
    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.spent = 0
        self._paid_for: set[object] = set()

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.steps:
            raise TooComplex

    def raise_if_exhausted(self) -> None:
        """After catching TooComplex: pass it on if this budget ran out, and not a smaller one."""
        if self.spent > self.steps:
            raise TooComplex

    def spend_once(self, work: object, steps: int) -> None:
        """For cached work, which costs the same whether or not it is in the cache yet."""
        if work not in self._paid_for:
            self._paid_for.add(work)
            self.spend(steps)

    def spend_on_constant(self, text: str) -> None:
        # xgrammar merges common prefixes one character a pass.
        self.spend(3 + len(text) // 4 + len(text) ** 2 // 256)
