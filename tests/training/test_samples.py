"""`xtml render --mask` writes a row only if the turns that it trains on are valid."""

import json

import pytest

from tests.renderer.conversations import calling
from tests.turns import TOOLS, text, turn
from tests.turns import call as written_call
from xtml_grammar.cli.main import main

USER = {"role": "user", "content": "Go."}
RESULT = {"role": "tool", "content": "3"}
ANSWER = {"role": "assistant", "content": "Three."}
GOOD, BAD = calling(("find", {"query": "a"})), calling(("find", {"query": 5}))
INVENTED = calling(("now", {"zone": "CET"}))
LATE_TOOLS = {"role": "system", "tools": TOOLS}


def sample(*messages, **fields):
    return {"messages": [USER, *messages], "tools": TOOLS} | fields


@pytest.mark.parametrize(
    ("entry", "flags", "fault"),
    [
        (sample(GOOD, RESULT, ANSWER), [], None),
        (sample(GOOD, tools=json.dumps(TOOLS)), [], None),
        (sample(GOOD, RESULT, BAD), [], "schema_violation in 'find' at '/query': turn 2"),
        (sample(BAD, RESULT, GOOD), [], "turn 1"),
        (sample(BAD | {"weight": 0}, RESULT, GOOD), [], None),
        (sample(BAD, RESULT, GOOD), ["--last-turn"], None),
        (sample(BAD), ["--no-strict"], None),
        (sample(INVENTED), [], None),
        (sample(INVENTED), ["--undeclared-keys", "forbid"], "undeclared_key"),
        (sample(calling(("find", '{"query": '))), [], "turn 1"),
        (sample(GOOD, tools=[]), [], "undeclared_tool"),
        (sample(LATE_TOOLS, GOOD, tools=[]), [], None),
        (sample(GOOD, RESULT, LATE_TOOLS, ANSWER, tools=[]), [], "undeclared_tool"),
        (sample(ANSWER, USER, GOOD, tool_choice="required"), [], None),
        (sample(GOOD, RESULT, ANSWER, tool_choice="required"), [], "call_required"),
        (sample(ANSWER, response_format={"type": "json_object"}), [], "invalid_json"),
        ({"request": sample(), "output": text(turn(written_call("find")))}, [], "missing_required"),
    ],
)
def test_a_faulty_turn_is_refused(entry, flags, fault, tmp_path, capsys):
    (path := tmp_path / "data.jsonl").write_text(json.dumps(entry))
    status = main(["render", str(path), "--mask", "--tokenizer", "builtin", *flags])
    row = json.loads(capsys.readouterr().out)
    if fault:
        assert status == 2 and fault in row["error"]
    else:
        assert status == 0 and 1 in row["assistant_masks"]
