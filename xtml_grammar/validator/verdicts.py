"""`validate` and `validate_transcript`: all that is wrong with an output, given its request."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import msgspec

from xtml_grammar.format.definition import Format
from xtml_grammar.format.loader import default_format
from xtml_grammar.options import Options
from xtml_grammar.parser import Chunk, Output, Problems, Turn
from xtml_grammar.request import Request, is_reply, read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer
from xtml_grammar.validator.judgement import all_problems, judge
from xtml_grammar.validator.rows import PaddedRow, is_bare
from xtml_grammar.validator.transcript import judge_transcript


def validate(
    output: Output | Turn,
    request: Any,
    *,
    tokenizer: Tokenizer | str | None = None,
    format: Format | None = None,
    **options: Any,
) -> Problems:
    """An output's problems in order, or none if it is valid. It takes the compile options.

    Text or ids may be a row of `generate()`, with its padding and its prompt.
    """
    checked = read_request(request, format)
    found = None if tokenizer is None else read_tokenizer(tokenizer, checked.format)
    settings = Options.for_verdicts(options)
    if isinstance(output, Turn) or is_bare(output, checked.format, found) or is_reply(output):
        return all_problems(judge(output, checked, found, settings))
    return _validate_row(PaddedRow(output, checked.format, found), checked, found, settings)


def _validate_row(
    row: PaddedRow, request: Request, tokenizer: Tokenizer | None, options: Options
) -> Problems:
    start = row.start
    *prompt, last = row.messages()
    if prompt and row.begins_with_prompt() and (at := row.after_prefix(*last, request)) is not None:
        # The row shows the turn from its beginning, wherever the masks began.
        if request.prefill and not row.has_reasoning(*last):
            request = replace(request, effort=None)  # a continued answer needs no think channel
        start, request = at, replace(request, prefill=None)
        options = msgspec.structs.replace(options, start="first_token")
    return all_problems(judge(row.part(start, row.end), request, tokenizer, options))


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
    return judge_transcript(transcript, format, found, Options.for_verdicts(options)).problems
