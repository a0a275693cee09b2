"""Installs the package three ways, and runs the main job outside the checkout each time."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAIN_JOB = """
import importlib.resources, importlib.util, json, pathlib, sys
import xtml_grammar as xtml

assert pathlib.Path(xtml.__file__).is_relative_to(sys.prefix)
assert importlib.util.find_spec("torch") is None
for name in ("py.typed", "grammars/xtml.lark", "study/style.css"):
    assert importlib.resources.files("xtml_grammar").joinpath(name).is_file(), name
request = json.load(open("request.json"))
for target in ("structural_tag", "ebnf", "lark", "gbnf", "regex"):
    assert xtml.compile_request(request).emit(target)
assert xtml.render(request).token_ids(xtml.Tokenizer.builtin()) and xtml.chat_template()
assert [problem.code for problem in xtml.validate("Hm", request)] == ["truncated", "call_required"]
"""
# These need no torch, and between them use every dependency of the core and its llguidance extra.
CORE_TESTS = (
    "format/test_profile.py",
    "parser/test_transcript.py",
    "regular/test_pattern.py",
    "staged/test_exact.py",
    "validator/test_bounds.py",
    "validator/test_schemas.py",
    "validator/test_turn.py",
)
TEST_TOOLS = ("pytest", "jsonschema")
OTHER_ENGINES = "not xgrammar] and not outlines]"


def run(*command: object, cwd: Path) -> None:
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def check(label: str, folder: Path, *requirements: object) -> Path:
    scripts = folder / label / "bin"
    run(sys.executable, "-m", "venv", folder / label, cwd=folder)
    run(scripts / "pip", "install", "-q", *requirements, cwd=folder)
    run(scripts / "python", "-c", MAIN_JOB, cwd=folder)
    run(scripts / "xtml", "inspect", "request.json", cwd=folder)
    run(scripts / "xtml", "compile", "request.json", cwd=folder)
    run(scripts / "xtml", "validate", "log.jsonl", cwd=folder)
    print(f"package check, {label}: ok")
    return scripts / "python"


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    dependencies = project["dependencies"] + project["optional-dependencies"]["llguidance"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(ROOT / "examples/request.json", folder)
        (folder / "log.jsonl").write_text('{"request": {}, "output": {"content": "Hi"}}')
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copytree(ROOT / "examples", folder / "examples")
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
        wheel = next(folder.glob("*.whl"))
        check("wheel", folder, wheel)
        check("git", folder, f"git+{ROOT.as_uri()}")
        lowest = [requirement.replace(">=", "==") for requirement in dependencies]
        python = check("lowest", folder, wheel, *TEST_TOOLS, *lowest)
        tests = [f"tests/{path}" for path in CORE_TESTS]
        subprocess.run(
            [python, "-m", "pytest", "-q", "--import-mode=importlib", "-k", OTHER_ENGINES, *tests],
            cwd=folder,
            check=True,
        )


if __name__ == "__main__":
    main()
