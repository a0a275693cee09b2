"""Tests strings against a schema's patterns and formats, with jsonschema-rs's regex engines.

A pattern is read as the compiler reads it, so that grammars and the validator agree, and then runs
in linear time. One that is not regular, such as `(a)\\1`, runs on the backtracking engine under a
limit. Compiled patterns are large, so all schemas share them through one cache.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import jsonschema_rs

from xtml_grammar import ir
from xtml_grammar.caching import weighted
from xtml_grammar.format.lexemes import LOOSE_FORMATS, format_language
from xtml_grammar.limits import MAX_PATTERN_LENGTH, MAX_SCHEMA_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import determinize
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.regular.syntax import RegexWriter

CACHE_BYTES = 64_000_000
_SIZES: dict[str, Any] = {"size_limit": 32_000_000, "dfa_size_limit": 500_000}
# Most strings need few backtracks, and should not be charged for the most that any may take.
_BACKTRACK_LIMITS = (300, 10_000, 1_000_000)
_DETERMINIZING_STEPS = 20_000


class CompiledPattern(NamedTuple):
    # One linear engine, or a backtracking one for each limit, or none for an unreadable pattern.
    engines: tuple[Any, ...]
    # About the states of its automaton, and the steps that it took to build.
    size: int
    steps: int
    # How many characters times states a linear engine gets through in one step.
    pace: int = 2000

    @property
    def weight(self) -> int:
        """About the bytes that it holds."""
        return min(len(self.engines) * (30_000 + 400 * self.size) + 1000, CACHE_BYTES // 2)

    def test(self, text: str, budget: Budget) -> bool | None:
        """None where that can't be told."""
        try:
            if len(self.engines) == 1:
                budget.spend(1 + len(text) * (self.size + 20) // self.pace)
                return bool(self.engines[0].is_valid(text))
            for engine, limit in zip(self.engines, _BACKTRACK_LIMITS, strict=False):
                # A lookaround may read the rest of the text from each position.
                budget.spend((limit + len(text) * min(len(text), limit) // 250) // 20)
                error = next(engine.iter_errors(text), None)
                if error is None or "pattern" in error.kind.as_dict():
                    return error is None
        except ValueError:  # half a surrogate pair is no Unicode text
            pass
        return None


@weighted(CACHE_BYTES, lambda found: found.weight)
def compile_pattern(keyword: str, source: str | ir.Node) -> CompiledPattern:
    """For the value of `pattern` or `format`, or for a pattern that is already read."""
    if not isinstance(source, str):
        return _linear(source) or CompiledPattern((), 0, _DETERMINIZING_STEPS)
    if keyword == "format":
        return _format(source)
    with suppress(PatternError, RecursionError):
        if found := _linear(search_language(source)):
            return found
    return _backtracking(source)


def _linear(language: ir.Node, **keywords: str) -> CompiledPattern | None:
    try:
        measured = measure(language)
        plain = language if measured else determinize(language).machine
        if not plain:
            return None
        regex = f"^{RegexWriter(Budget(MAX_SCHEMA_STEPS)).write(plain)}$"
        engine = _engine(regex, jsonschema_rs.RegexOptions(**_SIZES), **keywords)
    except (TooComplex, RecursionError, ValueError):
        return None
    size = measured.size if measured else len(regex) // 8
    steps = 200 + 5 * size + (0 if measured else _DETERMINIZING_STEPS)
    found = CompiledPattern((engine,), size, steps)
    # In a pattern such as `a.{9000}b`, all states can be active at once.
    is_crowded = measured and measured.longest == math.inf and size > 4000
    return found._replace(pace=200) if is_crowded else found


def _backtracking(pattern: str) -> CompiledPattern:
    engines: tuple[Any, ...] = ()
    if len(pattern) <= MAX_PATTERN_LENGTH:
        with suppress(ValueError):
            engines = tuple(
                _engine(pattern, jsonschema_rs.FancyRegexOptions(backtrack_limit=limit, **_SIZES))
                for limit in _BACKTRACK_LIMITS
            )
    return CompiledPattern(engines, 10 * len(pattern), _DETERMINIZING_STEPS)


def _format(name: str) -> CompiledPattern:
    # Grammars know only the outline of a format such as `regex`; jsonschema-rs checks the rest.
    more = {"format": name} if name in LOOSE_FORMATS else {}
    return _linear(format_language(name), **more) or CompiledPattern((), 0, 0)


def _engine(regex: str, options: Any, **keywords: str) -> Any:
    schema = {"pattern": regex, **keywords}
    return jsonschema_rs.Draft202012Validator(
        schema, pattern_options=options, validate_formats=True
    )
