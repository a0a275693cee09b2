"""The one state machine behind `parse`, `StreamParser` and transcripts.

states.py has its theory and its table. Here are the actions: what each event does to the draft.
"""

from __future__ import annotations

from collections.abc import Callable

from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Channel, Element
from xtml_grammar.format.tags import Tag
from xtml_grammar.parser.calls import Call
from xtml_grammar.parser.channels import ChannelOrder, body_problems, count_problems
from xtml_grammar.parser.draft import MessageDraft
from xtml_grammar.parser.scanner import Scanner
from xtml_grammar.parser.states import ROUTES, Event, TurnState, meanings_of
from xtml_grammar.problem import Problem
from xtml_grammar.request import Prefill
from xtml_grammar.request.contract import Plan

_AFTER_THE_END = frozenset({TurnState.ENDED, TurnState.STOPPED})
_START_MESSAGE = Event.START_MESSAGE


class TurnMachine:
    """`channels` are those that the turn may have; the first is open, after `prefill`."""

    def __init__(
        self,
        draft: MessageDraft,
        channels: tuple[Channel, ...],
        prefill: Prefill | None = None,
        in_transcript: bool = False,
    ) -> None:
        self.draft = draft
        self.format = format = draft.format
        self.state = TurnState.TEXT
        self.channel: Channel | None = channels[0]
        self.call: Call | None = None
        # Whether the output ended inside a call.
        self.has_cut_call = False
        self._order = ChannelOrder(format, channels, draft.problems, in_transcript)
        self._events, self._channels, self._attributes = meanings_of(format)
        self._in_transcript = in_transcript
        self._calls_in_channel = 0
        self._value_element = format.argument
        # The open channel's body: its position, its first part in the draft, and the text before.
        self._body = (0, 0, prefill.text if prefill else "")
        # Whitespace between tags. It is padding, unless other text follows it.
        self._blank: list[str] = []
        self._has_reported_rest = False

    @classmethod
    def following(cls, plan: Plan, draft: MessageDraft) -> TurnMachine:
        """A machine that starts where the plan does."""
        machine = cls(draft, plan.channels, plan.prefill)
        if plan.opened is None:
            machine.state = TurnState.MESSAGE
            machine._leave_first_channel()
        return machine

    def _leave_first_channel(self) -> None:
        """For an output that writes the first channel's start tag, which a prompt usually does."""
        self.channel = self.draft.sink = None
        self._order.passed = 0

    @property
    def has_ended(self) -> bool:
        return self.state in _AFTER_THE_END

    def finish(self, scanner: Scanner) -> None:
        cut_tag = scanner.finish()
        self._flush_blank(scanner.position)
        if self.state not in _AFTER_THE_END:
            self.has_cut_call = cut_tag == self.format.call.tag
            self._abandon("truncated", scanner.position, "the turn is cut off")

    def report(self, code: str, at: int, message: str, expected: str) -> None:
        if self.call:
            self.call.report(code, at, message, expected)
        else:
            self.draft.problems.append(Problem(code, at, message, expected))

    # What the scanner finds

    def text(self, text: str, at: int) -> None:
        if self.draft.sink:
            self.draft.add_text(self.draft.sink, text)
        elif self.call and self.call.in_value:
            self.call.add_text(text)
        elif text.isspace():
            self._blank.append(text)
        else:
            blank, self._blank = "".join(self._blank), []
            self._stray_text(blank + text, at - len(blank))

    def tag(self, tag: Tag, is_start: bool, at: int, end: int, is_separated: bool) -> None:
        if self._blank:
            self._flush_blank(at)
        if self.state in _AFTER_THE_END:
            self._report_rest(at)
            return
        if not is_separated:
            self.report("missing_separator", end, "the tag is not ended", self.format.markers.sep)
        if tag.is_padded:
            self.report("padding", at, "whitespace inside a tag is dropped", "nothing")
        if not is_start and (tag.attributes or tag.is_garbled):
            self.report("bad_attributes", at, "an end tag has attributes", "none")
        event = self._events.get((is_start, tag.name))
        if event is None and not is_start:
            event = self._channel_end(tag)
        move = _MOVES[self.state].get(event)
        if move is None or (event is _START_MESSAGE and not self._is_at_beginning(at)):
            kind = "start" if is_start else "end"
            self.junk("stray_tag", at, f"the {kind} tag {brief(tag.name)} is dropped")
            return
        supplied, action, self.state = move
        for missing in supplied:
            missing(self, None, at, at)
        action(self, tag, at, end)

    def stop(self, at: int) -> None:
        self._flush_blank(at)
        if self.state is TurnState.STOPPED:
            self._report_rest(at)
        elif self.state is not TurnState.ENDED:
            self._abandon("missing_end_tag", at, "the turn stops early")
        self.state = TurnState.STOPPED

    def junk(self, code: str, at: int, message: str) -> None:
        """Something that has no place here. Inside a call, the arguments can't be trusted then."""
        self._flush_blank(at)
        if self.has_ended:
            self._report_rest(at)
        elif self.call:
            self.call.spoil(at, "it holds a stray marker or tag", "an argument or its value")
        else:
            self.report(code, at, message, self._awaited())
            if self.draft.sink:
                self.draft.direct_text_to(self.draft.sink, at)

    def _channel_end(self, tag: Tag) -> Event | None:
        if self.channel is None:
            return None
        if tag.name == self.channel.tag:
            return Event.END_CHANNEL
        is_answer = self.channel.field == REASONING and tag.name == self.format.channel(CONTENT).tag
        return Event.END_ANSWER if is_answer else None

    def _is_at_beginning(self, at: int) -> bool:
        """Whether only whitespace came before."""
        problems = self.draft.problems
        if self._order.passed != 1 or (problems and problems[0].position < at):
            return False
        before = "".join(self.draft.texts[self.draft.first_field])
        return at == len(before) and not before.strip()

    # Actions. Without a `tag`, the event is one that the machine supplies.

    def _start_message(self, tag: Tag | None, at: int, end: int) -> None:
        assert tag
        if at:
            self.report("padding", 0, "whitespace before the message is dropped", "nothing")
            self.draft.texts[self.draft.first_field].clear()
        self._check(tag, self.format.assistant, at)
        self.draft.name = tag.attributes.get(self.format.assistant.attribute("name"))
        self._leave_first_channel()

    def _end_message(self, tag: Tag | None, at: int, end: int) -> None:
        self._order.skip_to(len(self._order.channels), at)
        self.draft.sink = None

    def _start_channel(self, tag: Tag | None, at: int, end: int) -> None:
        if tag:
            channel = self._channels[tag.name]
            self._check(tag, channel, at)
        else:
            channel = self.format.channel(CALLS)
            expected = self.format.start_text(channel)
            self.report("missing_channel", at, "a call stands outside its channel", expected)
        self._order.enter(channel, at)
        self.channel, self._calls_in_channel, self.draft.sink = channel, 0, None
        if channel.field != CALLS:
            self.draft.direct_text_to(channel.field, end)
            self._body = (end, len(self.draft.texts[channel.field]), "")

    def _end_channel(self, tag: Tag | None, at: int, end: int) -> None:
        assert self.channel
        if tag is None:
            self._report_unclosed(self.channel, at)
        if self.channel.field == CALLS:
            self.draft.problems += count_problems(self.format, self._calls_in_channel, at)
        elif not self.channel.body.is_anything:
            start, first_part, written = self._body
            text = written + "".join(self.draft.texts[self.channel.field][first_part:])
            self.draft.problems += body_problems(self.channel, text, start)
        self.channel = self.draft.sink = None

    def _end_answer(self, tag: Tag | None, at: int, end: int) -> None:
        draft, message = self.draft, "the reasoning is taken as the answer"
        self.report("answer_in_reasoning", at, message, self._awaited())
        answer, draft.texts[REASONING] = "".join(draft.texts[REASONING]), []
        draft.direct_text_to(CONTENT, max(at - len(answer), 0))
        if answer:
            draft.add_text(CONTENT, answer)
        self._order.pass_over(self.format.channel(CONTENT))
        self.channel = draft.sink = None

    def _start_call(self, tag: Tag | None, at: int, end: int) -> None:
        element = self.format.call
        name = tag.attributes.get(self._attributes["tool"], "") if tag else ""
        self.call, self.draft.sink = self.draft.begin_call(name, at), None
        if tag:
            self.call.index = tag.attributes.get(self._attributes["index"])
            self._check(tag, element, at)
        if name:
            self._calls_in_channel += 1
        else:
            self.call.spoil(at, "it names no tool", self.format.start_text(element))

    def _end_call(self, tag: Tag | None, at: int, end: int) -> None:
        assert self.call
        if tag is None:
            self._report_unclosed(self.format.call, at)
        if self.call.finish(self._in_transcript):
            self.draft.add_call(self.call)
        self.call = None

    def _start_argument(self, tag: Tag | None, at: int, end: int) -> None:
        assert tag and self.call
        self._value_element = self.format.argument
        self._check(tag, self._value_element, at)
        key = tag.attributes.get(self._attributes["key"])
        type_name = tag.attributes.get(self._attributes["type"], "")
        self.call.open_argument(key, self.format.json_types.get(type_name), at, end)

    def _start_block(self, tag: Tag | None, at: int, end: int) -> None:
        assert tag and self.call
        if self._in_transcript:
            self._check(tag, self.format.unsplit, at)
        else:
            expected = self.format.start_text(self.format.argument)
            self.report("json_block", at, "a JSON block belongs in prompts only", expected)
        self._value_element = self.format.unsplit
        self.call.open_unsplit(at)

    def _end_value(self, tag: Tag | None, at: int, end: int) -> None:
        assert self.call
        element = self._value_element
        if tag is None or tag.name != element.tag:
            self._report_unclosed(element, at)
        self.call.close_value(self.format.type_names)

    # Reports

    def _stray_text(self, text: str, at: int) -> None:
        if self.has_ended:
            self._report_rest(at)
        elif self.call:
            expected = self.format.start_text(self.format.argument)
            self.call.spoil(at, "text stands outside its arguments", expected)
        else:
            self.report("stray_text", at, "text outside a channel is kept as content", "a tag")
            self.draft.direct_text_to(CONTENT, at)
            self.draft.add_text(CONTENT, text)

    def _flush_blank(self, end: int) -> None:
        if self._blank:
            at = end - sum(map(len, self._blank))
            self._blank = []
            if not (self._has_reported_rest or (self.call and self.call.is_broken)):
                self.report("padding", at, "whitespace between tags is dropped", "nothing")

    def _check(self, tag: Tag, element: Element, at: int) -> None:
        if tag.is_garbled or element not in tag.fits:
            message = "attributes are missing, unknown or badly written"
            self.report("bad_attributes", at, message, self.format.start_text(element))

    def _abandon(self, code: str, at: int, why: str) -> None:
        left_out = ", and its unfinished call is left out" if self.call else ""
        self.report(code, at, why + left_out, self._awaited())
        if self.call:
            self.has_cut_call = self.call.is_broken = True
        self.call = self.channel = self.draft.sink = None

    def _report_rest(self, at: int) -> None:
        if not self._has_reported_rest:
            self.report("after_end", at, "what follows the message is left out", "nothing")
        self._has_reported_rest = True

    def _report_unclosed(self, element: Element, at: int) -> None:
        message = f"{brief(element.tag)} is not closed"
        self.report("missing_end_tag", at, message, self.format.end_text(element))

    def _awaited(self) -> str:
        if self.call:
            element = self._value_element if self.call.in_value else self.format.call
            return self.format.end_text(element)
        return self.format.end_text(self.channel) if self.channel else self._order.awaited()


_Action = Callable[[TurnMachine, Tag | None, int, int], None]
_ACTIONS: dict[Event, _Action] = {
    Event.START_MESSAGE: TurnMachine._start_message,
    Event.START_TEXT: TurnMachine._start_channel,
    Event.START_CALLS: TurnMachine._start_channel,
    Event.START_CALL: TurnMachine._start_call,
    Event.START_ARGUMENT: TurnMachine._start_argument,
    Event.START_BLOCK: TurnMachine._start_block,
    Event.END_VALUE: TurnMachine._end_value,
    Event.END_CALL: TurnMachine._end_call,
    Event.END_CHANNEL: TurnMachine._end_channel,
    Event.END_ANSWER: TurnMachine._end_answer,
    Event.END_MESSAGE: TurnMachine._end_message,
}
# The routes with their events replaced by actions, so that a tag costs one look-up.
_MOVES: dict[TurnState, dict[Event | None, tuple[list[_Action], _Action, TurnState]]] = {
    state: {
        event: ([_ACTIONS[missing] for missing in route.supplied], _ACTIONS[event], route.target)
        for event, route in routes.items()
    }
    for state, routes in ROUTES.items()
}
