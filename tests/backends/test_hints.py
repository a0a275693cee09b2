"""Hints only speed masks up. So whole masks are compared with a judge that knows none."""

from functools import cache

import pytest
import regex

from tests import turns
from tests.engines import Judge
from tests.turns import STRING, call, members, tool_request, turn
from xtml_grammar.backends.sampling import is_allowed

LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
CASES = {
    "far from the bound": ({"maxLength": 700}, "a < b | c" * 5, r"(?s).{0,700}"),
    "within the longest token": ({"maxLength": 100}, "a <b> " * 5, r"(?s).{0,100}"),
    "after a marker's start": ({"maxLength": 40}, "if the first <", r"(?s).{0,40}"),
    "near the bound": ({"maxLength": 40}, "a|b " * 8, r"(?s).{0,40}"),
    "a least length": ({"minLength": 200}, "a <b> ", r"(?s).*"),
    "a short least length": ({"minLength": 100}, "a|b <", r"(?s).*"),
    "a host": ({"format": "hostname"}, "api.eu-west", rf"{LABEL}(?:\.{LABEL})*"),
    "the end of a label": ({"format": "hostname"}, "ab-" * 15, rf"{LABEL}(?:\.{LABEL})*"),
    "a few characters left": ({"maxLength": 40}, "a" * 33, r"(?s).{0,40}"),
    "a long token's length left": ({"maxLength": 55}, "a" * 16, r"(?s).{0,55}"),
    "after a separator": ({"pattern": r"^([a-z]{1,20}\.){9}$"}, "a.", r"([a-z]{1,20}\.){9}"),
    "a counted class": ({"pattern": r"^[\w-]{1,50}$"}, "a9-" * 13, r"(?a)[\w-]{1,50}"),
}


@cache
def whole_tokens(tokenizer):
    texts = enumerate(token.decode(errors="replace") for token in tokenizer.tokens)
    return {n: text for n, text in texts if "\ufffd" not in text and n not in tokenizer.control_ids}


@pytest.mark.parametrize("name", CASES)
def test_a_mask_holds_exactly_the_tokens_that_fit(name, k3):
    keywords, written, expression = CASES[name]
    output = turn(call("f", {"x": written}))
    cursor = Judge(tool_request(members(x=STRING | keywords)), tokenizer=k3).cursor()
    assert all(map(cursor.accept, turns.ids(output[: output.index(written) + 1], k3)))
    mask, fits = cursor.bitmask(), regex.compile(expression).fullmatch
    for token, text in whole_tokens(k3).items():
        is_valid = "<|" not in written + text and bool(fits(written + text, partial=True))
        assert is_allowed(mask, token) == is_valid, text


@pytest.mark.parametrize("most", [5, 17, 23, 40, 47, 66])
def test_no_hint_outlasts_the_bound_at_any_length(most, k3):
    output = turn(call("f", {"x": "@"}))
    cursor = Judge(tool_request(members(x=STRING | {"maxLength": most})), tokenizer=k3).cursor()
    assert all(map(cursor.accept, turns.ids(output[: output.index("@")], k3)))
    by_length = {len(text): token for token, text in whole_tokens(k3).items() if "<" not in text}
    for left in range(most, 0, -1):
        mask = cursor.bitmask()
        assert {n for n, token in by_length.items() if is_allowed(mask, token)} == {
            n for n in by_length if n <= left
        }
        assert cursor.accept(k3.encode("a")[0])
