"""vLLM's Rust front end and its gRPC server run no Python parser, so our flags must refuse them."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.engine.arg_utils import EngineArgs

from ..servers.launch import PARSER_NAME, bypass_error
from .wrapping import wrap

_SELECTION = "vllm.entrypoints.launchers.frontend_selection"


def install() -> None:
    # Every launcher passes its whole command line through here, before it picks a front end.
    wrap(EngineArgs, "from_cli_args", _check_launch)


def _check_launch(original: Any, cls: Any, args: Any) -> Any:
    parsers = (getattr(args, name, None) for name in ("tool_call_parser", "reasoning_parser"))
    if PARSER_NAME in parsers:
        bypasses = {
            "VLLM_USE_RUST_FRONTEND": envs.VLLM_USE_RUST_FRONTEND,
            "--grpc": getattr(args, "grpc", False) or Path(sys.argv[0]).stem == "grpc_server",
            "--grpc-port": getattr(args, "grpc_port", None) is not None,
        }
        for setting, is_set in bypasses.items():
            if is_set:
                raise bypass_error(setting)
    elif selection := sys.modules.get(_SELECTION):
        # Under `auto`, vLLM keeps to Python for any plugin that it does not know to be idle.
        vars(selection)["_FRONTEND_NEUTRAL_GENERAL_PLUGINS"] |= {("xtml-grammar", PARSER_NAME)}
    return original(cls, args)
