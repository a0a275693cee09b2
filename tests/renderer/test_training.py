"""Samples, masks and rollouts."""

import json

import pytest

from tests.renderer.conversations import AGENT, calling, result
from tests.turns import END, TOOLS, call, chat, element, end, ids, start, text, turn
from xtml_grammar import RequestError, SetupError, extend_ids, parse, render
from xtml_grammar.cli.main import main


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


def trained_text(row, tokenizer):
    pairs = zip(row["input_ids"], row["assistant_masks"], strict=True)
    return tokenizer.decode([token for token, bit in pairs if bit])


def written(content):
    return text([*element("think"), *element("response", content), *end("message"), END])


@pytest.mark.parametrize(("length", "last_turn"), [(4, 3), (6, 3), (7, 6)])
def test_a_sample_begins_with_the_prompt_of_its_last_turn(length, last_turn, k3):
    sample = render(AGENT | {"messages": AGENT["messages"][:length]}, generation_prefix=False)
    prompt = render(AGENT | {"messages": AGENT["messages"][:last_turn]}).token_ids(k3)
    assert sample.token_ids(k3)[: len(prompt)] == prompt
    assert sample.text.count("tool_choice=required") == 1


def test_a_final_assistant_message_of_anthropics_api_is_whole_in_a_sample():
    body = {"system": "S", "max_tokens": 9, "messages": [*chat()["messages"], said("Yes.")]}
    assert render(body).text.endswith("Yes.")
    assert render(body, generation_prefix=False).text.endswith(END)


@pytest.mark.parametrize(
    ("weights", "last_turn_only", "trained"),
    [
        ((None, 1, 1.0), False, "abc"),
        ((0, 1, None), False, "bc"),
        ((1, 0.0, 0), False, "a"),
        ((1, 1, 1), True, "c"),
        ((1, 1, 0), True, ""),
    ],
)
def test_weights_and_the_last_turn(weights, last_turn_only, trained, k3):
    messages = [said(content, weight=w) for content, w in zip("abc", weights, strict=True)]
    prompt = render({"messages": [*messages, *chat()["messages"]]}, generation_prefix=False)
    row = prompt.training_row(k3, last_turn_only=last_turn_only)
    assert trained_text(row, k3) == "".join(map(written, trained))
    assert row["input_ids"] == prompt.token_ids(k3)
    assert row["assistant_masks"] == prompt.assistant_mask(k3, last_turn_only=last_turn_only)


def test_calls_without_weight_are_masked_whole(k3):
    message = calling(("f", {"a": 1}), ("g", "[")) | {"weight": 0}
    assert 1 not in render({"messages": [message]}, generation_prefix=False).assistant_mask(k3)


def test_a_rollout_keeps_the_sampled_ids(k3):
    request = chat(tools=TOOLS, tool_choice="required")
    prompt = render(request).token_ids(k3)
    # The reasoning comes letter by letter, as no tokenizer would cut it.
    first = ids(turn(call("now"), call("find", {"query": "a"}, index=2), think=list("the end")), k3)
    assert len(k3.encode("the end")) < len("the end")
    message = parse(first, request, tokenizer=k3).message
    results = [result(c["id"], c["function"]["name"]) for c in reversed(message["tool_calls"])]
    request = chat(tools=TOOLS, messages=[*request["messages"], message, *results])
    row = extend_ids(prompt, first, request, tokenizer=k3)
    between = [
        *[*element("message", "now", role="tool", tool="now", index=1), END],
        *[*element("message", "find", role="tool", tool="find", index=2), END],
        *[*start("message", role="assistant"), *start("think")],
    ]
    assert row["input_ids"] == prompt + first + ids(between, k3)

    second = ids(turn(response="Done."), k3)
    request["messages"].append(said("Done."))
    last = extend_ids(
        row["input_ids"],
        second,
        request,
        tokenizer=k3,
        mask=row["assistant_masks"],
        generation_prefix=False,
    )
    assert last["input_ids"] == row["input_ids"] + second
    assert trained_text(last, k3) == k3.decode(first + second)


def test_a_rollout_states_the_next_turns_options(k3):
    sampled = ids(turn(think="", response="a"), k3)
    request = chat(response_format={"type": "json_object"})
    request["messages"] += [said("a"), {"role": "user", "content": "As JSON."}]
    row = extend_ids(render(chat()).token_ids(k3), sampled, request, tokenizer=k3)
    assert row["input_ids"] == render(request).token_ids(k3)


def test_sampled_ids_as_servers_and_batches_give_them(k3):
    request, sampled = {"messages": [said("a"), *chat()["messages"]]}, ids(turn(response="a"), k3)
    row = extend_ids([], sampled, request, tokenizer=k3)
    for padding in (sampled[-1], k3.control_tokens["[PAD]"]):
        assert extend_ids([], sampled + [padding] * 3, request, tokenizer=k3) == row
    without_stop = extend_ids([], sampled[:-1], request, tokenizer=k3)
    assert without_stop["input_ids"] == row["input_ids"]
    assert sum(without_stop["assistant_masks"]) == len(sampled) - 1
    for broken, reason in ((sampled[:4], "cut off"), ([], "cut off"), (sampled * 2, "one turn")):
        with pytest.raises(SetupError, match=reason):
            extend_ids([], broken, request, tokenizer=k3)
    with pytest.raises(SetupError, match="mask"):
        extend_ids([1], sampled, request, tokenizer=k3, mask=[])
    with pytest.raises(RequestError, match="assistant"):
        extend_ids([], sampled, chat(), tokenizer=k3)


def test_the_command_line_prints_rows(tmp_path, capsys, tokenizer):
    entries = [
        {"id": 7, "messages": [said("a"), said("b")]},
        {"custom_id": "x", "body": {"input": [said("c")]}},
        {"request_id": "r", "request": chat(), "output": text(turn(think="", response="d"))},
        {"request": chat(), "output": "Cut o"},
    ]
    (path := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, entries)))
    assert main(["render", str(path), "--mask", "--last-turn", "--tokenizer", "builtin"]) == 2
    *rows, failure = map(json.loads, capsys.readouterr().out.splitlines())
    assert [next(iter(row.items())) for row in rows] == [
        ("id", 7),
        ("custom_id", "x"),
        ("request_id", "r"),
    ]
    assert [trained_text(row, tokenizer) for row in rows] == list(map(written, "bcd"))
    assert all(tokenizer.decode(row["input_ids"]).endswith(END) for row in rows)
    assert "no well-formed turn" in failure["error"]
