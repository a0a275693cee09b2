"""Keeps text from spelling a marker, for every engine that can't subtract languages.

All markers begin with the same two characters, the *opening*: `<|`. Free text may hold anything
but a whole marker, so `a <|b|>` passes and `a <|sep|>` does not. Constrained text may not hold
the opening, because tracking whole markers would multiply its automaton's states. Escapes are
always harmless: in JSON, `\\u003c|` passes.

A state is *wide* if most characters lead out of it. Engines scan their vocabulary for each wide
state, so the forms here have as few as possible.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.spelling import Spelled, encode, spell, unspell
from xtml_grammar.regular.automaton import build_machine
from xtml_grammar.regular.barring import ends, may_open_marker, opening

# Free text


class _Opened(NamedTuple):
    """The ways in which `<` may go on in free text."""

    # `<` and letters of markers, such as `<|ope`. It may end the text, or meet the next `<`.
    unfinished: ir.Node
    # The raw characters that may follow that, such as `!`.
    foreign: Charset
    # A whole near miss, such as `<|ope|>`.
    harmless: ir.Node


def some_text(encoding: ir.Encoding, format: Format, spaces: Charset = ()) -> ir.Node:
    """A plain expression for free text that has some character besides `spaces`."""
    raw, escapes = spell(charset.ALL, encoding, format)
    plain = charset.subtract(raw, charset.of(opening(format.markers)[0]))
    other = ir.chars(plain)
    unfinished, foreign, harmless = _opened(encoding, format)
    finished = ir.choice(escapes, ir.sequence(unfinished, ir.chars(foreign)), harmless)
    stretches = ir.repeat(ir.choice(ir.sequence(finished, ir.repeat(other)), unfinished), 1)
    last = ir.sequence(ir.chars(charset.subtract(plain, spaces)), ir.repeat(ir.chars(spaces)))
    return ir.sequence(ir.repeat(other), ir.choice(last, stretches))


def some_key(plain: ir.Node, pair: str) -> ir.Node:
    """An undeclared key, from a rule for a run of other characters than `<` and `|`.

    A key is barred from the opening, not only from whole markers, so it has one wide state.
    """
    first, second = map(ir.literal, pair)
    firsts = ir.repeat(first, 1)
    resumed = ir.choice(ir.sequence(second, ir.optional(plain)), ir.sequence(firsts, plain))
    rest = ir.sequence(ir.repeat(resumed), ir.repeat(first))
    return ir.rule("key", ir.choice(ir.sequence(ir.choice(plain, resumed), rest), firsts))


@bounded(16)
def _opened(encoding: ir.Encoding, format: Format) -> _Opened:
    raw, pair = spell(charset.ALL, encoding, format).raw, opening(format.markers)
    first = ir.literal(pair[0])
    if encoding is ir.Encoding.ATTRIBUTE:
        return _Opened(first, charset.subtract(raw, charset.of(pair)), ir.NOTHING)
    letters, harmless = _near_misses(format, raw)
    foreign = charset.subtract(raw, charset.of("".join(format.markers)))
    return _Opened(ir.sequence(first, letters), foreign, ir.sequence(first, harmless))


def _near_misses(format: Format, raw: Charset) -> tuple[ir.Node, ir.Node]:
    """After `<`: any run of the markers' inner letters, and those runs with `>` that are no marker.

    Only the second kind has to know the markers, and none of its states is wide.
    """
    letters = charset.intersect(raw, charset.of("".join(marker[1:] for marker in format.markers)))
    lasts = "".join(marker[-1] for marker in format.markers)
    words = ["".join(takewhile(lambda c: c not in lasts, marker[1:])) for marker in format.markers]
    inner = charset.subtract(letters, charset.of(lasts))
    run = ir.repeat(ir.chars(inner))

    def except_for(characters: Iterable[str]) -> ir.Node:
        return ir.chars(charset.subtract(inner, charset.of("".join(characters))))

    def astray(rests: list[str]) -> ir.Node:
        """The beginning of a word, then a letter that doesn't continue it."""
        nexts = dict.fromkeys(rest[0] for rest in rests if rest)
        deeper = {c: [rest[1:] for rest in rests if rest[:1] == c] for c in nexts}
        ways = (ir.sequence(ir.literal(c), astray(group)) for c, group in deeper.items())
        return ir.choice(except_for(nexts), *ways)

    finals = {word[-1:] for word in words}
    beginnings = (word[:length] for word in words for length in range(len(word)))
    short = (b for b in beginnings if b not in words and (not b or b[-1] in finals))
    no_word = ir.choice(
        ir.sequence(astray(words), run),
        ir.sequence(run, except_for(finals)),
        *map(ir.literal, short),
    )
    return run, ir.sequence(no_word, ir.chars(charset.intersect(letters, charset.of(lasts))))


# Machines


def bar_in_machine(
    machine: ir.Machine, encoding: ir.Encoding, format: Format, free: ir.Node | None, budget: Budget
) -> tuple[ir.Node, bool]:
    """The machine without the opening, and whether that took anything away.

    `<` leads to a copy of its target that has no `|`. A state that accepts whatever follows goes
    on as `free`, if that is given, and so loses nothing.
    """
    first, second = map(charset.of, opening(format.markers))
    labels, anything = list(map(unspell, machine.labels)), spell(charset.ALL, encoding, format)
    is_free = [
        bool(free) and accepting and [(labels[n], t) for n, t in edges] == [(anything, state)]
        for state, (accepting, edges) in enumerate(machine.states)
    ]
    takes_second = [
        any(charset.covers(labels[n].raw, second) for n, _ in edges) for _, edges in machine.states
    ]
    unfinished, foreign, harmless = _opened(encoding, format)
    leaves = ir.rule("foreign", Spelled(foreign, anything.escapes).node)
    end, is_lossy = (-1, False), False

    def expand(key: tuple[int, bool]) -> tuple[bool, list[tuple[ir.Node, tuple[int, bool]]]]:
        nonlocal is_lossy
        state, is_opened = key
        if key == end:
            return True, []
        if free and is_free[state]:
            return (True, [(leaves, (state, False))]) if is_opened else (False, [(free, end)])
        edges = []
        for label, target in machine.states[state].edges:
            raw, escapes = labels[label]
            budget.spend(4 + len(raw) // 4)
            if is_opened and charset.covers(raw, second):
                raw, is_lossy = charset.subtract(raw, second), True
            if charset.covers(raw, first) and takes_second[target]:
                raw = charset.subtract(raw, first)
                if free and is_free[target]:
                    edges.append((ir.sequence(ir.repeat(unfinished), harmless), (target, False)))
                    edges.append((ir.repeat(unfinished, 1), (target, True)))
                else:
                    edges.append((ir.Chars(first), (target, True)))
            edges.append((Spelled(raw, escapes).node, (target, False)))
        return machine.states[state].accepting, edges

    return build_machine((0, False), expand, budget), is_lossy


# Expressions


def suits_expression(language: ir.Node, encoding: ir.Encoding, format: Format) -> bool:
    """Whether `bar_in_loops` can keep the opening out of a plain language, at no needless loss."""
    if not may_open_marker(language, format.markers):
        return True
    *head, last = ir.parts(language)
    if last is ir.ANY_TEXT and not may_open_marker(ir.sequence(*head), format.markers):
        return False  # a machine would end in free text
    pair = opening(format.markers)
    return not ends(bar_in_loops(encode(language, encoding, format), pair), pair).holds_opening


def bar_in_loops(node: ir.Node, pair: str) -> ir.Node:
    """Makes each loop over a class look back: `|` comes first, or after anything but `<`."""
    match node:
        case ir.Sequence(items):
            return ir.sequence(*(bar_in_loops(item, pair) for item in items))
        case ir.Choice(items):
            return ir.choice(*(bar_in_loops(item, pair) for item in items))
        case ir.Repeat(item, least, most):
            raw, escapes = unspell(item)
            holds_pair = charset.covers(raw, charset.of(pair))
            if not holds_pair or least > 1 or most is not None or any(ends(escapes, pair)):
                return ir.repeat(bar_in_loops(item, pair), least, most)
            bars, some_bars = (ir.repeat(ir.literal(pair[1]), count) for count in (0, 1))
            unit = ir.choice(
                ir.chars(charset.subtract(raw, charset.of(pair[1]))),
                ir.sequence(ir.chars(charset.subtract(raw, charset.of(pair))), some_bars),
                ir.sequence(escapes, bars),
            )
            loop = ir.sequence(bars, ir.repeat(unit))
            return ir.choice(ir.sequence(loop, unit), some_bars) if least else loop
    return node
