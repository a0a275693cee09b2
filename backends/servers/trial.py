"""The check at start-up: a few small requests show that the plugin works in this very server."""

from __future__ import annotations

import json
import logging
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Any

from xtml_grammar.errors import SetupError, brief

from ..registry import engine_classes
from . import hooks, metrics
from .service import Service

Json = dict[str, Any]
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"

_USER = {"role": "user", "content": "Think, and then greet me."}
# Under the grammar, the only reply to this is no reasoning and the answer `null`. The stop
# string stands in a tag, where it must not match.
CONSTRAINED = {
    "messages": [_USER],
    "thinking": {"type": "enabled", "budget_tokens": 0},
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "trial", "schema": {"type": "null"}},
    },
    "stop": ["response"],
    "max_tokens": 32,
}
# These only lead through the other hooks.
_TOOL = {"type": "function", "name": "trial", "parameters": {"type": "object"}}
_CONTINUED = [_USER, {"role": "assistant", "content": "Hello"}]
_OTHERS: list[tuple[str, Json]] = [
    (CHAT, {"messages": [_USER], "max_tokens": 1, "stream": True}),
    (RESPONSES, {"input": [_USER], "tools": [_TOOL], "max_output_tokens": 16, "stream": True}),
    (MESSAGES, {"messages": _CONTINUED, "max_tokens": 1}),
]


async def run(server: str, post: Callable[[str, Json], Awaitable[Any]]) -> None:
    """`post` sends a body to a path, and raises if it fails. It returns a whole reply's JSON."""
    try:
        (choice,) = (await post(CHAT, CONSTRAINED))["choices"]
        for path, body in _OTHERS:
            await post(path, body)
    except Exception as error:
        unreached = f" before it reached {_unreached()}" if hooks.unreached else ""
        raise SetupError(server, f"a trial request failed{unreached}: {error}") from error
    if hooks.unreached:
        raise SetupError(server, f"this version no longer calls {_unreached()}")
    message = choice["message"]
    answer = (message.get("content") or "").strip()
    # An edited definition may have channels that use up the tokens before the answer ends.
    is_right = (
        "null".startswith(answer) if choice["finish_reason"] == "length" else answer == "null"
    )
    if message.get("reasoning") or message.get("reasoning_content") or not is_right:
        raise SetupError(server, f"a trial request ran without its grammar: {brief(message, 200)}")


def _unreached() -> str:
    return ", ".join(sorted(hooks.unreached))


def announce(server: str, tested: str, service: Service, logger: logging.Logger) -> None:
    """`tested` is the series of the server that the project's tests run on."""
    metrics.register()
    version, settings = metadata.version(server), service.settings
    logger.info(
        "xtml-grammar %s on %s %s: profile %s, staged matcher with %s, options %s",
        metadata.version("xtml-grammar"),
        server,
        version,
        settings.profile_for(service.model_type),
        " and ".join(engine.name for engine in engine_classes(settings.engine)),
        json.dumps(settings.stated),
    )
    if not version.startswith(f"{tested}."):
        said = "%s %s is untested (the tests run on %s), but it passed the check at start-up"
        logger.warning(said, server, version, tested)
