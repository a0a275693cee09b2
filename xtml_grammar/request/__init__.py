"""One Request, and a reader for each API and each kind of tool."""

from .calls import Argument, PastCall, past_calls, split_arguments
from .compact import grammar_json, read_grammar_json
from .fields import read_object
from .model import ANY_OBJECT, SCHEMA_FIELD, Answer, Api, InputFormat, Prefill, Request, Tool
from .parts import content_parts
from .reader import OWN_GRAMMAR_FIELDS, read_request
from .replies import client_call, client_message

__all__ = [
    "ANY_OBJECT",
    "OWN_GRAMMAR_FIELDS",
    "SCHEMA_FIELD",
    "Answer",
    "Api",
    "Argument",
    "InputFormat",
    "PastCall",
    "Prefill",
    "Request",
    "Tool",
    "client_call",
    "client_message",
    "content_parts",
    "grammar_json",
    "past_calls",
    "read_grammar_json",
    "read_object",
    "read_request",
    "split_arguments",
]
