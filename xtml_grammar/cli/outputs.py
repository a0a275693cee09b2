"""`xtml parse` and `xtml validate`."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from xtml_grammar.cli.files import (
    INVALID,
    VALID,
    convert_lines,
    is_log,
    read_json,
    read_output,
    show,
    show_json,
)
from xtml_grammar.cli.flags import add_format_flags, count
from xtml_grammar.parser.transcript import parse_transcript
from xtml_grammar.parser.turn import parse
from xtml_grammar.request import read_request
from xtml_grammar.tokenizer.by_name import load
from xtml_grammar.validator.batch import BatchValidator, Record, as_record, read_record


def declare_parse(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("output", help="text; ids or a reply in a .json file; or a log; - is standard input")
    add("--request", help="the request, for outputs that come without one")
    add("--transcript", action="store_true", help="outputs are whole transcripts")
    add("--lines", action="store_true", help="read JSON Lines, whatever the name")
    add_format_flags(parser)


def declare_validate(parser: ArgumentParser) -> None:
    declare_parse(parser)
    add = parser.add_argument
    add("--strict", action=BooleanOptionalAction, help="override `strict`")
    add("--json", action="store_true", help="print the result as JSON")
    add("--show", type=count, default=20, metavar="N", help="invalid lines to show")
    add("--report", metavar="FILE", help="write every faulty line here, as JSON Lines")
    add("--jobs", type=count, default=0, help="processes (default: all cores)")


def _shared_request(arguments: Namespace) -> Any:
    request = read_json(arguments.request) if arguments.request else None
    format, _ = load(arguments.definition, arguments.profile, arguments.tokenizer)
    if request is not None:
        read_request(request, format)  # a fault here is not each line's
    return request


def run_parse(arguments: Namespace) -> int:
    request = _shared_request(arguments)
    format, tokenizer = load(arguments.definition, arguments.profile, arguments.tokenizer)
    statuses = {VALID}

    def parsed(record: Record) -> dict[str, Any]:
        if arguments.transcript:
            whole = parse_transcript(record.output, tokenizer=tokenizer, format=format)
            result, problems = dict(whole.request), whole.problems
        else:
            turn = parse(record.output, record.request, tokenizer=tokenizer, format=format)
            result = {"message": turn.message, "finish_reason": turn.finish_reason}
            problems = turn.problems
        statuses.add(INVALID if problems else VALID)
        return result | {"problems": [problem._asdict() for problem in problems]}

    if arguments.lines or is_log(arguments.output):
        statuses.add(
            convert_lines(arguments.output, lambda line: parsed(read_record(line, request)))
        )
    else:
        show_json(parsed(as_record(read_output(arguments.output), request)), indent=2)
    return max(statuses)


def run_validate(arguments: Namespace) -> int:
    request = _shared_request(arguments)
    validator = BatchValidator(
        request,
        arguments.tokenizer,
        arguments.definition,
        arguments.profile,
        arguments.strict,
        arguments.transcript,
    )
    if arguments.lines or is_log(arguments.output):
        from xtml_grammar.cli.logs import validate_log

        return validate_log(validator, arguments)
    problems = validator.validate(as_record(read_output(arguments.output), request))
    if arguments.json:
        show_json({"valid": not problems, "problems": [p._asdict() for p in problems]}, indent=2)
    else:
        show("\n".join(f"{p}\n{p.excerpt(problems.text)}" for p in problems) or "valid")
    return INVALID if problems else VALID
