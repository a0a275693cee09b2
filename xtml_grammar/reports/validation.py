"""`validate_log`: validates every record of a log, and sums the verdicts up."""

from __future__ import annotations

import json
import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from xtml_grammar.errors import SetupError, XtmlError, brief
from xtml_grammar.problem import Problem
from xtml_grammar.reports.logs import Batch, Logs, read_line
from xtml_grammar.reports.pairs import FAILED, OutcomeStore, outcome, request_hasher
from xtml_grammar.reports.report import Report
from xtml_grammar.reports.tally import OTHERS, Tally, first_cause, label
from xtml_grammar.reports.workers import map_in_order
from xtml_grammar.request import Request
from xtml_grammar.validator.batch import BatchValidator, FilePath, Verdict
from xtml_grammar.validator.judgement import Judgement
from xtml_grammar.validator.paths import field_paths, lookup
from xtml_grammar.validator.records import ID_FIELDS

NO_VALUE = "(none)"
_ERRORS_KEPT, _PROBLEMS_SHOWN, _FIELDS_SHOWN = 20, 5, 60
# Unlike `str`, this can't run out of stack on a deeply nested value.
_NESTED = reprlib.Repr(maxlist=50, maxdict=50, maxstring=256)


class Finding(NamedTuple):
    """A record that is invalid, failed or unusable."""

    # Its file, line, ids and group.
    place: dict[str, Any]
    status: str
    error: str | None
    cause: str | None
    problems: list[Problem]
    # What the terminal shows: its error, or its first problems with the text around each.
    shown: list[str]


class BatchResult(NamedTuple):
    """What a batch adds to the report."""

    tallies: dict[str, Tally]
    # For each group, the hash and the outcome of each request.
    outcomes: dict[str, list[tuple[int, int]]]
    findings: list[Finding]
    fields_found: list[str]
    share: float

    def note(self, fault: Verdict, place: dict[str, Any], holders: list[Any]) -> None:
        """A record that has no turn to check."""
        if fault.error and fault.status != "skipped":
            self.findings.append(Finding(place, fault.status, fault.error, None, [], [fault.error]))
        if fault.status == "unusable" and holders and not self.fields_found:
            self.fields_found.extend(islice(field_paths(holders[0]), _FIELDS_SHOWN))


@dataclass(frozen=True)
class BatchChecker:
    """What a worker needs to check a batch."""

    validator: BatchValidator
    by: str | None
    has_several_logs: bool
    # How many of a batch's invalid records are shown, and whether the others are listed too.
    shows: int
    lists_all: bool

    def __call__(self, batch: Batch) -> BatchResult:
        result = BatchResult(defaultdict(Tally), defaultdict(list), [], [], batch.share)
        validator, hasher, shown = self.validator, request_hasher(), 0
        reader, shared = validator.reader(self.by), validator.loaded.request
        has_groups = self.by or self.has_several_logs
        for line in batch.lines:
            place: dict[str, Any] = {"file": batch.log} if self.has_several_logs else {}
            place["line"] = line.number
            holders: list[Any] = []
            request, judgements, fault = None, [], None
            try:
                record = read_line(line, reader, shared, place, holders)
                request = validator.request_of(record)
                judgements = validator.judge(record, request)
            except (XtmlError, RecursionError) as error:
                fault = Verdict.of_error(error)
            group = batch.log
            if self.by:
                group = place["group"] = _group([*holders, validator.request], self.by)
            tally = result.tallies[group]
            if fault:
                tally.lines[fault.status] += 1
                result.note(fault, place, holders)
            elif not tally.count(judgements, place) and (self.lists_all or shown < self.shows):
                result.findings.append(_finding(place, judgements, shown < self.shows))
                shown += 1
            if has_groups and request and (not fault or fault.status == "failed"):
                found = FAILED if fault else outcome(judgements)
                if (key := _pairing_key(hasher, request, request is shared, place)) is not None:
                    result.outcomes[group].append((key, found))
        return result


class LogRun:
    """One pass over logs, which fills `report`. The first group is `baseline`, if it is named."""

    def __init__(
        self,
        sources: Mapping[str, Any],
        validator: BatchValidator,
        requests: str | None,
        by: str | None,
        baseline: str | None,
    ) -> None:
        self._logs = Logs(sources, validator.reader(by), requests)
        self._validator, self._by, self._baseline = validator, by, baseline
        self.report = Report(", ".join(sources), by or ("log" if len(sources) > 1 else None))
        if baseline is not None and not self.report.by:
            raise SetupError("baseline", "names a group, so it needs `by` or several logs")

    def results(self, jobs: int, shows: int = 0, lists_all: bool = False) -> Generator[BatchResult]:
        """Each batch's result, once it is added to the report."""
        report, outcomes = self.report, OutcomeStore()
        checker = BatchChecker(
            self._validator, self._by, len(self._logs.sources) > 1, shows, lists_all
        )
        with closing(map_in_order(checker, self._logs.batches(), jobs)) as results:
            for result in results:
                for name, tally in result.tallies.items():
                    report.total.add(tally)
                    if report.by:
                        group = label(name, report.groups)
                        report.groups.setdefault(group, Tally()).add(tally)
                        outcomes.add(group, result.outcomes[name])
                errors = [f.place | {"error": f.error} for f in result.findings if f.error]
                report.errors += errors[: _ERRORS_KEPT - len(report.errors)]
                report.fields_found = report.fields_found or result.fields_found
                yield result
        report.unanswered = sum(self._logs.unanswered.values())
        names = sorted(report.groups, key=_order) if self._by else list(report.groups)
        names.sort(key=lambda name: name != self._baseline)
        report.groups = {name: report.groups[name] for name in names}
        first, *others = report.compared
        pairings = {name: outcomes.pairing(first, name) for name in others}
        report.pairings = {name: pairing for name, pairing in pairings.items() if pairing.counts}

    def raise_if_incomplete(self) -> None:
        report = self.report
        if self._logs.read_error:
            raise self._logs.read_error
        if self._by and list(report.groups) == [NO_VALUE] and not report.advice:
            raise SetupError("by", f"no record has the field {brief(self._by)}")
        if self._baseline not in (None, *report.compared):
            groups = brief(list(report.compared), 200)
            raise SetupError("baseline", f"{brief(self._baseline)} is none of the groups {groups}")


def validate_log(
    log: Any,
    request: Any = None,
    *,
    requests: FilePath | None = None,
    by: str | None = None,
    baseline: str | None = None,
    jobs: int = 1,
    **settings: Any,
) -> Report:
    """The rates of a log: a path, records, a table, or a dict of named logs to compare.

    `request` stands in where a record has none, and `requests` is a batch's input file. `by` names
    the field to group by, and `baseline` the group that the others are compared with. `settings`
    are those of `BatchValidator`, with the compile options.
    """
    if not isinstance(by, str | None):
        raise SetupError("by", f"must be a field's name, not {brief(by)}")
    if type(jobs) is not int or jobs < 0:
        raise SetupError("jobs", f"must be a number of processes, or 0 for all; not {brief(jobs)}")
    validator = BatchValidator(request, **settings)
    run = LogRun(_named(log), validator, os.fspath(requests) if requests else None, by, baseline)
    for _ in run.results(jobs):
        pass
    run.raise_if_incomplete()
    return run.report


def _named(log: Any) -> dict[str, Any]:
    if isinstance(log, Mapping):
        if not log or not {"output", "response", "messages"}.isdisjoint(log):
            raise SetupError("log", "as a dict, must map names to logs; put a record in a list")
        return {str(name): source for name, source in log.items()}
    logs = log if isinstance(log, list | tuple) and log else [log]
    if all(isinstance(one, os.PathLike | str) and "{" not in str(one)[:4] for one in logs):
        return {os.fspath(path): path for path in logs}
    return {"the log": log}


def _group(holders: list[Any], path: str) -> str:
    """The first value at a path: in the record, its request or its reply."""
    for holder in holders:
        if (value := lookup(holder, path)) is not None:
            if isinstance(value, (list, dict)):
                return _NESTED.repr(value)
            return json.dumps(value) if isinstance(value, bool) else str(value)
    return NO_VALUE


def _pairing_key(
    hasher: Callable[[Request, str], int], request: Request, is_shared: bool, place: dict[str, Any]
) -> int | None:
    """A request that stands in for all records can't tell them apart, but their ids can."""
    name = next((place[n] for n in reversed(ID_FIELDS) if n in place), None) if is_shared else ""
    # A request that is no JSON, or is nested too deeply to encode, stays without a pair.
    try:
        return None if name is None else hasher(request, str(name))
    except (TypeError, ValueError, RecursionError):
        return None


def _order(name: str) -> tuple[bool, list[Any]]:
    """Numbers in a name count by value, so step-900 comes before step-1000."""
    pieces = re.split(r"([0-9]+)", name)
    return name in (NO_VALUE, OTHERS), [int(p) if n % 2 else p for n, p in enumerate(pieces)]


def _finding(place: dict[str, Any], judgements: list[Judgement], is_shown: bool) -> Finding:
    found = [(judgement, problem) for judgement in judgements for problem in judgement.problems]
    shown = [j.describe(problem) for j, problem in found[:_PROBLEMS_SHOWN]] if is_shown else []
    cause = first_cause(found[0][0]).code
    return Finding(place, "invalid", None, cause, [problem for _, problem in found], shown)
