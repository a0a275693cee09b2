"""What a plugin's entry point needs.

Every process of a server imports this, with our flags or without, so it loads nothing else.
"""

from __future__ import annotations

from xtml_grammar.errors import SetupError

PARSER_NAME = "xtml"
# Every fault of a client starts with these words, also after a server has made a string of it.
CLIENT_FAULT = "invalid request: "


def bypass_error(setting: str) -> SetupError:
    reason = f"selects a front end that runs no Python parser, so `{PARSER_NAME}` would not apply"
    return SetupError(setting, reason)
