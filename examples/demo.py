"""The main job on one screen: a request, its grammar, a turn under masks, and a wrong turn."""

import json
import textwrap
from pathlib import Path

from xtml_grammar import Tokenizer, compile_request, explain, parse
from xtml_grammar.backends.sampling import Sampler

request = json.loads(Path(__file__).with_name("request.json").read_text())
tokenizer = Tokenizer.builtin()


def show(title: str, *lines: str) -> None:
    print(title, textwrap.indent("\n".join(lines), "  "), "", sep="\n")


names = " and ".join(tool["function"]["name"] for tool in request["tools"])
question = request["messages"][-1]["content"]
show(f"1. A request that must call one of {names} (examples/request.json)", f"user: {question}")

# The rules after those of the tools only spell out the tags.
rules = str(compile_request(request)).partition("\n\ncall(")[0]
show("2. Its grammar", *filter(None, rules.splitlines()))

ids = Sampler(request, tokenizer).sample(seed=10, words=["Oslo", "rain", "umbrella"])
text = tokenizer.decode(ids)
lines = text.replace("<|open|>call", "\n<|open|>call").replace("<|open|>arg", "\n  <|open|>arg")
calls = [
    call["function"] for call in parse(ids, request, tokenizer=tokenizer).message["tool_calls"]
]
show(
    "3. A turn under its masks, with random choices in place of a model",
    lines.replace("<|close|>call", "\n<|close|>call"),
    *(f"parsed: {call['name']}(**{json.loads(call['arguments'])})" for call in calls),
)

wrong = (
    "<|close|>think<|sep|><|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|>"
    '<|open|>call tool="get_forecast" index="1"<|sep|>'
    '<|open|>argument key="days" type="number"<|sep|>30<|close|>argument<|sep|>'
    '<|open|>argument key="city" type="string"<|sep|>Oslo<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>"
)
found = explain(wrong, request)
show("4. A turn that asks for 30 days is stopped at its token", found.excerpt, found.verdict)
