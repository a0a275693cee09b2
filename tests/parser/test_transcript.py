import pytest

from tests.data import DATA, json_lines, needs
from tests.renderer.conversations import AGENT, calling
from tests.turns import OPEN, TOOLS
from xtml_grammar import parse_transcript, render, validate_transcript

LATE = AGENT["messages"][2]
AGAIN = [{"role": "user", "content": "Again."}, calling(("now", ""))]
REQUEST = AGENT | {"messages": [*AGENT["messages"], *AGAIN]}


@pytest.mark.parametrize("thinking", ["enabled", "disabled"])
@pytest.mark.parametrize("prefix", [True, False])
def test_a_transcript_parses_back_and_validates(thinking, prefix, k3):
    ids = render(REQUEST | {"thinking": {"type": thinking}}, generation_prefix=prefix).token_ids(k3)
    parsed = parse_transcript(ids, tokenizer=k3)
    assert validate_transcript(ids, tokenizer=k3) == []
    assert render(parsed.request, generation_prefix=prefix).token_ids(k3) == ids
    assert parsed.messages[1] == REQUEST["messages"][1]
    assert parsed.messages[4]["tool_call_id"] == parsed.messages[3]["tool_calls"][0]["id"]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('role="tool" tool="late"', 'role="tool" tool="find"', "result_mismatch"),
        (
            'role="tool" tool="late" index="2"',
            'role="tool" tool="late" index="1"',
            "result_mismatch",
        ),
        ('type="number"<|sep|>1', 'type="number"<|sep|>0', "schema_violation"),
        ('role="system"<|sep|>Be', 'role="robot"<|sep|>Be', "unknown_message"),
        ("You MUST call", "Please call", "unknown_option"),
        ("one<|close|>message<|sep|>", "one!", "missing_end_tag"),
    ],
)
def test_faults_are_found_in_place(old, new, code):
    transcript = render(REQUEST).text.replace(f"What is {OPEN}", "").replace(old, new)
    (problem,) = validate_transcript(transcript)
    assert problem.code == code
    assert abs(problem.position - transcript.index(new)) < 130


def test_a_turn_may_call_only_what_was_declared_before_it():
    late_call = calling(("late", ""), ("find", "not json"))
    transcript = render({"tools": TOOLS, "messages": [late_call, LATE]}).text
    assert [problem.code for problem in validate_transcript(transcript)] == [
        "undeclared_tool",
        "invalid_json",
    ]


@needs("prompts")
def test_moonshots_prompts_parse_back(k3):
    for case in json_lines(DATA / "prompts/rendered.jsonl"):
        parsed = parse_transcript(case["ids"], tokenizer=k3)
        codes = {problem.code for problem in parsed.problems}
        assert codes <= {"repeated_argument", "result_mismatch"}
        assert "repeated_argument" in codes or render(parsed.request).text == case["text"]


def test_an_earlier_turns_options_do_not_hold_for_the_next():
    request = {"messages": [{"role": "assistant", "content": "a"}], "tool_choice": "none"}
    sample = render(request, generation_prefix=False).text
    prefix = '<|open|>message role="assistant"<|sep|><|open|>think<|sep|>'
    assert parse_transcript(sample).request["tool_choice"] == "none"
    assert "tool_choice" not in parse_transcript(sample + prefix).request


def test_each_call_may_be_a_message_of_its_own():
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "fg"]
    messages = [{"role": "assistant", "tool_calls": [call]} for call in calls]
    messages += [{"role": "tool", "tool_call_id": name, "content": "3"} for name in "fg"]
    text = render({"messages": messages}).text
    parsed = parse_transcript(text)
    assert parsed.problems == [] and render(parsed.request).text == text
    twice = parse_transcript(text.replace('tool="g" index="2"', 'tool="f" index="2"'))
    assert [problem.code for problem in twice.problems] == ["result_mismatch"]
