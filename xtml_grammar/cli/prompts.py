"""`xtml render` and `xtml template`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.cli.files import VALID, convert_lines, read_json, show, show_json, warn
from xtml_grammar.cli.flags import add_format_flags, add_option_flags, given_options
from xtml_grammar.errors import RequestError, SetupError, XtmlError
from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options
from xtml_grammar.parser import parse_choices
from xtml_grammar.renderer.prompt import TrainingRow
from xtml_grammar.renderer.render import render
from xtml_grammar.renderer.template import chat_template
from xtml_grammar.reports.sources import is_log
from xtml_grammar.request import Request, read_request
from xtml_grammar.request.fields import read_value
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.tokenizer.by_name import load
from xtml_grammar.validator.conversation import judge_conversation
from xtml_grammar.validator.records import (
    CONVERSATION_FIELDS,
    ID_FIELDS,
    OUTPUT_FIELDS,
    batch_request,
    read_record,
)
from xtml_grammar.validator.rules import DEFAULTS

# The options by which --mask refuses a turn.
_CHECKS = ("strict", "undeclared_keys", "allow_empty_response", "response_beside_calls")


def declare_render(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("request", help="a request as JSON, or many as JSON Lines, a JSON array or Parquet")
    add("--ids", action="store_true", help="token ids; needs --tokenizer")
    add("--mask", action="store_true", help="rows for training: input_ids and assistant_masks")
    add("--last-turn", action="store_true", help="with --mask, train on the last turn only")
    add("--no-prefix", action="store_true", help="leave out the generation prefix")
    add("--lines", action="store_true", help="read JSON Lines, whatever the name")
    add_format_flags(parser)
    add_option_flags(parser, {name: DEFAULTS[name] for name in _CHECKS})


def run_render(arguments: Namespace) -> int:
    format, tokenizer = load(arguments.definition, arguments.profile, arguments.tokenizer)
    if (arguments.ids or arguments.mask) and tokenizer is None:
        raise SetupError("--tokenizer", "is needed for ids")
    if arguments.last_turn and not arguments.mask:
        raise SetupError("--last-turn", "narrows a mask, so it needs --mask")
    if (given := given_options(arguments)) and not arguments.mask:
        raise SetupError(f"--{min(given).replace('_', '-')}", "checks turns, so it needs --mask")
    options = Options.for_verdicts(given)

    def row(entry: Any) -> dict[str, Any]:
        fields = entry if isinstance(entry, dict) else {}
        identity = {name: fields[name] for name in ID_FIELDS if fields.get(name) is not None}
        request = _request_of(entry, format, tokenizer, arguments.mask)
        if tokenizer and arguments.mask:
            sample = _training_row(request, tokenizer, options, arguments.last_turn)
            if 1 not in sample["assistant_masks"]:
                warn(f"warning: the sample {identity or 'without an id'} has no token to train on")
            return {**identity, **sample}
        prompt = render(request, generation_prefix=not arguments.no_prefix)
        if tokenizer and arguments.ids:
            return {**identity, "ids": prompt.token_ids(tokenizer)}
        return {**identity, "text": prompt.text}

    if arguments.lines or is_log(arguments.request):
        return convert_lines(arguments.request, lambda line: row(jsontext.read_line(line)))
    result = row(read_json(arguments.request))
    if "text" in result:
        show(result["text"], "")
    else:
        show_json(result.get("ids", result))
    return VALID


def _training_row(
    request: Request, tokenizer: Tokenizer, options: Options, last_turn_only: bool
) -> TrainingRow:
    turns = judge_conversation(request, tokenizer, options, last_turn_only=last_turn_only)
    if problem := next((turn.problems[0] for turn in turns if turn.problems), None):
        advice = 'mend that turn, or give it "weight": 0'
        raise XtmlError("messages", f"would teach a fault: {problem}; {advice}")
    prompt = render(request, generation_prefix=False)
    return prompt.training_row(tokenizer, last_turn_only=last_turn_only)


def _request_of(
    entry: Any, format: Format, tokenizer: Tokenizer | None, for_training: bool
) -> Request:
    """A request, or that of a log's record. For training, the record's output is its last turn."""
    body = entry
    if isinstance(entry, dict) and entry.keys().isdisjoint(CONVERSATION_FIELDS):
        body = read_value(batch_request(entry) or entry.get("request") or entry, "request")
    request = read_request(body, format, sample=for_training)
    if not isinstance(body, dict) or body.keys().isdisjoint(CONVERSATION_FIELDS):
        raise RequestError("messages", "is missing")
    if not for_training or body is entry or all(entry.get(f) is None for f in OUTPUT_FIELDS):
        return request
    turns = parse_choices(read_record(entry).output, request, tokenizer=tokenizer)
    if len(turns) != 1 or request.prefill:
        raise XtmlError("output", "must be one whole turn to be trained on")
    if turns[0].problems:
        raise XtmlError("output", f"is no well-formed turn to train on: {turns[0].problems[0]}")
    request.conversation.messages.append(turns[0].message)
    return request


def declare_template(parser: ArgumentParser) -> None:
    add_format_flags(parser, tokenizer=False)


def run_template(arguments: Namespace) -> int:
    show(chat_template(load(arguments.definition, arguments.profile, None)[0]), "")
    return VALID
