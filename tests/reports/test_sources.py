"""However a log is kept, it gives the same result, and is never held in memory."""

import gzip
import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from tests.reports.traffic import as_csv
from tests.turns import TOOLS, call, chat, text, turn
from xtml_grammar import XtmlError, validate_log
from xtml_grammar.reports import json_array, sources

REQUEST = chat(tools=TOOLS)
OUTPUTS = [turn(call("find", {"query": '"}], {é\\'})), turn(call("find")), turn(call("drop"))]
RECORDS = [{"id": n, "request": REQUEST, "output": text(OUTPUTS[n % 3])} for n in range(30)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink, row_group_size=1000)
    return sink.getvalue().to_pybytes()


def as_windows_saves(rows):
    return (
        ("\ufeff" + json.dumps(rows, indent=2, ensure_ascii=False)).replace("\n", "\r\n").encode()
    )


WRITERS = {
    "log.jsonl": lines,
    "log.json": lambda rows: json.dumps(rows).encode(),
    "array.dump": as_windows_saves,
    "misnamed.jsonl": as_windows_saves,
    "windows.JSON": as_windows_saves,
    "nan.json.gz": lambda rows: gzip.compress(
        json.dumps([row | {"score": float("nan")} for row in rows]).encode()
    ),
    "log.csv": lambda rows: as_csv(rows).encode(),
    "log.tsv.gz": lambda rows: gzip.compress(as_csv(rows, delimiter="\t").encode()),
    "structs.parquet": parquet,
    "texts.parquet": lambda rows: parquet(
        [r | {"request": json.dumps(r["request"])} for r in rows]
    ),
}


@pytest.mark.parametrize("chunk", [7, 256_000])
@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_rates(name, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(json_array, "_CHUNK_BYTES", chunk)
    (path := tmp_path / name).write_bytes(WRITERS[name](RECORDS))
    report = validate_log(path)
    assert report.total.turns == (10, 30)
    assert report.as_dict() == validate_log(RECORDS).as_dict()
    place = {"line": 4, "id": "2"} if "sv" in name else {"line": 3, "id": 2}
    assert report.total.examples["undeclared_tool"][0].place == place


def test_an_array_is_cut_where_its_elements_end(tmp_path, monkeypatch):
    rng = random.Random(0)

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([12345, 1.5e30, None, "é", '}, {"id": 1}]', "\\", float("inf")])
        items = [value(depth - 1) for _ in range(rng.randrange(3))]
        return {"id": items} if rng.random() < 0.8 else items

    for _ in range(200):
        monkeypatch.setattr(json_array, "_CHUNK_BYTES", rng.choice([4, 9, 1000]))
        elements = [value(3) for _ in range(rng.randrange(6))]
        written = json.dumps(elements, indent=rng.choice([None, 1]), ensure_ascii=False)
        (path := tmp_path / "log.json").write_text(written, "utf-8")
        assert [json.loads(row.entry) for row in sources.read_rows(str(path))] == elements


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.csv", "texts.parquet"])
def test_rows_stream(name, tmp_path):
    (path := tmp_path / name).write_bytes(WRITERS[name](RECORDS * 400))
    tracemalloc.start()
    count = sum(1 for _ in sources.read_rows(str(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 12_000 and peak < len(lines(RECORDS)) * 400 / 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps(RECORDS)[:-30], "record 30 is cut off"),
        ("a.json", json.dumps(RECORDS)[:-1], "after record 30"),
        ("a.json", json.dumps(RECORDS) * 2, "after record 30"),
        ("a.parquet", "PAR1", "Parquet"),
        ("a.jsonl", "\n", "has no lines"),
    ],
    ids=range(5),
)
def test_a_broken_file_names_its_fault(name, content, cause, tmp_path):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(XtmlError, match=cause):
        validate_log(path)


def asked(n):
    named = chat(tools=[TOOLS[n % 2]], model=f"m{n % 2}")
    return {"custom_id": f"r{n}", "method": "POST", "url": "/v1/chat/completions", "body": named}


def answered(n):
    function = {"name": TOOLS[n % 2]["function"]["name"], "arguments": '{"query": ""}'}
    message = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    body = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
    response = {"status_code": 200, "body": body}
    return {"id": f"batch_{n}", "custom_id": f"r{n}", "response": response, "error": None}


@pytest.mark.parametrize("name", ["log.jsonl", "nan.json.gz", "log.csv", "structs.parquet"])
def test_a_batch_is_joined_in_any_order(name, tmp_path):
    results = [answered(n) for n in range(20)]
    random.Random(0).shuffle(results)
    limited = {"status_code": 429, "body": {"error": {"message": "Slow down."}}}
    results += [answered(20) | {"response": limited}, answered(99)]
    results += [answered(21) | {"response": None, "error": {"message": "Expired."}}]
    (inputs := tmp_path / name).write_bytes(WRITERS[name]([asked(n) for n in range(25)]))
    (output := tmp_path / "out.jsonl").write_bytes(lines(results))
    report = validate_log(output, requests=inputs, by="model")
    assert [group.turns for group in report.compared.values()] == [(10, 10), (10, 10)]
    assert (report.unanswered, report.total.failures) == (3, (2, 22))
    errors = {error["custom_id"]: error["error"] for error in report.errors}
    assert "Slow down." in errors["r20"] and "Expired." in errors["r21"]
    assert "is not in" in errors["r99"]


def test_a_repeated_custom_id_is_refused(tmp_path):
    (inputs := tmp_path / "in.jsonl").write_bytes(lines([asked(0), asked(1), asked(0)]))
    with pytest.raises(XtmlError, match="line 3 repeats a custom_id"):
        validate_log([answered(0)], requests=inputs)
