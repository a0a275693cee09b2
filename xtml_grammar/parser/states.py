"""The states of a turn, and the table that moves the parser between them.

Theory of operation
-------------------
An output passes three steps, and none of them looks ahead, so chunks of any size give one result:

    text or ids --lexer--> text and markers --scanner--> text and tags --machine--> a message

The machine's state is the innermost element that is open. Text never changes the state: it goes to
the open channel or value. Each tag is an event, and `TRANSITIONS` lists the events that a well
formed turn may have in each state:

    TEXT <--> MESSAGE <--> CALLS <--> CALL <--> VALUE
                 |
               ENDED --> STOPPED

A model without a grammar leaves tags out. So where an event is not in its state's row, the machine
supplies the missing tags that lead to a row that has it, and reports each of them. `ROUTES` holds
these detours. For example, if the message's end tag comes in VALUE, the route is END_VALUE,
END_CALL, END_CHANNEL. An event without a route has no place there, and is dropped and reported.

The table holds the nesting only. The order of channels and their bodies, which the definition
decides, are checked in channels.py.

Invariants:
- The result does not depend on how the input is cut into chunks.
- Every repair is a problem, and a turn without problems is one that the definition admits.
- Text reaches a field of the message, unless it is padding, part of a broken call or after the end.
- A call stands only once a tag has ended it.
"""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import CALLS, Channel, Format


class TurnState(StrEnum):
    MESSAGE = auto()  # between channels
    TEXT = auto()  # in a channel that holds text
    CALLS = auto()  # in the channel that holds calls, between two of them
    CALL = auto()  # in a call, between its arguments
    VALUE = auto()  # in an argument, or in the JSON block that stands for all of them
    ENDED = auto()  # after the message's end tag
    STOPPED = auto()  # after the stop token


class Event(StrEnum):
    # The message's own start tag, where an output repeats it from the prompt.
    START_MESSAGE = auto()
    START_TEXT = auto()
    START_CALLS = auto()
    START_CALL = auto()
    START_ARGUMENT = auto()
    START_BLOCK = auto()
    END_VALUE = auto()
    END_CALL = auto()
    # The end tag of the channel that is open.
    END_CHANNEL = auto()
    # The response's end tag inside the reasoning: the model has answered there.
    END_ANSWER = auto()
    END_MESSAGE = auto()


TRANSITIONS: dict[TurnState, dict[Event, TurnState]] = {
    TurnState.MESSAGE: {
        Event.START_TEXT: TurnState.TEXT,
        Event.START_CALLS: TurnState.CALLS,
        Event.END_MESSAGE: TurnState.ENDED,
    },
    TurnState.TEXT: {
        Event.END_CHANNEL: TurnState.MESSAGE,
        Event.END_ANSWER: TurnState.MESSAGE,
        Event.START_MESSAGE: TurnState.MESSAGE,
    },
    TurnState.CALLS: {
        Event.START_CALL: TurnState.CALL,
        Event.END_CHANNEL: TurnState.MESSAGE,
    },
    TurnState.CALL: {
        Event.START_ARGUMENT: TurnState.VALUE,
        Event.START_BLOCK: TurnState.VALUE,
        Event.END_CALL: TurnState.CALLS,
    },
    TurnState.VALUE: {
        Event.END_VALUE: TurnState.CALL,
    },
    # The stop token is a marker and no tag. It leads to STOPPED from every state.
    TurnState.ENDED: {},
    TurnState.STOPPED: {},
}

# The end tag that leaves each state.
_MISSING_END = {
    TurnState.VALUE: Event.END_VALUE,
    TurnState.CALL: Event.END_CALL,
    TurnState.CALLS: Event.END_CHANNEL,
    TurnState.TEXT: Event.END_CHANNEL,
}
# The start tag that an event needs before it, in the one state where it may be supplied.
_MISSING_START = {
    (TurnState.MESSAGE, Event.START_CALL): Event.START_CALLS,
    (TurnState.CALLS, Event.START_ARGUMENT): Event.START_CALL,
}


class Route(NamedTuple):
    # The events to supply first, and the state after them and the event itself.
    supplied: tuple[Event, ...]
    target: TurnState


def _route(state: TurnState, event: Event) -> Route | None:
    supplied: list[Event] = []
    while event not in TRANSITIONS[state]:
        missing = _MISSING_START.get((state, event)) or _MISSING_END.get(state)
        if missing is None:
            return None
        supplied.append(missing)
        state = TRANSITIONS[state][missing]
    return Route(tuple(supplied), TRANSITIONS[state][event])


ROUTES = {
    state: {event: route for event in Event if (route := _route(state, event))}
    for state in TurnState
}


class Meanings(NamedTuple):
    """What a format's tags and attributes mean to the machine."""

    # By whether a tag is a start tag, and its name. The end tags of channels are absent, because
    # their event depends on which channel is open.
    events: dict[tuple[bool, str | None], Event]
    channels: dict[str | None, Channel]
    # The attribute that holds each hole of a call or an argument, such as "tool" and "key".
    attributes: dict[str | None, str]


@bounded(16)
def meanings_of(format: Format) -> Meanings:
    events: dict[tuple[bool, str | None], Event] = {
        (True, channel.tag): Event.START_CALLS if channel.field == CALLS else Event.START_TEXT
        for channel in format.channels
    }
    for element, start, end in (
        (format.assistant, Event.START_MESSAGE, Event.END_MESSAGE),
        (format.call, Event.START_CALL, Event.END_CALL),
        (format.argument, Event.START_ARGUMENT, Event.END_VALUE),
        (format.unsplit, Event.START_BLOCK, Event.END_VALUE),
    ):
        events[True, element.tag], events[False, element.tag] = start, end
    attributes = {a.hole: a.name for a in (*format.call.attributes, *format.argument.attributes)}
    return Meanings(events, {channel.tag: channel for channel in format.channels}, attributes)
