"""A real small model, which has never seen XTML, writes valid calls under the staged matcher.

Needs torch, transformers and the `llguidance` extra. If outlines is installed, it is tried too.
It downloads the model (270 MB).
"""

from __future__ import annotations

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessorList

from xtml_grammar import Tokenizer, load_format, parse, render, validate
from xtml_grammar.backends import staged

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 120

request = json.loads(Path(__file__).with_name("request.json").read_text())
request |= {
    "tools": request["tools"][:1],
    "parallel_tool_calls": False,
    "thinking": {"type": "disabled"},
}

hf_tokenizer = AutoTokenizer.from_pretrained(MODEL)
hf_tokenizer.add_tokens(list(load_format().markers))
hf_tokenizer.chat_template = None  # else outlines would wrap our prompt in the model's own format
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
torch.manual_seed(0)
model.resize_token_embeddings(len(hf_tokenizer))

tokenizer = Tokenizer.from_huggingface(hf_tokenizer)
_, close, _, stop = tokenizer.marker_ids()
prompt = render(request)
settings = {
    "max_new_tokens": MAX_TOKENS,
    "do_sample": False,
    "eos_token_id": stop,
    "pad_token_id": stop,
}
# The markers are new to this model, so it would never close a channel or a string by itself.
nudged = settings | {"sequence_bias": [[[close], 40.0]]}


def with_transformers(*processors: Any) -> list[int]:
    ids = torch.tensor([prompt.token_ids(tokenizer)])
    chosen = nudged if processors else settings
    output = model.generate(ids, logits_processor=LogitsProcessorList(processors), **chosen)
    return output[0, ids.shape[1] :].tolist()


def with_outlines() -> str:
    import outlines

    processor = staged.logits_processor(request, tokenizer, engine="outlines")
    generator = outlines.Generator(
        outlines.from_transformers(model, hf_tokenizer), processor=processor
    )
    with torch.compiler.set_stance("force_eager"):  # its kernels then need no C++ compiler
        return generator(prompt.text, **nudged)


outputs = {
    "no grammar": with_transformers(),
    "transformers": with_transformers(staged.logits_processor(request, tokenizer)),
}
if find_spec("outlines"):
    outputs["outlines"] = with_outlines()
for name, output in outputs.items():
    turn = parse(output, request, tokenizer=tokenizer)
    calls = [call["function"] for call in turn.message.get("tool_calls", [])]
    problems = sorted({problem.code for problem in validate(turn, request)})
    print(json.dumps({"run": name, "calls": calls, "problems": problems}))
