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


class State(StrEnum):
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


TRANSITIONS: dict[State, dict[Event, State]] = {
    State.MESSAGE: {
        Event.START_TEXT: State.TEXT,
        Event.START_CALLS: State.CALLS,
        Event.END_MESSAGE: State.ENDED,
    },
    State.TEXT: {
        Event.END_CHANNEL: State.MESSAGE,
        Event.END_ANSWER: State.MESSAGE,
        Event.START_MESSAGE: State.MESSAGE,
    },
    State.CALLS: {
        Event.START_CALL: State.CALL,
        Event.END_CHANNEL: State.MESSAGE,
    },
    State.CALL: {
        Event.START_ARGUMENT: State.VALUE,
        Event.START_BLOCK: State.VALUE,
        Event.END_CALL: State.CALLS,
    },
    State.VALUE: {
        Event.END_VALUE: State.CALL,
    },
    # The stop token is a marker and no tag. It leads to STOPPED from every state.
    State.ENDED: {},
    State.STOPPED: {},
}

# The end tag that leaves each state.
_MISSING_END = {
    State.VALUE: Event.END_VALUE,
    State.CALL: Event.END_CALL,
    State.CALLS: Event.END_CHANNEL,
    State.TEXT: Event.END_CHANNEL,
}
# The start tag that an event needs before it, in the one state where it may be supplied.
_MISSING_START = {
    (State.MESSAGE, Event.START_CALL): Event.START_CALLS,
    (State.CALLS, Event.START_ARGUMENT): Event.START_CALL,
}


class Route(NamedTuple):
    # The events to supply first, and the state after them and the event itself.
    supplied: tuple[Event, ...]
    target: State


def _route(state: State, event: Event) -> Route | None:
    supplied: list[Event] = []
    while event not in TRANSITIONS[state]:
        missing = _MISSING_START.get((state, event)) or _MISSING_END.get(state)
        if missing is None:
            return None
        supplied.append(missing)
        state = TRANSITIONS[state][missing]
    return Route(tuple(supplied), TRANSITIONS[state][event])


ROUTES = {
    state: {event: route for event in Event if (route := _route(state, event))} for state in State
}


class Names(NamedTuple):
    """What a format's tags and attributes mean to the machine."""

    # By whether a tag is a start tag, and its name. The end tags of channels are absent, because
    # their event depends on which channel is open.
    events: dict[tuple[bool, str | None], Event]
    channels: dict[str | None, Channel]
    # The attribute that holds each hole of a call or an argument, such as "tool" and "key".
    attributes: dict[str | None, str]


@bounded(16)
def names_of(format: Format) -> Names:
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
    return Names(events, {channel.tag: channel for channel in format.channels}, attributes)
