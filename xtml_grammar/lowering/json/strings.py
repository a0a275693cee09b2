"""The strings of a schema as Text nodes, and the check that some string fits one.

An engine must never be led into a string that it can't finish. So a pattern is checked against its
bounds: `^(ab)+$` with exactly three characters is NOTHING.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from xtml_grammar import ir, jsontext
from xtml_grammar.format.definition import Markers
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular import barring
from xtml_grammar.regular.automaton import has_length, machine_of, shortest_string
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.regular.measure import measure, shortest_example
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss
from xtml_grammar.schema.shapes import lower_limit

# An expression with up to this many positions needs no automaton to be known as harmless.
SMALL_EXPRESSION = 1000
_SHORT_RUN = 8
LARGE_PATTERN = Loss("pattern", "needs too large an automaton", ADMITS, "too_many_states")


def fitted(
    string: ir.JsonString, markers: Markers | None, budget: Budget
) -> tuple[ir.JsonString | None, list[Loss]]:
    """`string` in its simplest form, or None if no text fits it.

    Give `markers` for text outside JSON, where no escape can stand in for their opening.
    """
    losses: list[Loss] = []
    parts = ir.conjuncts(string.language)
    while True:
        try:
            simple = _simplify(parts, string.least, string.most)
            return (simple if _has_text(simple, markers, budget, losses) else None), losses
        except TooComplex:
            budget.raise_if_exhausted()
            losses.append(LARGE_PATTERN)
            parts = parts[:-1]


def lower_string(
    string: ir.JsonString, encoding: ir.Encoding, length_limits: dict[str, int], budget: Budget
) -> tuple[ir.Text, list[Loss]]:
    """`length_limits` has the most that `minLength` and `maxLength` may ask an engine to count."""
    least, most, losses = string.least, string.most, []
    is_plain = all(map(measure, ir.conjuncts(string.language)))
    if is_plain and not least and most is None:
        return ir.Text(string.language, 0, None, encoding), []

    def is_over(keyword: str, bound: int) -> bool:
        limit = length_limits.get(keyword, bound)
        if bound > limit:
            reason = f"is over the limit of {limit}"
            losses.append(Loss(keyword, reason, ADMITS, "over_length_limit"))
        return bound > limit

    most = None if most is None or is_over("maxLength", most) else most
    least = 1 if least > 1 and is_over("minLength", least) else least
    parts = ir.conjuncts(string.language)
    while True:
        simple = _simplify(parts, least, most)
        needs_automaton = simple.least or simple.most is not None or not is_plain
        try:
            # Patterns are dropped, the last first, until the automaton is small. The bounds stay.
            if needs_automaton and simple.language is not ir.ANY_TEXT:
                budget.raise_if_exhausted()
                machine_of(simple.language, budget)
            return ir.Text(simple.language, simple.least, simple.most, encoding), losses
        except TooComplex:
            losses.append(LARGE_PATTERN)
            parts = parts[:-1]


def _simplify(parts: tuple[ir.Node, ...], least: int, most: int | None) -> ir.JsonString:
    """Move the count of a pattern like ^[a-z]{1,255}$ into the bounds, and drop idle bounds."""
    loose = []
    for part in parts:
        match part:
            case ir.Repeat(ir.Chars() as item, low, high):
                if item is ir.ANY_CHAR or max(low, high or 0) > _SHORT_RUN:
                    least, most, part = max(least, low), lower_limit(most, high), ir.repeat(item)
        loose.append(part)
    for facts in filter(None, map(measure, loose)):
        if most is None or least <= most:
            least = 0 if facts.shortest >= least else least
            most = None if most is not None and facts.longest <= most else most
    return ir.JsonString(ir.intersection(*loose), least, most)


def _has_text(
    string: ir.JsonString, markers: Markers | None, budget: Budget, losses: list[Loss]
) -> bool:
    language, least, most = string.language, string.least, string.most
    if language is ir.NOTHING or (most is not None and most < least):
        return False
    if language is ir.ANY_TEXT:
        return True
    is_guarded = markers and barring.may_open_marker(language, markers)
    opening = barring.opening(markers) if markers and is_guarded else None
    for example in _examples(language, budget):
        fits = least <= len(example) and (most is None or len(example) <= most)
        if fits and not (opening and opening in example):
            return True

    def has_length_in(machine: ir.Node) -> bool:
        return isinstance(machine, ir.Machine) and has_length(machine, least, most, budget)

    machine = machine_of(language, budget)
    if not has_length_in(machine):
        return False
    if opening:
        writable = ir.intersection(machine, ir.complement(barring.holding([opening])))
        if not has_length_in(machine_of(writable, budget)):
            reason = f"only text that holds {opening} fits"
            losses.append(Loss("pattern", reason, BLOCKS, "marker_text"))
            return False
    return True


def _examples(language: ir.Node, budget: Budget) -> Iterator[str]:
    """A few strings of a language, which show without its automaton that it can be written.

    A large plain expression gets none, and nor do loops that must all match. An engine may take
    those as they are, and only building their automaton shows that they won't overwhelm it.
    """
    parts = ir.conjuncts(language)
    facts = [found for part in parts if (found := measure(part))]
    if len(facts) < len(parts):
        if (example := shortest_string(language, budget)) is not None:
            yield example
        return
    size = sum(found.size for found in facts)
    crosses_loops = len(parts) > 1 and any(found.longest == math.inf for found in facts)
    if size <= SMALL_EXPRESSION and not crosses_loops:
        budget.spend(size // 4)
        for part in reversed(parts):
            example = shortest_example(part)
            if all(other is part or Stepper(other, budget).matches(example) for other in parts):
                yield example


def json_string(value: str, markers: Markers) -> ir.Node:
    """A constant string in JSON: as it is, or with everything beyond ASCII escaped."""
    spelled = jsontext.quote(value)
    for marker in markers:
        spelled = spelled.replace(marker, f"\\u{ord(marker[0]):04x}{marker[1:]}")
    if spelled.isascii():
        return ir.Literal(spelled)
    escaped = "".join(c if c.isascii() else _escape(c) for c in spelled)
    return ir.choice(ir.Literal(spelled), ir.Literal(escaped))


def _escape(character: str) -> str:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
