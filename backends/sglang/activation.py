"""Checks the server's settings before it loads any weights, and sets this process's hooks."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from sglang.srt.environ import envs
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import KimiK3Detector, ReasoningParser

from xtml_grammar.errors import SetupError

from ..servers.hooks import hook
from ..servers.launch import PARSER_NAME, bypass_error
from ..servers.settings import VARIABLE, operator_settings
from . import engine  # noqa: F401
from .detector import XtmlDetector

# The scheduler asks this where reasoning ends, to count it and to start a client's grammar.
ReasoningParser.DetectorMap[PARSER_NAME] = KimiK3Detector
FunctionCallParser.ToolCallParserEnum[PARSER_NAME] = XtmlDetector


def activate(setting: Callable[[str], Any], is_front_end: bool) -> None:
    if setting("tool_call_parser") != setting("reasoning_parser"):
        flags = f"--tool-call-parser {PARSER_NAME} --reasoning-parser {PARSER_NAME}"
        raise SetupError("flags", f"pass both of {flags}")
    if setting("grammar_backend") not in (None, "xgrammar"):
        reason = "must be xgrammar, since the requests of a batch share one kind of mask"
        raise SetupError("--grammar-backend", reason)
    if setting("skip_tokenizer_init"):
        raise SetupError("--skip-tokenizer-init", "grammars need the server's tokenizer")
    if envs.SGLANG_RUST_SERVER.get():
        raise bypass_error("SGLANG_RUST_SERVER")
    if setting("grpc_port") is not None:
        raise bypass_error("--grpc-port")
    operator_settings()
    if is_front_end:
        from . import startup  # noqa: F401
    if setting("use_ray"):
        _hook_ray()


@cache
def _hook_ray() -> None:
    @hook("sglang.srt.ray.engine._create_scheduler_actor", on_trial=False)
    def create_actor(original: Any, *, port_args: Any, **kwargs: Any) -> Any:
        return original(port_args=WithPlugin(port_args), **kwargs)


class WithPlugin:
    """An argument for a Ray actor, which loads no plugins and inherits no variables.

    Unpickling it imports this module, which sets the hooks, and then gives the plain argument.
    """

    def __init__(self, argument: Any) -> None:
        self._argument = argument

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._argument, os.environ.get(VARIABLE, ""))


def _arrive(argument: Any, options: str) -> Any:
    os.environ[VARIABLE] = options
    return argument
