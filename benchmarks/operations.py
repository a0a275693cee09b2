"""What our Python costs: agent loops, start-up, logs, hostile requests, and the other engines."""

from __future__ import annotations

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.grammars import calling, new_compiler
from benchmarks.harness import Table, fresh, seconds
from tests.compiler.hostile import EXPLOSIVE, LARGE
from tests.data import ROOT, k3_tokenizer, real_tools
from tests.turns import STRING, call, ids, members, text, tool, turn
from xtml_grammar import XtmlError, compile_request, validate_log
from xtml_grammar.backends import llguidance, outlines, sampling


def _draw(count: int, seed: int = 0) -> dict[str, Any]:
    return calling(dict(random.Random(seed).sample(sorted(real_tools().items()), count)))


def _megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def agent_loop() -> list[Table]:
    tokenizer, request = k3_tokenizer(), _draw(50)

    def cost(request: dict[str, Any], repeats: int = 1) -> str:
        def emit() -> None:
            compile_request(request, tokenizer=tokenizer).emit("structural_tag")

        return f"{seconds(emit, repeats) * 1e3:.2f}"

    def measure(_: None) -> Table:
        cost(_draw(1, 1))
        table: Table = [["50 tools, request to structural tag", "ms"], ["new tools", cost(request)]]
        for count in (2, 500, 5000):
            history = [{"role": "user", "content": "Go on."}] * count
            table.append(
                [f"the same tools, {count:,} messages", cost(request | {"messages": history}, 50)]
            )
        added = [*request["tools"], tool("added", members(text=STRING))]
        return [*table, ["one tool added", cost(request | {"tools": added})]]

    return [fresh(measure, None)]


def start_up() -> list[Table]:
    example = str(ROOT / "examples/request.json")
    commands = {
        "`python` alone": ["-c", "pass"],
        "`import xtml_grammar`": ["-c", "import xtml_grammar"],
        "`from xtml_grammar import compile_request`": [
            "-c",
            "from xtml_grammar import compile_request",
        ],
        "`xtml compile examples/request.json`": ["-m", "xtml_grammar", "compile", example],
    }
    table: Table = [["whole process", "ms"]]
    for label, arguments in commands.items():
        spent = seconds(
            lambda a=arguments: subprocess.run(
                [sys.executable, *a], capture_output=True, check=True
            ),
            9,
        )
        table.append([label, f"{spent * 1e3:.0f}"])
    return [table]


def logs(count: int = 100_000) -> list[Table]:
    """Two providers answer the same requests, each with ten tools."""
    tools = [tool("note", members(text=STRING)), *_draw(9)["tools"]]
    output = text(turn(call("note", {"text": "Read the logs."}), think="Two tests fail. " * 30))

    def measure(by: str | None) -> list[str]:
        before, spent = _megabytes(), seconds(lambda: validate_log(path, by=by))
        return [f"{count / spent:,.0f}", f"{_megabytes() - before:.0f}"]

    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "log.jsonl")).open("w") as file:
            for number in range(count):
                messages = [{"role": "user", "content": f"Why does test {number // 2} fail? " * 9}]
                record = {"request": {"messages": messages, "tools": tools}, "output": output}
                print(json.dumps(record | {"provider": "ab"[number % 2]}), file=file)
        table: Table = [[f"{count:,} records on one core", "records a second", "memory, MB"]]
        for label, by in (("one group", None), ("two groups, paired", "provider")):
            table.append([label, *fresh(measure, by)])
    return [table]


def limits() -> list[Table]:
    tokenizer, compiler = k3_tokenizer(), new_compiler()

    def measure(make: Any) -> tuple[float, float, float]:
        request, before, start = make(), _megabytes(), time.perf_counter()
        try:
            ebnf = compile_request(request, tokenizer=tokenizer).emit("ebnf")
        except XtmlError:
            return time.perf_counter() - start, _megabytes() - before, 0
        ours = time.perf_counter() - start, _megabytes() - before
        return *ours, seconds(lambda: compiler.compile_grammar(ebnf))

    table: Table = [["worst of", "ours, s", "ours, MB", "then xgrammar, s"]]
    for label, requests in (("large", LARGE), ("explosive", EXPLOSIVE)):
        columns = zip(*(fresh(measure, make) for make in requests.values()), strict=True)
        table.append([f"{len(requests)} {label} requests", *(f"{max(c):.1f}" for c in columns)])
    return [table]


def engines() -> list[Table]:
    tokenizer = k3_tokenizer()
    llguidance.matcher({}, tokenizer)
    outlines.vocabulary(tokenizer, compile_request({}).context.format)
    made = call("note", {"text": "the logs of the 2 failing tests"})
    tokens = ids(
        turn(made, think="Two of the tests fail, so I should read their logs. " * 8), tokenizer
    )

    def on_llguidance(request: dict[str, Any]) -> tuple[float, float, float]:
        request["tools"][0] = tool("note", members(text=STRING))
        start = time.perf_counter()
        cursor = sampling.cursor("llguidance", request, tokenizer)
        cursor.bitmask()
        first = time.perf_counter() - start
        steps = [seconds(lambda t=t: (cursor.bitmask(), cursor.accept(t))) for t in tokens]
        gbnf = seconds(lambda: compile_request(request, tokenizer=tokenizer).emit("gbnf"))
        return first * 1e3, mean(steps) * 1e6, gbnf * 1e3

    def on_outlines(request: dict[str, Any]) -> list[str]:
        estimate, before = outlines.estimated_seconds(request, tokenizer), _megabytes()
        try:
            spent = seconds(lambda: outlines.index(request, tokenizer))
        except XtmlError:
            return [f"{estimate:.0f}", "refused", "–"]
        return [f"{estimate:.0f}", f"{spent:.1f}", f"{_megabytes() - before:,.0f}"]

    others: Table = [
        ["tools", "llguidance: first mask, ms", "µs a token", "writing GBNF as well, ms"]
    ]
    for count in (1, 10, 50, 200):
        runs = [fresh(on_llguidance, _draw(count, seed)) for seed in range(5)]
        others.append([count, *(f"{median(column):,.1f}" for column in zip(*runs, strict=True))])
    indexes: Table = [["tools", "outlines index: estimate, s", "time, s", "memory, MB"]]
    indexes += ([count, *fresh(on_outlines, _draw(count), 300)] for count in (1, 10, 50))
    return [others, indexes]
