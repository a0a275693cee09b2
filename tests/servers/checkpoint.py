"""A model folder without weights, whose tokenizer is shaped like K3's."""

import base64
import json
import os
import shutil
from pathlib import Path

from xtml_grammar import Tokenizer

_WORDS = ("think", "response", "message", "tools", "call", "argument", " sunny")


def write_checkpoint(folder):
    """The ranks are K3's where XTML_DATA has them, and else the bytes and a few words."""
    ranks = folder / "tiktoken.model"
    if data := os.environ.get("XTML_DATA"):
        shutil.copyfile(Path(data, "tokenizer", "tiktoken.model"), ranks)
    else:
        tokens = [bytes([byte]) for byte in range(256)]
        prefixes = (word[:end].encode() for word in _WORDS for end in range(2, len(word) + 1))
        tokens += dict.fromkeys(prefixes)
        ranks.write_bytes(
            b"".join(b"%s %d\n" % (base64.b64encode(t), i) for i, t in enumerate(tokens))
        )
    tokenizer = Tokenizer.from_file(ranks)
    controls = tokenizer.control_tokens
    unflagged = ("<|open|>", "<|close|>", "<|sep|>")
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": tokenizer.vocab_size,
            "max_position_embeddings": 262144,
            "bos_token_id": controls["[BOS]"],
            "eos_token_id": controls["<|end_of_msg|>"],
        },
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
