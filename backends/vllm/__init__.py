"""The vLLM plugin. Its entry point only lists a name; the rest loads when a flag asks for it."""

import logging
import sys

from xtml_grammar.errors import SetupError

from ..servers.launch import PARSER_NAME

TESTED_SERIES = "0.36"
FLAGS = (
    f"--enable-auto-tool-choice --tool-call-parser {PARSER_NAME} --reasoning-parser {PARSER_NAME}"
)
# Under vLLM's logger, so that its handlers and levels apply.
logger = logging.getLogger("vllm.xtml")


def register() -> None:
    from ..servers.hooks import naming_what_moved

    try:
        with naming_what_moved("vllm"):
            from vllm.reasoning import ReasoningParserManager
            from vllm.tool_parsers import ToolParserManager

            from . import flags  # noqa: F401

            module = f"{__name__}.activation"
            ReasoningParserManager.register_lazy_module(PARSER_NAME, module, "XtmlReasoningParser")
            ToolParserManager.register_lazy_module(PARSER_NAME, module, "XtmlToolParser")
    except SetupError as error:
        # A server without our flags must start, whatever its version.
        if any(word.rpartition("=")[2] == PARSER_NAME for word in sys.argv):
            raise
        logger.warning("The %s parsers are not registered: %s", PARSER_NAME, error)
