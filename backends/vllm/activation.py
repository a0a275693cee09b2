"""The classes behind the flags. Importing this sets the hooks of every module of the plugin."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from vllm.parser.abstract_parser import DelegatingParser
from vllm.reasoning.kimi_k3_reasoning_parser import KimiK3ReasoningParser
from vllm.tool_parsers import ToolParser

from xtml_grammar.errors import SetupError

from ..servers import tickets
from ..servers.settings import VARIABLE, operator_settings
from . import FLAGS, engine, outputs, requests, startup  # noqa: F401
from .parser import XtmlParser

_COPIED_BY_RAY = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"


class XtmlReasoningParser(KimiK3ReasoningParser):
    """Tells the engine where reasoning ends, which is where a client's own grammar starts."""


class XtmlToolParser(ToolParser):
    """Marks the flag. vLLM gives a tool parser no token ids, so `XtmlParser` does the work."""

    def adjust_request(self, request: Any) -> NoReturn:
        raise SetupError("vllm", "this version no longer composes its parsers in DelegatingParser")


class _Composed(XtmlParser):
    reasoning_parser_cls = XtmlReasoningParser
    tool_parser_cls = XtmlToolParser


def _new_parser(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM has no registry of whole parsers, so ours stands in for the one that it composes."""
    ours = (cls.reasoning_parser_cls is XtmlReasoningParser, cls.tool_parser_cls is XtmlToolParser)
    if not any(ours):
        return object.__new__(cls)
    if not all(ours):
        raise SetupError("flags", f"pass all of {FLAGS}")
    parser = _Composed(*args, **kwargs)
    parser.tool_strict_level = cls.tool_strict_level
    return parser


def _share_settings() -> None:
    """The server's other front ends inherit the key. Ray copies only variables that it is told."""
    operator_settings()
    os.environ[tickets.KEY_VARIABLE] = tickets.KEY
    copied = filter(None, [*os.environ.get(_COPIED_BY_RAY, "").split(","), VARIABLE])
    os.environ[_COPIED_BY_RAY] = ",".join(dict.fromkeys(copied))


_share_settings()
DelegatingParser.__new__ = staticmethod(_new_parser)
