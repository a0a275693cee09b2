"""The classes behind the two flags. vLLM imports this only for them, which switches us on."""

from __future__ import annotations

from typing import Any

from vllm.parser.abstract_parser import DelegatingParser
from vllm.reasoning.kimi_k3_reasoning_parser import KimiK3ReasoningParser
from vllm.tool_parsers import ToolParser

from xtml_grammar.errors import SetupError

from ..servers.launch import PARSER_NAME
from ..servers.settings import operator_settings
from . import contract, engine, outputs
from .parser import XtmlParser

_FLAGS = (
    f"--enable-auto-tool-choice --tool-call-parser {PARSER_NAME} --reasoning-parser {PARSER_NAME}"
)


class XtmlReasoningParser(KimiK3ReasoningParser):
    """Tells the engine where reasoning ends, which is where a client's own grammar starts."""


class XtmlToolParser(ToolParser):
    """Marks the flag. vLLM gives a tool parser no token ids, so `XtmlParser` does the work."""


class _Composed(XtmlParser):
    reasoning_parser_cls = XtmlReasoningParser
    tool_parser_cls = XtmlToolParser


def _new_parser(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM has no registry of whole parsers, so ours stands in for the one that it composes."""
    ours = (cls.reasoning_parser_cls is XtmlReasoningParser, cls.tool_parser_cls is XtmlToolParser)
    if not any(ours):
        return object.__new__(cls)
    if not all(ours):
        raise SetupError("flags", f"pass all of {_FLAGS}")
    parser = _Composed(*args, **kwargs)
    parser.tool_strict_level = cls.tool_strict_level
    return parser


operator_settings()  # A mistake in them should stop the server before it loads the weights.
contract.install()
engine.install()
outputs.install()
DelegatingParser.__new__ = staticmethod(_new_parser)
