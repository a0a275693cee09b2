"""A model folder without weights, whose tokenizer is shaped like K3's."""

import base64
import json
import shutil
from pathlib import Path

from tests.data import k3_tokenizer

CONTEXT = 65_536
# The servers build this Llama with random weights. The scripted model then replaces it.
_SMALLEST_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": CONTEXT,
    "dtype": "float32",
}


def write_checkpoint(folder, tokenizer=None):
    """By default the vocabulary is K3's where XTML_DATA has it, and else a generated one."""
    tokenizer = tokenizer or k3_tokenizer()
    controls = tokenizer.control_tokens
    ranks = enumerate(tokenizer.tokens[: -len(controls)])
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in ranks)
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    unflagged = ("<|open|>", "<|close|>", "<|sep|>")
    ends = {"bos_token_id": controls["[BOS]"], "eos_token_id": controls["<|end_of_msg|>"]}
    files = {
        "config.json": _SMALLEST_LLAMA | ends | {"vocab_size": tokenizer.vocab_size},
        # The scripted model makes its own draws.
        "generation_config.json": ends | {"temperature": 0},
        "tokenizer_config.json": {
            "auto_map": {"AutoTokenizer": ["checkpoint_tokenizer.RanksTokenizer", None]},
            "tokenizer_class": "RanksTokenizer",
            "bos_token": "[BOS]",
            "eos_token": "[EOS]",
            "added_tokens_decoder": {
                token: {"content": name, "special": name not in unflagged}
                for name, token in controls.items()
            },
        },
    }
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    shutil.copy(Path(__file__).with_name("checkpoint_tokenizer.py"), folder)
    return folder
