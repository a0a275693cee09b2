"""What the server plugins share: start-up checks, and a request's grammar.

Every process of a server imports this, flag or no flag, so the core loads only when it is used.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

import xtml_grammar
from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, SetupError, brief
from xtml_grammar.format.definition import CONTENT, REASONING
from xtml_grammar.problem import printable

if TYPE_CHECKING:
    from xtml_grammar.relaxation import Relaxation
    from xtml_grammar.request import Prefill, Request
    from xtml_grammar.tokenizer import Tokenizer

PARSER_NAME = "xtml"
OPTIONS_VARIABLE = "XTML_OPTIONS"
_CHAT_FIELDS = (
    "messages",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "thinking",
)
_FLAG = re.compile(rf"--(tool.call|reasoning).parser[= ]{PARSER_NAME}( |$)")
_REMEMBERED_TOOL_SETS = 1024
_MOST_LOGGED_RELAXATIONS = 20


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


def operator_options() -> dict[str, Any]:
    """The options of `compile_request`, from a JSON object in the environment."""
    from xtml_grammar.options import Options

    text = os.environ.get(OPTIONS_VARIABLE) or "{}"
    try:
        values: dict[str, Any] = json.loads(text)
    except ValueError as error:
        raise SetupError(OPTIONS_VARIABLE, f"is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise SetupError(OPTIONS_VARIABLE, f"must be a JSON object, not {brief(text)}")
    try:
        options = Options.read(values)
    except SetupError as error:
        raise SetupError(f"{OPTIONS_VARIABLE}.{error.field}", error.reason) from None
    if options.start != Options().start:
        raise SetupError(f"{OPTIONS_VARIABLE}.start", "a server constrains from the first token")
    return values


def chat_fields(request: Any) -> dict[str, Any]:
    """The fields that shape a turn, from a body or from a server's request with its defaults."""
    body = request if isinstance(request, dict) else dict(request)
    fields = {name: body.get(name) for name in _CHAT_FIELDS}
    return fields | {"response_format": None} if is_own_tag(fields["response_format"]) else fields


def is_own_tag(response_format: Any) -> bool:
    """Both servers take a client's structural tag as a kind of `response_format`."""
    if isinstance(response_format, dict):
        return response_format.get("type") == "structural_tag"
    return getattr(response_format, "type", None) == "structural_tag"


class Service:
    """Compiles one server's requests. Threads can share it."""

    def __init__(self, tokenizer: Tokenizer, target: str, logger: logging.Logger) -> None:
        from xtml_grammar.format.loader import default_format

        self.tokenizer = tokenizer
        self.options = operator_options()
        self._format = default_format()
        self._open, _, self._sep, self.stop_id = tokenizer.marker_ids()
        self._target = target
        self._logger = logger
        self._logged: LRUCache[int, set[int]] = LRUCache(_REMEMBERED_TOOL_SETS)
        self._lock = threading.Lock()

    def opening(self, prompt_ids: Sequence[int]) -> Prefill:
        """The channel that a prompt leaves open, and the text that it holds already.

        The server renders the prompt, with defaults of its own, so the request can't tell.
        """
        from xtml_grammar.request import Prefill

        controls = self.tokenizer.control_ids
        places = (i for i in reversed(range(len(prompt_ids))) if prompt_ids[i] in controls)
        end, start = next(places, -1), next(places, -1)
        if start >= 0 and (prompt_ids[start], prompt_ids[end]) == (self._open, self._sep):
            tag = self.tokenizer.decode(prompt_ids[start + 1 : end])
            for field in (REASONING, CONTENT):
                if tag == self._format.channel(field).tag:
                    return Prefill(field, self.tokenizer.decode(prompt_ids[end + 1 :]))
        reason = "the server's prompt does not end inside an assistant's reasoning or answer"
        raise RequestError("messages", reason)

    def constraint(
        self, fields: Mapping[str, Any], prompt_ids: Sequence[int], client_grammar: str | None
    ) -> str | None:
        """The grammar for what follows the prompt, or None where the client's own applies.

        `client_grammar` names the field that holds the client's grammar, if there is one.
        """
        from xtml_grammar.request import read_request

        request = read_request(fields)
        opening = self.opening(prompt_ids)
        if client_grammar:
            if request.tool_choice == "required":
                reason = "can't be combined with a tool_choice that forces a call"
                raise RequestError(client_grammar, reason)
            return None
        request = dataclasses.replace(
            request,
            effort=self._format.profile.default_effort if opening.field == REASONING else None,
            prefill=opening if opening.text else None,
        )
        grammar = xtml_grammar.compile_request(
            request, tokenizer=self.tokenizer, target=self._target, **self.options
        )
        self._log_once(request, grammar.relaxations_for(self._target))
        return grammar.emit(self._target)

    def _log_once(self, request: Request, relaxations: list[Relaxation]) -> None:
        if not relaxations:
            return
        declarations = (tools.declarations for tools in request.tool_lists.values())
        key = hash((*declarations, request.answer))
        with self._lock:
            # Another tool_choice can bring other tools of the same set into the grammar.
            seen = self._logged.setdefault(key, set())
            relaxations = [found for found in relaxations if hash(found) not in seen]
            seen.update(map(hash, relaxations))
        if not relaxations:
            return
        shown = "; ".join(map(str, relaxations[:_MOST_LOGGED_RELAXATIONS]))
        # A reason may quote a client's schema, which must not forge log lines.
        shown = printable(shown)
        self._logger.warning("%d relaxations in a tool set's grammar: %s", len(relaxations), shown)


@bounded(8)
def service_for(server_tokenizer: Any, target: str, logger: logging.Logger) -> Service:
    return Service(xtml_grammar.Tokenizer.from_huggingface(server_tokenizer), target, logger)
