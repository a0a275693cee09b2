"""`validate_log`: validates every record of a log, and sums the verdicts up."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from xtml_grammar.errors import SetupError, XtmlError, brief
from xtml_grammar.problem import Problem
from xtml_grammar.reports.logs import Batch, Logs
from xtml_grammar.reports.report import Report
from xtml_grammar.reports.tally import OTHERS, Tally, first_cause, label
from xtml_grammar.reports.workers import map_in_order
from xtml_grammar.validator.batch import BatchValidator, FilePath
from xtml_grammar.validator.judgement import Judgement

NO_VALUE = "(none)"
_ERRORS_KEPT, _PROBLEMS_SHOWN = 20, 5


class Finding(NamedTuple):
    """A record that is invalid or unusable."""

    # Its file, line, ids and group.
    place: dict[str, Any]
    error: str | None
    cause: str | None
    problems: list[Problem]
    # For a reader: the first problems, each with the text around it.
    shown: list[str]


class Result(NamedTuple):
    tallies: dict[str, Tally]
    findings: list[Finding]
    share: float


class Run(NamedTuple):
    """What a worker needs to check a batch."""

    validator: BatchValidator
    by: str | None
    has_several_logs: bool
    # How many of a batch's invalid records are shown, and whether the others are listed too.
    shows: int = 0
    lists_all: bool = False

    def check(self, batch: Batch) -> Result:
        tallies: dict[str, Tally] = {}
        findings: list[Finding] = []
        shared, shown = self.validator.loaded.request, 0
        for line in batch.lines:
            place: dict[str, Any] = {"file": batch.log} if self.has_several_logs else {}
            place["line"] = line.number
            holders, record = line.read(shared, place)
            group = batch.log
            if self.by:
                group = place["group"] = _field_value([*holders, self.validator.request], self.by)
            tally = tallies.get(group) or tallies.setdefault(group, Tally())
            try:
                if isinstance(record, XtmlError):
                    raise record
                judgements = self.validator.judge(record)
            except XtmlError as error:
                tally.lines["unusable"] += 1
                findings.append(Finding(place, str(error), None, [], []))
                continue
            if not tally.count(judgements, place) and (self.lists_all or shown < self.shows):
                findings.append(_finding(place, judgements, shown < self.shows))
                shown += 1
        return Result(tallies, findings, batch.share)

    def new_report(self, logs: Logs) -> Report:
        return Report(
            ", ".join(logs.sources), self.by or ("log" if self.has_several_logs else None)
        )

    def results(self, logs: Logs, report: Report, jobs: int) -> Generator[Result, None, None]:
        """Each batch's result, once it is added to `report`."""
        with closing(map_in_order(self.check, logs.batches(), jobs)) as results:
            for result in results:
                for name, tally in result.tallies.items():
                    report.total.add(tally)
                    if report.by:
                        report.groups.setdefault(label(name, report.groups), Tally()).add(tally)
                errors = [f.place | {"error": f.error} for f in result.findings if f.error]
                report.errors += errors[: _ERRORS_KEPT - len(report.errors)]
                yield result
        report.unanswered = logs.unanswered
        if self.by:
            report.groups = {
                name: report.groups[name] for name in sorted(report.groups, key=_order)
            }

    def raise_if_incomplete(self, logs: Logs, report: Report) -> None:
        if logs.read_error:
            raise logs.read_error
        if self.by and list(report.groups) == [NO_VALUE]:
            raise SetupError("by", f"no record has the field {brief(self.by)}")


def validate_log(
    log: Any,
    request: Any = None,
    *,
    requests: FilePath | None = None,
    by: str | None = None,
    jobs: int = 1,
    **settings: Any,
) -> Report:
    """The rates of a log: a path, records, a table, or a dict of named logs to compare.

    `request` stands in where a record has none, and `requests` is a batch's input file. `by` names
    the field to group by. `settings` are those of `BatchValidator`, with the compile options.
    """
    if not isinstance(by, str | None):
        raise SetupError("by", f"must be a field's name, not {brief(by)}")
    if type(jobs) is not int or jobs < 0:
        raise SetupError("jobs", f"must be a number of processes, or 0 for all; not {brief(jobs)}")
    logs = Logs(_named(log), os.fspath(requests) if requests else None, by)
    run = Run(BatchValidator(request, **settings), by, len(logs.sources) > 1)
    report = run.new_report(logs)
    for _ in run.results(logs, report, jobs):
        pass
    run.raise_if_incomplete(logs, report)
    return report


def _named(log: Any) -> dict[str, Any]:
    if isinstance(log, Mapping):
        if not log or not {"output", "response"}.isdisjoint(log):
            raise SetupError("log", "as a dict, must map names to logs; put a record in a list")
        return {str(name): source for name, source in log.items()}
    logs = log if isinstance(log, list | tuple) and log else [log]
    if all(isinstance(one, os.PathLike | str) and "{" not in str(one)[:4] for one in logs):
        return {os.fspath(path): path for path in logs}
    return {"the log": log}


def _field_value(holders: list[Any], path: str) -> str:
    """The first value under a name or a dotted path: in the record, its request or its reply."""
    for holder in holders:
        value = holder
        for step in (path,) if isinstance(holder, Mapping) and path in holder else path.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
        if value is not None:
            return json.dumps(value) if isinstance(value, bool) else str(value)
    return NO_VALUE


def _order(name: str) -> tuple[bool, list[Any]]:
    """Numbers in a name count by value, so step-900 comes before step-1000."""
    pieces = re.split(r"([0-9]+)", name)
    return name in (NO_VALUE, OTHERS), [int(p) if n % 2 else p for n, p in enumerate(pieces)]


def _finding(place: dict[str, Any], judgements: list[Judgement], is_shown: bool) -> Finding:
    found = [(judgement, problem) for judgement in judgements for problem in judgement.problems]
    shown = [j.describe(problem) for j, problem in found[:_PROBLEMS_SHOWN]] if is_shown else []
    return Finding(place, None, first_cause(found[0][0]).code, [p for _, p in found], shown)
