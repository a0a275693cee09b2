"""`xtml render` and `xtml template`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.cli.files import VALID, convert_lines, is_log, read_json, show, show_json
from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.renderer.render import render
from xtml_grammar.renderer.template import chat_template
from xtml_grammar.tokenizer.by_name import load


def run_render(arguments: Namespace) -> int:
    format, tokenizer = load(arguments.definition, arguments.profile, arguments.tokenizer)
    wants_ids = arguments.ids or arguments.mask
    if wants_ids and tokenizer is None:
        raise SetupError("--tokenizer", "is needed for ids")

    def rendered(request: Any) -> dict[str, Any]:
        if isinstance(request, dict) and "request" in request and "messages" not in request:
            request = request["request"]
        if not isinstance(request, dict) or "messages" not in request:
            raise RequestError("messages", "is missing")
        prompt = render(request, generation_prefix=not arguments.no_prefix, format=format)
        if not (wants_ids and tokenizer):
            return {"text": prompt.text}
        mask = {"mask": prompt.assistant_mask(tokenizer)} if arguments.mask else {}
        return {"ids": prompt.token_ids(tokenizer), **mask}

    if arguments.lines or is_log(arguments.request):
        return convert_lines(arguments.request, lambda line: rendered(jsontext.read_line(line)))
    result = rendered(read_json(arguments.request))
    if wants_ids:
        show_json(result if arguments.mask else result["ids"])
    else:
        show(result["text"], "")
    return VALID


def run_template(arguments: Namespace) -> int:
    show(chat_template(load(arguments.definition, arguments.profile, None)[0]), "")
    return VALID
