"""Counts verdicts. Each worker fills a tally of its own, and tallies add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from xtml_grammar.limits import MAX_REPORT_ROWS
from xtml_grammar.problem import Problem
from xtml_grammar.reports.rates import Rate
from xtml_grammar.validator.judgement import Judgement

NO_TOOL, OTHERS = "(no tool)", "(others)"
_LONGEST_LABEL = 256
_EXAMPLES_PER_CAUSE, _EXAMPLE_CONTEXT = 3, 240
# What a cut does to a turn: it breaks the last call or the answer, or leaves half a marker.
_EFFECTS_OF_A_CUT = frozenset({"malformed_call", "invalid_json", "call_required", "stray_marker"})


class Example(NamedTuple):
    # The record's file, line and ids.
    place: dict[str, Any]
    problem: Problem
    # The text on both sides of the problem.
    before: str
    after: str


def first_cause(judgement: Judgement) -> Problem:
    """An invalid turn's earliest problem that does not just follow from another."""
    problems = judgement.problems
    cut = next((problem for problem in problems if problem.code == "truncated"), None)
    # A missing call follows from whatever else went wrong.
    effects = _EFFECTS_OF_A_CUT if cut else ("call_required",)
    earlier = {(p.code, p.position) for _, own in judgement.calls[:-1] for p in own}
    causes = (p for p in problems if p.code not in effects or (p.code, p.position) in earlier)
    found = next(causes, problems[0])
    return cut if cut and found.position >= cut.position else found


class Tally:
    def __init__(self) -> None:
        self.lines = Counter(valid=0, invalid=0, failed=0, unusable=0, skipped=0)
        self.turn_count = self.calling_turn_count = 0
        # Invalid turns by their first cause.
        self.causes: Counter[str] = Counter()
        # For each tool, its calls by their first problem. Valid ones count under "".
        self.tools: dict[str, Counter[str]] = {}
        self.by_problem: Counter[str] = Counter()
        self.by_tool: Counter[str] = Counter()
        self.examples: dict[str, list[Example]] = {}

    @property
    def turns(self) -> Rate:
        return Rate(self.turn_count - self.causes.total(), self.turn_count)

    @property
    def failures(self) -> Rate:
        failed = self.lines["failed"]
        return Rate(failed, failed + self.lines["valid"] + self.lines["invalid"])

    @property
    def calling_turns(self) -> Rate:
        return Rate(self.calling_turn_count, self.turn_count)

    @property
    def calls(self) -> Rate:
        tools = self.tools.values()
        return Rate(sum(calls[""] for calls in tools), sum(calls.total() for calls in tools))

    def cause(self, code: str) -> Rate:
        return Rate(self.causes[code], self.turn_count)

    def tool(self, name: str) -> Rate:
        calls = self.tools.get(name, Counter())
        return Rate(calls[""], calls.total())

    def count(self, judgements: Sequence[Judgement], place: dict[str, Any]) -> bool:
        """Count one record's turns, and tell whether all are valid."""
        is_valid = True
        for judgement in judgements:
            self.turn_count += 1
            self.calling_turn_count += bool(judgement.calls)
            for call, problems in judgement.calls:
                self._calls_of(call.name)[problems[0].code if problems else ""] += 1
            if judgement.problems:
                is_valid = False
                self._count_invalid(judgement, place)
        self.lines["valid" if is_valid else "invalid"] += 1
        return is_valid

    def _calls_of(self, name: str) -> Counter[str]:
        calls = self.tools.get(name)
        if calls is None:
            calls = self.tools.setdefault(label(name or NO_TOOL, self.tools), Counter())
        return calls

    def _count_invalid(self, judgement: Judgement, place: dict[str, Any]) -> None:
        for problem in judgement.problems:
            self.by_problem[problem.code] += 1
            self.by_tool[label(problem.tool or NO_TOOL, self.by_tool)] += 1
        cause = first_cause(judgement)
        self.causes[cause.code] += 1
        if self._wants_example(cause):
            self.examples[cause.code].append(_example(judgement, cause, place))

    def _wants_example(self, problem: Problem) -> bool:
        """The first few of each cause are kept, but none that repeats another."""
        kept = self.examples.setdefault(problem.code, [])
        return len(kept) < _EXAMPLES_PER_CAUSE and all(e.problem != problem for e in kept)

    def add(self, other: Tally) -> None:
        self.turn_count += other.turn_count
        self.calling_turn_count += other.calling_turn_count
        self.lines.update(other.lines)
        self.causes.update(other.causes)
        self.by_problem.update(other.by_problem)
        for name, count in other.by_tool.items():
            self.by_tool[label(name, self.by_tool)] += count
        for name, calls in other.tools.items():
            self._calls_of(name).update(calls)
        for code, examples in other.examples.items():
            for example in examples:
                if self._wants_example(example.problem):
                    self.examples[code].append(example)


def label(name: str, known: Any) -> str:
    """A model may invent any number of names, so those past a limit share one row."""
    name = name[:_LONGEST_LABEL]
    return name if name in known or len(known) < MAX_REPORT_ROWS else OTHERS


def _example(judgement: Judgement, problem: Problem, place: dict[str, Any]) -> Example:
    text, at = judgement.locate(problem)
    start, end = max(at - _EXAMPLE_CONTEXT, 0), at + _EXAMPLE_CONTEXT
    before, after = "…" * (start > 0) + text[start:at], text[at:end] + "…" * (end < len(text))
    return Example(place, problem, before, after)
