"""`validate` on the rows that `generate()` returns."""

import numpy
import pytest

from tests.turns import END, TOOLS, call, chat, ids, text, turn
from xtml_grammar import render, validate

REQUEST = chat(tools=TOOLS)
CASES = [
    (turn(call("find", {"query": "cats"})), []),
    (turn(call("find")), ["missing_required"]),
]


def codes(*arguments, **settings):
    return [problem.code for problem in validate(*arguments, **settings)]


@pytest.mark.parametrize(("output", "expected"), CASES)
@pytest.mark.parametrize("pad", ["[PAD]", "[EOS]", END, -100, 0])
@pytest.mark.parametrize("count", [1, 3])
def test_ids_with_padding_and_a_prompt(output, expected, pad, count, tokenizer):
    padding = [tokenizer.control_tokens.get(pad, pad)] * count
    for before in ([], padding + render(REQUEST).token_ids(tokenizer)):
        row = numpy.array(before + ids(output, tokenizer) + padding)
        assert codes(row, REQUEST, tokenizer=tokenizer) == expected


@pytest.mark.parametrize(("output", "expected"), CASES)
@pytest.mark.parametrize("pad", ["[PAD]", END, "<pad>"])
def test_text_with_padding_and_a_prompt(output, expected, pad):
    for before in ("", pad + render(REQUEST).text):
        assert codes(before + text(output) + pad * 2, REQUEST) == expected


def test_padding_hides_no_fault(tokenizer):
    good, pad = ids(CASES[0][0], tokenizer), tokenizer.control_tokens["[PAD]"]
    assert codes([*good[:3], pad, pad], REQUEST, tokenizer=tokenizer) == ["truncated"]
    assert codes([good[0], pad, *good[1:]], REQUEST, tokenizer=tokenizer) == ["stray_marker"]
    for more in (tokenizer.encode("more"), good):
        assert "after_end" in codes([*good, *more, pad], REQUEST, tokenizer=tokenizer)


def test_a_row_whose_prompt_continues_a_message():
    request = chat(response_format={"type": "json_object"})
    request["messages"].append({"role": "assistant", "content": '{"a":', "partial": True})
    ending = f"<|close|>response<|sep|><|close|>message<|sep|>{END}[PAD]"
    assert codes(render(request).text + "1}" + ending, request) == []
    assert codes(render(request).text + "1" + ending, request) == ["invalid_json"]
