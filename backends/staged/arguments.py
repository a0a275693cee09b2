"""A call's arguments in any order: the required ones once, and none twice.

A grammar needs a rule for each subset of the keys. Here the keys that are used are simply the bits
of a number, so any width is exact.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from xtml_grammar import ir
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import has_length, machine_of

from .alphabet import Alphabet
from .positions import Instruction, Position, Stack, Walk, either, proceed
from .text import FreeKey
from .values import Value
from .words import Trie, Word


class Translator(Protocol):
    """What arguments need from `program`, which is above them."""

    format: Format
    key_alphabet: Alphabet

    def instruction(self, node: ir.Node) -> Instruction: ...

    def word(self, node: ir.Node) -> Word | None: ...

    def trie(self, words: list[Word], stage: str) -> Trie: ...

    def value(self, node: ir.Node) -> Value: ...

    def values_in(self, instruction: Instruction) -> list[Value]: ...


@dataclass(eq=False, slots=True)
class _AfterKey:
    """The rest of an argument. Its values can be compiled while the model finishes the tag."""

    instruction: Instruction
    values: list[Value]

    def enter(self, rest: Stack, walk: Walk) -> Position:
        for value in self.values if self.values and walk.has_gaps else ():
            value.prepare()
        return self.instruction.enter(rest, walk)


class Signature:
    """The arguments of one call. The members with a declared key come first."""

    def __init__(self, node: ir.Members, translator: Translator) -> None:
        self.node = node
        self.translator = translator
        start, keys = _split_keys(node)
        self.start = translator.instruction(start)
        words = [word for word in map(translator.word, keys) if word is not None]
        self.declared = translator.trie(words, "key")
        self.undeclared = {n: key for n, key in enumerate(keys) if isinstance(key, ir.Text)}
        self.required = sum(member.required << n for n, member in enumerate(node.members))
        self.all_declared = (1 << len(words)) - 1
        self._excluded = {n: self._exclusions(key) for n, key in self.undeclared.items()}
        self._values: dict[int, _AfterKey] = {}

    def after_key(self, number: int) -> _AfterKey:
        if number not in self._values:
            instruction = self.translator.instruction(self.node.members[number].value)
            self._values[number] = _AfterKey(instruction, self.translator.values_in(instruction))
        return self._values[number]

    def parts(self) -> tuple[Instruction, ...]:
        """Every value, and each kind of undeclared key that an engine enforces."""
        keys = (key for n, key in self.undeclared.items() if self._excluded[n] is None)
        values = (self.after_key(number).instruction for number in range(len(self.node.members)))
        return (*values, *map(self.translator.value, keys))

    def _exclusions(self, key: ir.Text) -> frozenset[bytes] | None:
        """If the key may be any text but a few words, those words as they are written."""
        others = ir.complement(key.language)
        words = others.items if isinstance(others, ir.Choice) else (others,)
        texts = [word.text if isinstance(word, ir.Literal) else "" for word in words]
        if key.least or key.most is not None or tuple(map(ir.literal, texts)) != words:
            return None
        return frozenset(self.translator.format.escape(text).encode() for text in texts)

    def undeclared_key(
        self, number: int, used: frozenset[bytes], sequel: Callable[[bytes], Stack], walk: Walk
    ) -> Position | None:
        """The start of a key of this member that is none of `used`, if one is left."""
        excluded, key = self._excluded[number], self.undeclared[number]
        if excluded is not None:
            return FreeKey(self.translator.key_alphabet, excluded | used, sequel, walk).start()
        # A pattern may have few keys, so the used ones must leave its language. Refusing them at
        # their end could strand the turn.
        if used:
            words = (
                ir.literal(self.translator.format.unescape(text.decode())) for text in sorted(used)
            )
            language = ir.intersection(key.language, ir.complement(ir.choice(*words)))
            key = ir.Text(language, key.least, key.most, key.encoding)
            if not _has_strings(key):
                return None
        return self.translator.value(key).enter_key(sequel, walk)


def _split_keys(node: ir.Members) -> tuple[ir.Node, list[ir.Node]]:
    """The start of the tag, which all members share, and each member's own key."""
    tags = [member.key for member in node.members]
    start = tags[0].items[0] if isinstance(tags[0], ir.Sequence) else tags[0]
    return start, [tag.items[1] if isinstance(tag, ir.Sequence) else ir.EMPTY for tag in tags]


def _has_strings(text: ir.Text) -> bool:
    budget = Budget(MAX_AUTOMATON_STEPS)
    with suppress(TooComplex):
        machine = machine_of(text.language, budget)
        return isinstance(machine, ir.Machine) and has_length(
            machine, text.least, text.most, budget
        )
    return False


class Arguments(NamedTuple):
    """The instruction for the arguments that are left, once `written` of them stand."""

    signature: Signature
    # The members that can't come again, as bits, and the undeclared keys that were written.
    used: int = 0
    keys: frozenset[bytes] = frozenset()
    written: int = 0

    def enter(self, rest: Stack, walk: Walk) -> Position:
        signature = self.signature
        has_more = signature.all_declared & self._available() or (
            signature.undeclared and self.key_starts(rest, walk)
        )
        if not has_more:
            return proceed(rest, walk)
        more = signature.start.enter((_Key(self), rest), walk)
        if signature.required & ~self.used or self.written < signature.node.least:
            return more
        return either([more, proceed(rest, walk)])

    def _available(self) -> int:
        """The members that may come next, as bits."""
        most, missing = self.signature.node.most, self.signature.required & ~self.used
        # The last places under a maximum belong to the required members.
        is_tight = most is not None and self.written + missing.bit_count() >= most
        return missing if is_tight else ~self.used

    def key_starts(self, rest: Stack, walk: Walk) -> list[Position]:
        """The positions at the start of each kind of key that may come next."""
        signature, available = self.signature, self._available()
        declared = available & signature.all_declared
        found = signature.declared.start(declared, self._after_declared, rest, walk)
        for number in signature.undeclared:
            if available >> number & 1:
                sequel = partial(self._after_undeclared, number, rest)
                if position := signature.undeclared_key(number, self.keys, sequel, walk):
                    found.append(position)
        return found

    def _after_declared(self, number: int, rest: Stack) -> Stack:
        signature, used, keys, written = self
        return signature.after_key(number), (
            Arguments(signature, used | 1 << number, keys, written + 1),
            rest,
        )

    def _after_undeclared(self, number: int, rest: Stack, key: bytes) -> Stack:
        signature, used, keys, written = self
        if not signature.node.members[number].repeats:
            used |= 1 << number
        left = Arguments(signature, used, keys | {key}, written + 1)
        return signature.after_key(number), (left, rest)


class _Key(NamedTuple):
    arguments: Arguments

    def enter(self, rest: Stack, walk: Walk) -> Position:
        return either(self.arguments.key_starts(rest, walk))
