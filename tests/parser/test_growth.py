"""Work grows no faster than the input, counted in lines of Python that run."""

import sys

import pytest

from tests.turns import (
    CLOSE,
    END,
    OPEN,
    SEP,
    answer_request,
    call,
    element,
    members,
    start,
    text,
    tool,
    turn,
)
from xtml_grammar import StreamParser, parse, parse_transcript, render

BLOCK = text(element("tools", *call("find", {"query": "cats"})))


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count


def transcript(size):
    messages = []
    for number in range(size):
        function = {"name": f"t{number}", "arguments": "{}"}
        messages += [
            {"role": "system", "tools": [tool(f"t{number}", members())]},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
        ]
    prompt = render({"messages": messages}).text
    return lambda: parse_transcript(prompt)


def leaked(piece):
    return lambda size: lambda: parse({"role": "assistant", "content": piece * size + "."})


def repeated_keys(size):
    output = text(turn(response="{" + '"a": {"a": [1], "a": 2}, ' * size + '"b": 1}'))
    stream = StreamParser(answer_request({}))
    return lambda: ([stream.feed(character) for character in output], stream.finish())


CASES = {
    "transcript": transcript,
    "blocks": leaked(BLOCK),
    "blocks in prose": leaked(BLOCK + " and "),
    "open tags": leaked(text(start("tools"))),
    "open values": leaked(BLOCK[:120]),
    "end tags": leaked(f"{CLOSE}think{SEP} {END}"),
    "backticks": leaked(f"`{OPEN}\n\n"),
    "repeated keys": repeated_keys,
}


@pytest.mark.parametrize("name", CASES)
def test_parsing_is_linear(name):
    small, large = (lines_run(CASES[name](size)) for size in (50, 200))
    assert large < 4.5 * small
