"""Turns the IR into instructions, cutting it where markup meets a body.

Markup is whatever holds a marker or a segment of a tag, and becomes runs of ids. Each stretch
between markup is a body. For example, the rest of an argument whose schema is a nullable integer,

    " type=" (  "number" SEP <integer>  |  "null" SEP "null"  )  CLOSE "argument" SEP

becomes `Series(Ids, OneOf(Series(Ids, Value), Series(Ids, Constants)), Ids)`.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary, WeakValueDictionary

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.target import Context
from xtml_grammar.format.definition import Format
from xtml_grammar.tokenizer import Tokenizer

from .alphabet import Alphabet, Vocabulary
from .arguments import Arguments, Signature
from .bitmasks import Rows
from .engines import engines_for
from .positions import Halves, Ids, Instruction, Loop, OneOf, Position, Series, Stack, Walk
from .text import FreeText
from .values import Compiler, Value
from .words import Constants, Trie, Word

_NOTHING_TO_DO = Series(())
_ANY_RAW_TEXT = (ir.ANY_TEXT, ir.Encoding.RAW)
# With more constrained strings than this, an emitter may have to loosen some to save work.
_FEW_STRINGS = 8


class Program:
    """What all matchers share that have one tokenizer, format, choice of engine and mask size."""

    def __init__(
        self, tokenizer: Tokenizer, format: Format, engine: str | None, size: int, spelled: bool
    ) -> None:
        self.tokenizer = tokenizer
        self.format = format
        self.stop_id = tokenizer.marker_ids(format)[-1]
        engines = engines_for(engine, tokenizer, format, size)
        self.vocabulary = vocabulary = _vocabulary(tokenizer, size)
        markers = () if spelled else tuple(format.markers)
        self.text_alphabet = _alphabet(vocabulary, markers, (), "")
        escapes = format.profile.attribute_escapes
        self.key_alphabet = _alphabet(vocabulary, markers, escapes, format.quote[0])
        self.values = Compiler(Context(format, tokenizer, spelled), vocabulary, engines)
        # The instructions of tags and arguments, for as long as the compiler keeps their nodes.
        self.translated: MutableMapping[ir.Node, Instruction] = WeakKeyDictionary()
        # The tools that are compiled, for as long as a cache or a matcher holds them.
        self.ready_tools: MutableMapping[object, object] = WeakValueDictionary()
        # The mask that allows no token, and the bitmask that was filled last.
        self.nothing = bytes(vocabulary.mask_bytes)
        self.rows = Rows(array("i", self.nothing), len(self.nothing))


_vocabulary = owned(bounded(2))(Vocabulary)
_alphabet = owned(bounded(8))(Alphabet)


@dataclass(eq=False, slots=True)
class _Callee:
    after_name: Halves

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return walk.tools.call(self.after_name, rest, walk)


class Translator:
    """Translates a turn's layout, or the arguments of the tool whose grammar is `unit`."""

    def __init__(self, program: Program, unit: ir.Unit | None = None) -> None:
        self.program = program
        self.format = program.format
        self.key_alphabet = program.key_alphabet
        self._unit = unit if unit and (unit.rules or len(unit.strings) > _FEW_STRINGS) else None
        self._rules = {} if self._unit else program.translated

    def instruction(self, node: ir.Node) -> Instruction:
        known = self._rules.get(node) if type(node) is ir.Rule else None
        if known:
            return known
        if not _is_markup(node):
            return self._body(node)
        match node:
            case ir.Segment(text) if text:
                return Ids(self.program.tokenizer.encode_segment(text))
            case ir.Control(spelling):
                return Ids((self.program.tokenizer.control_tokens[spelling],))
            case ir.Rule(_, body):
                self._rules[node] = found = self.instruction(body)
                return found
            case ir.Sequence(items):
                return self._series(items)
            case ir.Choice(items):
                return self._one_of(items)
            case ir.Repeat(item, least, most):
                return Loop(self.instruction(item), least, most)
            case ir.Members():
                return Arguments(Signature(node, self))
            case ir.Callee(after_name):
                return _Callee(_halves(self.instruction(after_name)))
        return _NOTHING_TO_DO  # an empty segment

    def word(self, node: ir.Node) -> Word | None:
        if isinstance(node, ir.Segment):
            return self.program.tokenizer.encode_segment(node.text)
        if isinstance(node, ir.Literal):
            return node.text.encode()
        return () if node is ir.EMPTY else None

    def trie(self, words: list[Word], stage: str) -> Trie:
        return Trie(words, self.program.vocabulary, stage)

    def value(self, node: ir.Node) -> Value:
        return Value(self.program.values, _with_rules(node, self._unit) if self._unit else node)

    def values_in(self, instruction: Instruction) -> list[Value]:
        return list(engine_values(instruction))

    def _series(self, items: tuple[ir.Node, ...]) -> Instruction:
        parts: list[Instruction] = []
        for is_markup, group in groupby(items, _is_markup):
            for node in group if is_markup else (ir.sequence(*group),):
                found = self.instruction(node)
                for part in found.instructions if isinstance(found, Series) else (found,):
                    if parts and isinstance(part, Ids) and isinstance(parts[-1], Ids):
                        parts[-1] = Ids(parts[-1].tokens + part.tokens)
                    else:
                        parts.append(part)
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def _one_of(self, items: tuple[ir.Node, ...]) -> Instruction:
        words, options, for_engine = [], [], []
        for item in items:
            if (word := self.word(item)) is not None:
                words.append(word)
            elif _is_markup(item) or _is_free_text(item):
                options.append(self.instruction(item))
            else:
                for_engine.append(item)
        if any(words):
            options.append(Constants(self.trie(words, "constant")))
        elif words:
            options.append(_NOTHING_TO_DO)
        if for_engine:
            options.append(self.value(ir.choice(*for_engine)))
        return options[0] if len(options) == 1 else OneOf(tuple(options))

    def _body(self, node: ir.Node) -> Instruction:
        alphabet = self.program.text_alphabet
        match node:
            case ir.Text(_, least, most) if _is_free_text(node):
                return FreeText(alphabet, least, most, None)
            case ir.Budgeted(text, tokens) if _is_free_text(text):
                return FreeText(alphabet, text.least, text.most, tokens)
        return self._one_of(node.items if isinstance(node, ir.Choice) else (node,))


def _halves(instruction: Instruction) -> Halves:
    first, *others = instruction.instructions if isinstance(instruction, Series) else (instruction,)
    if isinstance(first, Ids) and len(first.tokens) > 1:
        first, others = Ids(first.tokens[:1]), [Ids(first.tokens[1:]), *others]
    return first, Series(tuple(others))


def _is_free_text(node: ir.Node) -> bool:
    """Whether it is raw text with no other constraint than its length."""
    return isinstance(node, ir.Text) and (node.language, node.encoding) == _ANY_RAW_TEXT


def _is_markup(node: ir.Node) -> bool:
    while type(node) is ir.Rule:
        node = node.body
    if type(node) is ir.Sequence or type(node) is ir.Choice:
        # An array or an object begins with a literal, and need not be searched.
        is_json = type(node) is ir.Sequence and node.items and type(node.items[0]) is ir.Literal
        return not is_json and any(map(_is_markup, node.items))
    if type(node) is ir.Repeat:
        return _is_markup(node.item)
    if type(node) is ir.Members:
        return _is_markup(node.members[0].key)
    return type(node) in (ir.Control, ir.Segment, ir.Callee)


def _with_rules(node: ir.Node, unit: ir.Unit) -> ir.Node:
    """`node` with only those rules of its schema that it needs, so other tools can share it."""
    definitions = dict(unit.rules)
    needed: dict[str, ir.Node] = {}
    parts: set[ir.Node] = set()
    pending = [node]
    while pending:
        for part in ir.walk(pending.pop()):
            parts.add(part)
            if isinstance(part, ir.Reference) and part.name in definitions:
                needed[part.name] = definitions.pop(part.name)
                pending.append(needed[part.name])
    strings = tuple(text for text in unit.strings if text in parts)
    is_needed = needed or len(strings) > _FEW_STRINGS
    return ir.Unit(node, tuple(needed.items()), strings) if is_needed else node


def engine_values(instruction: Instruction) -> Iterator[Value]:
    """Each value under an instruction that an engine enforces. Tools that it calls are left out."""
    parts: tuple[Instruction, ...] = ()
    match instruction:
        case Value():
            yield instruction
        case Series(inner) | OneOf(inner):
            parts = inner
        case Loop(item) | _Callee((_, item)):
            parts = (item,)
        case Arguments(signature):
            parts = signature.parts()
    for part in parts:
        yield from engine_values(part)
