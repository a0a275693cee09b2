import gzip
import json
import subprocess
import sys

import pytest

from tests.data import ROOT
from tests.turns import TOOLS, call, chat, ids, text, turn
from xtml_grammar import chat_template, compile_request, render

EXAMPLE = ROOT / "examples/request.json"
REQUEST = chat(tools=TOOLS)
GOOD, BAD = turn(call("find", {"query": "a\nb"})), turn(call("\x1b[2J[/red]"))


def line(output, **more):
    return json.dumps({"request": REQUEST, "output": output, **more}) + "\n"


@pytest.mark.parametrize("target", ["structural_tag", "ebnf", "lark", "gbnf", "regex"])
def test_compile_prints_the_grammar_and_lists_relaxations_apart(xtml, target):
    status, out, err = xtml("compile", EXAMPLE, "--target", target)
    assert (status, out.strip()) == (
        0,
        compile_request(json.loads(EXAMPLE.read_text())).emit(target).strip(),
    )
    assert "tool 'add_reminder' at '/properties/tags': uniqueItems" in err
    assert xtml("compile", EXAMPLE, "--target", target, "--exact")[:2] == (2, "")


def test_standard_input_with_a_bom_and_crlf():
    data = b"\xef\xbb\xbf" + json.dumps(TOOLS, indent=1).replace("\n", "\r\n").encode()
    done = subprocess.run(
        [sys.executable, "-m", "xtml_grammar", "compile", "-"], input=data, capture_output=True
    )
    assert done.stdout.decode().strip() == compile_request(TOOLS).emit("structural_tag")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
        ("[" * 9999, "too deeply"),
        ('{"tool_choice": 1}', "tool_choice"),
    ],
)
def test_unusable_requests(xtml, content, cause):
    status, out, err = xtml("compile", "bad.json", bad_json=content)
    assert (status, out) == (2, "") and cause in err


def test_samples_are_seeded_and_validate(xtml):
    status, log, _ = xtml("sample", "request.json", "-n", 8, "--json")
    assert (status, log) == xtml("sample", "request.json", "-n", 8, "--json")[:2]
    status, out, _ = xtml("validate", "log.jsonl", log_jsonl=log)
    assert (status, out.splitlines()[-1]) == (0, "8 lines: 8 valid, 0 invalid, 0 unusable")
    assert xtml("sample", "request.json")[1].count("<|end_of_msg|>") == 3


def test_one_output(xtml, tokenizer):
    saved = "\ufeff" + text(GOOD).replace("\n", "\r\n") + "  \r\n \r\n"
    assert xtml("validate", "a.txt", "--request", "request.json", a_txt=saved)[:2] == (0, "valid\n")
    parsed = json.loads(xtml("parse", "a.txt")[1])
    assert parsed["message"]["tool_calls"][0]["function"]["arguments"] == '{"query": "a\\nb"}'
    arguments = ("validate", "a.json", "--request", "request.json", "--tokenizer", "builtin")
    status, out, _ = xtml(*arguments, a_json=json.dumps(ids(BAD, tokenizer)))
    assert status == 1 and "undeclared_tool" in out and "^" in out and "\x1b" not in out
    assert (
        xtml("validate", "a.txt")[0]
        == xtml("validate", "absent.txt", "--request", "request.json")[0]
        == 2
    )


def test_nan_in_an_unrelated_field_spoils_nothing(xtml):
    log = line(text(GOOD), score=float("nan"), note="\ud83d")
    assert xtml("validate", "log.jsonl", log_jsonl=log)[0] == 0
    request = json.dumps(REQUEST | {"seed": float("nan")})
    assert xtml("render", "a.json", a_json=request)[:2] == (0, render(REQUEST).text)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_log_of_every_kind_of_line(xtml, tokenizer, jobs):
    response = json.dumps(
        {"request": REQUEST, "response": {"choices": [{"message": {"content": "Hi"}}]}}
    )
    lines = [
        line(text(GOOD)),
        "\r\n",
        line(ids(GOOD, tokenizer)),
        "{oops\n",
        line(text(BAD)),
        response + "\n",
    ]
    log = gzip.compress(
        ("\ufeff" + line(text(GOOD)) * 5000 + "".join(lines)).encode() + b'{"output": "\xff"}'
    )
    arguments = ("validate", "log.jsonl.gz", "--tokenizer", "builtin", "--jobs", jobs)
    status, out, err = xtml(*arguments, "--json", "--report", "report.jsonl", log_jsonl_gz=log)
    counts = {"lines": 5006, "valid": 5003, "invalid": 1, "unusable": 2}
    counts |= {"by_problem": {"undeclared_tool": 1}, "by_tool": {"\x1b[2J[/red]": 1}}
    assert (status, {name: json.loads(out)[name] for name in counts}) == (2, counts)
    assert "line 5004: " in err and "line 5005: undeclared_tool" in err and "line 5007: " in err
    with open("report.jsonl") as report:
        assert [json.loads(entry)["line"] for entry in report] == [5004, 5005, 5007]
    _, table, err = xtml(*arguments)
    assert "\\x1b[2J[/red]" in table and "\x1b" not in table + err


def test_a_cut_archive_keeps_what_was_read(xtml):
    log = gzip.compress("".join(line(text(GOOD), n=n) for n in range(3000)).encode())
    status, out, err = xtml("validate", "log.jsonl.gz", "--json", log_jsonl_gz=log[:-30])
    assert status == 2 and json.loads(out)["valid"] > 2000 and "ended before" in err


def test_parse_a_log(xtml):
    status, out, _ = xtml("parse", "log.jsonl", log_jsonl=line(text(GOOD)) + "[]\n" + line("cut"))
    rows = [json.loads(row) for row in out.splitlines()]
    assert (status, [row.get("finish_reason", row.get("line")) for row in rows]) == (
        2,
        ["tool_calls", 2, "length"],
    )


def test_render_and_check_a_transcript(xtml, tokenizer):
    prompt = render(REQUEST)
    assert xtml("render", "request.json")[1] == prompt.text
    assert json.loads(
        xtml("render", "request.json", "--ids", "--tokenizer", "builtin")[1]
    ) == prompt.token_ids(tokenizer)
    status, out, _ = xtml(
        "render",
        "b.jsonl",
        "--mask",
        "--tokenizer",
        "builtin",
        b_jsonl=json.dumps(REQUEST) + "\n{}",
    )
    assert (status, [list(json.loads(row)) for row in out.splitlines()]) == (
        2,
        [["input_ids", "assistant_masks"], ["line", "error"]],
    )
    assert xtml("validate", "t.txt", "--transcript", t_txt=prompt.text + text(GOOD))[0] == 0
    assert xtml("render", "b.jsonl", b_jsonl="\n")[0] == 2
    assert xtml("template")[1] == chat_template()


def test_explain(xtml):
    assert xtml("explain", "a.txt", "--request", "request.json", a_txt=text(GOOD))[0] == 0
    status, out, _ = xtml("explain", "a.txt", "--request", "request.json", a_txt=text(BAD))
    assert (
        status == 1 and "allowed: 'f' 'n'" in out and "undeclared_tool" in out and "\x1b" not in out
    )
