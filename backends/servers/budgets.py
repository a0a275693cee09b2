"""A thinking budget for a server whose grammars can't count tokens."""

from __future__ import annotations

from dataclasses import replace

from xtml_grammar.format.definition import REASONING
from xtml_grammar.request import Request
from xtml_grammar.tokenizer import Tokenizer


def end_reasoning(request: Request, tokenizer: Tokenizer) -> tuple[list[int], Request]:
    """The ids that close a turn's reasoning and open its answer, and the request for the rest."""
    format = request.format
    rest = replace(request, effort=None, thinking_budget=None, prefill=None)
    open_id, close_id, sep_id, _ = tokenizer.marker_ids(format)
    end_tag = tokenizer.encode(format.end_name(format.channel(REASONING)))
    start_tag = tokenizer.encode(rest.channels[0].tag)
    return [close_id, *end_tag, sep_id, open_id, *start_tag, sep_id], rest
