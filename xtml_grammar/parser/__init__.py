"""Parses a turn or a whole transcript, from text or ids, whole or streamed."""

from .calls import Call
from .lexer import Chunk
from .machine import Delta
from .problems import Problems, Source
from .transcript import Transcript, parse_transcript
from .turn import Output, StreamParser, Turn, parse, parse_choices

__all__ = [
    "Call",
    "Chunk",
    "Delta",
    "Output",
    "Problems",
    "Source",
    "StreamParser",
    "Transcript",
    "Turn",
    "parse",
    "parse_choices",
    "parse_transcript",
]
