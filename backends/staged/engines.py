"""The three engines behind one interface, for the grammar of a single value.

Each engine is told that a marker follows the value. That bit of its mask is taken out, and
says whether the value can end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple, Protocol

from xtml_grammar import ir
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.errors import RequestError, SetupError, brief, require
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import TooComplex
from xtml_grammar.tokenizer import Tokenizer

from ..llguidance import emitter as lark_emitter
from ..llguidance import engine as on_llguidance
from ..llguidance.guard import Guarded
from ..outlines import emitter as regex_emitter
from ..outlines import engine as on_outlines
from ..xgrammar import emitter as ebnf_emitter
from ..xgrammar import engine as on_xgrammar


class EngineFailure(Exception):
    """An engine refused a grammar, or ran into one of its limits."""


class Mask(NamedTuple):
    bitmask: bytearray
    can_end: bool


class EngineMatcher(Protocol):
    def mask(self) -> Mask: ...

    def accept(self, token: int) -> bool:
        """A refused token changes nothing."""

    def rollback(self, count: int) -> bool:
        """False if the engine can't go back that far."""

    def fresh(self) -> EngineMatcher:
        """Another matcher at the start, from one that is at its start."""

    def copy(self) -> EngineMatcher | None:
        """None if the engine can't copy a matcher."""


class Engine(ABC):
    name: ClassVar[str]
    module: ClassVar[str]
    # Such an engine scans the vocabulary when it compiles, and keeps the masks that it finds.
    compiles_masks: ClassVar[bool] = True
    # Whether it is worth compiling a value that the turn may not reach after all.
    compiles_ahead: ClassVar[bool] = True
    # The marker that the engine is told to expect after a value.
    ending: ClassVar[str] = "end"

    def __init__(self, tokenizer: Tokenizer, format: Format, size: int) -> None:
        self.tokenizer = tokenizer
        self.format = format
        self.size = size
        self.words = (size + 31) // 32
        self.end_id = tokenizer.control_tokens[getattr(format.markers, self.ending)]

    @abstractmethod
    def emit(self, root: ir.Node, context: Context) -> Artifact: ...

    @abstractmethod
    def compile(self, text: str) -> EngineMatcher: ...

    def without_end(self, bitmask: bytearray) -> Mask:
        place, bit = self.end_id >> 3, 1 << (self.end_id & 7)
        can_end = bool(bitmask[place] & bit)
        bitmask[place] &= ~bit
        return Mask(bitmask, can_end)


class _Llguidance(Engine):
    name = module = "llguidance"
    compiles_masks = False

    def emit(self, root: ir.Node, context: Context) -> Artifact:
        return lark_emitter.guarded_lark(root, context)

    def compile(self, text: str) -> EngineMatcher:
        # Where text is forced, llguidance would mask all but one of its tokenizations.
        unforced = '%llguidance {"no_forcing": true}\n' + text
        try:
            found = on_llguidance.matcher_for(unforced, self.tokenizer, self.end_id, self.size)
        except RequestError as error:
            raise EngineFailure(error.reason) from None
        if text.startswith(lark_emitter.NEEDS_GUARD):
            found = Guarded(found, self.tokenizer, tuple(self.format.markers))
        return _OnLlguidance(self, found)


class _OnLlguidance(NamedTuple):
    engine: Engine
    matcher: Any

    def mask(self) -> Mask:
        size = 4 * self.engine.words  # its own mask may lack padding, or have a word to spare
        bitmask = bytearray(self.matcher.compute_bitmask()[:size].ljust(size, b"\0"))
        self._check()
        return self.engine.without_end(bitmask)

    def accept(self, token: int) -> bool:
        if self.matcher.try_consume_tokens([token]):
            return True
        self._check()
        return False

    def rollback(self, count: int) -> bool:
        # llguidance keeps its last mask by the number of the parser's row, and a rollback lets
        # other text take that number. Asking for a mask here replaces the stale one.
        self.matcher.rollback(count)
        self.matcher.compute_bitmask()
        return not self.matcher.is_error()

    def fresh(self) -> EngineMatcher:
        return _OnLlguidance(self.engine, self.matcher.deep_copy())

    def copy(self) -> EngineMatcher:
        return self.fresh()

    def _check(self) -> None:
        if self.matcher.is_error():
            raise EngineFailure(self.matcher.get_error())


class _Xgrammar(Engine):
    name = module = "xgrammar"

    def emit(self, root: ir.Node, context: Context) -> Artifact:
        return ebnf_emitter.ebnf(root, context)

    def compile(self, text: str) -> EngineMatcher:
        try:
            found = on_xgrammar.matcher_for(text, self.tokenizer, self.end_id, self.size)
        except RuntimeError as error:
            raise EngineFailure(str(error)) from None
        return _OnXgrammar(self, found)


class _OnXgrammar(NamedTuple):
    engine: Engine
    matcher: Any

    def mask(self) -> Mask:
        bitmask = bytearray(4 * self.engine.words)
        words = require("numpy", "xgrammar").frombuffer(bitmask, "i4")
        self.matcher.fill_next_token_bitmask(words)
        if used_bits := self.engine.size % 32:
            words[-1] &= (1 << used_bits) - 1  # it may set the bits past the vocabulary
        return self.engine.without_end(bitmask)

    def accept(self, token: int) -> bool:
        return bool(self.matcher.accept_token(token))

    def rollback(self, count: int) -> bool:
        self.matcher.rollback(count)
        return True

    def fresh(self) -> EngineMatcher:
        return _OnXgrammar(self.engine, self.matcher.fork())

    def copy(self) -> EngineMatcher:
        return self.fresh()


class _Outlines(Engine):
    name, module = "outlines", "outlines_core"
    ending = "close"
    compiles_ahead = False
    _MOST_SECONDS = 60

    def emit(self, root: ir.Node, context: Context) -> Artifact:
        if on_outlines.seconds_to_index(root, context, self.tokenizer) > self._MOST_SECONDS:
            raise TooComplex
        # If nothing had to follow, a match such as `1` would hide the later alternative `12`.
        closed = ir.sequence(root, ir.Control(self.format.markers.close))
        return regex_emitter.private_regex(closed, context)

    def compile(self, text: str) -> EngineMatcher:
        vocabulary = on_outlines.vocabulary(self.tokenizer, self.format)
        try:
            return _OnOutlines(self, require(self.module, self.name).Index(text, vocabulary))
        except ValueError as error:
            raise EngineFailure(str(error)) from None


class _OnOutlines:
    def __init__(self, engine: Engine, index: Any) -> None:
        self._engine = engine
        self._index = index
        self._guide = require(engine.module, engine.name).Guide(index)

    def mask(self) -> Mask:
        words = array("I", bytes(4 * self._engine.words))
        self._guide.write_mask_into(*words.buffer_info(), words.itemsize)
        return self._engine.without_end(bytearray(words))

    def accept(self, token: int) -> bool:
        if is_allowed := bool(self._guide.accepts_tokens([token])):
            self._guide.advance(token, return_tokens=False)
        return is_allowed

    def rollback(self, count: int) -> bool:
        if is_possible := bool(count <= self._guide.get_allowed_rollback()):
            self._guide.rollback_state(count)
        return is_possible

    def fresh(self) -> EngineMatcher:
        return _OnOutlines(self._engine, self._index)

    def copy(self) -> None:
        return None


# In the order of preference. docs/benchmarks.md measures each on every kind of value.
ENGINES: dict[str, type[Engine]] = {e.name: e for e in (_Llguidance, _Xgrammar, _Outlines)}


def engines_for(name: str | None, tokenizer: Tokenizer, format: Format, size: int) -> list[Engine]:
    """The named engine, or all that are installed. Later ones take what the first can't."""
    if name is None:
        kinds = [kind for kind in ENGINES.values() if find_spec(kind.module)]
        # outlines can take minutes over a value that the others refuse, so it is no stand-in.
        kinds = [kind for kind in kinds if kind is not _Outlines] or kinds
        if not kinds:
            raise SetupError("engine", "none is installed; install xtml-grammar[llguidance]")
    elif name in ENGINES:
        kinds = [ENGINES[name]]
        require(kinds[0].module, name)
    else:
        raise SetupError("engine", f"must be one of {', '.join(ENGINES)}; not {brief(name)}")
    return [kind(tokenizer, format, size) for kind in kinds]
