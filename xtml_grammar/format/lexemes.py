"""The JSON lexemes and string formats of `grammars/json.toml`."""

from __future__ import annotations

import tomllib

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.loader import packaged
from xtml_grammar.regular.pattern import parse_pattern

_TABLES = tomllib.loads(packaged("json.toml"))

FORMATS = frozenset(_TABLES["formats"])
# For these formats, `format_language` also holds strings that the standard refuses.
LOOSE_FORMATS = frozenset(_TABLES["loose_formats"])
SHORT_ESCAPES: dict[str, str] = _TABLES["escapes"]
INTEGER_DIGITS: int = _TABLES["digits"]["integer"]
BOUND_DIGITS: int = _TABLES["digits"]["bounded_integer"]
FRACTION_DIGITS: int = _TABLES["digits"]["fraction"]
LARGEST_EXPONENT: int = _TABLES["digits"]["largest_exponent"]


def json_lexeme(name: str) -> ir.Node:
    return parse_pattern(_TABLES["lexemes"][name])


COMMA, COLON = (ir.rule(name, ir.punctuation(json_lexeme(name))) for name in ("comma", "colon"))


@bounded(128)
def format_language(name: str) -> ir.Node:
    """The one definition of a format, which grammars enforce and the validator asserts."""
    pattern = _TABLES["formats"].get(name) or _TABLES["parts"][name]
    for label, characters in _TABLES["classes"].items():
        pattern = pattern.replace(f"<{label}>", characters)
    return parse_pattern(pattern, format_language)
