"""Turns a string shape into a Text node that some string satisfies, or into NOTHING.

An engine must never be led into a string that it can't finish. So a pattern is checked against its
bounds here: `^(ab)+$` with exactly three characters is NOTHING.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from xtml_grammar import ir, jsontext
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.format.definition import Markers
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular import barring
from xtml_grammar.regular.automaton import has_length, machine_of
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.regular.measure import measure, shortest_example
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss
from xtml_grammar.schema.shapes import String, lower_limit

# An expression with up to this many positions needs no automaton to be known as harmless.
_SMALL_EXPRESSION = 1000
_SHORT_RUN = 8


def text_node(
    shape: String, encoding: ir.Encoding, settings: Settings, budget: Budget
) -> tuple[ir.Node, list[Loss]]:
    losses: list[Loss] = []
    language, least, most = shape.language, shape.least, shape.most
    if (whole := ir.Text(language, least, most, encoding)).is_free:
        return whole, losses
    length_limit = settings.length_limit
    if settings.counts_raw_text and encoding is ir.Encoding.RAW and language is ir.ANY_TEXT:
        length_limit = max(least, most or 0)
    if most is not None and most > length_limit:
        facts = measure(language)
        if not facts or facts.longest > most:
            losses.append(
                Loss(
                    "maxLength", f"is over the limit of {length_limit}", ADMITS, "over_length_limit"
                )
            )
        most = None
    if least > max(length_limit, 1):
        losses.append(
            Loss("minLength", f"is over the limit of {length_limit}", ADMITS, "over_length_limit")
        )
        least = 1
    parts = list(language.items) if isinstance(language, ir.Intersection) else [language]
    while True:
        try:
            language, low, high = _simplify(parts, least, most)
            node = _checked(
                ir.Text(language, low, high, encoding), settings.markers, budget, losses
            )
            return node, losses
        except TooComplex:
            budget.raise_if_exhausted()
            losses.append(
                Loss("pattern", "needs too large an automaton", ADMITS, "too_many_states")
            )
            parts = parts[:-1]


def _simplify(
    parts: list[ir.Node], least: int, most: int | None
) -> tuple[ir.Node, int, int | None]:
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
    return ir.intersection(*loose), least, most


def _checked(text: ir.Text, markers: Markers, budget: Budget, losses: list[Loss]) -> ir.Node:
    language, least, most = text.language, text.least, text.most
    if language is ir.NOTHING or (most is not None and most < least):
        return ir.NOTHING
    if language is ir.ANY_TEXT:
        return text
    # Inside JSON an escape can always stand in for a marker's first character.
    guarded = text.encoding is not ir.Encoding.JSON and barring.may_open_marker(language, markers)
    opening = barring.opening(markers)
    # Bounds need the automaton: if it is too large, the pattern has to go and the bounds can stay.
    examples = () if least or most is not None else _examples(language, budget)
    if any(not (guarded and opening in example) for example in examples):
        return text
    machine = machine_of(language, budget)
    if not isinstance(machine, ir.Machine) or not has_length(machine, least, most, budget):
        return ir.NOTHING
    if guarded:
        spelled = barring.holding([opening])
        writable = machine_of(ir.intersection(machine, ir.complement(spelled)), budget)
        if not isinstance(writable, ir.Machine) or not has_length(writable, least, most, budget):
            losses.append(
                Loss("pattern", f"only text that holds {opening} fits", BLOCKS, "marker_text")
            )
            return ir.NOTHING
    return text


def _examples(language: ir.Node, budget: Budget) -> Iterator[str]:
    """A few strings of a small language. They show without an automaton that it can be written."""
    parts = language.items if isinstance(language, ir.Intersection) else (language,)
    facts = [found for part in parts if (found := measure(part))]
    size = sum(found.size for found in facts)
    crosses_loops = len(parts) > 1 and any(found.longest == math.inf for found in facts)
    if len(facts) == len(parts) and size <= _SMALL_EXPRESSION and not crosses_loops:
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
