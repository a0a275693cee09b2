"""Captured traffic is scored as what it is: a reply, a failed request, or no output at all."""

import json

import pytest

from tests.reports import traffic
from tests.reports.traffic import ARGUMENTS, EXPORTS, as_csv, as_lines, reply, request
from tests.turns import TOOLS, call, text, turn
from xtml_grammar import BatchValidator

STATUSES = ("valid", "invalid", "failed", "unusable")
FLAGS = {
    "browser": ("request.postData.text", "response.content.text"),
    "litellm": ("messages", "response"),
    "spend": ("proxy_server_request", "response"),
    "langfuse": ("input", "output"),
}
GOOD = reply(ARGUMENTS[0])


def counts(xtml, name, content, *flags):
    _, out, _ = xtml("validate", name, "--json", *flags, **{name.replace(".", "_"): content})
    return [json.loads(out)[status] for status in STATUSES]


def status(**fields):
    return BatchValidator().check(json.dumps({"request": request(0), **fields})).status


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_need_no_script(xtml, name):
    asked, answered = FLAGS[name.partition(".")[0]]
    for flags in ((), ("--request-field", asked, "--output-field", answered)):
        assert counts(xtml, name, EXPORTS[name], *flags) == [2, 1, 1, 0]
    code, out, _ = xtml("validate", name, "own.har", "--json", own_har=EXPORTS["browser.har"])
    assert (code, json.loads(out)["groups"]["own.har"]["paired"]["requests"]) == (1, 4)
    assert "kimi-k3" in json.loads(xtml("validate", name, "--by", "model", "--json")[1])["groups"]
    parsed = [json.loads(line) for line in xtml("parse", name)[1].splitlines()]
    assert [row.get("finish_reason") for row in parsed] == ["tool_calls"] * 2 + ["stop", None]


@pytest.mark.parametrize("form", [list, traffic.events, json.dumps])
@pytest.mark.parametrize(
    "chunks", [traffic.chat_chunks, traffic.responses_chunks, traffic.anthropic_chunks]
)
def test_a_stream_is_a_reply(xtml, chunks, form):
    good, bad = chunks(ARGUMENTS[0]), chunks(ARGUMENTS[1])
    found = [status(response=form(stream)) for stream in (good, bad, good[:3])]
    assert found == ["valid", "invalid", "invalid"]
    name, saved = ("a.txt", form(good)) if form is traffic.events else ("a.json", json.dumps(good))
    files = {name.replace(".", "_"): saved}
    assert xtml("validate", name, "--request", "request.json", **files)[:2] == (0, "valid\n")


@pytest.mark.parametrize(
    "fields",
    [
        {"response": traffic.PAGE},
        {"response": {"error": {"message": "Overloaded."}}},
        {"response": json.dumps({"type": "error", "error": {"type": "overloaded_error"}})},
        {"response": "Too many requests", "status_code": 429},
        {"response": {"status": 500, "body": "oops"}},
        {"response": None, "error": "timeout"},
        {"output": "", "status": "error"},
        {"error": {"message": "timeout"}},
    ],
)
def test_failed_requests(fields):
    assert status(**fields) == "failed"


OTEL = [
    {"role": "assistant", "parts": [{"type": "text", "content": "Hi"}], "finish_reason": "stop"}
]


@pytest.mark.parametrize(
    "fields",
    [
        {"output": OTEL},
        {"output": json.dumps(OTEL)},
        {"output": json.dumps({"score": 1})},
        {"output": json.dumps(GOOD)[:-20]},
        {"output": repr(GOOD)},
        {"output": 5},
        {"request": {"tool_choice": 1}, "status": 400},
        {"request": request(0)["messages"], "output": GOOD},
    ],
)
def test_what_is_no_output_is_never_the_models_fault(fields):
    assert status(**fields) == "unusable"


def test_broken_replies_are_invalid():
    (made,) = traffic.message(ARGUMENTS[0])["tool_calls"]
    parsed = made | {"function": {"name": "find", "arguments": {"query": "a"}}}
    broken = [{"tool_calls": calls} for calls in ([made, made], [made | {"id": None}], [parsed])]
    for message in [*broken, {"content": "<think>Hm.</think>Sunny."}]:
        choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
        assert status(response={"choices": [choice]}, status=200) == "invalid", message


def test_a_record_of_ones_own_is_not_taken_for_an_export(xtml):
    row = {"custom_id": "a", "result": "pass", "trace_id": "t", "type": "QA", "input": "Go."}
    log = as_lines([row | {"response": GOOD}])
    assert counts(xtml, "a.jsonl", log, "--request", "request.json") == [1, 0, 0, 0]
    assert (
        json.loads(xtml("parse", "a.txt", a_txt='"Hm"')[1])["message"]["reasoning_content"]
        == '"Hm"'
    )


def test_what_litellm_has_cut_is_unusable(xtml):
    cut = reply('{"query": "a... (litellm_truncated skipped 90 chars)')
    rows = [traffic.litellm_spend()[0] | {"response": cut}]
    assert counts(xtml, "a.jsonl", as_lines(rows)) == [0, 0, 0, 1]


def test_dotted_paths_and_the_fields_that_were_found(xtml):
    row = {"type": "span", "span": {"llm.in": request(0), "out": json.dumps({"all": [GOOD]})}}
    code, out, _ = xtml("validate", "a.jsonl", a_jsonl=as_lines([row]))
    assert code == 2 and "fields type, span.llm.in, span.out. " in out
    flags = ("--request-field", "span.llm.in", "--output-field", "span.out.all.0")
    for name, content in [("a.json", json.dumps([row])), ("a.csv", as_csv([row]))]:
        assert counts(xtml, name, content, *flags) == [1, 0, 0, 0]
    assert xtml("validate", "a.json", *flags, a_json=json.dumps(row))[:2] == (0, "valid\n")
    validator = BatchValidator(request_field=flags[1], output_field=flags[3])
    assert validator({"span": [row["span"]]})["status"] == ["valid"]


def test_a_csv_file_with_a_column_for_each_part_of_the_request(xtml):
    long = text(turn(call("find", {"query": "a\n" * 100_000})))
    row = {"messages": request(0)["messages"], "tools": TOOLS, "tool_choice": "", "output": long}
    table = as_csv([row, row | {"tool_choice": "none"}]) + ",,,\r\n\r\na,b,c,d,e\r\n"
    assert counts(xtml, "a.csv", table) == [1, 1, 0, 1]
    assert counts(xtml, "a.csv", "sep=,\n" + table.replace("output", "Output", 1)) == [1, 1, 0, 1]
    code, _, err = xtml("validate", "a.csv", a_csv=table[:300_000])
    assert code == 2 and "row 3 is cut off" in err
    assert "2 columns named 'output'" in xtml("validate", "a.csv", a_csv="output,output\na,b")[2]


def test_fail_under_holds_each_group_to_its_rate(xtml):
    def rows(provider, *outputs):
        return [{"provider": provider, "request": request(0), "output": o} for o in outputs]

    log = rows("a", *[GOOD] * 9, reply(ARGUMENTS[1])) + rows("b", *[GOOD] * 8, *[traffic.PAGE] * 2)
    command = ("validate", "a.jsonl", "--show", 0, "--fail-under")
    assert xtml(*command, "85%", a_jsonl=as_lines(log))[0] == 0
    assert xtml(*command, "0.8", "--by", "provider")[0] == 0
    code, _, err = xtml(*command, "0.85", "--by", "provider")
    assert (code, err) == (1, "b: 8 of 10 answered validly (80.0%), which is under 85%\n")
    assert xtml(*command, "0", a_jsonl=as_lines(log) + "{")[0] == 2
    with pytest.raises(SystemExit):
        xtml(*command, "85")


def test_conversations_are_checked_as_render_reads_them(xtml):
    def conversation(arguments, *more):
        messages = [*request(0)["messages"], traffic.message(arguments), *more]
        return {"messages": messages, "tools": TOOLS, "source": "made up"}

    result = {"role": "tool", "tool_call_id": "find:0", "content": "3"}
    good, bad = conversation(ARGUMENTS[0]), conversation(ARGUMENTS[1], result, traffic.message(""))
    rows = [good, bad, conversation(ARGUMENTS[0], result)]
    wrapped = [{"request": json.dumps(good)}, {"custom_id": "a", "body": bad}, rows[2]]
    for name, content in [
        ("a.csv", as_csv(rows)),
        *(("a.jsonl", as_lines(r)) for r in (rows, wrapped)),
    ]:
        assert counts(xtml, name, content) == [2, 1, 0, 0]
        out = xtml("render", name, "--mask", "--tokenizer", "builtin")[1]
        assert ["error" in json.loads(line) for line in out.splitlines()] == [False, True, False]
    code, out, _ = xtml("validate", "a.json", a_json=json.dumps(bad))
    assert code == 1 and "missing_required" in out
    # Neither a request alone, nor the history of one whose output has another name.
    others = [request(0), {"request": rows[2], "completion": reply(ARGUMENTS[1])}]
    assert counts(xtml, "a.jsonl", as_lines(others)) == [0, 0, 0, 2]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_deep_nesting_never_ends_a_run(xtml, name):
    made = {"id": "c", "function": {"name": "find", "arguments": "DEEP"}}
    places = [
        *({field: "DEEP"} for field in ("request", "output", "id", "error", "status", "kind")),
        {"id": {"a": "DEEP"}, "output": "cut"},
        *({"request": request(0) | {n: "DEEP"}} for n in ("messages", "tools", "tool_choice")),
        {"request": {"messages": [{"role": "user", "content": "Go.", "note": "DEEP"}]}},
        {"output": {"role": "assistant", "content": "DEEP"}},
        {"output": {"role": "assistant", "tool_calls": [made]}},
        {"output": None, "error": "DEEP"},
    ]
    rows = [{"kind": "a", "request": request(0), "output": GOOD} | p for p in [*places, {}]]
    content = as_lines(rows) if name == "a.jsonl" else json.dumps(rows)
    content = content.replace('"DEEP"', "[" * 990 + "]" * 990)
    flags = ("--by", "kind", "--html", "a.html", "--report", "faults.jsonl")
    assert sum(counts(xtml, name, content, *flags)) == len(rows)
    for command in ("parse", "render"):
        _, out, err = xtml(command, name)
        assert len(out.splitlines()) == len(rows) and "Traceback" not in err
