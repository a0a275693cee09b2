"""Parses a turn or a whole transcript, from text or ids, whole or streamed.

states.py explains how raw output is parsed, and leaks.py how a provider's reply is.
"""

from .calls import Call
from .complete import Output, parse, parse_choices
from .draft import Delta
from .lexer import Chunk
from .result import Problems, Source, Turn
from .stream import StreamParser
from .transcript import Transcript, parse_transcript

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
