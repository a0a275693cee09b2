"""`xtml parse` and `xtml validate`."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from xtml_grammar.cli import files
from xtml_grammar.cli.files import INVALID, UNUSABLE, VALID, show, show_json, warn
from xtml_grammar.cli.flags import add_format_flags, add_option_flags, count, given_options
from xtml_grammar.errors import SetupError, XtmlError
from xtml_grammar.parser import Turn, parse_choices, parse_transcript
from xtml_grammar.reports.logs import Logs, read_line
from xtml_grammar.reports.sources import is_json, is_log
from xtml_grammar.request import FailedRequest
from xtml_grammar.validator.batch import BatchValidator, Verdict
from xtml_grammar.validator.judgement import all_problems
from xtml_grammar.validator.records import LogRecord
from xtml_grammar.validator.rules import DEFAULTS

_OUTPUT_HELP = "text; ids or a reply in a .json file; or a log; - is standard input"


def declare_parse(parser: ArgumentParser) -> None:
    parser.add_argument("output", help=_OUTPUT_HELP)
    _add_shared_flags(parser)


def declare_validate(parser: ArgumentParser) -> None:
    parser.add_argument("outputs", nargs="+", metavar="output", help=_OUTPUT_HELP)
    _add_shared_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("logs").add_argument
    add("--by", metavar="FIELD", help="compare the values of a field, such as model or meta.step")
    add("--baseline", metavar="GROUP", help="the group to compare the others with")
    add("--fail-under", type=_rate, metavar="RATE", help="exit 1 only if a group is below, as 95%%")
    add("--html", metavar="FILE", help="write a page with charts and examples")
    add("--report", metavar="FILE", help="write every faulty line here, as JSON Lines")
    add("--show", type=count, default=20, metavar="N", help="faulty lines to show (default: 20)")
    add("--jobs", type=count, default=0, metavar="N", help="processes (default: all cores)")
    add_option_flags(parser, DEFAULTS)


def _rate(text: str) -> float:
    with suppress(ValueError):
        rate = float(text.removesuffix("%") + "e-2" if text.endswith("%") else text)
        if 0 <= rate <= 1:
            return rate
    raise ArgumentTypeError("must be a share such as 0.95, or a percentage such as 95%")


def _add_shared_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--request", metavar="FILE", help="the request, for outputs that come without one")
    add("--requests", metavar="FILE", help="a batch's input, to join with its output on custom_id")
    add("--request-field", metavar="PATH", help="where a record has its request, as in data.input")
    add("--output-field", metavar="PATH", help="where a record has its output")
    add("--transcript", action="store_true", help="outputs are whole transcripts")
    add("--lines", action="store_true", help="read JSON Lines, whatever the name")
    add_format_flags(parser)


def _validator(arguments: Namespace) -> BatchValidator:
    path = arguments.request
    if path and not is_json(path) and is_log(path):
        if arguments.requests:
            raise SetupError("--request", "takes one request here, since --requests has the batch")
        path, arguments.requests = None, path
    validator = BatchValidator(
        files.read_json(path) if path else None,
        arguments.tokenizer,
        arguments.definition,
        arguments.profile,
        transcripts=arguments.transcript,
        request_field=arguments.request_field,
        output_field=arguments.output_field,
        **given_options(arguments),
    )
    _ = validator.loaded  # a fault in what all lines share ends the run before it starts
    return validator


def _is_log(path: str, arguments: Namespace) -> bool:
    return bool(arguments.lines or arguments.requests) or is_log(path, bool(arguments.output_field))


def _only_record(path: str, validator: BatchValidator) -> LogRecord:
    return validator.loaded.reader.of_file(files.read_output(path), validator.loaded.request)


def run_parse(arguments: Namespace) -> int:
    validator, path = _validator(arguments), arguments.output
    if not _is_log(path, arguments):
        result, status = _parsed(_only_record(path, validator), validator)
        show_json(result, indent=2)
        return status
    _, _, request, reader = validator.loaded
    logs, worst = Logs({path: path}, reader, arguments.requests), VALID
    for line in (line for batch in logs.batches() for line in batch.lines):
        ids: dict[str, Any] = {}
        try:
            result, status = _parsed(read_line(line, reader, request, ids, []), validator)
        except (XtmlError, RecursionError) as error:
            verdict = Verdict.of_error(error)
            if verdict.status == "skipped":
                continue
            warn(f"line {line.number}: {verdict.error}")
            result, status = {"line": line.number, "error": verdict.error}, UNUSABLE
        show_json(ids | result)
        worst = max(worst, status)
    if logs.read_error:
        raise logs.read_error
    return worst


def _parsed(record: LogRecord, validator: BatchValidator) -> tuple[dict[str, Any], int]:
    def described(turn: Turn) -> dict[str, Any]:
        problems = [problem._asdict() for problem in turn.problems]
        return {"message": turn.message, "finish_reason": turn.finish_reason, "problems": problems}

    if record.failure or record.is_conversation:
        raise record.failure or XtmlError("line", "has neither `output` nor `response`")
    format, tokenizer, _, _ = validator.loaded
    if validator.transcripts:
        whole = parse_transcript(record.output, tokenizer=tokenizer, format=format)
        result = {**whole.request, "problems": [problem._asdict() for problem in whole.problems]}
        return result, INVALID if whole.problems else VALID
    turns = parse_choices(record.output, record.request, tokenizer=tokenizer, format=format)
    choices = {"choices": list(map(described, turns))} if len(turns) > 1 else {}
    return described(turns[0]) | choices, INVALID if any(t.problems for t in turns) else VALID


def run_validate(arguments: Namespace) -> int:
    validator, paths = _validator(arguments), arguments.outputs
    single = next((path for path in paths if not _is_log(path, arguments)), None)
    if single is None:
        from xtml_grammar.cli.logs import validate_logs

        return validate_logs(validator, arguments)
    if len(paths) > 1:
        reason = "is no log, and only logs can be compared; --lines reads any file as one"
        raise XtmlError(single, reason)
    for flag in ("by", "baseline", "fail-under", "html", "report"):
        if getattr(arguments, flag.replace("-", "_")) is not None:
            raise SetupError(f"--{flag}", "needs a log; --lines reads any file as one")
    try:
        record = _only_record(single, validator)
        judgements = validator.judge(record, validator.request_of(record))
    except (FailedRequest, RecursionError) as error:
        verdict = Verdict.of_error(error)
        warn(f"{single}: {verdict.error}")
        return INVALID if verdict.status == "failed" else UNUSABLE
    problems = all_problems(judgements)
    if arguments.json:
        show_json({"valid": not problems, "problems": [p._asdict() for p in problems]}, indent=2)
    else:
        show("\n".join(j.describe(p) for j in judgements for p in j.problems) or "valid")
    return INVALID if problems else VALID
