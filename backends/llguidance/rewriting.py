"""Rewritings that suit llguidance's lexer and its limits."""

from __future__ import annotations

from functools import cache

from xtml_grammar import charset, ir
from xtml_grammar.compiler.envelope import SOME_TEXT
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import MAX_REQUEST_STEPS, Budget
from xtml_grammar.lowering.spelling import spell
from xtml_grammar.regular.automaton import build_machine
from xtml_grammar.regular.barring import opening
from xtml_grammar.regular.measure import first_characters

# llguidance gives up on a turn where more than 2,000 alternatives are open at once.
_MOST_ALTERNATIVES = 900
# The most states in a row that may each recur into the next.
_LONGEST_CHAIN = 16


def shortcuts(text: ir.Text, format: Format) -> list[ir.Node]:
    """Parts of a text's language, as bare loops, for which llguidance can use its token slices.

    Before: `.{0,9}` without a marker. After: also `[^<]{0,9}` and `[^|]{0,9}` beside it.
    """
    if text is SOME_TEXT:
        # Any text can be the start of a text that is not blank, so the shortcut is the loop for any
        # text. A rare character after the loop keeps the shortcut from matching a blank text.
        (loop,) = shortcuts(ir.Text(ir.ANY_TEXT, 0, None, text.encoding), format)
        return [ir.sequence(loop, ir.literal("\x01"))]
    if text.language is not ir.ANY_TEXT:
        return []
    first, second = map(charset.of, opening(format.markers))
    anything = spell(charset.ALL, text.encoding, format)

    def without(raw: charset.Charset) -> ir.Node:
        return anything._replace(raw=charset.subtract(anything.raw, raw)).node

    if not text.is_free:
        return [ir.repeat(without(raw), text.least, text.most) for raw in (first, second)]
    apart = ir.sequence(ir.repeat(ir.Chars(first), 1), without(charset.union(first, second)))
    return [ir.repeat(ir.choice(without(first), apart), text.least)]


def without_long_recursion(machine: ir.Machine) -> ir.Node:
    """The same language, at a flat cost for each token.

    A state's rule recurs on the right, and at each possible end llguidance completes one rule for
    every edge taken so far. So a state's edge to itself becomes a loop, and a long row is halved.

    Before: `s ::= a s | b t`. After: `s ::= a* b t`.
    """
    labels, states = machine.labels, machine.states
    is_row = all([t for _, t in edges] == [n + 1] for n, (_, edges) in enumerate(states[:-1]))
    if len(states) > _LONGEST_CHAIN and is_row and not states[-1].edges:
        return _halved_row([labels[edges[0][0]] for _, edges in states[:-1]], states)
    loops = {
        n: ir.repeat(ir.choice(*(labels[label] for label, t in edges if t == n)))
        for n, (_, edges) in enumerate(states)
        if any(target == n for _, target in edges)
    }
    if not loops:
        return machine

    def expand(state: int) -> tuple[bool, list[tuple[ir.Node, int]]]:
        accepting, edges = states[state]
        onward = ((labels[label], target) for label, target in edges if target != state)
        return accepting, [(ir.sequence(label, loops.get(t, ir.EMPTY)), t) for label, t in onward]

    rest = build_machine(0, expand, Budget(MAX_REQUEST_STEPS))
    return ir.sequence(loops.get(0, ir.EMPTY), rest)


def _halved_row(labels: list[ir.Node], states: tuple[ir.State, ...]) -> ir.Node:
    """A path ends in the row's first half, or takes all of that half and ends in the second."""

    @cache
    def whole(start: int, end: int) -> ir.Node:
        if end - start <= _LONGEST_CHAIN:
            return ir.rule("row", ir.sequence(*labels[start:end]))
        middle = (start + end) // 2
        return ir.rule("row", ir.sequence(whole(start, middle), whole(middle, end)))

    def ending_before(start: int, end: int) -> ir.Node:
        if end - start > _LONGEST_CHAIN:
            middle = (start + end) // 2
            late = ir.sequence(whole(start, middle), ending_before(middle, end))
            return ir.rule("part", ir.choice(ending_before(start, middle), late))
        rest = ir.NOTHING
        for state in reversed(range(start, end)):
            onward = ir.sequence(*labels[state : state + 1], rest)
            rest = ir.optional(onward) if states[state].accepting else onward
        return rest

    return ending_before(0, len(states))


def narrowed(items: tuple[ir.Node, ...]) -> tuple[ir.Node, ...]:
    """The same choice with few alternatives open at once.

    Before: 2,100 constants, or 2,100 times a name and its arguments. After: one terminal for the
    constants, or `"a" (…) | "b" (…) | …` for the names.
    """
    if len(items) <= _MOST_ALTERNATIVES:
        return items
    constants, others = [], []
    names: list[tuple[str, ir.Node]] = []
    by_head: dict[ir.Node, list[ir.Node]] = {}
    for item in items:
        match item:
            case ir.Literal(text) | ir.Segment(text):
                constants.append(ir.literal(text))
            case ir.Sequence((ir.Segment(text), *rest)):
                names.append((text, ir.sequence(*rest)))
            case ir.Sequence((head, *rest)):
                by_head.setdefault(head, []).append(ir.sequence(*rest))
            case _:
                others.append(item)
    shared = (ir.sequence(head, ir.choice(*rests)) for head, rests in by_head.items())
    return (ir.lexeme(ir.choice(*constants)), _trie(names), *shared, *others)


def _trie(names: list[tuple[str, ir.Node]]) -> ir.Node:
    if len(names) <= _MOST_ALTERNATIVES // 4:
        return ir.choice(*(ir.sequence(ir.literal(name), rest) for name, rest in names))
    # What the first and the last name in sorted order share, all of them share.
    first, last = min(name for name, _ in names), max(name for name, _ in names)
    common = next((n for n, letter in enumerate(first) if letter != last[n]), len(first))
    groups: dict[str, list[tuple[str, ir.Node]]] = {}
    for name, rest in names:
        groups.setdefault(name[common : common + 1], []).append((name[common + 1 :], rest))
    ended = (rest for _, rest in groups.pop("", []))
    ways = (ir.sequence(ir.literal(letter), _trie(group)) for letter, group in groups.items())
    return ir.sequence(ir.literal(names[0][0][:common]), ir.choice(*ended, *ways))


def answer_apart(items: tuple[ir.Node, ...]) -> tuple[ir.Node, ...]:
    """Where a response may be an answer or free text, bars the text from starting as JSON.

    Otherwise the greedy lexer would read every answer as the start of free text.

    Before: `answer | text calls`. After: `answer | answer calls | text calls`, for a text that
    does not start with `{`.
    """
    rows = [item.items for item in items if type(item) is ir.Sequence and item.items]
    answer = next((row[0] for row in rows if type(row[0]) is ir.Unit), None)
    apart: list[ir.Node] = []
    for item in items if answer else ():
        match item:
            case ir.Sequence((ir.Text(language, least, most, encoding), *rest)) if answer:
                other = charset.invert(first_characters(answer))
                start = ir.sequence(ir.chars(other), ir.ANY_TEXT)
                text = ir.Text(ir.intersection(language, ir.optional(start)), least, most, encoding)
                apart += [ir.sequence(text, *rest), ir.sequence(answer, *rest)]
            case _:
                apart.append(item)
    return tuple(apart) if len(apart) > len(items) else items
