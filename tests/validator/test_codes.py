"""Each code that the manual lists can be had, and nothing reports a code that it doesn't list."""

import random
import re

from tests.data import ROOT
from tests.turns import TOOLS, answer_request, call, chat, members, text, turn
from xtml_grammar import render, validate, validate_transcript

NOW, NAMED = call("now"), {"type": "function", "function": {"name": "now"}}
FIND = call("find", {"query": "a", "limit": 5, "globs": ["b"]})
WITH_TOOLS = chat(tools=TOOLS)
EXAMPLES = {
    "call_required": (turn(), WITH_TOOLS | {"tool_choice": "required"}, {}),
    "call_forbidden": (turn(NOW), WITH_TOOLS | {"tool_choice": "none"}, {}),
    "wrong_tool": (turn(FIND), WITH_TOOLS | {"tool_choice": NAMED}, {}),
    "too_many_calls": (turn(NOW, NOW), WITH_TOOLS | {"tool_choice": NAMED}, {}),
    "undeclared_tool": (turn(NOW), chat(), {}),
    "empty_response": (turn(), chat(), {}),
    "invalid_json": (turn(response="{"), answer_request({}), {}),
    "missing_required": (turn(call("find")), WITH_TOOLS, {}),
    "undeclared_key": (turn(call("find", {"query": "", "x": 1})), WITH_TOOLS, {}),
    "schema_violation": (turn(call("find", {"query": 1})), WITH_TOOLS, {}),
    "unchecked": (turn(response='"a"'), answer_request({"pattern": "("}), {}),
    "wrong_index": (turn(NOW, NOW), WITH_TOOLS, {"exact_index": True}),
    "over_budget": (turn(NOW), WITH_TOOLS, {"thinking_budget": 1, "tokenizer": "builtin"}),
    "wrong_key_order": (
        turn(response='{"b": 1, "a": 1}'),
        answer_request(members(a={}, b={})),
        {"key_order": "schema"},
    ),
}


def documented():
    """The problem codes in the reference's order, which has the parser's first."""
    section = (ROOT / "docs/reference.md").read_text().split("## Problem codes")[1].split("##")[0]
    cells = [row.split("|")[1] for row in section.splitlines() if row.startswith("|")]
    return [code for cell in cells for code in re.findall(r"`(\w+)`", cell)]


def test_each_of_the_validators_codes_can_be_had():
    codes = documented()
    own = codes[codes.index("call_required") : codes.index("result_mismatch")]
    assert {*own, "invalid_json"} == {*EXAMPLES, "spelled_marker"} and "bad_declaration" in codes
    for code, (output, request, options) in EXAMPLES.items():
        assert [p.code for p in validate(text(output), request, **options)] == [code]
    twice = render(WITH_TOOLS).text.replace('"name":"now"', '"name":"find"') + text(turn(FIND))
    assert [problem.code for problem in validate_transcript(twice)] == ["bad_declaration"]


def test_damaged_outputs_have_documented_codes():
    rng, whole, prompt, seen = random.Random(0), turn(FIND, NOW), render(WITH_TOOLS).text, set()
    for _ in range(1500):
        segments = list(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(segments))
            segments[at : at + rng.choice([0, 1, 3, 8])] = rng.sample(
                [*whole, " "], rng.randrange(3)
            )
        output = text(segments)
        for problems in (
            validate(output, WITH_TOOLS),
            validate({"role": "assistant", "content": output}, WITH_TOOLS),
            validate_transcript(prompt + output),
        ):
            seen.update(problem.code for problem in problems)
    assert len(seen) > 15
    assert seen <= set(documented())
