"""Builds the package, and checks it outside the checkout on the oldest and the newest Python."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = Path(sys.executable).with_name("uv")
VERSIONS = ("3.12", "3.13", "3.14", "3.15")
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
WITHOUT_A_BUILD = """
import xtml_grammar as xtml

for engine in ("xgrammar", "outlines"):
    try:
        xtml.explain("Hm", {}, engine=engine)
    except xtml.SetupError as error:
        assert "has no build for this Python" in str(error), error
    else:
        raise AssertionError(f"{engine} has a build now")
"""
# Between them, these use every dependency of the core and of its llguidance extra.
CORE_TESTS = ("regular", "staged/test_exact.py", "validator")


def run(*command: object, cwd: Path) -> None:
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def install(version: str, folder: Path, *requirements: object) -> Path:
    """Runs the main job in a new environment, and gives its Python."""
    python = subprocess.check_output([ROOT / ".ci/find_python", version], text=True).strip()
    scripts = folder / version / "bin"
    run(python, "-m", "venv", "--without-pip", folder / version, cwd=folder)
    run(UV, "pip", "install", "-q", "--python", scripts / "python", *requirements, cwd=folder)
    run(scripts / "python", "-c", MAIN_JOB, cwd=folder)
    run(scripts / "xtml", "inspect", "request.json", cwd=folder)
    run(scripts / "xtml", "compile", "request.json", cwd=folder)
    run(scripts / "xtml", "validate", "log.jsonl", cwd=folder)
    return scripts / "python"


def check_extras(folder: Path, wheel: Path, extras: list[str]) -> None:
    """On every Python, the extras resolve to wheels, so no compiler is ever called."""
    (folder / "extras.in").write_text(f"xtml-grammar[{','.join(extras)}] @ {wheel.as_uri()}")
    for version in VERSIONS:
        flags = ("--python", sys.executable, "--python-version", version, "--only-binary", ":all:")
        run(UV, "pip", "compile", "-q", *flags, "extras.in", cwd=folder)


def main() -> None:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = settings["project"]["optional-dependencies"]
    dependencies = settings["project"]["dependencies"] + extras["llguidance"]
    lowest = [requirement.replace(">=", "==") for requirement in dependencies]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(ROOT / "examples/request.json", folder)
        (folder / "log.jsonl").write_text('{"request": {}, "output": {"content": "Hi"}}')
        for needed in ("tests", "examples", "docs"):
            shutil.copytree(ROOT / needed, folder / needed)
        run(UV, "build", "-q", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
        wheel = next(folder.glob("*.whl"))
        check_extras(folder, wheel, [extra for extra in extras if extra != "dev"])
        run(install(VERSIONS[-1], folder, wheel), "-c", WITHOUT_A_BUILD, cwd=folder)
        python = install(
            VERSIONS[0], folder, wheel, *lowest, *settings["dependency-groups"]["test"]
        )
        tests = [f"tests/{path}" for path in CORE_TESTS]
        pytest = [python, "-m", "pytest", "-q", "--import-mode=importlib", "--core"]
        subprocess.run([*pytest, *tests], cwd=folder, check=True)


if __name__ == "__main__":
    main()
