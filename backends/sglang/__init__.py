"""The SGLang plugin. Its entry point only offers a name; the rest loads when a flag asks for it."""

import logging
from typing import Any

from ..servers.launch import PARSER_NAME

TESTED_SERIES = "1.0"
logger = logging.getLogger("sglang.xtml")


def register() -> None:
    """SGLang only logs a hook that fails here, but it then refuses the name in the flags."""
    from sglang.srt.plugins.hook_registry import HookRegistry

    HookRegistry.register("sglang.srt.server_args._reasoning_parser_choices", _offer_name)
    HookRegistry.register("sglang.srt.server_args._tool_call_parser_choices", _offer_name)
    # Each process publishes its settings before it builds anything from them.
    HookRegistry.register("sglang.srt.runtime_context.publish", _activate_if_chosen)


def _offer_name(names: list[str]) -> list[str]:
    return list(dict.fromkeys([*names, PARSER_NAME]))


def _activate_if_chosen(context: Any, *args: Any, role: str, **kwargs: Any) -> None:
    if PARSER_NAME in map(context.config_leaf, ("tool_call_parser", "reasoning_parser")):
        from ..servers.hooks import naming_what_moved

        with naming_what_moved("sglang"):
            from .activation import activate

            activate(context.config_leaf, is_front_end=role == "tokenizer")
