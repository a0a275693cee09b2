"""The staged matcher: it walks a turn's tags and its JSON, and asks an engine only about leaves.

docs/staged.md explains the design, and `states` is the place to start reading. From the top:

    start        checks a request, and makes its matcher; `rehearsal` warms a vocabulary's tables
    matchers     the public methods, which write into the caller's `bitmasks`
    tools        one request's tools, each compiled when it is named
    program      what all requests share
    tags         the states of a layout, and of a call's arguments
    json/        the states of objects and arrays, and the vetoes on repeated keys and items
    leaves/      the states of strings and numbers, and what engines compile
    positions    stacks of states, with their masks and moves
    words        the state for a choice among names, keys or constants
    states       what a state is
    vocabulary   the tokens, and groups of them
    memory       the one bound on all that is remembered
"""

from .matchers import StagedMatcher
from .start import logits_processor, matcher, warm_up

__all__ = ["StagedMatcher", "logits_processor", "matcher", "warm_up"]
