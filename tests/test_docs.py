"""The manual's code runs, and its tables say what the code does."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.__main__ import with_tables
from tests.compiler.test_keywords import CASES, ROOT_CASES
from tests.data import ROOT
from tests.turns import INTEGER, STRING, answer_request, dump, members
from xtml_grammar import compile_request, limits
from xtml_grammar.format.lexemes import FORMATS
from xtml_grammar.options import Options
from xtml_grammar.schema.dialect import KEYWORDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_code_runs_and_links_lead_somewhere(path, tmp_path, monkeypatch):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/request.json", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    text, scope = path.read_text(), {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(code, path.name, "exec", dont_inherit=True), scope)
    for command in re.findall(r"^xtml .*", text, re.MULTILINE):
        assert subprocess.run(command, shell=True, capture_output=True).returncode in (0, 1), (
            command
        )
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def crossed(make):
    return {"allOf": [make(f"a{n}", f"b{n}") for n in range(8)]}


def either(a, b):
    return [{"required": [a]}, {"required": [b]}]


IRREGULAR = r"(a)\1"
# For each keyword that is only partly enforced, a schema in which it is relaxed.
BEYOND = {
    "multipleOf": {"multipleOf": 97},
    "maxLength": {"format": "uri", "maxLength": 2000},
    "minLength": {"minLength": 5000},
    "pattern": {"pattern": IRREGULAR},
    "uniqueItems": {"items": {"enum": list(range(12))}, "uniqueItems": True},
    **dict.fromkeys(
        ("contains", "minContains", "maxContains"),
        {"contains": STRING, "minContains": 900, "maxContains": 999},
    ),
    "properties": members(**dict.fromkeys("abcdefg", INTEGER)),
    **dict.fromkeys(
        ("patternProperties", "additionalProperties"),
        {"patternProperties": {IRREGULAR: False}, "additionalProperties": False},
    ),
    "propertyNames": {"propertyNames": {"pattern": "a.{30}b"}},
    **dict.fromkeys(
        ("minProperties", "maxProperties"),
        {"required": list("abcdefghi"), "minProperties": 50, "maxProperties": 900},
    ),
    "dependencies": {"dependencies": {f"a{n}": [f"b{n}"] for n in range(8)}},
    "dependentRequired": {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(8)}},
    "dependentSchemas": {"dependentSchemas": {f"a{n}": {"required": [f"b{n}"]} for n in range(8)}},
    "allOf": crossed(lambda a, b: {"anyOf": either(a, b)}),
    "anyOf": {
        "allOf": [{"anyOf": either(f"a{n}", f"b{n}")} for n in range(5)],
        "anyOf": either("x", "y") + either("z", "w"),
    },
    "oneOf": {"oneOf": [{"uniqueItems": True}, {"minItems": 1}]},
    **dict.fromkeys(
        ("if", "then", "else"), {"if": {"pattern": IRREGULAR}, "then": False, "else": True}
    ),
    "not": {"not": {"uniqueItems": True}},
    "unevaluatedProperties": {"anyOf": [members(a=INTEGER), {}], "unevaluatedProperties": False},
    "unevaluatedItems": {"contains": STRING, "unevaluatedItems": False},
}


def test_each_keywords_status():
    status = {name: row[1] for row in rows(page("schema-keywords.md")) for name in names(row[0])}
    assert set(status) == KEYWORDS
    assert {name for name in status if status[name] == "partly"} == set(BEYOND)
    enforced = dump([case[0] for case in CASES + ROOT_CASES])
    assert [name for name in KEYWORDS if f'"{name}":' not in enforced] == []
    assert [name for name in FORMATS if f"`{name}`" not in page("schema-keywords.md")] == []
    assert [name for name in FORMATS if f'"format": "{name}"' not in enforced] == []


@pytest.mark.parametrize("keyword", BEYOND)
def test_partly_enforced_keywords_are_listed(keyword):
    relaxations = compile_request(answer_request(BEYOND[keyword])).relaxations
    assert keyword in {r.keyword for r in relaxations if r.effect == "admits_invalid"}


def test_limits_and_options():
    stated = {names(row[0])[0]: int(row[1].replace(",", "")) for row in rows(page("limits.md"))}
    assert stated == {
        name: value for name, value in vars(limits).items() if name.startswith("MAX_")
    }
    assert set(Options.__struct_fields__) <= {names(row[0])[0] for row in rows(page("api.md"))}


def test_problem_codes():
    sources = "".join(
        p.read_text()
        for part in ("parser", "validator")
        for p in (ROOT / "xtml_grammar" / part).glob("*.py")
    )
    reported = set(re.findall(r'(?:report|Problem|Violation|_drop)\(\s*"(\w+)"', sources))
    documented = {name for row in rows(page("validation.md")) for name in names(row[0])}
    assert reported <= documented
    assert [code for code in documented if f'"{code}"' not in sources] == []


def test_a_benchmark_rewrites_only_its_own_tables():
    page = "<!-- a -->\n<!-- end -->\nKept.\n<!-- b -->\nold\n<!-- end -->\n"
    rewritten = with_tables(with_tables(page, "a", "one"), "b", "two")
    assert rewritten == "<!-- a -->\none\n<!-- end -->\nKept.\n<!-- b -->\ntwo\n<!-- end -->\n"
