"""The manual's code runs, and its tables say what the code does."""

import inspect
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from typing import get_args

import pytest

import xtml_grammar
from benchmarks.__main__ import with_tables
from tests.data import ROOT
from xtml_grammar import limits
from xtml_grammar.options import Options
from xtml_grammar.relaxation import Code

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_code_runs_and_links_lead_somewhere(path, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/request.json", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    text, scope = path.read_text(), {"__name__": "__main__"}
    for code, block in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.S):
        exec(compile(code, path.name, "exec", dont_inherit=True), scope)
        # What a page shows as output is a block after the code, or comments after a `print`.
        comments = re.findall(r"^print\(.*?(  # .*|(?:\n# .*)+)$", code, re.MULTILINE)
        shown = block.splitlines() + re.findall(r"# (.*)", "\n".join(comments))
        printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
        assert [line for line in shown if line not in [*printed, "..."]] == []
    for command in re.findall(r"^xtml .*", text, re.MULTILINE):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True)
        # A reader such as `head` may close the pipe before all is written.
        expected = (1,) if command.endswith("# exits 1") else (0, 141) if "|" in command else (0,)
        assert done.returncode in expected and b"Traceback" not in done.stderr, (command, done)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_limits_and_options():
    stated = {names(row[0])[0]: int(row[1].replace(",", "")) for row in rows(page("limits.md"))}
    assert stated == {
        name: value for name, value in vars(limits).items() if name.startswith("MAX_")
    }
    assert set(Options.__struct_fields__) <= {names(row[0])[0] for row in rows(page("api.md"))}


def test_the_reference_has_every_relaxation_code():
    section = page("reference.md").split("## Relaxation codes")[1].split("\n## ")[0]
    stated = [name for row in rows(section) for name in names(row[0])]
    assert sorted(stated) == sorted(get_args(Code.__value__))


def parameters(function):
    """A signature as the reference writes it."""

    def bare(parameter):
        default = ... if inspect.isfunction(parameter.default) else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    found = [bare(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(found)).replace("'", '"').replace("Ellipsis", "…")


def test_the_reference_has_every_name_with_its_signature():
    text = page("reference.md")
    for module, section in re.findall(r"^## `(\S+)`\n(.*?)(?=^## |\Z)", text, re.M | re.S):
        for row in rows(section):
            name, written = re.fullmatch(r"`([\w.]+)(\(.*\))`", row[0]).groups()
            assert parameters(pkgutil.resolve_name(f"{module}.{name}")) == written, name
    assert [name for name in xtml_grammar.__all__ if f"`{name}" not in text] == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()
    assert [path.name for path in PAGES[1:] if f"{path.name})" not in listed] == []


def test_a_benchmark_rewrites_only_its_own_tables():
    page = "<!-- a -->\n<!-- end -->\nKept.\n<!-- b -->\nold\n<!-- end -->\n"
    rewritten = with_tables(with_tables(page, "a", "one"), "b", "two")
    assert rewritten == "<!-- a -->\none\n<!-- end -->\nKept.\n<!-- b -->\ntwo\n<!-- end -->\n"
