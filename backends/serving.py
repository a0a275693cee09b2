"""What the server plugins share: start-up checks, a request's grammar, and a reply's parse.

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
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

import xtml_grammar
from xtml_grammar.definition import CALLS, CONTENT, REASONING
from xtml_grammar.errors import RequestError, SetupError, brief

if TYPE_CHECKING:
    from xtml_grammar.compiler.options import OptionValues
    from xtml_grammar.parser.machine import Delta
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


def operator_options() -> OptionValues:
    """The options of `compile_request`, from a JSON object in the environment."""
    from xtml_grammar.compiler.options import Options

    text = os.environ.get(OPTIONS_VARIABLE) or "{}"
    try:
        values: OptionValues = json.loads(text)
    except ValueError as error:
        raise SetupError(OPTIONS_VARIABLE, f"is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise SetupError(OPTIONS_VARIABLE, f"must be a JSON object, not {brief(text)}")
    try:
        options = Options.read(values)
    except SetupError as error:
        raise SetupError(f"{OPTIONS_VARIABLE}.{error.field}", error.reason) from None
    if options.start != Options.start:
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
        from xtml_grammar.loader import default_format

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
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown)
        self._logger.warning("%d relaxations in a tool set's grammar: %s", len(relaxations), shown)


@lru_cache(8)
def service_for(server_tokenizer: Any, target: str, logger: logging.Logger) -> Service:
    return Service(xtml_grammar.Tokenizer.from_huggingface(server_tokenizer), target, logger)


@dataclasses.dataclass
class CallPart:
    index: int
    # Only a call's first part has these two.
    id: str | None
    name: str | None
    arguments: str


@dataclasses.dataclass
class Step:
    """What some tokens add to the message."""

    reasoning: str = ""
    content: str = ""
    calls: list[CallPart] = dataclasses.field(default_factory=list)


class Reply:
    """One choice's output. A whole reply is a stream of one step, so the two can't disagree.

    `stops` are the stop strings that the client must not see.
    """

    def __init__(
        self, tokenizer: Tokenizer, thinking: bool, stops: str | Iterable[str] | None = None
    ) -> None:
        request = {"thinking": {"type": "enabled" if thinking else "disabled"}}
        self._parser = xtml_grammar.StreamParser(request, tokenizer=tokenizer)
        self._tokenizer = tokenizer
        stops = [stops] if isinstance(stops, str) else stops or ()
        self._stops = [stop.encode(errors="replace") for stop in stops if stop]
        self._held: list[int] = []
        self._calls_begun = 0
        self.in_reasoning = thinking
        self.is_finished = False
        self.token_count = 0

    def feed(self, ids: Sequence[int], finished: bool) -> Step:
        if self.is_finished:
            return Step()
        self.token_count += len(ids)
        if self._stops:
            ids = self._before_stop(ids, finished)
        deltas = self._parser.feed(ids)
        if finished:
            self.is_finished = True
            deltas += self._parser.finish()
        step = _merge(deltas)
        self._calls_begun += sum(call.id is not None for call in step.calls)
        self.in_reasoning &= not (step.content or step.calls)
        return step

    @property
    def has_cut_call(self) -> bool:
        """Whether the output ended inside a call, whose arguments are then no JSON."""
        return self.is_finished and len(self._parser.turn.calls) < self._calls_begun

    def _before_stop(self, new_ids: Sequence[int], finished: bool) -> list[int]:
        """Servers cut a stop string from their text, but leave its tokens among the ids."""
        ids = [*self._held, *new_ids]
        pieces = [b"".join(self._tokenizer.tokens[token : token + 1]) for token in ids]
        data = b"".join(pieces)
        if finished:
            found = [(at + len(s), at) for s in self._stops if (at := data.find(s)) >= 0]
            room = min(found)[1] if found else len(data)
        else:
            room = len(data) - max(map(len, self._stops))
        count = 0
        while count < len(ids) and len(pieces[count]) <= room:
            room -= len(pieces[count])
            count += 1
        ready, self._held = ids[:count], ids[count:]
        if finished and self._held and self._held[0] not in self._tokenizer.control_ids:
            byte_ids = _byte_ids(self._tokenizer)
            ready += (byte_ids[byte] for byte in pieces[count][:room])
        return ready


@lru_cache(8)
def _byte_ids(tokenizer: Tokenizer) -> dict[int, int]:
    return {piece[0]: token for token, piece in enumerate(tokenizer.tokens) if len(piece) == 1}


def _merge(deltas: list[Delta]) -> Step:
    reasoning, content = ("".join(d.get(name, "") for d in deltas) for name in (REASONING, CONTENT))
    calls: dict[int, CallPart] = {}
    for call in (call for delta in deltas for call in delta.get(CALLS, ())):
        index, function = call["index"], call["function"]
        part = calls.setdefault(index, CallPart(index, call.get("id"), function.get("name"), ""))
        part.arguments += function["arguments"]
    return Step(reasoning, content, list(calls.values()))
