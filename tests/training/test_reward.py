import json

import numpy
import pytest
import torch

from tests.turns import END, TOOLS, call, chat, element, ids, start, text, turn
from xtml_grammar import RequestError, SetupError, parse, render
from xtml_grammar.training import ValidityReward, validity_reward

REQUEST = chat(tools=TOOLS, tool_choice="required")
GOOD = turn(call("find", {"query": "cats"}))
OUTPUTS = [GOOD, turn(call("find")), turn(response="No."), GOOD[:9], []]
REWARDS = [1.0, 0.0, 0.0, 0.0, 0.0]
TEXTS = [text(output) for output in OUTPUTS]


@pytest.mark.parametrize(
    "write",
    [
        lambda output: output,
        lambda output: output.removesuffix(END),
        lambda output: output + END * 3,
        lambda output: output + "<pad>" * 3,
        lambda output: "[PAD]" + output.removesuffix(END) + "[EOS][PAD][PAD]",
        lambda output: [{"role": "assistant", "content": output}],
        lambda output: [parse(output).message],
        lambda output: parse(output).message,
    ],
)
def test_text_and_messages(write):
    assert ValidityReward(REQUEST)([write(output) for output in TEXTS]) == REWARDS


@pytest.mark.parametrize("hold", [list, numpy.array, torch.tensor])
@pytest.mark.parametrize("pad", ["[PAD]", "[EOS]", END, -100, 0])
def test_padded_ids(hold, pad, tokenizer):
    pad = tokenizer.control_tokens.get(pad, pad)
    rows = [ids(output, tokenizer) for output in OUTPUTS]
    right = hold([row + [pad] * (400 - len(row)) for row in rows])
    reward = ValidityReward(REQUEST, tokenizer="builtin")
    assert reward(right) == reward(completions=[""] * 5, completion_ids=right) == REWARDS
    if pad:
        assert reward(hold([[pad] * (400 - len(row)) + row for row in rows])) == REWARDS


def test_ids_show_that_a_marker_was_only_spelled(tokenizer):
    reward = ValidityReward(REQUEST, tokenizer=tokenizer)
    assert reward(TEXTS[:1], completion_ids=[tokenizer.encode(TEXTS[0])]) == [0.0]


@pytest.mark.parametrize(
    "row",
    [
        {"request": REQUEST},
        {"request": json.dumps(REQUEST), "prompts": "Go."},
        {"tools": json.dumps(TOOLS), "tool_choice": "required", "answer": "ignored"},
        {"prompts": render(REQUEST).text},
        {"prompts": [{"role": "system", "tools": TOOLS}], "tool_choice": "required"},
    ],
)
def test_a_rows_request_comes_from_its_columns_or_its_prompt(row):
    columns = {name: [value] * len(TEXTS) for name, value in row.items()}
    assert validity_reward(completions=TEXTS, trainer_state=object(), **columns) == REWARDS


def test_each_row_has_its_own_request():
    assert ValidityReward(TOOLS)([TEXTS[2]] * 2, tool_choice=["required", None]) == [0.0, 1.0]


def test_every_turn_of_a_rollout_counts(tokenizer):
    result = [*element("message", "3", role="tool", tool="find", index=1), END]
    prefix = [*start("message", role="assistant"), *start("think")]
    rollouts = [[*GOOD, *result, *prefix, *last] for last in OUTPUTS[:2]]
    reward = ValidityReward(REQUEST, tokenizer=tokenizer)
    assert reward([text(rollout) for rollout in rollouts]) == [1.0, 0.0]
    assert reward([ids(rollout, tokenizer) for rollout in rollouts]) == [1.0, 0.0]


def test_options_and_a_score_of_ones_own():
    output = [text(turn(call("now", {"zone": "CET"}, index=2)))]
    assert ValidityReward(REQUEST)(output) == [1.0]
    strictly = {"exact_index": True, "undeclared_keys": "forbid"}
    assert ValidityReward(REQUEST, score=lambda found: -len(found), **strictly)(output) == [-2.0]


def test_faults_of_the_setup_are_errors_and_no_rewards():
    with pytest.raises(SetupError, match="is no option"):
        ValidityReward(exact_indexes=True)
    with pytest.raises(SetupError, match="tokenizer"):
        validity_reward([[1, 2]])
    with pytest.raises(SetupError, match="tools"):
        validity_reward(TEXTS, tools=TOOLS)
    with pytest.raises(RequestError, match="tool_choice"):
        validity_reward(TEXTS[:1], tool_choice=["always"])
