"""A real llama-server, running a tiny model of random weights with the built-in vocabulary."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import httpx
import numpy as np
import pytest

from xtml_grammar import Tokenizer

CONTEXT = 16384
_WIDTH, _HEADS = 32, 1
_START_SECONDS = 60


def write_model(path):
    """A one-layer Llama whose ids are those of `Tokenizer.builtin()`.

    llama.cpp lets reserved tokens into a grammar's text and also stops at `[PAD]`, so bar the
    control tokens that are no markers with `logit_bias`: `[[id, False], ...]`.
    """
    tokenizer = Tokenizer.builtin()
    controls = [token.decode() for token in tokenizer.tokens[256:]]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{byte:02X}>" for byte in range(256)] + controls)
    writer.add_token_scores([0.0] * tokenizer.vocab_size)
    writer.add_token_types([gguf.TokenType.BYTE] * 256 + [gguf.TokenType.CONTROL] * len(controls))
    writer.add_bos_token_id(tokenizer.control_tokens["[BOS]"])
    writer.add_unk_token_id(tokenizer.control_tokens["[UNK]"])
    writer.add_eos_token_id(tokenizer.control_tokens["<|end_of_msg|>"])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)

    rng = np.random.default_rng(0)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    layers = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    rows = {f"blk.0.{layer}": _WIDTH for layer in layers}
    rows |= dict.fromkeys(("token_embd", "output"), tokenizer.vocab_size)
    for name, count in rows.items():
        # Small weights give nearly even odds, so a seed and `logit_bias` decide what is drawn.
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.02, (count, _WIDTH)).astype(np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def llama_server(folder, *extra_args):
    """Yield the base URL of a healthy server. Its model and `llama-server.log` go in `folder`."""
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("needs llama.cpp: put llama-server on PATH, or its path in LLAMA_SERVER")
    model, log, port = Path(folder, "tiny.gguf"), Path(folder, "llama-server.log"), free_port()
    write_model(model)
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--threads", 1, "--parallel", 1, "--ctx-size", CONTEXT, *extra_args]
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        url = f"http://127.0.0.1:{port}"
        _wait_until_healthy(url, process, log)
        yield url
    finally:
        process.kill()
        process.wait()


def _wait_until_healthy(url, process, log):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if httpx.get(f"{url}/health", trust_env=False).is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.05)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-3000:]}")
