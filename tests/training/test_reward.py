import json
import pickle

import numpy
import pytest
import torch

from tests.turns import END, TOOLS, call, chat, element, ids, start, text, turn
from xtml_grammar import RequestError, SetupError, extend_ids, parse, render
from xtml_grammar.backends.sampling import Sampler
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
        {"prompts": render(REQUEST).text, "tools": TOOLS},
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


def rollout(tokenizer, request=REQUEST):
    """A call, its result without an id, and the next generation prefix."""
    sampled = ids(GOOD, tokenizer)
    messages = [parse(text(GOOD)).message, {"role": "tool", "content": "3"}]
    row = extend_ids([], sampled, request | {"messages": messages}, tokenizer=tokenizer)
    assert 'tool="find" index="1"<|sep|>3' in tokenizer.decode(row["input_ids"])
    return row["input_ids"]


@pytest.mark.parametrize(
    ("tail", "earned"),
    [
        ([], 1.0),
        (["[PAD]"], 1.0),
        (["[PAD]"] * 3, 1.0),
        ([END] * 3, 1.0),
        ([END], 0.0),
        (["[EOS]", "[PAD]"], 0.0),
        (["a"], 0.0),
    ],
)
def test_a_rollout_may_end_at_a_result_but_not_inside_a_turn(tail, earned, tokenizer):
    row = rollout(tokenizer) + tokenizer.encode_marked("".join(tail))
    assert (
        ValidityReward(REQUEST, tokenizer=tokenizer)([row, tokenizer.decode(row)]) == [earned] * 2
    )


def test_a_later_turn_must_call_only_if_the_rollout_says_so(tokenizer):
    answer = ids(turn(response="Three."), tokenizer)
    rows = [rollout(tokenizer, chat(tools=TOOLS)) + answer, rollout(tokenizer) + answer]
    assert ValidityReward(REQUEST, tokenizer=tokenizer)(rows) == [1.0, 0.0]


def test_a_rollout_that_was_decoded_without_its_stop_tokens(tokenizer):
    rows = [tokenizer.decode(rollout(tokenizer)) + last for last in ("", *TEXTS[:2])]
    assert ValidityReward(REQUEST)([row.replace(END, "") for row in rows]) == [1.0, 1.0, 0.0]


@pytest.mark.parametrize(
    ("calls", "earned"),
    [
        ([{"function": {"name": "find", "arguments": {"query": "a"}}}] * 2, 1.0),
        ([{"name": "find", "arguments": '{"query": "a"}'}], 1.0),
        *(
            ([{"function": {"name": "find", "arguments": arguments}}], 0.0)
            for arguments in ([1], 5, True, "[1]", {"query": {1}}, {"query": float("nan")})
        ),
        *(([{"function": {"name": name}}], 0.0) for name in (5, None, "", ["now"], {})),
        *((calls, 0.0) for calls in (5, "now", [5], [None], [{}], [{"function": 5}], {"a": 1})),
    ],
)
def test_whatever_a_trainer_parsed_is_a_reward(calls, earned):
    message = {"role": "assistant", "content": "", "tool_calls": calls}
    assert ValidityReward(REQUEST)([[message]]) == [earned]


def test_an_empty_completion_is_a_low_reward():
    assert ValidityReward(tools=[])([[], ""]) == [0.0, 0.0]


def test_a_column_may_hold_arrays():
    output = text(turn(call("now")))
    assert validity_reward([output] * 2, tools=[numpy.array(TOOLS) for _ in "ab"]) == [1.0, 1.0]


def test_text_that_looks_like_a_stream_is_the_models():
    events = ['data: {"choices": [{"delta": {"content": "a"}}]}', 'data: {"error": "x"}']
    assert ValidityReward(tools=[])([f"{event}\n\n" for event in events]) == [0.0, 0.0]


def test_the_reward_has_the_defaults_of_the_masks():
    invented = [text(turn(call("now", {"zone": "CET"})))]
    assert ValidityReward(REQUEST)(invented) == [0.0]
    assert ValidityReward(REQUEST, undeclared_keys="allow")(invented) == [1.0]
    loose = [tool | {"function": tool["function"] | {"strict": False}} for tool in TOOLS]
    assert ValidityReward(tools=loose)(TEXTS[1:2]) == [1.0]
    assert ValidityReward(tools=loose, strict=True)(TEXTS[1:2]) == [0.0]


def test_the_reward_starts_where_the_masks_do(tokenizer):
    rest = TEXTS[0].partition("<|close|>think<|sep|>")[2]
    later = tokenizer.decode(rollout(tokenizer)).removeprefix(TEXTS[0]) + TEXTS[0]
    outputs = [rest, rest + later, TEXTS[0]]
    assert ValidityReward(REQUEST, start="after_think")(outputs) == [1.0, 1.0, 0.0]
    assert ValidityReward(REQUEST)(outputs) == [0.0, 0.0, 1.0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"start": "after_think"},
        {"undeclared_keys": "allow", "exact_index": True},
        {"strict": False, "thinking_budget": 5},
    ],
)
def test_whatever_the_masks_admit_earns_the_reward(options, tokenizer):
    sampler = Sampler(chat(tools=TOOLS), tokenizer, "staged", **options)
    rows = [sampler.sample(seed) for seed in range(10)]
    assert ValidityReward(tools=TOOLS, tokenizer=tokenizer, **options)(rows) == [1.0] * 10


def test_options_and_a_score_of_ones_own():
    output = [text(turn(call("now", {"zone": "CET"}, index=2)))]
    reward = ValidityReward(REQUEST, score=lambda found: -len(found), exact_index=True)
    assert reward(output) == [-2.0]


def test_a_used_reward_can_be_pickled(tokenizer):
    reward = ValidityReward(REQUEST, tokenizer=tokenizer)
    rows = [ids(output, tokenizer) for output in OUTPUTS]
    assert reward(rows) == pickle.loads(pickle.dumps(reward))(rows) == REWARDS


@pytest.mark.parametrize("prompt", [chat()["messages"], "Go.", None])
def test_something_must_say_which_tools_exist(prompt):
    outputs, row = [TEXTS[0], TEXTS[2]], {"prompts": prompt and [prompt] * 2}
    for reward in (validity_reward, ValidityReward({"reasoning_effort": "low"})):
        with pytest.raises(SetupError, match="which tools exist"):
            reward(outputs, **row)
    assert ValidityReward(tools=TOOLS)(outputs, **row) == [1.0, 1.0]
    assert ValidityReward(tools=[])(outputs, **row) == [0.0, 1.0]
    for column in ([[], "[]"], [None, None]):
        assert validity_reward(outputs, tools=column, **row) == [0.0, 1.0]


def test_faults_of_the_setup_are_errors_and_no_rewards():
    with pytest.raises(SetupError, match="is no option"):
        ValidityReward(exact_indexes=True)
    with pytest.raises(SetupError, match="tokenizer"):
        validity_reward([[1, 2]], request=[REQUEST])
    with pytest.raises(SetupError, match="tools"):
        validity_reward(TEXTS, tools=TOOLS)
    with pytest.raises(RequestError, match="tool_choice"):
        validity_reward(TEXTS[:1], tools=[TOOLS], tool_choice=["always"])
