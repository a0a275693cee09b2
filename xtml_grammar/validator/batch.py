"""Validates the records of a log. Batches are independent, so any executor can spread them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, SetupError, XtmlError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.parser import Problems
from xtml_grammar.request import Request, read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer
from xtml_grammar.tokenizer.by_name import load
from xtml_grammar.validator.judgement import Judgement, all_problems, judge
from xtml_grammar.validator.records import OUTPUT_FIELDS, Entry, Record, read_fields, read_record
from xtml_grammar.validator.rules import read_options
from xtml_grammar.validator.transcript import judge_transcript

FilePath = str | os.PathLike[str]
_RECORD_COLUMNS = ("request", "custom_id", *OUTPUT_FIELDS)


class Verdict(NamedTuple):
    problems: Problems
    # Why the record could not be checked at all.
    error: str | None = None

    @property
    def status(self) -> str:
        return "unusable" if self.error else "invalid" if self.problems else "valid"


class _Loaded(NamedTuple):
    format: Format
    tokenizer: Tokenizer | None
    request: Request | None


class BatchValidator:
    """A picklable function from a batch of records to the same batch with their verdicts.

    It holds names and paths, and each process loads the tokenizer and the format once.
    """

    def __init__(
        self,
        request: Any = None,
        tokenizer: FilePath | Tokenizer | None = None,
        definition: FilePath | None = None,
        profile: FilePath | None = None,
        strict: bool | None = None,
        transcripts: bool = False,
        column: str = "text",
        **options: Any,
    ) -> None:
        self.request, self.tokenizer = request, tokenizer
        self.definition, self.profile = definition, profile
        self.transcripts, self.column = transcripts, column
        self.options = read_options({"strict": strict, **options})
        self.__name__ = type(self).__name__  # Ray and datasets name a step after its function

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "loaded"}

    @cached_property
    def loaded(self) -> _Loaded:
        """What all records share. A fault here is raised, since it is no record's own."""
        given = self.tokenizer
        is_name = isinstance(given, str | os.PathLike | None)
        names: tuple[Any, ...] = (self.definition, self.profile, given if is_name else None)
        format, tokenizer = load(
            *(os.fspath(n) if isinstance(n, os.PathLike) else n for n in names)
        )
        tokenizer = tokenizer if is_name else read_tokenizer(given, format)
        if self.options.thinking_budget is not None and (self.transcripts or not tokenizer):
            raise SetupError("thinking_budget", "needs a tokenizer, and outputs of one turn")
        request = None if self.request is None else read_request(self.request, format)
        return _Loaded(format, tokenizer, request)

    def __call__(self, batch: Any) -> Any:
        """Adds `status`, `codes`, `problems` (JSON text) and `error`, a row for each row.

        `batch` is a mapping of columns, a pandas DataFrame, or an Arrow table or record batch.
        """
        statuses, verdicts = [], []
        for entry in self._entries(batch):
            is_blank = isinstance(entry, str | bytes) and not entry.strip()
            verdicts.append(Verdict(Problems()) if is_blank else self.check(entry))
            statuses.append("blank" if is_blank else verdicts[-1].status)
        added = {
            "status": statuses,
            "codes": [" ".join(p.code for p in verdict.problems) for verdict in verdicts],
            "problems": [json.dumps([p._asdict() for p in v.problems]) for v in verdicts],
            "error": [verdict.error or "" for verdict in verdicts],
        }
        return _with_columns(batch, added)

    def check(self, entry: Entry | None) -> Verdict:
        """One line or row. Whatever is wrong with it is in the verdict."""
        shared = self.loaded.request
        try:
            if not isinstance(entry, str | bytes | Mapping):
                raise XtmlError("line", f"must be text or a record, not {brief(entry)}")
            return Verdict(all_problems(self.judge(read_record(read_fields(entry), shared))))
        except XtmlError as error:
            return Verdict(Problems(), str(error))

    def judge(self, record: Record) -> list[Judgement]:
        format, tokenizer, _ = self.loaded
        if self.transcripts:
            return [judge_transcript(record.output, format, tokenizer, self.options)]
        if record.request is None:
            raise RequestError("request", "none is given for this output")
        return judge(record.output, read_request(record.request, format), tokenizer, self.options)

    def _entries(self, batch: Any) -> list[Any]:
        names = _column_names(batch)
        if self.column in names:
            return [_without_bom(cell) for cell in _cells(batch[self.column])]
        if not any(name in names for name in OUTPUT_FIELDS):
            wanted = f"{brief(self.column)} of lines, nor `output` or `response`"
            raise SetupError("batch", f"has no column {wanted}; it has {brief(names)}")
        names = [name for name in _RECORD_COLUMNS if name in names]
        rows = zip(*(_cells(batch[name]) for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]


def _without_bom(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.removeprefix(b"\xef\xbb\xbf")
    return cell.removeprefix("\ufeff") if isinstance(cell, str) else cell


def _column_names(batch: Any) -> list[str]:
    if hasattr(batch, "column_names"):
        return list(batch.column_names)
    if not hasattr(batch, "keys"):
        raise SetupError("batch", f"must be a table or a mapping of columns, not {brief(batch)}")
    return list(batch.keys())


def _cells(column: Any) -> list[Any]:
    if isinstance(column, str | bytes):
        raise SetupError("batch", "is one row; pass batches, as with batched=True or map_batches")
    return column.to_pylist() if hasattr(column, "to_pylist") else list(map(plain_cell, column))


def plain_cell(cell: Any) -> Any:
    """A cell without numpy's types. pandas writes a missing one as NaN or NA, which give None."""
    if type(cell) in (str, bytes):
        return cell

    def convert(value: Any) -> Any:
        plain = value.tolist() if hasattr(value, "tolist") else jsontext.plain(value)
        return None if plain is value else plain

    try:
        cell = msgspec.to_builtins(cell, enc_hook=convert, builtin_types=(bytes,))
    except (TypeError, RecursionError):
        return cell  # whoever reads it says what is wrong
    return None if cell != cell else cell


def _with_columns(batch: Any, added: dict[str, list[str]]) -> Any:
    """A column of the batch that has the name of an added one is kept as `input_NAME`."""
    names = _column_names(batch)
    renamed = {name: f"input_{name}" if name in added else name for name in names}
    if hasattr(batch, "append_column"):
        import pyarrow

        batch = batch.rename_columns(list(renamed.values()))
        for name, cells in added.items():
            batch = batch.append_column(name, pyarrow.array(cells, pyarrow.string()))
        return batch
    if hasattr(batch, "assign"):
        return batch.rename(columns=renamed).assign(**added)
    return {renamed[name]: batch[name] for name in names} | added
