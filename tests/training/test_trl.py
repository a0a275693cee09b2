"""The hooks for TRL, on the example's tiny model."""

import json
import os
import runpy
import subprocess
import sys
from statistics import mean

import pytest

from tests.data import ROOT
from tests.turns import TOOLS, call, chat, text, turn
from xtml_grammar import SetupError, parse, render
from xtml_grammar.cli.main import main
from xtml_grammar.training import ValidityReward, sample_under_masks

EXAMPLE = ROOT / "examples/train_with_trl.py"
QUIET = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        # The hub may have read its environment before the example could set it.
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        yield runpy.run_path(str(EXAMPLE))


def test_a_random_models_rollouts_are_valid_and_the_task_is_learnt():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, EXAMPLE], env=environment, capture_output=True, text=True
    )
    steps = [line.split() for line in done.stdout.splitlines()]
    assert len(steps) == 30, done.stderr
    assert {step[3] for step in steps} == {"1.00"}
    earned = [float(step[5]) for step in steps]
    assert mean(earned[-5:]) > mean(earned[:5]) + 0.15


@pytest.mark.parametrize("thinking", [True, False])
def test_a_saved_tokenizer_parses_turns_as_we_do(thinking, example, tmp_path):
    example["small_tokenizer"]().save_pretrained(tmp_path)
    tokenizer = example["PreTrainedTokenizerFast"].from_pretrained(tmp_path)
    request = chat(tools=TOOLS, chat_template_kwargs={"thinking": thinking})
    arguments = {"query": " 12\n", "limit": 3, "more": {"a": [None, True]}, "empty": ""}
    for calls in ([], [call("find", arguments), call("now", index=2)]):
        output = text(turn(*calls, response=" Well,\n"))
        output = output if thinking else output.partition("<|open|>response<|sep|>")[2]
        ours = parse(output, request).message
        theirs = tokenizer.parse_response(tokenizer.encode(output), prefix=render(request).text)
        for entry in ours.get("tool_calls", []):
            del entry["id"]
            entry["function"]["arguments"] = json.loads(entry["function"]["arguments"])
        assert theirs == ours


def trainer_for(example, folder, rows, reward, tools=None, **settings):
    tokenizer = example["small_tokenizer"]()
    settings |= QUIET | {"chat_template_kwargs": {"thinking": False}, "max_steps": 1}
    return example["GRPOTrainer"](
        example["small_model"](tokenizer),
        reward_funcs=reward(tokenizer),
        args=example["GRPOConfig"](str(folder), num_generations=2, logging_steps=1, **settings),
        train_dataset=example["Dataset"].from_list(rows),
        processing_class=tokenizer,
        tools=tools,
    )


def test_each_row_is_held_to_its_own_prompt(example, tmp_path):
    rows = []
    for word in ("a", "a longer one", "b", "c"):
        answer = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": word}}}
        request = chat(response_format=answer, thinking={"type": "disabled"})
        rows.append({"prompt": render(request).text})
    trainer = trainer_for(example, tmp_path, rows, lambda t: ValidityReward(tokenizer=t))
    sample_under_masks(trainer)
    trainer.train()
    assert trainer.state.log_history[0]["reward"] == 1.0


def test_a_required_call_binds_the_first_turn_only(example, tmp_path):
    settings, endings = example["SETTINGS"] | {"tool_choice": "required"}, []

    def note(completions, **_):
        endings.extend(messages[-1] for messages in completions)
        return [float(messages[1]["role"] == "tool") for messages in completions]

    trainer = trainer_for(
        example,
        tmp_path,
        example["ROWS"] * 8,
        lambda tokenizer: [note, ValidityReward(tokenizer=tokenizer, **settings)],
        settings["tools"],
        max_tool_calling_iterations=1,
        per_device_train_batch_size=32,
    )
    sample_under_masks(trainer, **settings)
    trainer.train()
    assert trainer.state.log_history[0]["reward"] == 2.0
    assert any("tool_calls" not in message for message in endings)


def test_a_prompt_that_is_no_xtml_is_refused(example, tmp_path):
    rows = [{"prompt": "Go."}] * 4
    trainer = trainer_for(example, tmp_path, rows, lambda t: ValidityReward(tools=[]))
    sample_under_masks(trainer)
    with pytest.raises(SetupError, match="generation prefix"):
        trainer.train()


def test_sft_takes_the_rows_of_the_command_line(example, tmp_path, capsys):
    from trl import SFTConfig, SFTTrainer

    tokenizer = example["small_tokenizer"]()
    tokenizer.save_pretrained(tmp_path)
    messages = [*chat()["messages"], {"role": "assistant", "content": "rain"}]
    (data := tmp_path / "data.jsonl").write_text(json.dumps({"messages": messages}))
    assert main(["render", str(data), "--mask", "--tokenizer", str(tmp_path)]) == 0
    row = json.loads(capsys.readouterr().out)
    trainer = SFTTrainer(
        example["small_model"](tokenizer),
        SFTConfig(str(tmp_path), **QUIET),
        train_dataset=example["Dataset"].from_list([row]),
        processing_class=tokenizer,
    )
    labels = next(iter(trainer.get_train_dataloader()))["labels"][0].tolist()
    assert [int(label != -100) for label in labels] == row["assistant_masks"]
