import json
import pickle

import datasets
import numpy
import pandas
import pyarrow
import pytest

from tests.turns import TOOLS, call, chat, ids, text, turn
from xtml_grammar import BatchValidator, RequestError, SetupError

REQUEST = chat(tools=TOOLS)
GOOD, BAD = turn(call("find", {"query": "cats"})), turn(call("find"))
LINES = [json.dumps({"request": REQUEST, "output": text(output)}) for output in (GOOD, BAD)]
COLUMNS = {"text": ["\ufeff" + LINES[0], " ", None, LINES[1], "{"], "id": [1, 2, 3, 4, 5]}
STATUSES = ["valid", "blank", "unusable", "invalid", "unusable"]
FORMS = {
    "lists": dict,
    "numpy": lambda columns: {name: numpy.array(cells) for name, cells in columns.items()},
    "pandas": lambda columns: pandas.DataFrame(columns, index=[9, 7, 5, 3, 1]),
    "pandas with NA": lambda columns: pandas.DataFrame(columns).convert_dtypes(),
    "table": pyarrow.table,
    "record batch": pyarrow.record_batch,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_batch_keeps_its_rows_its_columns_and_its_type(form):
    batch = form(COLUMNS)
    result = pickle.loads(pickle.dumps(BatchValidator()))(batch)
    assert type(result) is type(batch)
    result = result.to_pydict() if hasattr(result, "to_pydict") else result
    assert (list(result["status"]), list(result["id"])) == (STATUSES, COLUMNS["id"])
    assert list(result["codes"]) == ["", "", "", "missing_required", ""]
    assert json.loads(list(result["problems"])[3])[0]["pointer"] == "/query"


@pytest.mark.parametrize("format", [None, "numpy", "pandas", "arrow"])
def test_datasets(format):
    rows = datasets.Dataset.from_dict(COLUMNS).with_format(format)
    result = rows.map(BatchValidator(), batched=True, batch_size=2).to_dict()
    assert (result["status"], result["id"]) == (STATUSES, COLUMNS["id"])


@pytest.mark.parametrize("as_pandas", [False, True])
@pytest.mark.parametrize("request_", [REQUEST, json.dumps(REQUEST)], ids=["struct", "text"])
def test_records_in_columns(request_, as_pandas, tokenizer):
    outputs = [ids(GOOD, tokenizer), ids(BAD, tokenizer), None, [10**7], ids(GOOD, tokenizer)]
    table = pyarrow.table(
        {"request": [request_] * 4 + [None], "output": outputs, "status": [200] * 5}
    )
    result = BatchValidator(tokenizer="builtin")(table.to_pandas() if as_pandas else table)
    result = result if as_pandas else result.to_pydict()
    assert list(result["status"])[:3] == ["valid", "invalid", "unusable"]
    assert "valid" not in list(result["status"])[3:] and list(result["input_status"]) == [200] * 5


def test_no_cell_raises():
    junk = [None, 1, 1.5, True, [], [[]], {}, "", "x", b"\xff", {"choices": 1}, [None], object()]
    cells = [*junk, *({"request": a, "output": b} for a in (*junk, REQUEST) for b in junk)]
    for validator in (BatchValidator(), BatchValidator(transcripts=True, tokenizer="builtin")):
        assert len(validator({"text": cells})["status"]) == len(cells)


def test_options_and_a_shared_request():
    line = json.dumps({"request": None, "output": text(turn(call("now", {"x": 1})))})
    assert BatchValidator(REQUEST).check(line).status == "valid"
    assert BatchValidator(REQUEST, undeclared_keys="forbid").check(line).status == "invalid"


def test_a_fault_of_the_setup_is_no_rows_fault():
    with pytest.raises(RequestError, match="tool_choice"):
        BatchValidator({"tool_choice": 1})(COLUMNS)
    with pytest.raises(SetupError, match="no column 'line'"):
        BatchValidator(column="line")(COLUMNS)
    with pytest.raises(SetupError, match="one row"):
        BatchValidator()({"text": LINES[0]})
