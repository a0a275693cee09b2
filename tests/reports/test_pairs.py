"""A provider that avoids calls, or drops hard requests, does not come out ahead."""

import random

import pytest

from tests.turns import TOOLS, call, members, text, tool, turn
from xtml_grammar import SetupError, validate_log
from xtml_grammar.reports import pairs
from xtml_grammar.reports.rates import paired_difference

OUTPUTS = {
    "c": {"output": text(turn(call("find", {"query": "cats"})))},
    "x": {"output": text(turn(call("find")))},
    "t": {"output": text(turn(response="No."))},
    "f": {"status": 503},
}


def answers(provider, kinds, first=0):
    """A letter for each request: a good call, a bad call, text, or a failure."""
    return [
        {"provider": provider, "request": question(n) | {"model": provider}, **OUTPUTS[kind]}
        for n, kind in enumerate(kinds, first)
    ]


def question(number):
    return {"messages": [{"role": "user", "content": f"Question {number}"}], "tools": TOOLS}


def sentences(report):
    return [line for lines in report.conclusions().values() for line in lines]


def test_the_interval_is_that_of_bonett_and_price():
    # The example in Fagerland, Lydersen and Laake's review: 1 and 7 of 21 pairs differ.
    assert paired_difference(1, 7, 21) == pytest.approx((-0.286, -0.508, -0.013), abs=1e-3)
    assert paired_difference(0, 0, 0) is None


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_shy_provider_and_a_failing_one_are_named(jobs):
    log = answers("a", "c" * 700 + "x" * 100 + "t" * 200)
    log += answers("failing", "c" * 700 + "f" * 100 + "t" * 200)
    log += answers("shy", "c" * 200 + "t" * 750 + "c" * 50)
    random.Random(0).shuffle(log)
    report = validate_log(log, by="provider", jobs=jobs)
    _, failing, shy = report.as_dict()["groups"].values()
    assert (failing["valid_turns"]["rate"], failing["failed_requests"]["rate"]) == (1, 0.1)
    assert (failing["paired"]["requests"], failing["paired"]["both_answered"]) == (1000, 900)
    assert failing["paired"]["valid_turns"]["value"] == 0
    assert shy["turns_with_call"]["rate"] == 0.25
    agreement = [shy["paired"][name] for name in ("precision", "recall", "f1")]
    assert agreement == pytest.approx([0.8, 0.25, 2 * 0.8 * 0.25 / 1.05])
    assert str(report).splitlines()[:4] == [
        "failing against a, paired on 1,000 requests:",
        "  Real difference: failing fails more often, +10.0 points (+8.1 to +11.9).",
        "  No clear difference in turns with a call: +0.0 points (-0.3 to +0.3).",
        "  No clear difference in valid turns: +0.0 points (-0.3 to +0.3).",
    ]
    assert "Real difference: shy calls a tool less often, -55.0 points" in report.to_html()
    assert "is valid more often" not in str(report)
    assert "No clear difference in valid turns where both call" in str(report)


def test_pairs_show_a_difference_that_the_rates_alone_do_not():
    one, two = answers("a", "c" * 50 + "x" * 50), answers("b", "c" * 58 + "x" * 42)
    assert sentences(validate_log({"a": one, "b": two}))[-1].startswith("Real difference: b is")
    apart = validate_log({"a": one, "b": answers("b", "c" * 58 + "x" * 42, first=99)})
    assert "not paired" in str(apart).splitlines()[0] and "Real" not in str(apart)


def test_requests_are_equal_by_what_they_ask():
    def shared(request):
        logs = {"a": answers("a", "c"), "b": [{"request": request, **OUTPUTS["c"]}]}
        return bool(validate_log(logs).pairings)

    turned = [dict(reversed(declared.items())) for declared in TOOLS]
    messages = [{"content": "Question 0", "role": "user"}]
    assert shared({"tools": turned, "messages": messages, "stream": True, "temperature": 0})
    assert not shared(question(0) | {"tools": [tool("find", members()), TOOLS[1]]})
    assert not shared(question(0) | {"tool_choice": "required"})


def test_repeats_pair_in_order_and_a_shared_request_by_id():
    repeats = [record | {"request": question(0)} for record in answers("a", "ctxcf")]
    paired = validate_log({"a": repeats, "b": repeats[:4]}).as_dict()["groups"]["b"]["paired"]
    assert (paired["requests"], paired["f1"]) == (4, 1)
    named = [{"id": n, **OUTPUTS[kind]} for n, kind in enumerate("cct")]
    assert validate_log({"a": named, "b": named[::-1]}, TOOLS).pairings["b"].agreement["f1"] == 1
    assert not validate_log({"a": [OUTPUTS["c"]], "b": [OUTPUTS["c"]]}, TOOLS).pairings


def test_past_the_limit_pairs_are_a_sample_whatever_the_order(monkeypatch):
    monkeypatch.setattr(pairs, "MAX_PAIRING_BYTES", 300_000)
    log = answers("a", "c" * 2000) + answers("b", "cccx" * 500)
    pairing = validate_log(log, by="provider").pairings["b"]
    assert pairing == validate_log(log[::-1], by="provider").pairings["b"]
    assert pairing.share == 0.25 and 400 < pairing.counts.total() < 600
    _, low, high = pairing.difference(pairs.VALID)
    assert low < -0.25 < high


def test_a_baseline_and_a_group_that_always_fails():
    log = answers("down", "f" * 20) + answers("up", "c" * 20)
    report = validate_log(log, by="provider", baseline="up")
    assert list(report.groups) == ["up", "down"] and "down fails more often" in str(report)
    assert "no answers by which to compare" in validate_log(log, by="provider").to_html()
    with pytest.raises(SetupError, match="none of the groups"):
        validate_log(log, by="provider", baseline="north")
