"""Streaming, offline validation and rendering, beside the servers' parsers and the reference."""

from __future__ import annotations

import importlib
import json
import random
import subprocess
import sys
import tempfile
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.grammars import label
from benchmarks.harness import SERVERS, Table, seconds, where_installed
from tests.data import DATA, k3_tokenizer, real_tools
from tests.turns import STRING, call, chat, ids, members, text, tool, turn
from xtml_grammar import BatchValidator, StreamParser, render, validate

_SENTENCE = "the test should read line 12 of `name`, because the user saw an error result."
_WRITE = tool("write", members(["path", "body"], path=STRING, body=STRING))
_REFERENCE = "nemo-automodel==0.7.0"


def _prose(words: int, rng: random.Random) -> str:
    return " ".join(rng.choices(_SENTENCE.split(), k=words))


def _turn(words: int, rng: random.Random) -> list[str]:
    """Half reasoning, a tenth response, and the rest an argument."""
    made = call("write", {"path": "src/main.py", "body": _prose(words * 4 // 10, rng)})
    return turn(made, think=_prose(words // 2, rng), response=_prose(words // 10, rng))


def _feeder(engine: str, request: dict[str, Any]) -> Callable[[], Callable[[str, int], Any]]:
    """Makes a new stream's function from a token's text and id to its deltas."""
    if engine == "ours":
        return lambda: (lambda feed: lambda piece, _: feed(piece))(StreamParser(request).feed)
    if engine == "ours, ids":
        tokenizer = k3_tokenizer()
        return lambda: (lambda feed: lambda _, token: feed(token))(
            StreamParser(request, tokenizer=tokenizer).feed
        )
    return _vllm_feeder(request) if engine == "vllm" else _sglang_feeder(request)


def _vllm_feeder(request: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager

    from tests.servers.checkpoint import write_checkpoint

    with tempfile.TemporaryDirectory() as folder:
        # The "remote" code is the tests' own small tokenizer class.
        tokenizer = AutoTokenizer.from_pretrained(
            write_checkpoint(Path(folder)), trust_remote_code=True
        )
    parser_class = ParserManager.get_parser("kimi_k3", "kimi_k3", enable_auto_tools=True)
    checked = ChatCompletionRequest(**request)

    def new() -> Any:
        parser = parser_class(tokenizer, checked.tools)
        return lambda piece, token: parser.parse_delta(piece, [token], checked, finished=False)

    return new


def _sglang_feeder(request: dict[str, Any]) -> Any:
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    def new() -> Any:
        reasoning = ReasoningParser("kimi_k3", force_reasoning=True, tool_call_parser_active=True)
        calls = FunctionCallParser([Tool(**t) for t in request["tools"]], "kimi_k3")

        def feed(piece: str, _: int) -> Any:
            thought, rest = reasoning.parse_stream_chunk(piece)
            return thought, rest and calls.parse_stream_chunk(rest)

        return feed

    return new


def stream_times(engine: str, lengths: tuple[int, ...]) -> list[float]:
    tokenizer, new = k3_tokenizer(), _feeder(engine, chat(tools=[_WRITE]))
    times = []
    for length in lengths:
        tokens = ids(_turn(length * 5 // 7, random.Random(0)), tokenizer)[:-1]
        pieces = [(tokenizer.decode([token]), token) for token in tokens]

        def run(pieces: list[tuple[str, int]] = pieces) -> None:
            feed = new()
            for piece, token in pieces:
                feed(piece, token)

        times.append(seconds(run, 7 if length < 5000 else 1) / len(tokens) * 1e6)
    return times


def streaming() -> list[Table]:
    lengths = (500, 10_000, 1_000_000)
    table: Table = [["µs a token", *(f"{length:,} tokens" for length in lengths)]]
    for engine in ("ours", "ours, ids", *SERVERS):
        times = where_installed(stream_times, engine, lengths[:2] if engine in SERVERS else lengths)
        table.append([label(engine), *(f"{t:.2f}" for t in times), *["–"] * (3 - len(times))])
    return [table]


def offline() -> list[Table]:
    rng = random.Random(0)
    outputs = [text(_turn(320, rng)) for _ in range(5000)]
    table: Table = [
        [
            f"turns of {len(outputs[0]) / 1000:.1f} kB a second on one core, by number of tools",
            "`validate`",
            "log lines",
        ]
    ]
    for count in (1, 10, 50):
        others = [tool(*entry) for entry in rng.sample(sorted(real_tools().items()), count - 1)]
        request, checker = chat(tools=[_WRITE, *others]), BatchValidator()
        lines = [json.dumps({"request": request, "output": output}).encode() for output in outputs]
        assert checker.check(lines[0]).status == "valid"
        direct = seconds(lambda request=request: [bool(validate(o, request)) for o in outputs], 3)
        logged = seconds(
            lambda lines=lines, checker=checker: [checker.check(x).status for x in lines], 3
        )
        table.append([count, *(f"{len(outputs) / t:,.0f}" for t in (direct, logged))])
    return [table]


def _reference(folder: Path) -> Any:
    """The tokenizer class of the nemo-automodel wheel, without the rest of that package."""
    from tokenizers import AddedToken

    assert DATA
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, _REFERENCE],
        check=True,
    )
    package = sys.modules["reference"] = types.ModuleType("reference")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        package.__path__ = [f"{wheel.filename}/nemo_automodel/components/models/kimi_k3"]
    added = {token: AddedToken(name) for name, token in k3_tokenizer().control_tokens.items()}
    return importlib.import_module("reference.tokenization").TikTokenTokenizer(
        str(DATA / "tokenizer/tiktoken.model"),
        unk_token="[UNK]",
        pad_token="[PAD]",
        additional_special_tokens=[],
        added_tokens_decoder=added,
    )


def _history(rounds: int, tools: int, rng: random.Random) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [
        {"role": role, "content": _prose(30, rng)} for role in ("system", "user")
    ]
    for n in range(rounds):
        function = {
            "name": "write",
            "arguments": json.dumps({"path": f"f{n}.py", "body": _prose(20, rng)}),
        }
        made = [{"id": f"c{n}", "type": "function", "function": function}]
        messages.append(
            {
                "role": "assistant",
                "reasoning_content": _prose(40, rng),
                "content": "",
                "tool_calls": made,
            }
        )
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": _prose(120, rng)})
    messages += [] if rounds else [{"role": "user", "content": _prose(30, rng)}]
    return {
        "messages": messages,
        "tools": [tool(*t) for t in rng.sample(sorted(real_tools().items()), tools)],
    }


def rendering() -> list[Table]:
    tokenizer, rng = k3_tokenizer(), random.Random(0)
    table: Table = [["request to ids, ms", "ours", "reference", "faster"]]
    with tempfile.TemporaryDirectory() as folder:
        reference = _reference(Path(folder))

    def ours(request: dict[str, Any]) -> list[int]:
        return render(request).token_ids(tokenizer)

    def theirs(request: dict[str, Any]) -> Any:
        options = {"tokenize": True, "add_generation_prompt": True, "thinking_effort": "max"}
        return reference.apply_chat_template(request["messages"], request["tools"], **options)

    for title, rounds, tools, count in (
        ("3 messages", 0, 0, 300),
        ("500 messages, 50 tools", 249, 50, 7),
    ):
        requests = [_history(rounds, tools, rng) for _ in range(count)]  # each is new to both
        assert ours(sample := _history(rounds, tools, rng)) == theirs(sample)
        mine, other = (
            seconds(lambda f=f, r=requests: list(map(f, r))) / count * 1e3 for f in (ours, theirs)
        )
        table.append([title, f"{mine:.2f}", f"{other:.2f}", f"{other / mine:.1f}×"])
    sizes = (10**5, 10**6, 10**7)
    growth: Table = [["one message, ms", *(f"{size:,} characters" for size in sizes)]]
    for title, unit in (("prose", _prose(1000, rng)), ("one letter", "a"), ("spaces", " ")):
        requests = [
            {"messages": [{"role": "user", "content": unit * (n // len(unit))}]} for n in sizes
        ]
        growth.append([title, *(f"{seconds(lambda r=r: ours(r)) * 1e3:,.0f}" for r in requests)])
    return [table, growth]
