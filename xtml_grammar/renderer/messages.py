"""Writes messages as the pieces of a prompt, and refuses what the definition does not admit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.body import Body
from xtml_grammar.format.definition import (
    CALLS,
    CONTENT,
    REASONING,
    Channel,
    Element,
    Format,
    Message,
)
from xtml_grammar.renderer.prompt import Prompt, PromptPiece
from xtml_grammar.request import PastCall, Request, content_parts, past_calls, split_arguments
from xtml_grammar.request.parts import refuse_encrypted_reasoning


@bounded(4096)
def _start_tag(
    format: Format, element: Element, trained: bool, **holes: str | None
) -> tuple[PromptPiece, ...]:
    head = (PromptPiece(text, "tag", trained) for text, _ in format.head(element, **holes) if text)
    start, _, sep, _ = format.markers
    return PromptPiece(start, "marker", trained), *head, PromptPiece(sep, "marker", trained)


@bounded(256)
def _end_tag(
    format: Format, element: Element, trained: bool, ends_message: bool = False
) -> tuple[PromptPiece, ...]:
    close, sep, end = (PromptPiece(marker, "marker", trained) for marker in format.markers[1:])
    tag = close, PromptPiece(format.end_name(element), "tag", trained), sep
    return (*tag, end) if ends_message else tag


class PromptWriter:
    """Each method appends to the prompt. Messages are named by their position in the request."""

    def __init__(self, request: Request, image_prompts: Sequence[str] | None) -> None:
        self.request = request
        self.messages = request.messages
        self.place = request.conversation.place
        self.format = request.format
        self.pieces: list[PromptPiece] = []
        self.image_prompts = image_prompts
        self.images = 0
        self.last_turn = 0
        self.thinking = request.effort is not None
        # The latest assistant message, its calls, and how many results have followed it.
        self.turn = 0
        self.calls: list[PastCall] = []
        self.results = 0
        # The tools that earlier messages called, by call id, for the messages before `earlier_end`.
        self.earlier_names: dict[str, str] = {}
        self.earlier_end = 0

    def finish(self) -> Prompt:
        if self.image_prompts is not None and len(self.image_prompts) != self.images:
            reason = f"has {len(self.image_prompts)} prompts for {self.images} images"
            raise RequestError("image_prompts", reason)
        return Prompt(self.pieces, self.format, self.last_turn)

    def option(self, name: str, filling: str = "") -> None:
        format = self.format
        kind, before, after = format.profile.options[name]
        piece = PromptPiece(before + filling + after, "option")
        if not format.option.body.is_anything:
            _check_body(format.option.body, [piece], f"the {kind} message")
        self.pieces += _start_tag(format, format.option, False, option=kind)
        self.pieces.append(piece)
        self.pieces += _end_tag(format, format.option, False, True)

    def generation_prefix(self) -> None:
        self.pieces += _start_tag(self.format, self.format.assistant, False)
        self.pieces += _start_tag(self.format, self.request.channels[0], False)

    def history(self, positions: Iterable[int]) -> None:
        messages = self.messages
        for role, run in groupby(positions, lambda position: messages[position]["role"]):
            if role == "tool":
                self.tool_results(list(run))
                continue
            for position in run:
                if role == "assistant":
                    self.assistant(position)
                elif (declared := self.request.tool_lists.get(position)) and declared.tools:
                    self.option("more_tools", declared.prompt_json)
                else:
                    self.speaker(role, position)

    def speaker(self, role: str, position: int) -> None:
        # A developer is the system, unless the definition has that role.
        element = self.format.roles.get(role) or self.format.system
        name = self.name(position, "name")
        slot = element.name_attribute
        if (slot is None) if name else (slot is not None and not slot.optional):
            reason = f"the definition gives a {role} message {'no' if name else 'a required'} name"
            raise RequestError(self.place(position, "name"), reason)
        self.plain(element, position, name=name)

    def plain(self, element: Message, position: int, **holes: str | None) -> None:
        if self.messages[position].get(CALLS):
            raise RequestError(self.place(position, CALLS), "only an assistant makes calls")
        body = self.text(self.messages[position], CONTENT, position, False)
        if not element.body.is_anything:
            _check_body(element.body, body, self.place(position, CONTENT))
        self.pieces += _start_tag(self.format, element, False, **holes)
        self.pieces += body
        self.pieces += _end_tag(self.format, element, False, True)

    def text(
        self, message: Mapping[str, Any], field: str, position: int, trained: bool
    ) -> list[PromptPiece]:
        if (content := message.get(field)) and type(content) is str:
            return [PromptPiece(content, "text", trained)]
        pieces = []
        for part in content_parts(message, field, self.place(position)):
            if part:
                pieces.append(PromptPiece(part, "text", trained))
            elif part is None:
                self.images += 1
                if self.image_prompts is None:
                    placeholder = self.format.profile.image_placeholder
                    pieces.append(PromptPiece(placeholder, "text", trained))
                elif self.images <= len(self.image_prompts):
                    image = self.image_prompts[self.images - 1]
                    pieces.append(PromptPiece(image, "image", trained))
        return pieces

    def name(self, position: int, field: str) -> str | None:
        name = self.messages[position].get(field)
        if name is not None and not isinstance(name, str):
            raise RequestError(self.place(position, field), "must be a string")
        return name or None

    # An assistant's turn

    def assistant(self, position: int, stop_in: Channel | None = None) -> None:
        """With `stop_in`, the message is continued: it stops after that channel's text."""
        format, message = self.format, self.messages[position]
        if message.get("refusal") and not message.get(CONTENT):
            message = {**message, CONTENT: message["refusal"]}
        trained = self.is_trained(position)
        self.await_results(position)
        self.last_turn = len(self.pieces)
        self.pieces += _start_tag(format, format.assistant, False, name=self.name(position, "name"))
        for channel in format.channels:
            if channel.field == REASONING and not self.thinking:
                continue
            if channel.field == CALLS:
                if not self.calls and channel.optional:
                    continue
                body = self.call_pieces(position, trained)
            else:
                body = self.text(message, channel.field, position, trained)
                if not body and channel.field == REASONING:
                    refuse_encrypted_reasoning(message, self.place(position))
                if not body and not self.writes_empty(channel, stop_in):
                    continue
                if not channel.body.is_anything:
                    place = self.place(position, channel.field)
                    _check_body(channel.body, body, place, channel is stop_in)
            self.pieces += _start_tag(format, channel, trained)
            self.pieces += body
            if channel is stop_in:
                return
            self.pieces += _end_tag(format, channel, trained)
        self.pieces += _end_tag(format, format.assistant, trained, True)

    def writes_empty(self, channel: Channel, stop_in: Channel | None) -> bool:
        if stop_in and channel.field == REASONING and channel.optional:
            # By Moonshot's token counts, a continued answer gets no empty reasoning before it.
            return channel is stop_in
        return channel is stop_in or self.format.is_always_written(channel, self.thinking)

    def is_trained(self, position: int) -> bool:
        weight = self.messages[position].get("weight")
        if weight not in (None, 0, 1):
            reason = f"must be 0 or 1, not {brief(weight)}"
            raise RequestError(self.place(position, "weight"), reason)
        return weight != 0

    def call_pieces(self, position: int, trained: bool) -> list[PromptPiece]:
        format = self.format
        if not format.call_count.admits(len(self.calls)):
            reason = f"has {len(self.calls)}, and the definition allows {format.call_count}"
            raise RequestError(self.place(position, CALLS), reason)
        pieces: list[PromptPiece] = []
        is_converted = position in self.request.conversation.places
        for number, call in enumerate(self.calls, 1):
            index = self.index(number, position)
            if is_converted:
                call = call._replace(place=self.place(position))
            pieces += _start_tag(format, format.call, trained, tool=call.name, index=index)
            arguments = split_arguments(call)
            if arguments is None:
                pieces += _start_tag(format, format.unsplit, False)
                pieces.append(PromptPiece(str(call.arguments), "text"))
                pieces += _end_tag(format, format.unsplit, False)
            for key, json_type, text in arguments or ():
                type_name = format.type_names[json_type]
                pieces += _start_tag(format, format.argument, trained, key=key, type=type_name)
                if text:
                    pieces.append(PromptPiece(text, "text", trained))
                pieces += _end_tag(format, format.argument, trained)
            pieces += _end_tag(format, format.call, trained)
        return pieces

    def index(self, number: int, position: int) -> str:
        index = self.format.index
        if number > self.format.counts_up_to and not index.admits(str(number)):
            reason = f"needs the index {number}, which is not {index.spelling}"
            raise RequestError(self.place(position), reason)
        return str(number)

    # Results

    def await_results(self, position: int) -> None:
        """The results that follow belong to the calls of this assistant message."""
        self.calls = past_calls(self.messages[position], self.place(position))
        self.turn, self.results = position, 0

    def tool_results(self, run: list[int]) -> None:
        """If every result's id names one call, they go in call order. Otherwise they stay put."""
        order = _positions_by_id(self.calls)
        matches = [(order.get(str(self.messages[p]["tool_call_id"]), -1), p) for p in run]
        matches_all = min(matches)[0] >= 0
        earlier = {} if matches_all else self.earlier_tools(run)
        for call, position in sorted(matches) if matches_all else matches:
            # Among the calls of one message, Moonshot's encoder ignores all ids if one is unknown.
            if call >= 0 and (matches_all or earlier):
                tool = self.calls[call].name
            else:
                tool = earlier.get(position) or self.unmatched_tool(position)
            self.results += 1
            index = self.index(self.results, position)
            self.plain(self.format.result, position, tool=tool, index=index)

    def earlier_tools(self, run: list[int]) -> dict[int, str]:
        """The tool of each result that answers an earlier message since a user last spoke.

        Some clients send each of several calls as an assistant message of its own.
        """
        names = self.earlier_names
        for position in range(self.earlier_end, self.turn):
            message = self.messages[position]
            if message["role"] == "user":
                names.clear()
            elif message["role"] == "assistant":
                calls = past_calls(message, self.place(position))
                for call in calls:
                    names.pop(call.id or "", None)
                names |= {id: calls[at].name for id, at in _positions_by_id(calls).items()}
        self.earlier_end = self.turn
        latest = {call.id for call in self.calls}
        ids = {position: str(self.messages[position]["tool_call_id"]) for position in run}
        return {p: names[id] for p, id in ids.items() if id in names and id not in latest}

    def unmatched_tool(self, position: int) -> str:
        tool = self.name(position, "tool") or self.name(position, "name")
        if tool is None and self.results >= len(self.calls):
            reason = "matches no call before it, and the message has no `name`"
            raise RequestError(self.place(position, "tool_call_id"), reason)
        return tool or self.calls[self.results].name


def _positions_by_id(calls: list[PastCall]) -> dict[str, int]:
    """An id that is blank, or that several calls share, names no call."""
    order = {
        call.id: position for position, call in enumerate(calls) if call.id and call.id.strip()
    }
    if len(order) == len(calls):
        return order
    uses = Counter(call.id for call in calls)
    return {identity: position for identity, position in order.items() if uses[identity] == 1}


def _check_body(body: Body, pieces: list[PromptPiece], field: str, goes_on: bool = False) -> None:
    text = "".join(piece.text for piece in pieces)
    if not (body.begins_with(text) if goes_on else body.admits(text)):
        raise RequestError(field, f"the definition allows {body.spelling} here, not {brief(text)}")
