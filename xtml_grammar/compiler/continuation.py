"""What is left of a JSON answer's grammar after the text that a continued message already has.

The text is read with a stack of the nodes that are still to come, and every alternative is
followed. The stacks that reach the text's end are the remainder. For an array of integers, `[1, 2`
leaves the rest of a number, any further items, and `]`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from xtml_grammar import charset, ir, limits
from xtml_grammar.errors import RequestError
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import has_length, machine_of, next_state, started_at

_STRING_CONTENT = re.compile(r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
# On the stack, it stands where the lexeme that is being read ends.
_LEXEME_END = ir.Reference("")


class _Stack(NamedTuple):
    """`rest` is the number of the stack below, or -1."""

    top: ir.Node
    rest: int


def after(answer: ir.Node, written: str) -> ir.Node:
    try:
        return _Continuation(written).remainder(answer)
    except TooComplex:
        raise RequestError("messages", "the continued answer is too long to follow") from None


class _Continuation:
    def __init__(self, written: str) -> None:
        self.written = written
        self.budget = Budget(limits.MAX_EXACT_STEPS)
        self.rules: dict[str, ir.Node] = {}
        self.strings: dict[ir.Text, None] = {}
        self.stacks: list[_Stack] = []
        self.numbers: dict[_Stack, int] = {}

    def push(self, rest: int, *nodes: ir.Node) -> int:
        for node in reversed(nodes):
            stack = _Stack(node, rest)
            if stack not in self.numbers:
                self.numbers[stack] = len(self.stacks)
                self.stacks.append(stack)
            rest = self.numbers[stack]
        return rest

    def remainder(self, answer: ir.Node) -> ir.Node:
        pending = [(self.push(-1, answer), 0)]
        seen = set(pending)
        endings = []
        for number, position in pending:
            if position == len(self.written):
                endings.append(self.unwind(number))
            elif number >= 0:
                top, rest = self.stacks[number]
                for nodes, end in self.steps(top, position):
                    self.budget.spend(4 + len(nodes))
                    entry = (self.push(rest, *nodes), end)
                    if ir.NOTHING not in nodes and entry not in seen:
                        seen.add(entry)
                        pending.append(entry)
        body = ir.choice(*endings)
        if body is ir.NOTHING:
            return body
        return ir.Unit(body, tuple(self.rules.items()), tuple(self.strings))

    def unwind(self, number: int) -> ir.Node:
        nodes: list[ir.Node] = []
        while number >= 0:
            top, number = self.stacks[number]
            nodes = [ir.lexeme(ir.sequence(*nodes))] if top is _LEXEME_END else [*nodes, top]
            self.budget.spend(1 + len(nodes) // 16)
        return ir.sequence(*nodes)

    def steps(self, node: ir.Node, at: int) -> Iterator[tuple[tuple[ir.Node, ...], int]]:
        """The ways to replace `node`, each with the position that it reads up to."""
        match node:
            case ir.Literal(text):
                found = self.written[at : at + len(text)]
                if text.startswith(found):
                    yield (ir.literal(text[len(found) :]),), at + len(found)
            case ir.Chars(ranges):
                if charset.contains(ranges, self.written[at]):
                    yield (), at + 1
            case ir.Text():
                yield from self.read_string(node, at)
            case _:
                yield from ((nodes, at) for nodes in self.expansions(node))

    def expansions(self, node: ir.Node) -> list[tuple[ir.Node, ...]]:
        match node:
            case ir.Sequence(items):
                return [items]
            case ir.Choice(items):
                return [(item,) for item in items]
            case ir.Repeat(item, least, most):
                again = (item, ir.repeat(item, max(least - 1, 0), most and most - 1))
                return [again] if least else [again, ()]
            case ir.Lexeme(body):
                return [(body, _LEXEME_END)]
            case ir.Reference(name):
                return [(self.rules[name],) if name else ()]
            case ir.Unit(body, rules, strings):
                self.strings.update(dict.fromkeys(strings))
                self.rules.update(rules)
                return [(body,)]
            case ir.Machine(labels, states):
                moves = [
                    (labels[label], started_at(node, t, self.budget))
                    for label, t in states[0].edges
                ]
                return [*moves, ()] if states[0].accepting else [*moves]
            case ir.Members(members):
                self.budget.spend(len(members) ** 2 // 8)
                firsts = [(m.key, m.value, _others(node, i)) for i, m in enumerate(members)]
                may_be_empty = not node.least and not any(m.required for m in members)
                return [*firsts, ()] if may_be_empty else [*firsts]
        return [ir.children(node)]

    def read_string(self, text: ir.Text, at: int) -> Iterator[tuple[tuple[ir.Node, ...], int]]:
        found = _STRING_CONTENT.match(self.written, at)
        assert found
        value = json.loads(f'"{found[0]}"')
        machine = machine_of(text.language, self.budget)
        assert isinstance(machine, ir.Machine)
        state = 0
        for character in value if text.language is not ir.ANY_TEXT else "":
            self.budget.spend(2)
            following = next_state(machine, state, character)
            if following is None:
                return
            state = following
        least = max(text.least - len(value), 0)
        most = None if text.most is None else text.most - len(value)
        if most is not None and most < 0:
            return
        if found.end() < len(self.written):
            if machine.states[state].accepting and not least:
                yield (), found.end()
            return
        rest = started_at(machine, state, self.budget)
        if isinstance(rest, ir.Machine) and has_length(rest, least, most, self.budget):
            language = rest if state else text.language
            left = ir.EMPTY if most == 0 else ir.Text(language, least, most, text.encoding)
            yield (left,), found.end()


def _others(node: ir.Members, used: int) -> ir.Node:
    """What may follow one member: nothing, or a separator and some of the others."""
    kept = [i for i, member in enumerate(node.members) if i != used or member.repeats]
    members = tuple(node.members[i] for i in kept)
    needed = sum(member.required for member in members)
    least, most = max(node.least - 1, 0), node.most and node.most - 1
    room = len(members) if most is None else most
    if needed > room or (least > len(members) and not any(m.repeats for m in members)):
        return ir.NOTHING
    if not members or most == 0:
        return ir.EMPTY
    places = {old: new for new, old in enumerate(kept)}
    order = tuple(places[i] for i in node.sorted_order if i in places)
    at_least = max(least, 1) if least > needed or not needed else 0
    more = ir.sequence(node.separator, ir.Members(members, node.separator, at_least, most, order))
    return more if needed or least else ir.optional(more)
