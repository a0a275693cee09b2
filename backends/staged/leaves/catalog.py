"""The leaves of one vocabulary, by their language. Every schema with a leaf gets the same one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from xtml_grammar import charset, ir, limits
from xtml_grammar.compiler.envelope import BLANK_TEXT, SOME_TEXT
from xtml_grammar.compiler.target import Context
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.numbers import number_language
from xtml_grammar.lowering.json.strings import LARGE_PATTERN, SMALL_EXPRESSION
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.barring import holding
from xtml_grammar.regular.measure import measure
from xtml_grammar.relaxation import ADMITS, Loss

from ...engine import Engine
from ..states import WalkState
from ..vocabulary import Vocabulary
from . import alphabets
from .alphabets import Alphabet
from .grammars import CustomGrammar, EngineMasks
from .text import InText, Leaf

_LONG_MINIMUM = Loss("minLength", "is too large beside the pattern", ADMITS, "too_many_states")
_FREE = (ir.ANY_TEXT, SOME_TEXT.language, BLANK_TEXT.language)
# A step may have to build a leaf's automaton, so it gets less work than a whole grammar's does.
_AUTOMATON_STEPS = 40_000
_LEAF_BYTES = 20_000
# Some engines find all masks when they compile. With more positions, a step would wait too long.
_QUICKLY_COMPILED = 40
# With more states, any engine takes longer over a mask than following the tokens here does.
_LARGE_MACHINE = 64
_NARROW_CLASS = 10


class Leaves:
    def __init__(self, context: Context, vocabulary: Vocabulary, engines: list[Engine]) -> None:
        self.context = context
        self.vocabulary = vocabulary
        self.engines = engines
        markers = tuple(context.format.markers)
        raw_markers = () if context.spelled_markers else markers
        self.raw = Alphabet(vocabulary, raw_markers)
        self.attribute = alphabets.in_attribute(vocabulary, raw_markers, context.format)
        self.json = alphabets.in_json(vocabulary, markers, is_free=True)
        self._patterned_json = alphabets.in_json(vocabulary, markers, is_free=False)
        self._between_values = alphabets.between_values(vocabulary)
        # Anything may follow the quote that opens a string.
        before_text = alphabets.between_values(vocabulary, sequel=b"")
        self.opening_quote = Leaf(ir.literal('"'), before_text, "punctuation").start
        self.closing_quote = self.mark(ir.literal('"'))
        # What is not enforced, by the node that asked for it.
        self.losses: Any = WeakKeyDictionary()
        self._known: dict[Hashable, Any] = {}
        # Most tokens of a turn are in these, so they are never dropped.
        self._lasting = {
            (language, alphabet): Leaf(self._followed(language, alphabet, False), alphabet, "text")
            for language, alphabet in (
                *((language, self.raw) for language in _FREE),
                (ir.ANY_TEXT, self.attribute),
                (ir.ANY_TEXT, self.json),
            )
        }
        self._plain_numbers = {
            node: self.mark(self._spellings(node), "number")
            for node in (ir.ANY_INTEGER, ir.ANY_NUMBER)
        }

    def lose(self, node: ir.Node, *losses: Loss) -> None:
        if losses:
            self.losses[node] = tuple(dict.fromkeys((*self.losses.get(node, ()), *losses)))

    def mark(self, language: ir.Node, stage: str = "punctuation") -> InText:
        """A fixed piece of JSON, such as a comma with its gap."""
        return Leaf(language, self._between_values, stage).start

    def number(self, node: ir.JsonNumber) -> InText:
        found = self._plain_numbers.get(node) or self._known.get(node)
        if found is None:
            found = self._on_engine(self._spellings(node), self._between_values).start
            self.vocabulary.memory.keep(self._known, node, found, _LEAF_BYTES)
        return found

    def _spellings(self, node: ir.JsonNumber) -> ir.Node:
        language, losses = number_language(node, Budget(limits.MAX_SCHEMA_STEPS))
        self.lose(node, *losses)
        return language

    def text(self, string: ir.JsonString | ir.Text, alphabet: Alphabet) -> InText:
        """The state at the start of a string. What takes too many states is relaxed."""
        parts, least, most = ir.conjuncts(string.language), string.least, string.most
        while True:
            try:
                leaf = self._leaf(
                    ir.intersection(*parts), alphabet, bool(least) or most is not None
                )
                break
            except TooComplex:
                self.lose(string, LARGE_PATTERN)
                parts = parts[:-1]
        try:
            return leaf.bounded(least, most)
        except TooComplex:
            self.lose(string, _LONG_MINIMUM)
            return leaf.bounded(0, most)

    def _leaf(self, language: ir.Node, alphabet: Alphabet, is_bounded: bool) -> Leaf:
        found = self._lasting.get((language, alphabet))
        if found and (language is ir.ANY_TEXT or not is_bounded):
            return found
        key = language, alphabet, is_bounded
        found = self._known.get(key)
        if found is None:
            alphabet = self._patterned_json if alphabet is self.json else alphabet
            found = self._on_engine(self._followed(language, alphabet, is_bounded), alphabet)
            self.vocabulary.memory.keep(self._known, key, found, _LEAF_BYTES)
        return found

    def _followed(self, language: ir.Node, alphabet: Alphabet, is_bounded: bool) -> ir.Node:
        """The language in a form that has no dead end: as it is if it can be, else as a Machine."""
        facts, budget = measure(language), Budget(_AUTOMATON_STEPS)
        if is_bounded or not facts or facts.size > SMALL_EXPRESSION:
            language = machine_of(language, budget)
        markers = tuple(self.context.format.markers)
        if alphabet.markers and not alphabet.is_sequel and _may_force(language, markers):
            unmarked = ir.intersection(language, ir.complement(holding(markers)))
            language = machine_of(unmarked, budget)
        if language is ir.NOTHING:
            raise TooComplex
        return language

    def _on_engine(self, language: ir.Node, alphabet: Alphabet) -> Leaf:
        is_large = isinstance(language, ir.Machine) and len(language.states) > _LARGE_MACHINE
        engines = [
            engine
            for engine in self.engines
            if not is_large and (not engine.compiles_masks or _is_quick(language))
        ]
        masks = EngineMasks(language, engines, self.context, self.vocabulary)
        stage = f"value on {engines[0].name}" if engines else "value"
        return Leaf(language, alphabet, stage, masks)

    def custom(self, unit: ir.Unit) -> WalkState:
        if isinstance(unit.body, ir.Text):
            return self.text(unit.body, self.raw)
        found = self._known.get(unit)
        if found is None:
            free = self._lasting[ir.ANY_TEXT, self.raw].start
            found = CustomGrammar(unit, self.engines, self.context, free, self.losses).start
            self.vocabulary.memory.keep(self._known, unit, found, _LEAF_BYTES)
        return found


def _classes(language: ir.Node) -> list[charset.Charset]:
    nodes = ir.walk(language)
    letters = {letter for node in nodes if type(node) is ir.Literal for letter in node.text}
    return [*(node.ranges for node in nodes if type(node) is ir.Chars), *map(charset.of, letters)]


def _may_force(language: ir.Node, markers: tuple[str, ...]) -> bool:
    """Whether raw text could be left no other way than to finish a marker, which it may not."""
    narrow = (ranges for ranges in _classes(language) if charset.size(ranges) < _NARROW_CLASS)
    return any(charset.contains(ranges, marker[-1]) for ranges in narrow for marker in markers)


def _is_quick(language: ir.Node) -> bool:
    facts = measure(language)
    size = facts.size if facts else len(getattr(language, "states", ir.walk(language)))
    return size <= _QUICKLY_COMPILED and sum(map(len, _classes(language))) <= _QUICKLY_COMPILED
