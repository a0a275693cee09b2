import json
import os
import re
import subprocess
import sys

import nbclient
import nbformat
import pytest

from tests.data import ROOT
from tests.turns import TOOLS, call, chat, text, turn

EXAMPLES = ROOT / "examples"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))


def run(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def test_ray_data(tmp_path):
    outputs = [turn(call("now"))] * 3 + [turn(call("find"))]
    lines = [
        json.dumps({"request": chat(tools=TOOLS), "output": text(output)}) for output in outputs
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join([*lines, "{"]))
    # A cluster of its own, on loopback, that reports to nobody.
    script = f"""
import ray, runpy, sys
ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1",
         object_store_memory=10**8)
sys.argv = ["", {str(log)!r}]
runpy.run_path({str(EXAMPLES / "validate_with_ray.py")!r})
"""
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Without a cluster's config, Ray asks cloud metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    (summary,) = run("-c", script, HOME=str(tmp_path), **quiet)
    assert summary == {
        "lines": {"valid": 3, "invalid": 1, "unusable": 1},
        "problems": {"missing_required": 1},
    }


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_offline_and_are_saved_with_their_outputs(path, monkeypatch):
    def kinds(notebook):
        return [
            [output.output_type for output in cell.get("outputs", [])] for cell in notebook.cells
        ]

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    notebook = nbformat.read(path, 4)
    saved = kinds(notebook)
    assert "stderr" not in path.read_text()
    assert not re.search(r"/(home|root|tmp|work|Users)/", path.read_text())
    nbclient.NotebookClient(
        notebook, timeout=120, resources={"metadata": {"path": EXAMPLES}}
    ).execute()
    shown = [[kind for kind in cell if kind != "stream"] for cell in kinds(notebook)]
    assert any(saved) and shown == [[kind for kind in cell if kind != "stream"] for cell in saved]
