import json
import random

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from tests.data import DATA, json_lines, needs
from tests.turns import (
    CLOSE,
    END,
    OPEN,
    SEP,
    TOOLS,
    argument,
    call,
    chat,
    element,
    end,
    ids,
    raw_argument,
    start,
    text,
    turn,
)
from xtml_grammar import SetupError, StreamParser, parse, validate

REQUEST = chat(tools=TOOLS)
CATS = ("find", {"query": "cats"})
FOUND, QUERY = call(*CATS), argument("query", "cats")
THOUGHT = ["Hm.", *end("think")]
ANSWERED = [*THOUGHT, *element("response", "Hi")]
CALLING = [*ANSWERED, *start("tools"), *start("call", tool="find", index=1)]
CLOSING = [*end("call"), *end("tools"), *end("message")]
VALID = turn(
    call("find", {"query": 'é "🙂"\n<|', "globs": ["a"], "limit": 2}),
    call("now", index=2),
    response="a < b",
)

# An output, then its reasoning, content, calls and problems.
CASES = {
    "whole message": (
        [*start("message", role="assistant"), *start("think"), *turn(FOUND)],
        "Hm.",
        "",
        [CATS],
        "",
    ),
    "answer in think": (
        ["Blue.", *end("response"), *end("message")],
        "",
        "Blue.",
        [],
        "answer_in_reasoning",
    ),
    "think not closed": (["Hm.", *turn(response="Hi")[4:]], "Hm.", "Hi", [], "missing_end_tag"),
    "tools in response": (
        [*THOUGHT, *element("response", "Hi", *element("tools", *FOUND), "!"), *end("message")],
        "Hm.",
        "Hi!",
        [CATS],
        "missing_end_tag stray_text stray_tag",
    ),
    "no response": (
        [*THOUGHT, *element("tools", *FOUND), *end("message")],
        "Hm.",
        "",
        [CATS],
        "missing_channel",
    ),
    "no response opener": (
        [*THOUGHT, "Hi", *end("response"), *end("message")],
        "Hm.",
        "Hi",
        [],
        "stray_text stray_tag missing_channel",
    ),
    "no separator": (
        [*THOUGHT, OPEN, "response", "Hi " * 30, *end("response"), *end("message")],
        "Hm.",
        "Hi " * 30,
        [],
        "missing_separator",
    ),
    "no separator before a value": (
        [*CALLING, *QUERY[:10], *QUERY[11:], *CLOSING],
        "Hm.",
        "Hi",
        [CATS],
        "missing_separator",
    ),
    "no closers": (
        [*CALLING, *QUERY[:-3], *end("message")],
        "Hm.",
        "Hi",
        [CATS],
        "missing_end_tag " * 3,
    ),
    "fused tags": (
        [
            *ANSWERED,
            OPEN,
            'toolscall tool="find" index="1"',
            SEP,
            *QUERY[:-2],
            "argumentcall",
            SEP,
            *CLOSING[3:],
        ],
        "Hm.",
        "Hi",
        [CATS],
        "missing_separator " * 2,
    ),
    "arguments of no call": (
        [*ANSWERED, *start("tools"), *QUERY, *CLOSING],
        "Hm.",
        "Hi",
        [],
        "malformed_call empty_calls",
    ),
    "padded": (
        [
            " a ",
            CLOSE,
            " think ",
            SEP,
            " ",
            OPEN,
            "response",
            SEP,
            " b ",
            *end("response"),
            *end("message"),
        ],
        " a ",
        " b ",
        [],
        "padding padding",
    ),
    "padded attributes": (
        [
            *CALLING,
            OPEN,
            ' argument key =" query" type="string" '.replace('" q', '"q'),
            *QUERY[10:],
            *CLOSING,
        ],
        "Hm.",
        "Hi",
        [CATS],
        "padding",
    ),
    "repeated argument": (
        [*CALLING, *QUERY, *argument("query", "dogs"), *CLOSING],
        "Hm.",
        "Hi",
        [CATS],
        "repeated_argument",
    ),
    "wrong type": (
        [*CALLING, *raw_argument("limit", "integer", "3"), *CLOSING],
        "Hm.",
        "Hi",
        [("find", {"limit": 3})],
        "wrong_type_attribute",
    ),
    "value is no JSON": (
        [*CALLING, *raw_argument("limit", "number", "NaN"), *CLOSING],
        "Hm.",
        "Hi",
        [],
        "invalid_json",
    ),
    "value smuggles a key": (
        [*CALLING, *raw_argument("limit", "number", '1, "a": 2'), *CLOSING],
        "Hm.",
        "Hi",
        [],
        "invalid_json",
    ),
    "marker in a value": (
        [*CALLING, *raw_argument("query", "string", "a", SEP), *CLOSING],
        "Hm.",
        "Hi",
        [],
        "malformed_call",
    ),
    "good call after a bad one": (
        [*CALLING, "cats", *end("call"), *FOUND, *CLOSING[3:]],
        "Hm.",
        "Hi",
        [CATS],
        "malformed_call",
    ),
    "json block": (
        [*CALLING, *element("json", '{"query": "cats"}', type="object"), *CLOSING],
        "Hm.",
        "Hi",
        [CATS],
        "json_block",
    ),
    "stopped in a call": ([*CALLING, *QUERY, END], "Hm.", "Hi", [], "missing_end_tag"),
    "cut in a marker": (
        [*THOUGHT, *start("response"), "Hi<|clo"],
        "Hm.",
        "Hi",
        [],
        "truncated stray_marker",
    ),
    "unknown tag": (
        turn(response=["a", *element("b", "c")]),
        "Hm.",
        "ac",
        [],
        "unknown_tag unknown_tag",
    ),
    "marker in prose": (
        turn(response=["use ", OPEN, " to start"]),
        "Hm.",
        "use  to start",
        [],
        "stray_marker",
    ),
    "marker around a marker": (
        turn(response=["<|op", SEP, "en|>"]),
        "Hm.",
        "<|op en|>",
        [],
        "stray_marker",
    ),
    "more after the end": (
        [*turn(), *start("message", role="user"), "x", *FOUND],
        "Hm.",
        "",
        [],
        "after_end",
    ),
}


def result(parsed):
    message = parsed.message
    calls = [c["function"] for c in message.get("tool_calls", [])]
    calls = [(c["name"], json.loads(c["arguments"])) for c in calls]
    return (
        message["reasoning_content"],
        message["content"],
        calls,
        [p.code for p in parsed.problems],
    )


def streamed(chunks, request=REQUEST, stop_reason=None, **options):
    stream = StreamParser(request, **options)
    deltas = [delta for chunk in chunks for delta in stream.feed(chunk)] + stream.finish(
        stop_reason
    )
    return deltas, stream.turn


def accumulated(deltas):
    state = ChatCompletionStreamState()
    for delta in deltas:
        choices = [{"index": 0, "delta": delta}]
        chunk = {
            "id": "x",
            "created": 0,
            "model": "m",
            "object": "chat.completion.chunk",
            "choices": choices,
        }
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    message = state.current_completion_snapshot.choices[0].message.model_dump(exclude_none=True)
    for made in message.get("tool_calls", []):
        del made["index"]
    return message


def cuts(output):
    return [list(output), *([output[:cut], output[cut:]] for cut in range(len(output) + 1))]


@pytest.mark.parametrize("name", CASES)
def test_faults_are_repaired_and_recorded_however_the_input_is_cut(name):
    segments, reasoning, content, calls, codes = CASES[name]
    whole = parse(text(segments), REQUEST)
    assert result(whole) == (reasoning, content, calls, codes.split())
    for chunks in cuts(text(segments)):
        deltas, parsed = streamed(chunks)
        assert (result(parsed), parsed.problems) == (result(whole), whole.problems)
        assert "".join(delta.get("content", "") for delta in deltas) == content


@needs("outputs")
def test_reported_outputs():
    for case in json_lines(DATA / "outputs/turns.jsonl"):
        output, request = case["output"], case["request"]
        assert (not validate(output, request)) == case["valid"], case["name"]
        for parsed in (parse(output, request), *(streamed(c, request)[1] for c in cuts(output))):
            reasoning, content, calls, _ = result(parsed)
            assert (reasoning, content) == (case["reasoning_content"], case["content"]), case[
                "name"
            ]
            assert case["calls"] in (None, [{"name": n, "arguments": a} for n, a in calls])


def test_openai_accumulates_the_same_message(k3):
    tokens = ids(VALID, k3)
    for chunks in (*cuts(text(VALID))[::9], [[token] for token in tokens], tokens, [tokens]):
        deltas, parsed = streamed(chunks, tokenizer=k3)
        assert accumulated(deltas) == parsed.message
        assert (result(parsed), parsed.finish_reason) == (
            result(parse(text(VALID), REQUEST)),
            "tool_calls",
        )


def test_a_cut_turn_never_completes_a_call_or_leaks_a_marker():
    output = text(turn(call("find", {"query": "cats", "limit": 12}), think="Hm.", response="Hi"))
    call_end = output.index(text(end("call"))) + len(text(end("call")))
    for cut in range(len(output) - len(END)):
        deltas, parsed = streamed(output[:cut])
        message = accumulated(deltas)
        assert parsed.finish_reason == "length"
        assert "Hm.".startswith(message["reasoning_content"]) and "Hi".startswith(
            message["content"]
        )
        assert ("tool_calls" in parsed.message) == (cut >= call_end)
        for made in message.get("tool_calls", []):
            assert made["function"]["arguments"].endswith("}") == (cut >= call_end)


def test_a_string_argument_streams_as_it_is_written():
    stream = StreamParser(REQUEST)
    stream.feed(text([*CALLING, *QUERY[:11]]))
    assert stream.feed('a"\n') == [
        {"tool_calls": [{"index": 0, "function": {"arguments": 'a\\"\\n'}}]}
    ]


def test_values_keep_their_bytes_and_ids_are_unique():
    output = text([*CALLING, *raw_argument("globs", "array", "[1e2,  1.50]"), *CLOSING])
    first, second = (parse(output, REQUEST).message["tool_calls"][0] for _ in range(2))
    assert first["function"]["arguments"] == '{"globs": [1e2,  1.50]}'
    assert first["id"] != second["id"]


def test_the_engines_stop_reason_settles_an_open_end():
    assert streamed(["a <"], stop_reason="stop")[1].message["reasoning_content"] == "a <"
    assert streamed(["a"], stop_reason="stop")[1].finish_reason == "stop"
    assert streamed(["a"], stop_reason="length")[1].finish_reason == "length"


def test_with_ids_a_spelled_marker_is_text(k3):
    words = f"{CLOSE}response{SEP} {END} 🙂"
    tokens = ids(turn(call("find", {"query": words}), response=words), k3)
    for parsed in (parse(tokens, REQUEST, tokenizer=k3), streamed(tokens, tokenizer=k3)[1]):
        assert result(parsed) == ("Hm.", words, [("find", {"query": words})], [])
    with pytest.raises(SetupError, match="tokenizer"):
        parse(tokens, REQUEST)


def test_xtml_that_a_provider_leaked_into_content():
    for leaked, reasoning in (
        (["Hi", *element("tools", *FOUND)], ""),
        (turn(FOUND, response="Hi"), "Hm."),
    ):
        response = {
            "choices": [
                {"message": {"role": "assistant", "content": text(leaked)}, "finish_reason": "stop"}
            ]
        }
        parsed = parse(response, REQUEST)
        assert result(parsed) == (reasoning, "Hi", [CATS], ["leaked_markup"])
        assert parsed.finish_reason == "tool_calls"


def mutated(rng):
    segments = list(rng.choice([VALID, turn(FOUND, FOUND), turn(response="x")]))
    spares = [*VALID, *start("message", role="assistant"), " ", "<|", "x" * 70, "&", "json", "0"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(segments))
        segments[at : at + rng.choice([0, 1, 3])] = rng.choices(spares, k=rng.choice([0, 1, 1, 4]))
    return segments


def test_fuzzed_output_never_raises_and_cutting_never_matters(tokenizer):
    rng = random.Random(0)
    for _ in range(1500):
        segments = mutated(rng)
        output = text(segments)
        whole = parse(output, REQUEST)
        places = sorted(rng.choices(range(len(output)), k=rng.choice([2, 200])))
        parsed = streamed(output[a:b] for a, b in zip([0, *places], [*places, None], strict=True))[
            1
        ]
        assert (result(parsed), parsed.problems, parsed.text) == (
            result(whole),
            whole.problems,
            output,
        ), output
        assert not any(marker in whole.message["content"] for marker in (OPEN, CLOSE, SEP, END))
        tokens = ids(segments, tokenizer)
        tokens[rng.randrange(len(tokens))] = rng.randrange(-5, 600)
        by_ids = parse(tokens, REQUEST, tokenizer=tokenizer)
        assert result(streamed(tokens, tokenizer=tokenizer)[1]) == result(by_ids)
        assert len(validate(by_ids, REQUEST)) >= len(by_ids.problems)
