"""Exact grammars for Kimi K3's chat format, XTML, with a parser, a validator and a renderer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xtml_grammar.compiler.grammar import Grammar as Grammar
    from xtml_grammar.compiler.grammar import compile_request as compile_request
    from xtml_grammar.definition import Format as Format
    from xtml_grammar.errors import DefinitionError as DefinitionError
    from xtml_grammar.errors import RequestError as RequestError
    from xtml_grammar.errors import SetupError as SetupError
    from xtml_grammar.errors import XtmlError as XtmlError
    from xtml_grammar.explanation import explain as explain
    from xtml_grammar.loader import load_format as load_format
    from xtml_grammar.parser.transcript import parse_transcript as parse_transcript
    from xtml_grammar.parser.turn import StreamParser as StreamParser
    from xtml_grammar.parser.turn import Turn as Turn
    from xtml_grammar.parser.turn import parse as parse
    from xtml_grammar.problem import Problem as Problem
    from xtml_grammar.relaxation import Relaxation as Relaxation
    from xtml_grammar.renderer.prompt import Prompt as Prompt
    from xtml_grammar.renderer.render import render as render
    from xtml_grammar.renderer.template import chat_template as chat_template
    from xtml_grammar.tokenizer import Tokenizer as Tokenizer
    from xtml_grammar.validator.batch import BatchValidator as BatchValidator
    from xtml_grammar.validator.turn import validate as validate
    from xtml_grammar.validator.turn import validate_transcript as validate_transcript

# Names load on first use, so that a command pays only for the part that it runs.
_MODULES = {
    "compiler.grammar": ("Grammar", "compile_request"),
    "definition": ("Format",),
    "errors": ("DefinitionError", "RequestError", "SetupError", "XtmlError"),
    "explanation": ("explain",),
    "loader": ("load_format",),
    "parser.transcript": ("parse_transcript",),
    "parser.turn": ("StreamParser", "Turn", "parse"),
    "problem": ("Problem",),
    "relaxation": ("Relaxation",),
    "renderer.prompt": ("Prompt",),
    "renderer.render": ("render",),
    "renderer.template": ("chat_template",),
    "tokenizer": ("Tokenizer",),
    "validator.batch": ("BatchValidator",),
    "validator.turn": ("validate", "validate_transcript"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals().setdefault(name, value)

    def __dir__() -> list[str]:
        return __all__
