"""Checks a turn's channels against the definition: which are there, in what order, holding what."""

from __future__ import annotations

from xtml_grammar.errors import brief
from xtml_grammar.format.definition import Channel, Format, Message
from xtml_grammar.problem import Problem


def body_problems(element: Channel | Message, text: str, at: int) -> list[Problem]:
    body = element.body
    if body.is_anything or body.admits(text):
        return []
    message = f"{brief(element.tag)} can't hold {brief(text)}"
    return [Problem("bad_body", at, message, body.spelling)]


def count_problems(format: Format, calls: int, at: int) -> list[Problem]:
    if format.call_count.admits(calls):
        return []
    message = f"the number of calls is {calls}" if calls else "there is no call"
    return [Problem("call_count" if calls else "empty_calls", at, message, str(format.call_count))]


class ChannelOrder:
    """A cursor over the channels that the turn may have. The prompt has opened the first."""

    def __init__(
        self,
        format: Format,
        channels: tuple[Channel, ...],
        problems: list[Problem],
        in_transcript: bool,
    ) -> None:
        self.channels = channels
        # How many of them lie behind.
        self.passed = 1
        self._format = format
        self._problems = problems
        self._in_transcript = in_transcript

    def enter(self, channel: Channel, at: int) -> None:
        if channel in self.channels[self.passed :]:
            if channel is not self.channels[self.passed]:
                self.skip_to(self.channels.index(channel), at)
            self.passed += 1
        else:
            message = f"{brief(channel.tag)} is repeated, out of order or not asked for"
            self._problems.append(Problem("misplaced_channel", at, message, self.awaited()))

    def skip_to(self, index: int, at: int) -> None:
        for channel in self.channels[self.passed : index]:
            # A transcript does not say whether the request of a past turn asked for reasoning.
            if self._format.is_required(channel) and not (self._in_transcript and channel.optional):
                message, tag = f"there is no {brief(channel.tag)}", self._format.start_text(channel)
                self._problems.append(Problem("missing_channel", at, message, tag))
        self.passed = index

    def pass_over(self, channel: Channel) -> None:
        """Count the channel as written, though it had no start tag."""
        if channel in self.channels:
            self.passed = max(self.passed, self.channels.index(channel) + 1)

    def awaited(self) -> str:
        format = self._format
        due = [channel for channel in self.channels[self.passed :] if format.is_required(channel)]
        return format.start_text(due[0]) if due else format.end_text(format.assistant)
