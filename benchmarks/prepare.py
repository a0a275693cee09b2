"""Lays public data out as XTML_DATA: `python -m benchmarks.prepare RANKS SCHEMAS TOOLS FOLDER`."""

from __future__ import annotations

import argparse
import json
import random
import shutil
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=Path, help="K3's tiktoken.model")
    parser.add_argument("schemas", type=Path, help="a clone of guidance-ai/jsonschemabench")
    parser.add_argument("tools", type=Path, help="a clone of athakur3/mcp-context-cost")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder
    for name in ("tokenizer", "schemas", "tools"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(arguments.ranks, folder / "tokenizer/tiktoken.model")

    cases = []
    for path in sorted(arguments.schemas.glob("maskbench/data/*.json")):
        source = json.loads(path.read_bytes())
        valid, invalid = (
            [test["data"] for test in source.get("tests", []) if test["valid"] == wanted]
            for wanted in (True, False)
        )
        if valid and isinstance(source["schema"], dict):
            cases.append(
                {"id": path.stem, "schema": source["schema"], "valid": valid, "invalid": invalid}
            )
    quarter = random.Random(0).sample(cases, -(-len(cases) // 4))
    (folder / "schemas/maskbench.jsonl").write_text("".join(json.dumps(c) + "\n" for c in quarter))

    for path in sorted(arguments.tools.glob("results/*/measurement.json")):
        if tools := json.loads(path.read_bytes()).get("rawToolsCapture"):
            (folder / f"tools/{path.parent.name}.json").write_text(json.dumps(tools))


if __name__ == "__main__":
    main()
