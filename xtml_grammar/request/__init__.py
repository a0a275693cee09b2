"""One Request, and a reader for each API and each kind of tool."""

from .reader import (
    ANY_OBJECT,
    SCHEMA_FIELD,
    Answer,
    Prefill,
    Request,
    content_parts,
    read_object,
    read_request,
)

__all__ = [
    "ANY_OBJECT",
    "SCHEMA_FIELD",
    "Answer",
    "Prefill",
    "Request",
    "content_parts",
    "read_object",
    "read_request",
]
