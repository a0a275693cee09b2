"""`xtml validate` on logs: progress, the faulty lines as they are found, and the report's files."""

from __future__ import annotations

import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Buffer, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, override

from xtml_grammar.cli.files import INVALID, UNUSABLE, VALID, show, show_json, warn
from xtml_grammar.errors import XtmlError
from xtml_grammar.reports.rates import percent
from xtml_grammar.reports.report import Report
from xtml_grammar.reports.validation import Finding, LogRun
from xtml_grammar.validator.batch import BatchValidator


def validate_logs(validator: BatchValidator, arguments: Namespace) -> int:
    sources = {path: path for path in arguments.outputs}
    run = LogRun(sources, validator, arguments.requests, arguments.by, arguments.baseline)
    report, shown = run.report, 0
    _check_paths(arguments)
    with ExitStack() as stack:
        # Both are opened first, so that a wrong path does not cost a whole run.
        entries, page = (
            stack.enter_context(_create(path)) if path else None
            for path in (arguments.report, arguments.html)
        )
        results = run.results(arguments.jobs, arguments.show, bool(arguments.report))
        with _progress() as advance, closing(results):
            for result in results:
                for finding in result.findings:
                    shown += finding.status != "unusable"
                    if finding.status == "unusable" or shown <= arguments.show:
                        _warn_of(finding)
                    if entries:
                        entries.write(_entry(finding))
                advance(result.share, report.total.lines.total())
        if page:
            page.write(report.to_html())
    if report.total.lines.total() and arguments.json:
        show_json(report.as_dict(), indent=2)
        if report.advice:
            warn(report.advice)
    elif report.total.lines.total():
        show(str(report))
    run.raise_if_incomplete()
    return _exit_code(report, arguments.fail_under)


def _exit_code(report: Report, least: float | None) -> int:
    lines = report.total.lines
    if not report.total.failures.total and not lines["unusable"]:
        raise XtmlError(report.title, "has no request to a model")
    is_bad = lines["invalid"] or lines["failed"] if least is None else _falls_short(report, least)
    return UNUSABLE if lines["unusable"] else INVALID if is_bad else VALID


def _falls_short(report: Report, least: float) -> bool:
    """A request that failed or has no result counts as an invalid turn, or failing would pay."""
    checks = [(name, tally, 0) for name, tally in report.compared.items()]
    if report.unanswered:
        checks.append(("the batch", report.total, report.unanswered))
    is_short = False
    for name, tally, unanswered in checks:
        valid, total = tally.turns.hits, tally.turn_count + tally.lines["failed"] + unanswered
        if total and valid / total < least:
            rate = f"{valid:,} of {total:,} answered validly ({percent(valid / total)}%)"
            warn(f"{name}: {rate}, which is under {100 * least:g}%")
            is_short = True
    return is_short


def _warn_of(finding: Finding) -> None:
    file = f"{finding.place['file']}, " if "file" in finding.place else ""
    for text in finding.shown:
        warn(f"{file}line {finding.place['line']}: {text}")


def _entry(finding: Finding) -> str:
    entry = {"status": finding.status, "error": finding.error, "cause": finding.cause}
    problems = [problem._asdict() for problem in finding.problems]
    return json.dumps(finding.place | entry | {"problems": problems}, default=str) + "\n"


def _check_paths(arguments: Namespace) -> None:
    """Refuse before any file is emptied."""
    for path in arguments.outputs:
        if path != "-":
            os.stat(path)
    used = [*arguments.outputs, arguments.request, arguments.requests]
    used += [arguments.definition, arguments.profile, arguments.tokenizer]
    for path in filter(None, (arguments.report, arguments.html)):
        if any(_is_same_file(path, other) for other in used if other):
            raise XtmlError(path, "is given twice, and the report would overwrite it")
        used.append(path)


def _is_same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.isfile(one) and os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


class _NamedFile(io.FileIO):
    """A failed write does not say which file it was, so this adds the name."""

    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.name
            raise


def _create(path: str) -> IO[str]:
    return io.TextIOWrapper(io.BufferedWriter(_NamedFile(path, "w")), "utf-8", "backslashreplace")


@contextmanager
def _progress() -> Iterator[Callable[[float, int], None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda share, lines: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("validating", total=1)
        yield lambda share, lines: bar.update(
            task, completed=share, description=f"{lines:,} lines", refresh=True
        )
