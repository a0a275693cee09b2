import json
from pathlib import Path

import pytest

from tests.turns import FIND, TOOLS, call, chat, text, turn

REQUEST = chat(tools=TOOLS)
GOOD, BAD = text(turn(call("now", {"x": 1}))), text(turn(call("find")))


def log(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_null_request_is_none(xtml):
    row = log({"request": None, "output": GOOD})
    assert xtml("validate", "a.jsonl", "--request", "request.json", a_jsonl=row)[0] == 0
    assert xtml("validate", "a.json", "--request", "request.json", a_json=row)[0] == 0


def test_a_lone_carriage_return_stays(xtml):
    out = xtml("parse", "a.txt", a_txt=text(turn(response="a\rb\r\nc")))[1]
    assert json.loads(out)["message"]["content"] == "a\rb\nc"


def test_options_and_profiles(xtml):
    command = ("validate", "a.txt", "--request", "request.json")
    assert xtml(*command, "--profile", "k3.1", a_txt=GOOD)[0] == 0
    assert xtml(*command, "--undeclared-keys", "forbid")[0] == 1
    assert xtml(*command, "--no-strict", a_txt=BAD)[0] == 0
    assert xtml(*command, "--html", "a.html")[0] == 2


def test_groups_a_page_and_ids(xtml):
    rows = [
        {"id": f"r{n}", "provider": "ab"[n % 2], "request": REQUEST, "output": output}
        for n, output in enumerate([GOOD, GOOD, GOOD, BAD])
    ]
    flags = ("--by", "provider", "--html", "a.html", "--report", "faults.jsonl", "--json")
    status, out, _ = xtml("validate", "a.jsonl", *flags, a_jsonl=log(*rows))
    rates = {name: g["valid_turns"]["rate"] for name, g in json.loads(out)["groups"].items()}
    assert (status, rates) == (1, {"a": 1, "b": 0.5})
    fault = json.loads(Path("faults.jsonl").read_text())
    assert (fault["id"], fault["group"], fault["cause"]) == ("r3", "b", "missing_required")
    assert "r3" in Path("a.html").read_text()
    assert [json.loads(r)["id"] for r in xtml("parse", "a.jsonl")[1].splitlines()][-1] == "r3"
    status, out, err = xtml("validate", "a.jsonl", "b.json", b_json=json.dumps(rows[:1]))
    assert status == 1 and "against a.jsonl" in out and "a.jsonl, line 4: missing_required" in err


@pytest.mark.parametrize("flag", ["--report", "--html"])
def test_no_input_is_overwritten(xtml, flag):
    rows = log({"request": REQUEST, "output": GOOD})
    assert xtml("validate", "a.jsonl", flag, "./a.jsonl", a_jsonl=rows)[0] == 2
    assert Path("a.jsonl").read_text() == rows


RESPONSES = (
    {"input": "Go.", "tools": [{"type": "function", "name": "find", "parameters": FIND}]},
    {
        "object": "response",
        "status": "completed",
        "output": [{"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}],
    },
    "output",
)
ANTHROPIC = (
    chat(max_tokens=9, tools=[{"name": "find", "input_schema": FIND}]),
    {
        "type": "message",
        "role": "assistant",
        "stop_reason": "tool_use",
        "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {}}],
    },
    "content",
)


@pytest.mark.parametrize(
    ("request_", "reply", "parts"), [RESPONSES, ANTHROPIC], ids=["responses", "anthropic"]
)
def test_other_apis(xtml, request_, reply, parts):
    Path("own.json").write_text(json.dumps(request_))
    Path("input.jsonl").write_text(log({"custom_id": "a", "params": request_}))
    result = {"custom_id": "a", "result": {"type": "succeeded", "message": reply}}
    for name, content, flags in [
        ("a.json", reply, ("--request", "own.json")),
        ("a.json", reply[parts], ("--request", "own.json")),
        ("a.jsonl", reply, ("--request", "own.json")),
        ("a.jsonl", {"request": request_, "response": reply}, ()),
        ("a.jsonl", {"request": json.dumps(request_), "response": json.dumps(reply)}, ()),
        ("a.jsonl", result, ("--requests", "input.jsonl")),
        ("a.jsonl", result, ("--request", "input.jsonl")),
    ]:
        Path(name).write_text(log(content))
        status, out, err = xtml("validate", name, *flags)
        assert status == 1 and "missing_required" in out and "find({})" in out + err, content
        status, out, _ = xtml("parse", name, *flags)
        assert (status, json.loads(out)["finish_reason"]) == (0, "tool_calls")


def test_a_cut_reply_of_the_responses_api_is_not_read_as_a_record(xtml):
    cut = json.dumps(RESPONSES[1] | {"status": "incomplete", "output": []})
    status, out, _ = xtml("validate", "a.json", "--request", "request.json", a_json=cut)
    assert status == 1 and "truncated" in out
