"""Reads requests into one Request, and reads and writes replies, in each API of `apis`."""

from .apis.base import FailedRequest, ReplyChoice
from .calls import Argument, PastCall, past_calls, split_arguments
from .compact import grammar_json, read_grammar_json
from .fields import read_object
from .model import ANY_OBJECT, SCHEMA_FIELD, Answer, Api, InputFormat, Prefill, Request, Tool
from .parts import content_parts
from .reader import OWN_GRAMMAR_FIELDS, read_request
from .replies import client_call, client_message, is_reply, read_capture, read_choices

__all__ = [
    "ANY_OBJECT",
    "OWN_GRAMMAR_FIELDS",
    "SCHEMA_FIELD",
    "Answer",
    "Api",
    "Argument",
    "FailedRequest",
    "InputFormat",
    "PastCall",
    "Prefill",
    "ReplyChoice",
    "Request",
    "Tool",
    "client_call",
    "client_message",
    "content_parts",
    "grammar_json",
    "is_reply",
    "past_calls",
    "read_capture",
    "read_choices",
    "read_grammar_json",
    "read_object",
    "read_request",
    "split_arguments",
]
