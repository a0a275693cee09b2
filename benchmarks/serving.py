"""Live vLLM and SGLang servers on a CPU, with the plugin and with their stock K3 parsers.

Each is the official wheel, driven over HTTP. Only the weights and the kernels are stood in for, as
in the tests, so the figures hold all that a server does for a request besides running the model.

To measure one side alone: python -m benchmarks.serving vllm xtml
"""

from __future__ import annotations

import json
import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import SERVERS, Table
from tests.data import ROOT, json_lines, public, real_tools
from tests.servers.live import Server, documented_flags
from tests.turns import dump, ids, turn

STOCK, OURS = "kimi_k3", "xtml"
TOOL_COUNTS = (1, 10, 50)
# The stock path takes a third of a second for each request with 50 tools.
SAMPLES = {STOCK: 15, OURS: 60}
CONCURRENT, ANSWERS = 32, 64
_ANSWER_TOKENS = range(100, 300)
_CHAT = "/v1/chat/completions"
_USER = {"role": "user", "content": "Go on."}


def serving() -> list[Table]:
    tables = []
    for name in SERVERS:
        stock, ours = (measure(name, parser) for parser in (STOCK, OURS))
        rows = [(row, stock[row][0], *figures) for row, figures in ours.items()]
        tables.append([(name, "stock", "ours", "ours, without a grammar"), *rows])
    return tables


def measure(name: str, parser: str) -> dict[str, list[str]]:
    """Each row's figure, and for our side also that of the same requests without a grammar."""
    switches = [{}, {"parallel_tool_calls": False}] if parser == OURS else [{}]
    with tempfile.TemporaryDirectory() as folder:
        server = Server(name, Path(folder), programs=ROOT / f".venv-{name}/bin")
        if parser == OURS:
            shutil.copy(Path(__file__).with_name("serving_switch.py"), f"{folder}/sitecustomize.py")
        with server.running(documented_flags(name).replace(OURS, parser)):
            return _first_tokens(server, switches, SAMPLES[parser]) | _rates(server, parser == OURS)


def _first_tokens(server: Server, switches: list[Any], samples: int) -> dict[str, list[str]]:
    """The switches take turns, so that both meet the same load on the machine."""
    server.plan("Hm", token_limit=1)
    rows, unique = {}, count()
    for size in TOOL_COUNTS:
        times = [
            [_first_token(server, _new_tools(size, seed, next(unique)) | s) for s in switches]
            for seed in range(samples + 1)
        ]
        medians = map(median, zip(*times[1:], strict=True))
        rows[f"first token with {size} new tools, ms"] = [f"{1000 * m:.1f}" for m in medians]
    return rows


def _first_token(server: Server, fields: dict[str, Any]) -> float:
    body = {"model": "k3", "messages": [_USER], "stream": True, "max_tokens": 1} | fields
    request = server.http.build_request("POST", _CHAT, json=body)
    # The server's work after the last reply should not count.
    time.sleep(0.02)
    start = time.perf_counter()
    reply = server.http.send(request, stream=True).raise_for_status()
    # Both servers send their first chunk when they have the first token.
    arrivals = [(time.perf_counter(), line) for line in reply.iter_lines()]
    if any('"error"' in line for _, line in arrivals):
        raise RuntimeError(f"a request failed: {arrivals}")
    return arrivals[0][0] - start


def _new_tools(size: int, seed: int, suffix: int) -> dict[str, Any]:
    """Real tools, with names and keys that no other request has."""
    drawn = random.Random(seed).sample(list(real_tools().items()), size)
    functions = (
        {"name": f"{name[-56:]}_{suffix}", "parameters": _renamed(schema, suffix), "strict": True}
        for name, schema in drawn
    )
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def _renamed(schema: dict[str, Any], suffix: int) -> dict[str, Any]:
    if "properties" not in schema or "#/properties" in json.dumps(schema):
        return schema
    properties = {f"{key}{suffix}": value for key, value in schema["properties"].items()}
    required = [f"{key}{suffix}" for key in schema.get("required", ())]
    return schema | {"properties": properties, "required": required}


def _rates(server: Server, is_ours: bool) -> dict[str, list[str]]:
    """A schema that a server refuses costs it time when it is new, and is then left out."""
    rows, bodies = {}, _answers(server)
    for schemas in ("new", "seen"):
        rate, bodies = _rate(server, bodies)
        rows[f"tokens a second, {CONCURRENT} JSON answers at once, {schemas} schemas"] = [rate]
    if is_ours:
        free, _ = _rate(server, [body | {"response_format": None} for body in bodies])
        rows = {row: [*figures, free] for row, figures in rows.items()}
    return rows | {f"schemas refused, of {ANSWERS}": [str(ANSWERS - len(bodies)), ""]}


def _answers(server: Server) -> list[dict[str, Any]]:
    """Requests with MaskBench's schemas. The model wants to write a valid instance of each."""
    cases, bodies = json_lines(public("schemas/maskbench.jsonl")), []
    random.Random(0).shuffle(cases)
    for case in (
        case for case in cases if case["valid"] and case["schema"].get("type") == "object"
    ):
        script = ids(turn(think=None, response=dump(case["valid"][0])), server.tokenizer)
        if len(script) in _ANSWER_TOKENS and len(dump(case["schema"])) < 8000:
            # A request picks its script by its token limit.
            limit = _ANSWER_TOKENS.stop + len(bodies)
            server.plan(script, limit)
            answer = {"name": "answer", "schema": case["schema"]}
            bodies.append(
                {
                    "model": "k3",
                    "messages": [_USER],
                    "max_tokens": limit,
                    "response_format": {"type": "json_schema", "json_schema": answer},
                    "chat_template_kwargs": {"thinking": False},
                }
            )
            if len(bodies) == ANSWERS:
                break
    return bodies


def _rate(server: Server, bodies: list[dict[str, Any]]) -> tuple[str, list[dict[str, Any]]]:
    """The tokens a second, and the requests that were served."""
    start = time.perf_counter()
    with ThreadPoolExecutor(CONCURRENT) as pool:
        replies = list(pool.map(lambda body: server.http.post(_CHAT, json=body), bodies))
    seconds = time.perf_counter() - start
    tokens = sum(r.json()["usage"]["completion_tokens"] for r in replies if r.is_success)
    served = [body for body, reply in zip(bodies, replies, strict=True) if reply.is_success]
    return f"{tokens / seconds:,.0f}", served


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]), indent=1))
