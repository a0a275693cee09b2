"""Moved to `xtml_grammar.request`."""

from xtml_grammar.request import is_reply as is_reply
