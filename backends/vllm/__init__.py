"""The vLLM plugin. Its entry point only lists a name; the rest loads when a flag asks for it."""

import logging

from ..servers.launch import PARSER_NAME, is_supported

SERIES = "0.36"
# Under vLLM's logger, so that its handlers and levels apply.
logger = logging.getLogger("vllm.xtml")


def register() -> None:
    if not is_supported("vllm", SERIES, logger):
        return
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    from . import frontends

    module = f"{__name__}.activation"
    ReasoningParserManager.register_lazy_module(PARSER_NAME, module, "XtmlReasoningParser")
    ToolParserManager.register_lazy_module(PARSER_NAME, module, "XtmlToolParser")
    frontends.install()
