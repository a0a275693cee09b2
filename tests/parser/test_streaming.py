import json
import random

import numpy
import pytest
import torch

from tests.turns import (
    END,
    TOOLS,
    answer_request,
    call,
    chat,
    end,
    ids,
    raw_argument,
    text,
    turn,
)
from xtml_grammar import SetupError, StreamParser, parse

REQUEST = chat(tools=TOOLS)


def sent_arguments(deltas):
    return "".join(c["function"]["arguments"] for d in deltas for c in d.get("tool_calls", []))


def sent_content(deltas):
    return "".join(delta.get("content", "") for delta in deltas)


def run(output, request, rng, stop_reason=None):
    stream, deltas, at = StreamParser(request), [], 0
    while at < len(output):
        size = rng.choice([1, 1, 2, 5, 40])
        deltas += stream.feed(output[at : at + size])
        at += size
    return deltas + stream.finish(stop_reason), stream


def with_value(value, kind="object"):
    return text(turn(call("f", raw_argument("value", kind, value))))


@pytest.mark.parametrize(
    ("kind", "written", "sent"),
    [
        ("array", '[1, "a, b", [2', '[1, "a, b", [2'),
        ("object", '{"a": {"text": "so fa', '{"a": {"text": "so fa'),
        ("object", '{"a": 1, "b', '{"a": 1'),
        ("object", '{"a": 1, "a": [2, 3], "b": 4', '{"a": 1, "b": 4'),
    ],
)
def test_objects_and_arrays_stream_as_they_are_written(kind, written, sent):
    output = with_value(written, kind)
    stream = StreamParser(REQUEST)
    before_end = output[: output.index(written) + len(written)]
    deltas = [delta for character in before_end for delta in stream.feed(character)]
    assert sent_arguments(deltas) == '{"value": ' + sent
    assert not stream.has_broken_call


def random_json(rng, depth=0):
    def blank():
        return rng.choice(["", "", " ", "\n  "])

    kind = rng.choice("oa" if depth == 0 else "oass" if depth < 4 else "s")
    if kind == "s":
        return rng.choice(["1e2", "null", '"a"', '"}, \\"a\\": ["', '"\\\\"', '"é"'])
    values = [blank() + random_json(rng, depth + 1) + blank() for _ in range(rng.randint(0, 4))]
    if kind == "a":
        return f"[{','.join(values)}]"
    keys = ['"a"', '"\\u0061"', '"b"', '""', '"\\""', '","']
    return "{" + ",".join(f"{blank()}{rng.choice(keys)}{blank()}:{v}" for v in values) + "}"


def first_counts(pairs):
    return [(k, v) for n, (k, v) in enumerate(pairs) if all(k != seen for seen, _ in pairs[:n])]


def test_the_first_of_a_repeated_key_reaches_the_client_streamed_or_whole():
    rng, answering = random.Random(0), answer_request({})
    for _ in range(300):
        value = random_json(rng)
        expected = json.loads(value, object_pairs_hook=first_counts)
        codes = [] if expected == json.loads(value, object_pairs_hook=list) else ["repeated_key"]
        output = with_value(value, "object" if value[0] == "{" else "array")
        whole, (deltas, stream) = parse(output), run(output, {}, rng)
        arguments = whole.calls[0].arguments
        assert sent_arguments(deltas) == stream.turn.calls[0].arguments == arguments
        assert json.loads(arguments, object_pairs_hook=list) == [("value", expected)]
        assert whole.calls[0].values == json.loads(arguments)
        assert [problem.code for problem in whole.problems] == codes

        output = text(turn(response=value))
        whole, (deltas, stream) = parse(output, answering), run(output, answering, rng)
        assert sent_content(deltas) == whole.message["content"]
        assert json.loads(sent_content(deltas), object_pairs_hook=list) == expected
        assert [p.code for p in whole.problems] == [p.code for p in stream.turn.problems] == codes
        assert codes or sent_content(deltas) == value
        assert parse(output).message["content"] == value


def test_broken_json_never_completes_a_call_and_never_loses_an_answer():
    rng, answering = random.Random(1), answer_request({})
    signs = ["}", "]", '"', ",", "\\", "x", '}, "b": 1}', "{", ""]
    for _ in range(600):
        value = random_json(rng)
        at = rng.randint(0, len(value))
        value = value[:at] + rng.choice(signs) + value[at + rng.choice([0, 1, 1000]) :]
        deltas, stream = run(with_value(value), {}, rng)
        assert stream.has_broken_call == (not stream.turn.calls)
        if stream.has_broken_call:
            with pytest.raises(ValueError):
                json.JSONDecoder().raw_decode(sent_arguments(deltas))
        output = text(turn(response=value))
        whole = parse(output, answering)
        assert sent_content(run(output, answering, rng)[0]) == whole.message["content"]
        assert whole.problems or whole.message["content"] == value


@pytest.mark.parametrize(
    ("written", "rest", "kept"),
    [('{"a": 1', ', "a": 2, "b": 3}', ', "b": 3}'), ('{"a": 1, "', 'a": 2}', 'a": 2}')],
)
def test_a_continued_answer_knows_the_keys_before_it(written, rest, kept):
    messages = [*chat()["messages"], {"role": "assistant", "content": written, "partial": True}]
    request = answer_request({}) | {"messages": messages}
    output = text(turn(think=None, response=rest))
    assert parse(output, request).message["content"] == kept
    assert sent_content(run(output, request, random.Random(0))[0]) == kept


@pytest.mark.parametrize("ending", ["", END])
def test_a_stop_inside_a_call_is_never_a_finished_turn(ending):
    first, second = call("now"), call("find", {"query": "cats", "globs": ["a"]}, index=2)
    output = text(turn(first, second))
    begins = output.index(text(second))
    for cut in range(begins + len(text(second[:2])), begins + len(text(second[:-1]))):
        _, stream = run(output[:cut] + ending, REQUEST, random.Random(cut), "stop")
        is_closed = bool(ending) and output[:cut].endswith(text(end("call")[:2]))
        assert stream.turn.finish_reason == ("tool_calls" if is_closed else "length"), output[:cut]
        assert len(stream.turn.calls) == 1 + is_closed


def test_the_stream_says_whether_it_is_in_the_reasoning():
    stream = StreamParser(REQUEST)
    stream.feed("Hm.")
    assert stream.in_reasoning
    stream.feed(text(end("think")))
    assert not stream.in_reasoning


@pytest.mark.parametrize("hold", [tuple, iter, numpy.array, torch.tensor])
def test_ids_come_in_any_container(hold, tokenizer):
    tokens = ids(turn(response="naïve"), tokenizer)
    stream = StreamParser(tokenizer="builtin")
    assert sent_content(d for token in hold(tokens) for d in stream.feed(token)) == "naïve"
    for output in (hold(tokens), list(hold(tokens))):
        parsed = parse(output, tokenizer="builtin")
        assert (parsed.message["content"], parsed.problems) == ("naïve", [])


@pytest.mark.parametrize("output", [None, b"a", 1.5, [1.5], ["a"], [[1]], numpy.zeros((2, 2), int)])
def test_what_is_neither_text_nor_ids_is_refused(output, tokenizer):
    with pytest.raises(SetupError, match="output"):
        parse(output, tokenizer=tokenizer)
