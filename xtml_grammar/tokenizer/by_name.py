"""Loads a format and a tokenizer from the names that a command line or a worker is given."""

from __future__ import annotations

from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format, load_format
from xtml_grammar.tokenizer.tokenizer import Tokenizer, load_tokenizer


@bounded(8)
def load(
    definition: str | None, profile: str | None, tokenizer: str | None
) -> tuple[Format, Tokenizer | None]:
    """A format and a tokenizer by name, once in each process. "builtin" is the byte vocabulary."""
    format = load_format(definition, profile) if definition or profile else default_format()
    return format, load_tokenizer(tokenizer, format) if tokenizer else None
