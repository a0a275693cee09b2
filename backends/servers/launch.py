"""What a plugin's entry point needs.

Every process of a server imports this, with our flags or without, so it loads nothing else.
"""

from __future__ import annotations

import logging
import re
import sys
from importlib import metadata

from xtml_grammar.errors import SetupError

PARSER_NAME = "xtml"
_FLAG = re.compile(rf"--(tool.call|reasoning).parser[= ]{PARSER_NAME}( |$)")


def is_supported(server: str, series: str, logger: logging.Logger) -> bool:
    """Whether the installed server is of the series whose internals a plugin was written for."""
    version = metadata.version(server)
    if re.match(rf"{re.escape(series)}(?!\d)", version):
        return True
    reason = f"the {PARSER_NAME} parsers need version {series}.x, and {version} is installed"
    if _FLAG.search(" ".join(sys.argv)):
        # A plugin loader may swallow any ordinary exception.
        raise SystemExit(str(SetupError(server, reason)))
    logger.warning("%s: %s; they are not registered", server, reason)
    return False


def bypass_error(setting: str) -> SetupError:
    reason = f"selects a front end that runs no Python parser, so `{PARSER_NAME}` would not apply"
    return SetupError(setting, reason)
