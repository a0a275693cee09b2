"""Teaches a tiny model to look up the weather, with TRL's GRPO and its tool loop, on a CPU.

The model starts from random weights, so nothing is downloaded. It samples under the masks, so every
rollout is valid from the first step, and only the task is left to learn. Needs trl and torch.
"""

import argparse
import os
import tempfile
from typing import Any, Literal

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import; TRL would report each trainer

from datasets import Dataset
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from transformers.trainer_callback import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from xtml_grammar import load_format, render
from xtml_grammar.training import ValidityReward, prepare_tokenizer, sample_under_masks

SKIES = {"Oslo": "rain", "Lima": "sun"}


def weather(city: Literal["Oslo", "Lima"]) -> str:
    """Look at the sky.

    Args:
        city: Where to look.
    """
    return SKIES[city]


# A random model would never end free text, so its answer is one of two words.
ANSWER = {"name": "sky", "schema": {"enum": [*SKIES.values()]}}
THINKING_OFF = {"thinking": False}
# The masks and the reward take the same settings, so they agree on every turn.
SETTINGS: dict[str, Any] = {
    "tools": [weather],
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": ANSWER},
    "chat_template_kwargs": THINKING_OFF,
}
ROWS = [{"prompt": [{"role": "user", "content": city}], "city": city} for city in SKIES]


def task(completions: list[list[dict[str, Any]]], city: list[str], **_: Any) -> list[float]:
    """Half a point for looking up the right city, and half for then telling what the tool said."""
    rewards = []
    for messages, asked in zip(completions, city, strict=True):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        has_looked = results == [SKIES[asked]]
        has_told = bool(results) and results[0] in messages[-1]["content"]
        rewards.append((has_looked + has_told) / 2)
    return rewards


def small_tokenizer() -> Any:
    """A vocabulary learnt from one rollout, in which the words of tags are whole tokens."""
    call = {"id": "1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "\n".join([*SKIES, *SKIES.values()])},
    ]
    texts = [segment.text for segment in render({"messages": messages, **SETTINGS}).segments]
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, vocab_size=512, min_frequency=1, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, pad_token="[PAD]")
    tokenizer.add_tokens(list(load_format().markers))
    prepare_tokenizer(tokenizer)
    return tokenizer


def small_model(tokenizer: Any) -> Any:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return LlamaForCausalLM(config)


def train(folder: str, steps: int) -> list[dict[str, float]]:
    set_seed(0)
    tokenizer = small_tokenizer()
    config = GRPOConfig(
        folder,
        max_steps=steps,
        learning_rate=1e-2,
        lr_scheduler_type="constant",
        per_device_train_batch_size=16,
        top_k=32,  # with it, the loss too knows which tokens the masks allowed
        max_completion_length=256,
        max_tool_calling_iterations=1,
        chat_template_kwargs=THINKING_OFF,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        save_strategy="no",
        report_to="none",
        logging_steps=1,
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        small_model(tokenizer),
        reward_funcs=[task, ValidityReward(tokenizer=tokenizer, **SETTINGS)],
        args=config,
        train_dataset=Dataset.from_list(ROWS),
        processing_class=tokenizer,
        tools=[weather],
    )
    sample_under_masks(trainer, **SETTINGS)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return [entry for entry in trainer.state.log_history if "reward" in entry]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30)
    with tempfile.TemporaryDirectory() as folder:
        for log in train(folder, parser.parse_args().steps):
            valid, earned = log["rewards/validity/mean"], log["rewards/task/mean"]
            print(f"step {log['step']:2}  valid {valid:.2f}  task {earned:.2f}")
