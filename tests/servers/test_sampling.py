"""Sampling settings that meet the grammar: stops, `min_tokens`, `ignore_eos` and budgets."""

import pytest

from tests.servers.chat import ANSWER
from tests.servers.clients import Reply, both_ways, generated, send
from tests.servers.test_chat import NO_THINKING, TOOLS, assert_valid
from tests.servers.turns import turn

with_and_without_grammar = pytest.mark.parametrize("fields", [{}, TOOLS], ids=["plain", "tools"])


def other_control(tokenizer):
    return max(tokenizer.control_ids - set(tokenizer.marker_ids()))


@pytest.mark.parametrize("kind", ["control token", "byte"])
def test_what_is_no_text_stays_out_of_it(server, kind):
    before, after = map(server.tokenizer.encode_marked, turn("", "", "Oslo#").split("#"))
    tokenizer = server.tokenizer
    stray = tokenizer.tokens.index(b"\xff") if kind == "byte" else other_control(tokenizer)
    assert stray not in assert_valid(server, TOOLS, [*before, stray, *after])


@with_and_without_grammar
def test_the_model_can_write_about_xtml(server, fields):
    text = "End it with <|close|>response<|sep|>."
    script = server.tokenizer.encode(text) + server.tokenizer.encode_marked(turn(None, ""))
    assert both_ways(server, fields | NO_THINKING, script).content == text


def test_a_plain_request_gets_no_grammar_and_is_repaired(server):
    text, repairs = "An answer inside think", server.metric("xtml:repairs_total", "answer_in")
    server.plan(turn(None, text))
    assert send(server, "chat", {}) == Reply("", text, [])
    # A stream has sent the text as reasoning before it can know better.
    assert send(server, "chat", {}, stream=True) == Reply(text, text, [])
    assert server.metric("xtml:repairs_total", "answer_in") == repairs + 2


def test_a_plain_request_gets_no_calls(server):
    assert both_ways(server, {}, turn("", "Hello", "Oslo")) == Reply("", "Hello", [])


@pytest.mark.parametrize(
    ("stop", "kept"), [("nny to", "It is su"), ("ø", "It is sunny today in Troms")]
)
def test_a_stop_string_ends_the_generation(server, stop, kept):
    script, fields = turn("Hm", "It is sunny today in Tromsø" + ", yes" * 50), {"stop": [stop, "x"]}
    assert both_ways(server, fields, script) == Reply("Hm", kept, [])
    assert "yes" not in server.tokenizer.decode(generated(server, fields, script))


def test_a_stop_string_that_never_comes_loses_nothing(server):
    assert both_ways(server, {"stop": "x" * 99}, turn("Hm", "All of it")).content == "All of it"


def test_a_stop_string_can_be_kept(server):
    fields = {"stop": ".", "include_stop_str_in_output": True, "no_stop_trim": True}
    assert both_ways(server, fields, turn("Hm.", "One. Two.")) == Reply("Hm.", "One.", [])


@with_and_without_grammar
def test_ignore_eos_runs_on_and_keeps_the_text(server, fields):
    script = server.tokenizer.encode_marked(turn("Hm", "One.") + " Så, two.")
    request = fields | {"ignore_eos": True, "max_tokens": len(script)}
    assert both_ways(server, request, script) == Reply("Hm", "One. Så, two.", [], is_cut=True)


@pytest.mark.parametrize(
    "fields",
    [TOOLS, TOOLS | NO_THINKING, TOOLS | {"tool_choice": "required"}, {"response_format": ANSWER}],
)
def test_min_tokens_is_reached_by_a_valid_turn(server, fields):
    script = turn(None if "thinking" in fields else "Hm", '{"ok":true}')
    assert len(assert_valid(server, fields | {"min_tokens": 80}, script)) > 80


def test_min_tokens_yields_where_no_text_can_go_on(server):
    request = NO_THINKING | {"response_format": ANSWER, "min_tokens": 150}
    assert both_ways(server, request, turn(None, '{"ok":true}')) == Reply("", '{"ok":true}', [])


@with_and_without_grammar
def test_a_clients_stop_token_stops(server, fields):
    request = fields | {"stop_token_ids": server.tokenizer.encode(".")}
    assert both_ways(server, request, turn("", "One. Two.")) == Reply("", "One", [])


def test_a_clients_stop_token_may_be_a_control_token(server):
    tokenizer, stop = server.tokenizer, other_control(server.tokenizer)
    request = TOOLS | NO_THINKING | {"stop_token_ids": [stop, tokenizer.marker_ids()[-1]]}
    assert both_ways(server, request, [*tokenizer.encode("One"), stop]) == Reply("", "One", [])
    script = tokenizer.encode_marked("One<|end_of_msg|>")
    assert generated(server, request, script) != script


def test_a_clients_stop_token_waits_for_min_tokens(server):
    (dot,) = server.tokenizer.encode(".")
    request = TOOLS | NO_THINKING | {"stop_token_ids": [dot], "min_tokens": 30}
    ids = generated(server, request, turn(None, "One. Two."))
    assert len(ids) > 30 and dot not in ids[:30]


def test_a_call_that_a_stop_token_cuts_ends_with_length(server):
    request = TOOLS | {"stop_token_ids": server.tokenizer.encode(".")}
    cut_calls = server.metric("xtml:cut_calls_total")
    assert both_ways(server, request, turn("", "", "Oslo", "St. Olaf")).is_cut
    assert server.metric("xtml:cut_calls_total") == cut_calls + 2


@with_and_without_grammar
@pytest.mark.parametrize("budget", range(1, 5))
def test_a_thinking_budget_closes_between_characters(server, fields, budget):
    thought = "뷁쀍똠 햏쉛뷁 쀍똠"
    kept = both_ways(server, fields | {"thinking_token_budget": budget}, thought).reasoning
    assert thought.startswith(kept) and len(server.tokenizer.encode(kept)) in range(
        budget, budget + 4
    )
