"""Tests that import outlines itself. `make test-outlines` runs them on a Python that has it."""

import json
import os
import subprocess
import sys

import outlines
import pytest
import tokenizers
import torch
import transformers

from tests.data import ROOT
from tests.turns import members, tool_request
from xtml_grammar import compile_request, validate
from xtml_grammar.backends import outlines as backend


@pytest.mark.parametrize("kind", ["regex", "cfg"])
@torch.compiler.set_stance("force_eager")  # compiling outlines' kernels takes long
def test_a_generator_on_k3s_vocabulary(kind, k3):
    _, close, _, stop = k3.marker_ids()
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=k3.vocab_size, n_embd=8, n_layer=1, n_head=1)
    # Only ids matter here, so the model's own tokenizer writes each token as its number.
    words = tokenizers.models.WordLevel({str(token): token for token in range(k3.vocab_size)}, "0")
    numbers = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token=str(stop)
    )
    model = outlines.from_transformers(transformers.GPT2LMHeadModel(config), numbers)
    request = tool_request(members("a", a={"type": "integer", "maximum": 9, "minimum": 0}))
    generator = outlines.Generator(
        model,
        processor=backend.logits_processor(
            request, k3, kind=kind, tensors=model.tensor_library_name
        ),
    )
    output = generator("5", max_new_tokens=400, eos_token_id=stop, sequence_bias=[[[close], 20.0]])
    assert validate(list(map(int, output.split())), request, tokenizer=k3) == []


def test_a_cfg_is_of_outlines_own_type(tokenizer):
    request = tool_request(members())
    found = backend.cfg(request, tokenizer)
    assert isinstance(found, outlines.types.CFG)
    assert found.definition == compile_request(request, tokenizer=tokenizer).emit("lark")


def test_a_small_model_writes_valid_calls_only_under_a_grammar():
    command = [sys.executable, ROOT / "examples/small_model.py"]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    free, *constrained = map(json.loads, printed.splitlines())
    assert free["problems"] and not free["calls"]
    assert [row["run"] for row in constrained] == ["transformers", "outlines"]
    for row in constrained:
        assert (row["problems"], [made["name"] for made in row["calls"]]) == ([], ["get_forecast"])
