"""Writes regular nodes as regex text that Rust's regex, xgrammar and Python all read alike."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget, TooComplex

NEVER = r"[^\u0000-\U0010ffff]"
# Rust's regex parser refuses an expression that nests over 250 levels.
MOST_LEVELS = 245
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def escape(character: str, special: str) -> str:
    """A printable character stands as itself, after a backslash if it is in `special`."""
    if character in special:
        return "\\" + character
    # The engines share no escape for characters beyond U+FFFF, so those stand as they are.
    if character.isprintable() or character > "\uffff":
        return character
    return _SHORT_ESCAPES.get(character, f"\\u{ord(character):04x}")


@bounded(1024)
def class_items(ranges: Charset) -> str:
    def end(code: int) -> str:
        # GBNF has no `\-` and no `\^`. A lone `-` goes last, and `^` is special only at the start.
        is_special = chr(code) == "-" or (chr(code) == "^" and code == others[0][0])
        return f"\\u{code:04x}" if is_special else escape(chr(code), "\\[]")

    others = [pair for pair in ranges if pair != (ord("-"), ord("-"))]
    items = (end(a) if a == b else end(a) + "-" * (b > a + 1) + end(b) for a, b in others)
    return "".join(items) + "-" * (len(others) < len(ranges))


def character_class(ranges: Charset) -> str:
    return f"[{class_items(ranges)}]"


def _quantifier(least: int, most: int | None) -> str:
    if most is None:
        return "+" if least else "*"
    return f"{{{least}}}" if least == most else f"{{{least},{most}}}"


def escape_text(text: str) -> str:
    return "".join(escape(character, ".|{}[]()*+?\\^$") for character in text)


class _Piece(NamedTuple):
    text: str
    # Whether a quantifier can follow it as it is.
    is_atomic: bool
    # The levels of its syntax tree, as Rust's parser counts them.
    depth: int


class RegexWriter:
    """Writes plain regular structure and machines. Raises TooComplex past `MOST_LEVELS`."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._written: dict[ir.Node, _Piece] = {}

    def write(self, node: ir.Node) -> str:
        return self._piece(node).text

    def character(self, ranges: Charset) -> str:
        return character_class(ranges)

    def _piece(self, node: ir.Node) -> _Piece:
        piece = self._written.get(node)
        if piece is None:
            piece = self._written[node] = self._spell(node)
            if piece.depth > MOST_LEVELS:
                raise TooComplex
        self._budget.spend(1 + len(piece.text) // 256)
        return piece

    def _quantified(self, node: ir.Node, suffix: str) -> _Piece:
        text, is_atomic, depth = self._piece(node)
        if is_atomic:
            return _Piece(text + suffix, False, depth + 1)
        return _Piece(f"(?:{text}){suffix}", False, depth + 2)

    def _joined(self, separator: str, items: tuple[ir.Node, ...]) -> tuple[str, int]:
        texts, _, depths = zip(*[self._piece(item) for item in items], strict=True)
        return separator.join(texts), max(depths) + 1

    def _spell(self, node: ir.Node) -> _Piece:
        match node:
            case ir.Literal(text):
                return _Piece(escape_text(text), len(text) == 1 and text.isascii(), 1)
            case ir.Chars(ranges):
                if charset.size(ranges) == 1 and ranges[0][0] < 0x80:
                    return _Piece(escape_text(chr(ranges[0][0])), True, 1)
                return _Piece(self.character(ranges), True, 2)
            case ir.EMPTY:
                return _Piece("", False, 1)
            case ir.NOTHING:
                return _Piece(NEVER, True, 2)
            case ir.Sequence(items):
                text, depth = self._joined("", items)
                return _Piece(text, False, depth)
            case ir.Choice(items) if ir.EMPTY in items:
                rest = ir.choice(*(item for item in items if item is not ir.EMPTY))
                # xgrammar's `?` lets a match start in the middle of a group with a loop.
                return self._quantified(rest, "?" if isinstance(rest, ir.Chars) else "{0,1}")
            case ir.Choice(items):
                text, depth = self._joined("|", items)
                return _Piece(f"(?:{text})", True, depth + 1)
            case ir.Repeat(item, least, None) if least > 1:
                # xgrammar's `{n,}` has the same flaw as its `?`.
                return self._piece(ir.sequence(ir.repeat(item, least, least), ir.repeat(item)))
            case ir.Repeat(item, least, most):
                return self._quantified(item, _quantifier(least, most))
            case ir.Machine():
                return self._piece(eliminate_states(node, self._budget))
            case ir.Rule(_, body) | ir.Lexeme(body):
                return self._piece(body)
        raise TypeError(f"{type(node).__name__} has no regex syntax")


def eliminate_states(machine: ir.Machine, budget: Budget) -> ir.Node:
    """A plain expression for a machine. The state that causes the least copying goes first."""
    first, last = -1, -2
    states = range(len(machine.states))
    # Each edge has an expression and that expression's size when written out.
    outgoing: dict[int, dict[int, tuple[ir.Node, int]]] = {s: {} for s in (first, *states)}
    incoming: dict[int, dict[int, None]] = {s: {} for s in (last, *states)}

    def connect(source: int, target: int, label: ir.Node, size: int) -> None:
        other, other_size = outgoing[source].get(target, (ir.NOTHING, 0))
        budget.spend(5 + size // 16)
        outgoing[source][target] = (ir.choice(other, label), other_size + size)
        incoming[target][source] = None

    def cost(state: int) -> tuple[int, int]:
        sources = [outgoing[s][state][1] for s in incoming[state] if s != state]
        targets = [size for t, (_, size) in outgoing[state].items() if t != state]
        loop = outgoing[state].get(state, (ir.NOTHING, 0))[1]
        copies = sum(sources) * (len(targets) - 1) + sum(targets) * (len(sources) - 1)
        return copies + loop * (len(sources) * len(targets) - 1), -state

    connect(first, 0, ir.EMPTY, 0)
    for state, (accepting, edges) in enumerate(machine.states):
        if accepting:
            connect(state, last, ir.EMPTY, 0)
        for label, target in edges:
            connect(state, target, machine.labels[label], 1)
    queue = sorted(map(cost, states))
    while queue:
        entry = heapq.heappop(queue)
        state = -entry[1]
        if queue and cost(state) > entry:
            heapq.heappush(queue, cost(state))
            continue
        loop, loop_size = outgoing[state].pop(state, (ir.NOTHING, 0))
        for source in incoming.pop(state):
            if source != state:
                into, into_size = outgoing[source].pop(state)
                for target, (out, out_size) in outgoing[state].items():
                    path = ir.sequence(into, ir.repeat(loop), out)
                    connect(source, target, path, into_size + loop_size + out_size)
        for target in outgoing.pop(state):
            del incoming[target][state]
    return outgoing[first][last][0]
