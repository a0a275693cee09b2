"""Validates the records of a log. Batches are independent, so any executor can spread them."""

from __future__ import annotations

import json
import os
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, SetupError, XtmlError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options
from xtml_grammar.parser import Problems
from xtml_grammar.request import FailedRequest, Request, read_request
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer
from xtml_grammar.tokenizer.by_name import load
from xtml_grammar.validator.conversation import judge_conversation
from xtml_grammar.validator.exports import OtherTraffic
from xtml_grammar.validator.judgement import Judgement, all_problems, judge
from xtml_grammar.validator.paths import prefixes
from xtml_grammar.validator.records import OUTPUT_FIELDS, Entry, LogRecord, RecordReader
from xtml_grammar.validator.transcript import judge_transcript

FilePath = str | os.PathLike[str]


class Verdict(NamedTuple):
    problems: Problems
    # Why the record has no turn to check.
    error: str | None = None
    status: str = "valid"

    @classmethod
    def of_error(cls, error: XtmlError | RecursionError) -> Verdict:
        if isinstance(error, RecursionError):
            error = XtmlError("line", "is nested too deeply")
        if isinstance(error, FailedRequest):
            return cls(Problems(), f"the request failed: {error.field} {error.reason}", "failed")
        status = "skipped" if isinstance(error, OtherTraffic) else "unusable"
        return cls(Problems(), str(error), status)


class _Loaded(NamedTuple):
    format: Format
    tokenizer: Tokenizer | None
    request: Request | None
    reader: RecordReader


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
        strict: bool | None = True,
        transcripts: bool = False,
        column: str = "text",
        request_field: str | None = None,
        output_field: str | None = None,
        **options: Any,
    ) -> None:
        self.request, self.tokenizer = request, tokenizer
        self.definition, self.profile = definition, profile
        self.transcripts, self.column = transcripts, column
        self.request_field, self.output_field = request_field, output_field
        self.options = Options.for_verdicts({"strict": strict, **options})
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
        return _Loaded(format, tokenizer, request, self.reader())

    def __call__(self, batch: Any) -> Any:
        """Adds `status`, `codes`, `problems` (JSON text) and `error`, a row for each row.

        `batch` is a mapping of columns, a pandas DataFrame, or an Arrow table or record batch.
        """
        blank = Verdict(Problems(), None, "blank")
        verdicts = [
            blank if isinstance(entry, str | bytes) and not entry.strip() else self.check(entry)
            for entry in self._entries(batch)
        ]
        added = {
            "status": [verdict.status for verdict in verdicts],
            "codes": [" ".join(p.code for p in verdict.problems) for verdict in verdicts],
            "problems": [json.dumps([p._asdict() for p in v.problems]) for v in verdicts],
            "error": [verdict.error or "" for verdict in verdicts],
        }
        return _with_columns(batch, added)

    def check(self, entry: Entry | None) -> Verdict:
        """One line or row. Whatever is wrong with it is in the verdict."""
        shared, reader = self.loaded.request, self.loaded.reader
        try:
            record = reader.record(reader.fields(entry), shared)
            problems = all_problems(self.judge(record, self.request_of(record)))
        except (XtmlError, RecursionError) as error:
            return Verdict.of_error(error)
        return Verdict(problems, None, "invalid" if problems else "valid")

    def reader(self, by: str | None = None) -> RecordReader:
        return RecordReader(self.request_field, self.output_field, by, self.request is not None)

    def request_of(self, record: LogRecord) -> Request | None:
        if record.request is None or (self.transcripts and record.output is not None):
            return None
        return read_request(record.request, self.loaded.format, sample=record.is_conversation)

    def judge(self, record: LogRecord, request: Request | None) -> list[Judgement]:
        """A judgement for each of the record's turns. `request` is what `request_of` gave."""
        format, tokenizer, _, _ = self.loaded
        if record.failure:
            raise record.failure
        if self.transcripts and record.output is not None:
            return [judge_transcript(record.output, format, tokenizer, self.options)]
        if request is None:
            raise RequestError("request", "none is given for this output")
        if record.is_conversation:
            if not (turns := judge_conversation(request, tokenizer, self.options)):
                raise XtmlError("line", "has no `output`, `response` or assistant message to check")
            return turns
        turns = judge(record.output, request, tokenizer, self.options)
        if record.lacks_tools and not request.tools and any(turn.calls for turn in turns):
            raise RequestError("tools", "were not logged, so the output's calls can't be checked")
        return turns

    def _entries(self, batch: Any) -> list[Any]:
        names = _column_names(batch)
        if self.column in names and self.column != self.output_field:
            return [_without_bom(cell) for cell in _cells(batch[self.column])]
        sources = prefixes(self.output_field) if self.output_field else (*OUTPUT_FIELDS, "messages")
        if not any(name in names for name in sources):
            wanted = f"{brief(self.column)} of lines, nor one of {brief(list(sources))}"
            raise SetupError("batch", f"has no column {wanted}; it has {brief(names)}")
        names = self.loaded.reader.needed(names)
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
