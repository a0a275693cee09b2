import json
import re
from html.parser import HTMLParser

import pandas
import pytest

from tests.turns import TOOLS, answer_request, call, chat, members, text, turn
from xtml_grammar import SetupError, limits, validate_log
from xtml_grammar.reports.rates import Rate, percent

REQUEST = chat(tools=TOOLS, tool_choice="required")
FOUND, LOST = call("find", {"query": "cats"}), call("find")
GOOD = text(turn(FOUND))


def records(*outputs, request=REQUEST, **fields):
    return [{"request": request, "output": output, **fields} for output in outputs]


def counts(rates):
    return {name: (rate["count"], rate["total"]) for name, rate in rates.items()}


def test_intervals_are_those_of_newcombes_papers():
    assert Rate(81, 263).interval[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert Rate(0, 20).interval == pytest.approx((0, 0, 0.1611), abs=1e-4)
    assert Rate(56, 70).minus(Rate(48, 80)) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    assert Rate(0, 0).interval is None
    assert [percent(share) for share in (1, 0.99999, 0.5, 0)] == ["100.0", "99.999", "50.0", "0.0"]


def test_rates_by_turn_call_tool_and_cause():
    cut = GOOD[: GOOD.index("cats")]
    log = records(GOOD, text(turn(FOUND, LOST, call("now"))), cut, text(turn(response="No.")))
    report = validate_log([*log, "{"])
    data = json.loads(json.dumps(report.as_dict()))
    assert [data[name] for name in ("lines", "valid", "invalid", "unusable")] == [5, 1, 3, 1]
    assert (data["valid_turns"]["rate"], data["valid_calls"]["rate"]) == (1 / 4, 3 / 5)
    assert counts(data["tools"]) == {"find": (2, 4), "now": (1, 1)}
    causes = ("missing_required", "truncated", "call_required")
    assert counts(data["causes"]) == dict.fromkeys(causes, (1, 4))
    frame = pandas.DataFrame(report.rows())
    assert frame[frame.measure == "cause"].rate.sum() == 3 / 4
    assert re.search(r"valid turns +25.0% +4.6–69.9 +1 of 4", str(report))


@pytest.mark.parametrize(
    ("request_", "output"),
    [
        (REQUEST, text(turn(FOUND, call("find", {"query": "", "globs": ["a"]})))),
        (answer_request(members(["a"])), text(turn(response='{"a": [1, "two"]}'))),
    ],
)
def test_a_cut_anywhere_has_one_cause(request_, output):
    cuts = [output[:end] for end in range(1, output.index("message"))]
    data = validate_log(records(*cuts, request=request_)).as_dict()
    assert counts(data["causes"]) == {"truncated": (len(cuts), len(cuts))}


def test_a_fault_before_a_cut_is_the_cause():
    output = text(turn(LOST, FOUND))
    data = validate_log(records(output[: output.index("cats")])).as_dict()
    assert list(data["causes"]) == ["missing_required"]


def test_each_choice_is_a_turn():
    choices = [{"message": {"content": content}} for content in ("Hi", "", "Ho")]
    data = validate_log(records({"choices": choices}, request=chat())).as_dict()
    assert (data["invalid"], data["valid_turns"]["count"], data["valid_turns"]["total"]) == (
        1,
        2,
        3,
    )


def test_groups():
    log = records(GOOD, GOOD, meta={"step": 1000}, request=REQUEST | {"model": "b"})
    log += records(GOOD, "cut", meta={"step": 900}) + records(GOOD)
    groups = validate_log(log, by="meta.step").as_dict()["groups"]
    rates = [(name, group["valid_turns"]["rate"]) for name, group in groups.items()]
    assert rates == [("900", 0.5), ("1000", 1), ("(none)", 1)]
    assert groups["1000"]["difference"]["value"] == 0.5
    assert list(validate_log(log, by="model").groups) == ["b", "(none)"]
    assert list(validate_log({"old": log, "new": pandas.DataFrame(log)}).groups) == ["old", "new"]
    with pytest.raises(SetupError, match="no record has the field 'modle'"):
        validate_log(log, by="modle")


def test_invented_names_share_a_row_past_the_limit():
    count = limits.MAX_REPORT_ROWS + 50
    log = [records(text(turn(call(f"f{n}"))), n=n)[0] for n in range(count)]
    report = validate_log(log, by="n")
    assert len(report.groups) == len(report.tools) == limits.MAX_REPORT_ROWS + 1
    assert report.total.calls.total == sum(g.turn_count for g in report.groups.values()) == count


def test_users_text_stays_text_on_the_page():
    hostile = '</style></title><script>alert(1)</script><img src=x onerror="y">\x1b[2J'
    log = records(GOOD, text(turn(call(hostile), think=hostile)), id=hostile, **{hostile: hostile})
    log += records(GOOD, **{hostile: "b"}) + records(GOOD, request={"tool_choice": hostile})
    report = validate_log({hostile: log}, by=hostile)
    tags, words = set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.update({tag, *dict(attributes)})

        def handle_data(self, data):
            words.append(data)

    for html in (report.to_html(), report._repr_html_()):
        Page().feed(html)
        assert not re.search(r"\x1b|url\(|@import", html)
    assert tags.isdisjoint({"script", "img", "link", "src", "href", "onerror"})
    assert "undeclared_tool" in words and any("<script>alert(1)" in word for word in words)
    assert "\x1b" not in str(report)
