"""From a request and a tokenizer to a matcher. Nothing here compiles a tool."""

from __future__ import annotations

from array import array
from typing import Any

from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.placement import refuse_inexact
from xtml_grammar.compiler.tools import is_enforced
from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import Grammar
from xtml_grammar.options import Options
from xtml_grammar.request import Request, read_request
from xtml_grammar.schema.precheck import check_limits
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

from ..processor import LogitsProcessor
from .alphabet import CLEAR
from .interface import Matcher
from .program import Program, engine_values
from .turn import Turn

# A value is compiled only when it is reached, so it can afford larger bounds than a whole grammar.
_DEFAULTS = {"length_limit": 1_000_000}
_LARGEST_VOCABULARY = 2**24
_TYPES = ("integer", "number", "object", "array")
# The values that need no more than a type, which many tools have.
_COMMON_VALUES = {name: {"type": name} for name in _TYPES} | {
    "strings": {"type": "array", "items": {"type": "string"}}
}


def matcher(
    request: Any,
    tokenizer: Tokenizer,
    *,
    engine: str | None = None,
    vocab_size: int | None = None,
    format: Format | None = None,
    **options: Any,
) -> Matcher:
    """A matcher for one turn, which ends with the format's stop token.

    `engine` holds every value to "llguidance", "xgrammar" or "outlines". `vocab_size` is the
    model's, where its logits are padded. The options are those of `compile_request`.
    """
    if isinstance(request, Grammar):
        if options:
            raise SetupError("request", "is a grammar already, and has its own options")
        request, chosen = request.request, request.options
    else:
        chosen = Options.read(_DEFAULTS | options) if options else _DEFAULT_OPTIONS
    checked = read_request(request, format)
    tokenizer = read_tokenizer(tokenizer, checked.format)
    size = _mask_size(tokenizer, vocab_size)
    if not isinstance(engine, str | None):
        raise SetupError("engine", f"must be an engine's name, not {brief(engine)}")
    _check_schemas(checked, chosen)
    program = _program(tokenizer, checked.format, engine, size, chosen.spelled_markers)
    found = Matcher(Turn(checked, chosen, program))
    if chosen.exact:
        refuse_inexact(found.relaxations)
    return found


_DEFAULT_OPTIONS = Options.read(_DEFAULTS)


def _mask_size(tokenizer: Tokenizer, vocab_size: int | None) -> int:
    least = tokenizer.vocab_size
    if vocab_size is None:
        return least
    if type(vocab_size) is not int or not least <= vocab_size <= _LARGEST_VOCABULARY:
        reason = f"must be a number no less than the tokenizer's {least:,}, not {brief(vocab_size)}"
        raise SetupError("vocab_size", reason)
    return vocab_size


def _check_schemas(request: Request, options: Options) -> None:
    """Raise for the faults in schemas that `compile_request` finds before it compiles them."""
    tools = request.callable_tools.values()
    enforced = [
        (tool.parameters, tool.field)
        for tool in tools
        if tool.parameters and is_enforced(tool, options.strict)
    ]
    for schema, field in enforced:
        check_limits(schema, field)


@owned(bounded(8))
def _program(
    tokenizer: Tokenizer, format: Format, engine: str | None, size: int, spelled: bool
) -> Program:
    """Does all that is needed once for a vocabulary, so that no step of a turn has to."""
    program = Program(tokenizer, format, engine, size, spelled)
    program.text_alphabet.prepare()
    program.text_alphabet.bitmask(CLEAR, 0)
    program.key_alphabet.prepare()
    if not program.values.engines[0].compiles_masks:
        tool = {"name": "tool", "parameters": {"type": "object", "properties": _COMMON_VALUES}}
        turn = Turn(read_request([tool], format), _DEFAULT_OPTIONS, program)
        for instruction in (turn.root, turn.compiled("tool").arguments):
            for value in engine_values(instruction):
                value.losses()
    return program


def warm_up(tokenizer: Tokenizer, **settings: Any) -> None:
    """Build a vocabulary's tables now, rather than in the first `matcher` with `settings`."""
    matcher({}, tokenizer, **settings)


def logits_processor(request: Any, tokenizer: Tokenizer, **settings: Any) -> LogitsProcessor:
    """For `generate` in transformers and outlines, with the settings of `matcher`."""
    start = matcher(request, tokenizer, **settings)
    return LogitsProcessor(start.fork, start.vocab_size, start.stop_token_ids[0])


class Cursor:
    """A turn in progress, as `backends.sampling` walks it."""

    def __init__(self, request: Any, tokenizer: Tokenizer, **settings: Any) -> None:
        self.matcher = matcher(request, tokenizer, **settings)
        self._mask = array("i", bytes((self.matcher.vocab_size + 31) // 32 * 4))

    def bitmask(self) -> bytes:
        self.matcher.fill_next_token_bitmask(self._mask)
        return self._mask.tobytes()

    def accept(self, token: int) -> bool:
        return self.matcher.accept_token(token)
