"""`validate` and `validate_transcript`: all that is wrong with an output, given its request."""

from __future__ import annotations

from typing import Any

from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.parser import Chunk, Output, Problems, Turn
from xtml_grammar.request import read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer
from xtml_grammar.validator.judgement import all_problems, judge
from xtml_grammar.validator.rules import read_options
from xtml_grammar.validator.transcript import judge_transcript


def validate(
    output: Output | Turn,
    request: Any,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    **options: Any,
) -> Problems:
    """An output's problems in order, or none if it is valid. It takes the compile options."""
    checked = read_request(request, format)
    found = None if tokenizer is None else read_tokenizer(tokenizer, checked.format)
    return all_problems(judge(output, checked, found, read_options(options)))


def validate_transcript(
    transcript: Chunk,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    **options: Any,
) -> Problems:
    """Check each turn against the tools declared before it, and each result against its call."""
    format = format or default_format()
    found = None if tokenizer is None else read_tokenizer(tokenizer, format)
    return judge_transcript(transcript, format, found, read_options(options)).problems
