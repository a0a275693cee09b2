"""The JSON lexemes and string formats of `grammars/json.toml`."""

from __future__ import annotations

import tomllib
from functools import cache

from xtml_grammar import charset, ir
from xtml_grammar.format.loader import packaged
from xtml_grammar.regular.pattern import parse_pattern

_TABLES = tomllib.loads(packaged("json.toml"))

FORMATS = frozenset(_TABLES["formats"])
SHORT_ESCAPES: dict[str, str] = _TABLES["escapes"]
INTEGER_DIGITS: int = _TABLES["digits"]["integer"]
FRACTION_DIGITS: int = _TABLES["digits"]["fraction"]
LARGEST_EXPONENT: int = _TABLES["digits"]["largest_exponent"]

VALUE_START = ir.chars(charset.union(charset.of('"[{-tfn'), charset.DIGIT))
AFTER_VALUE = ir.chars(charset.of(",:]}"))


def _separator(name: str) -> ir.Node:
    inner = ir.rule(name, ir.lexeme(parse_pattern(_TABLES["lexemes"][name])), VALUE_START)
    # xgrammar caches a rule that is used once apart from one that is used often, unless it
    # ends another rule.
    return ir.rule(name, inner)


COMMA, COLON = _separator("comma"), _separator("colon")


@cache
def format_language(name: str) -> ir.Node:
    """The one definition of a format, which grammars enforce and the validator asserts."""
    pattern = _TABLES["formats"].get(name) or _TABLES["parts"][name]
    for label, characters in _TABLES["classes"].items():
        pattern = pattern.replace(f"<{label}>", characters)
    return parse_pattern(pattern, format_language)
