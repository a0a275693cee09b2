"""Validates a log on all cores, in constant memory, and sums it up."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from typing import IO, NamedTuple

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from xtml_grammar.cli.files import INVALID, UNUSABLE, VALID, read_lines, show_json, warn
from xtml_grammar.errors import XtmlError
from xtml_grammar.problem import Problem, printable
from xtml_grammar.validator.batch import BatchValidator

_BATCH_BYTES, _BATCH_LINES = 2_000_000, 2000
_MOST_TOOLS_COUNTED, _MOST_ROWS, _PROBLEMS_SHOWN = 10_000, 30, 5


class _Finding(NamedTuple):
    line: int
    error: str | None
    problems: list[Problem]
    excerpts: list[str]


class _Result(NamedTuple):
    lines: int
    findings: list[_Finding]
    share: float


def _check(validator: BatchValidator, batch: list[tuple[int, bytes, float]]) -> _Result:
    findings = []
    for number, line, _ in batch:
        problems, error = validator.check(line)
        if problems or error:
            excerpts = [problem.excerpt(problems.text) for problem in problems[:_PROBLEMS_SHOWN]]
            findings.append(_Finding(number, error, list(problems), excerpts))
    return _Result(len(batch), findings, batch[-1][2])


class _Run:
    def __init__(self, validator: BatchValidator, arguments: Namespace) -> None:
        self.validator = validator
        self.arguments = arguments
        self.lines = Counter({"valid": 0, "invalid": 0, "unusable": 0})
        self.by_problem: Counter[str] = Counter()
        self.by_tool: Counter[str] = Counter()
        self.read_error: XtmlError | None = None

    def batches(self) -> Iterator[list[tuple[int, bytes, float]]]:
        batch, size = [], 0
        try:
            for entry in read_lines(self.arguments.output):
                batch.append(entry)
                size += len(entry[1])
                if size >= _BATCH_BYTES or len(batch) == _BATCH_LINES:
                    yield batch
                    batch, size = [], 0
        except XtmlError as error:  # what was read of a cut-off archive still counts
            self.read_error = error
        if batch:
            yield batch

    def results(self, stack: ExitStack) -> Iterator[_Result]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jobs = self.arguments.jobs or cores or 1
        pool = None
        pending: deque[Future[_Result]] = deque()
        for number, batch in enumerate(self.batches()):
            if jobs == 1 or number == 0:  # a small log is done before a pool could start
                yield _check(self.validator, batch)
                continue
            pool = pool or stack.enter_context(ProcessPoolExecutor(jobs))
            pending.append(pool.submit(_check, self.validator, batch))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def add(self, result: _Result, report: IO[str] | None) -> None:
        self.lines["valid"] += result.lines - len(result.findings)
        for line, error, problems, excerpts in result.findings:
            self.lines["unusable" if error else "invalid"] += 1
            for problem in problems:
                self.by_problem[problem.code] += 1
                tool = (problem.tool or "(no tool)")[:256]
                is_counted = tool in self.by_tool or len(self.by_tool) < _MOST_TOOLS_COUNTED
                self.by_tool[tool if is_counted else "(other tools)"] += 1
            if error:
                warn(f"line {line}: {error}")
            elif self.lines["invalid"] <= self.arguments.show:
                for problem, excerpt in zip(problems, excerpts, strict=False):
                    warn(f"line {line}: {problem}\n{excerpt}")
            if report:
                entry = {"line": line, "error": error, "problems": [p._asdict() for p in problems]}
                report.write(json.dumps(entry) + "\n")

    def summarize(self) -> None:
        tables = {"problem": self.by_problem, "tool": self.by_tool}
        if self.arguments.json:
            counts = {f"by_{name}": dict(counter.most_common()) for name, counter in tables.items()}
            show_json({"lines": self.lines.total(), **self.lines, **counts}, indent=2)
            return
        console = Console(highlight=False)
        for name, counter in tables.items():
            table = Table(name, "problems")
            rows = counter.most_common()
            for label, count in rows[:_MOST_ROWS]:
                table.add_row(Text(printable(label)), f"{count:,}")
            if rest := rows[_MOST_ROWS:]:
                table.add_row(f"{len(rest):,} more", f"{sum(count for _, count in rest):,}")
            if rows:
                console.print(table)
        totals = ", ".join(f"{count:,} {status}" for status, count in self.lines.items())
        console.print(f"{self.lines.total():,} lines: {totals}")


def validate_log(validator: BatchValidator, arguments: Namespace) -> int:
    run = _Run(validator, arguments)
    console = Console(stderr=True)
    with ExitStack() as stack:
        report = arguments.report and stack.enter_context(_new_report(arguments))
        # Without its refresh thread, the bar is safe to have around when workers fork.
        bar = Progress(
            console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
        )
        task = stack.enter_context(bar).add_task("validating", total=1)
        for result in run.results(stack):
            run.add(result, report)
            bar.update(
                task,
                completed=result.share,
                description=f"{run.lines.total():,} lines",
                refresh=True,
            )
    if run.lines.total() or not run.read_error:
        run.summarize()
    if run.read_error or not run.lines.total():
        raise run.read_error or XtmlError(arguments.output, "has no lines")
    return UNUSABLE if run.lines["unusable"] else INVALID if run.lines["invalid"] else VALID


def _new_report(arguments: Namespace) -> IO[str]:
    inputs = {os.path.realpath(path) for path in (arguments.output, arguments.request) if path}
    if os.path.realpath(arguments.report) in inputs:
        raise XtmlError(arguments.report, "is an input, and the report would overwrite it")
    try:
        return open(arguments.report, "w", encoding="utf-8")
    except OSError as error:
        raise XtmlError(arguments.report, error.strerror or str(error)) from None
