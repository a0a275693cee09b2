"""`render`: a request as Moonshot's encoder writes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CALLS, CONTENT, Element, Format
from xtml_grammar.renderer.prompt import Prompt, Segment
from xtml_grammar.request import (
    SCHEMA_FIELD,
    PastCall,
    Request,
    content_parts,
    past_calls,
    read_request,
    split_arguments,
)

Message = Mapping[str, Any]


def render(
    request: Any,
    *,
    generation_prefix: bool = True,
    image_prompts: Sequence[str] | None = None,
    format: Format | None = None,
) -> Prompt:
    """Render a request. `image_prompts` replace its images in order, and may spell control tokens.

    A continued final message takes the place of the generation prefix.
    """
    checked = read_request(request, format)
    return Prompt(_Renderer(checked, image_prompts).render(generation_prefix), checked.format)


@bounded(4096)
def _start_tag(
    format: Format, element: Element, trained: bool, **holes: str | None
) -> tuple[Segment, ...]:
    head = (Segment(text, "tag", trained) for text, _ in format.head(element, **holes) if text)
    markers = format.markers
    return Segment(markers.open, "marker", trained), *head, Segment(markers.sep, "marker", trained)


@bounded(256)
def _end_tag(
    format: Format, element: Element, trained: bool, ends_message: bool = False
) -> tuple[Segment, ...]:
    close, sep, end = (Segment(marker, "marker", trained) for marker in format.markers[1:])
    return close, Segment(element.tag, "tag", trained), sep, *[end] * ends_message


class _Renderer:
    def __init__(self, request: Request, image_prompts: Sequence[str] | None) -> None:
        self.request = request
        self.format = request.format
        self.segments: list[Segment] = []
        self.image_prompts = image_prompts
        self.images = 0
        self.calls: list[PastCall] = []
        self.results = 0

    def render(self, generation_prefix: bool) -> list[Segment]:
        request, format = self.request, self.format
        if -1 in request.tool_lists and request.tool_lists[-1].tools:
            self.option("tools", request.tool_lists[-1].prompt_json)
        if request.effort:
            self.option("effort", request.effort)
        history = list(enumerate(request.messages))
        continued = history.pop() if request.prefill else None
        for is_result, run in groupby(history, lambda entry: entry[1]["role"] == "tool"):
            if is_result:
                self.tool_results(list(run))
            else:
                for position, message in run:
                    self.message(position, message)
        self.trailing_options()
        if continued:
            self.assistant(*continued, stop_in=request.channels[0].field)
        elif generation_prefix:
            self.segments += _start_tag(format, format.assistant, False)
            self.segments += _start_tag(format, request.channels[0], False)
        if self.image_prompts is not None and len(self.image_prompts) != self.images:
            reason = f"has {len(self.image_prompts)} prompts for {self.images} images"
            raise RequestError("image_prompts", reason)
        return self.segments

    def trailing_options(self) -> None:
        request = self.request
        if request.tool_choice != "auto":
            self.option(request.tool_choice)
        if request.answer and request.answer.schema:
            self.option("json_schema", jsontext.sorted_text(request.answer.schema, SCHEMA_FIELD))
        elif request.answer:
            self.option("json_object")

    def option(self, name: str, filling: str = "") -> None:
        format = self.format
        kind, before, after = format.profile.options[name]
        self.segments += _start_tag(format, format.option, False, option=kind)
        self.segments.append(Segment(before + filling + after, "option"))
        self.segments += _end_tag(format, format.option, False, True)

    def message(self, position: int, message: Message) -> None:
        format, role = self.format, message["role"]
        declared = self.request.tool_lists.get(position)
        if role == "assistant":
            self.assistant(position, message)
        elif declared and declared.tools:
            self.option("more_tools", declared.prompt_json)
        else:
            element = format.user if role == "user" else format.system
            self.plain(element, position, message, name=_name(message, "name", position))

    def plain(self, element: Element, position: int, message: Message, **holes: str | None) -> None:
        if message.get(CALLS):
            raise RequestError(f"messages[{position}].{CALLS}", "only an assistant makes calls")
        self.segments += _start_tag(self.format, element, False, **holes)
        self.segments += self.content(message, CONTENT, position, False)
        self.segments += _end_tag(self.format, element, False, True)

    def content(
        self, message: Message, field: str, position: int, trained: bool
    ) -> Iterator[Segment]:
        for part in content_parts(message, field, f"messages[{position}]"):
            if part:
                yield Segment(part, "text", trained)
            elif part is None:
                self.images += 1
                if self.image_prompts is None:
                    yield Segment(self.format.profile.image_placeholder, "text", trained)
                elif self.images <= len(self.image_prompts):
                    yield Segment(self.image_prompts[self.images - 1], "image", trained)

    def assistant(self, position: int, message: Message, stop_in: str | None = None) -> None:
        format = self.format
        if message.get("function_call"):
            raise RequestError(f"messages[{position}].function_call", f"use {CALLS} instead")
        if message.get("refusal") and not message.get(CONTENT):
            message = {**message, CONTENT: message["refusal"]}
        self.calls, self.results = past_calls(message, f"messages[{position}]"), 0
        self.segments += _start_tag(
            format, format.assistant, False, name=_name(message, "name", position)
        )
        for channel in format.turn_channels(self.request.effort is not None):
            is_calls = channel.field == CALLS
            body = list(
                self.call_segments()
                if is_calls
                else self.content(message, channel.field, position, True)
            )
            if body or format.is_required(channel):
                self.segments += _start_tag(format, channel, True)
                self.segments += body
                if channel.field == stop_in:
                    return
                self.segments += _end_tag(format, channel, True)
        self.segments += _end_tag(format, format.assistant, True, True)

    def call_segments(self) -> list[Segment]:
        format = self.format
        segments: list[Segment] = []
        for index, call in enumerate(self.calls, 1):
            segments += _start_tag(format, format.call, True, tool=call.name, index=str(index))
            arguments = split_arguments(call)
            if arguments is None:
                segments += _start_tag(format, format.unsplit, False)
                segments += [
                    Segment(str(call.arguments), "text"),
                    *_end_tag(format, format.unsplit, False),
                ]
            for key, kind, text in arguments or ():
                segments += _start_tag(format, format.argument, True, key=key, type=kind)
                segments += [Segment(text, "text", True)] if text else []
                segments += _end_tag(format, format.argument, True)
            segments += _end_tag(format, format.call, True)
        return segments

    def tool_results(self, run: list[tuple[int, Message]]) -> None:
        order = {call.id: index for index, call in reversed(list(enumerate(self.calls)))}
        matches = {
            position: order.get(str(message["tool_call_id"]), -1) for position, message in run
        }
        all_match = -1 not in matches.values()
        for position, message in (
            sorted(run, key=lambda entry: matches[entry[0]]) if all_match else run
        ):
            if all_match:
                tool: str | None = self.calls[matches[position]].name
            else:
                tool = _name(message, "tool", position) or _name(message, "name", position)
            if tool is None and self.results >= len(self.calls):
                reason = "matches no call before it, and the message has no `name`"
                raise RequestError(f"messages[{position}].tool_call_id", reason)
            tool = tool or self.calls[self.results].name
            self.results += 1
            self.plain(self.format.result, position, message, tool=tool, index=str(self.results))


def _name(message: Message, field: str, position: int) -> str | None:
    name = message.get(field)
    if not isinstance(name, str | None):
        raise RequestError(f"messages[{position}].{field}", "must be a string")
    return name or None
