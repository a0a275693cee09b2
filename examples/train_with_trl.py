"""Teaches a tiny model to call a tool in XTML with TRL: some steps of SFT, and then of GRPO.

Needs trl and torch. The model starts from random weights, so nothing is downloaded.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from datasets import Dataset, load_dataset
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from xtml_grammar import load_format, render
from xtml_grammar.training import ValidityReward

CITIES = ["Oslo", "Lima", "Rome", "Kyiv", "Doha", "Bern", "Riga", "Suva"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def question(city: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": f"Is it raining in {city}?"}]
    return {"messages": messages, "tools": TOOLS, "thinking": {"type": "disabled"}}


def answered(city: str) -> dict[str, Any]:
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    call = {"id": "call_1", "type": "function", "function": function}
    request = question(city)
    request["messages"].append({"role": "assistant", "tool_calls": [call]})
    return request


def small_tokenizer(samples: list[dict[str, Any]]) -> Any:
    """A vocabulary learnt from the samples. The stop marker ends generation, as it does for K3."""
    markers = load_format().markers
    bpe = ByteLevelBPETokenizer()
    texts = (segment.text for sample in samples for segment in render(sample).segments)
    bpe.train_from_iterator(texts, vocab_size=512, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token=markers.end, pad_token="[PAD]"
    )
    tokenizer.add_tokens([markers.open, markers.close, markers.sep])
    return tokenizer


def sft_rows(samples: list[dict[str, Any]], tokenizer: Any, folder: Path) -> Any:
    """`xtml render --mask` writes `input_ids` and `assistant_masks`, which TRL takes as is."""
    tokenizer.save_pretrained(folder)
    log, rows = folder / "samples.jsonl", folder / "rows.jsonl"
    log.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    command = [sys.executable, "-m", "xtml_grammar", "render", log, "--mask", "--tokenizer", folder]
    rows.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return load_dataset("json", data_files=str(rows), split="train", cache_dir=str(folder))


def train(folder: Path, sft_steps: int, grpo_steps: int) -> dict[str, list[float]]:
    set_seed(0)
    samples = [answered(city) for city in CITIES]
    tokenizer = small_tokenizer(samples)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = LlamaForCausalLM(config)
    settings = {
        "output_dir": str(folder),
        "use_cpu": True,
        "bf16": False,
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": 1,
        "disable_tqdm": True,
    }

    sft = SFTTrainer(
        model,
        SFTConfig(
            max_steps=sft_steps,
            learning_rate=5e-3,
            lr_scheduler_type="constant",
            per_device_train_batch_size=4,
            **settings,
        ),
        train_dataset=sft_rows(samples, tokenizer, folder),
        processing_class=tokenizer,
    )
    sft.train()

    # Each row's request is JSON text, because Arrow would give all rows' schemas the same keys.
    requests = [question(city) for city in CITIES]
    prompts = [{"prompt": render(r).text, "request": json.dumps(r)} for r in requests]
    grpo = GRPOTrainer(
        model,
        reward_funcs=ValidityReward(tokenizer=tokenizer),
        args=GRPOConfig(
            max_steps=grpo_steps, learning_rate=1e-4, max_completion_length=64, **settings
        ),
        train_dataset=Dataset.from_list(prompts),
        processing_class=tokenizer,
    )
    grpo.train()
    return {"sft_loss": logged(sft, "loss"), "reward": logged(grpo, "rewards/validity/mean")}


def logged(trainer: Any, name: str) -> list[float]:
    return [round(entry[name], 3) for entry in trainer.state.log_history if name in entry]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sft-steps", type=int, default=120)
    parser.add_argument("--grpo-steps", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(train(Path(folder), args.sft_steps, args.grpo_steps)))
