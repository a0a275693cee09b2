"""Checks the command line, and switches the plugin on, before vLLM loads any weights."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from vllm import envs

from xtml_grammar.errors import SetupError

from ..servers.hooks import hook, naming_what_moved
from ..servers.launch import PARSER_NAME, bypass_error
from . import FLAGS

_SELECTION = "vllm.entrypoints.launchers.frontend_selection"


@hook("vllm.utils.argparse_utils.FlexibleArgumentParser.parse_args", on_trial=False)
def _parse(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Every launcher comes here before it reads a request or picks a front end."""
    parsed = original(*args, **kwargs)
    _check(parsed)
    return parsed


@hook("vllm.engine.arg_utils.EngineArgs.from_cli_args", on_trial=False)
def _launch(original: Any, cls: Any, args: Any) -> Any:
    """A further front end's process gets its arguments parsed already."""
    _check(args)
    return original(cls, args)


def _check(args: Any) -> None:
    flag = vars(args).get
    in_config = getattr(flag("structured_outputs_config"), "reasoning_parser", None)
    parsers = (flag("tool_call_parser"), flag("reasoning_parser") or in_config)
    if PARSER_NAME in parsers:
        # An engine without a front end, such as a headless one, takes only the reasoning parser.
        has_front_end = "tool_call_parser" in vars(args) and not flag("headless")
        if has_front_end and not (len(set(parsers)) == 1 and flag("enable_auto_tool_choice")):
            raise SetupError("flags", f"pass all of {FLAGS}")
        _refuse_other_front_ends(args)
        with naming_what_moved("vllm"):
            from . import activation  # noqa: F401
    elif hasattr(selection := sys.modules.get(_SELECTION), "_FRONTEND_NEUTRAL_GENERAL_PLUGINS"):
        # Under `auto`, vLLM keeps to Python for any plugin that it does not know to be idle.
        vars(selection)["_FRONTEND_NEUTRAL_GENERAL_PLUGINS"] |= {("xtml-grammar", PARSER_NAME)}


def _refuse_other_front_ends(args: Any) -> None:
    flag = vars(args).get
    bypasses = {
        "VLLM_USE_RUST_FRONTEND": getattr(envs, "VLLM_USE_RUST_FRONTEND", False),
        "--grpc": flag("grpc") or Path(sys.argv[0]).stem == "grpc_server",
        "--grpc-port": flag("grpc_port") is not None,
    }
    for setting, is_set in bypasses.items():
        if is_set:
            raise bypass_error(setting)
    for name in ("skip_tokenizer_init", "tokens_only"):
        if flag(name):
            raise SetupError(f"--{name.replace('_', '-')}", "grammars need the server's tokenizer")
