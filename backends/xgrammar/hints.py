"""Writes a machine that has too many wide states to scan, such as one that counts characters.

Its edges call shared one-character rules, which compile at once. But xgrammar must then try nearly
every token at every step, unless another live state has already admitted it. A *hint* is such a
state: a dead end beside the real path, in a shape whose masks are ready. Where 40 more characters
are sure to fit, the hint `[^<|]{0,39} "\\x7f" never` admits every token of up to 40 plain
characters, and only the few others are tried. A hint is given anew before it runs out.

A state's *run* is how many hinted characters are sure to fit in it, and its *room* is how many
characters the upper bound is sure to leave.
"""

from __future__ import annotations

from functools import partial

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.counting import ENDLESS, Counter, Edges
from xtml_grammar.lowering.spelling import unspell
from xtml_grammar.regular.automaton import build_machine, distances
from xtml_grammar.regular.measure import measure

from .cost import scan_cost
from .nodes import Fused, Hint

# A class whose scan takes fewer milliseconds starts so few tokens that it needs no hint.
_WORTH_MS = 0.25
# A longer hint's length is rounded down to a multiple of 8, so that hints share their rules.
_EXACT_UP_TO = 15
# The length of the hint after a separator. Few words are longer.
_WORD = 16
# Few tokens are longer than this.
_HORIZON = 32
# Each of these rooms has its own counting blocks. The largest fits K3's longest token, of 256.
_ROOMS = (272, _HORIZON, 16, 8, 4, 0)
# A hint is given anew after this many characters: far from the bound, and near it.
_RENEWAL, _NEAR_RENEWAL = 16, 4
# Most tokens start with one of these.
_BULK = charset.union(charset.of(" "), charset.UPPER, charset.NON_ASCII)


class Hinted:
    """`free` is the label for free text, and `opening` the characters that no hint may hold.

    `slack` is the width of the length bounds that will be counted, or None if there are none.
    """

    def __init__(self, machine: ir.Machine, free: ir.Node, opening: str, slack: int | None) -> None:
        self._machine = machine
        self._is_counted = slack is not None
        classes = [unspell(label).raw for label in machine.labels]
        widest = charset.union(*classes) if free in machine.labels else _heaviest(classes, machine)
        self._ranges = charset.subtract(widest, charset.of(opening))
        self._to_finish = 0 if slack is None else max(distances(machine.states).values())
        self._covered: Charset = ()
        self._runs = [0] * len(machine.states)
        is_worth = scan_cost(self._ranges) >= _WORTH_MS and self._ranges[0][0] < 0x80
        if is_worth and (slack or 0) >= self._to_finish:
            self._covered = hinted_and_last(self._ranges)[0]
            runs = _runs(self._ranges, machine, classes, free)
            # When the length is counted, only an endless run is safe to hint: a finite one might
            # lead to a state from which the least length can't be reached.
            self._runs = [run if run == ENDLESS or slack is None else 0 for run in runs]
        accepting = [state.accepting for state in machine.states]
        self._counters = {
            room: Counter(accepting, partial(self._edges, room=room), partial(self._lead, room))
            for room in _ROOMS
        }
        self._up_to_bound = bounded(8192)(self._build_up_to_bound)

    def uncounted(self, budget: Budget) -> tuple[ir.Node, ir.Node]:
        """The first hint, and the machine that follows it."""

        def expand(state: int) -> tuple[bool, Edges]:
            budget.spend(20)
            return self._machine.states[state].accepting, self._edges(state, ENDLESS)

        return self._hint(0, ENDLESS), build_machine(0, expand, budget)

    def counted(self, least: int, most: int) -> ir.Node:
        return ir.sequence(self._hint(0, most), self._up_to_bound(0, least, most))

    def _build_up_to_bound(self, state: int, least: int, most: int) -> ir.Node:
        """As `Counter.within`, with blocks that know their room, and so can give hints."""
        if most < _NEAR_RENEWAL or not self._covered:
            return self._counters[0].within(state, least, most)
        room = next(room for room in _ROOMS if most > room)
        # The smallest power of two goes first, so that different bounds soon share their rules.
        block = (most - room) & -(most - room)
        block = block if room >= _HORIZON else min(block, _NEAR_RENEWAL)

        def rest(target: int, least: int, most: int) -> ir.Node:
            hint = self._hint(target, most) if most <= _HORIZON else ir.EMPTY
            return ir.sequence(hint, self._up_to_bound(target, least, most))

        return self._counters[room].around_block(state, least, most, block, rest)

    def _lead(self, room: int, state: int, count: int) -> ir.Node:
        return self._hint(state, room) if count == _RENEWAL else ir.EMPTY

    def _hint(self, state: int, room: int) -> ir.Node:
        count = min(self._runs[state], room - self._to_finish)
        if count == ENDLESS and not self._is_counted:
            # An endless hint must end where the next begins, or the parser would keep them all.
            return Hint(self._covered, None)
        count -= count % 8 if count > _EXACT_UP_TO else 0
        return Hint(self._ranges, count - 1) if count > 2 else ir.EMPTY

    def _edges(self, state: int, room: int) -> Edges:
        """A state's edges, each followed by a new hint where the live one has died.

        The hint `[^<|]{0,39}` still matches after `a`, so that edge needs none. After `<` or an
        escape it is dead, so those edges start another.
        """
        edges = []
        for number, target in self._machine.states[state].edges:
            raw, escapes = unspell(self._machine.labels[number])
            covered = charset.intersect(raw, self._covered)
            others = character(ir.choice(ir.chars(charset.subtract(raw, covered)), escapes))
            is_separator = charset.subtract(raw, charset.WORD) and scan_cost(raw) < _WORTH_MS
            word_fits = min(self._runs[target], room - self._to_finish) >= _WORD
            if is_separator and word_fits and not covered:
                # In the separator's own rule, the hint also covers tokens such as `.com`.
                word = ir.sequence(ir.Chars(raw), Hint(self._ranges, _WORD - 1))
                others = ir.choice(ir.rule("separator", word), character(escapes))
            renewal = self._hint(target, room)
            reaches_further = ENDLESS != self._runs[state] <= self._runs[target]
            after_covered = renewal if reaches_further else ir.EMPTY
            edges.append((ir.sequence(character(ir.chars(covered)), after_covered), target))
            edges.append((ir.sequence(others, renewal), target))
        return [edge for edge in edges if edge[0] is not ir.NOTHING]


@bounded(1024)
def character(spellings: ir.Node) -> ir.Node:
    """A shared rule for one character."""
    if spellings is ir.NOTHING:
        return spellings
    if type(spellings) is ir.Rule:
        return character(spellings.body) if measure(spellings.body) else spellings
    raw, escapes = unspell(spellings)
    if charset.covers(raw, _BULK) and raw != _BULK and not charset.covers(raw, charset.LOWER):
        # In an undeclared key, each state lacks the few letters that continue a declared key.
        # The rest of their classes is equal, so it gets one rule, which is scanned once.
        rest = ir.choice(ir.chars(charset.subtract(raw, _BULK)), escapes)
        return ir.rule("character", ir.choice(character(ir.Chars(_BULK)), character(rest)))
    # xgrammar scans a rule with only one use together with all that follows it, unless the rule
    # ends another. The outer rule is there for it to end.
    return ir.rule("character", Fused(spellings, None))


def hinted_and_last(ranges: Charset) -> tuple[Charset, str]:
    """The class that a hint repeats, and the character that closes it: ASCII, and rare."""
    by_rarity = (charset.of("\x7f"), charset.DIGIT, charset.UPPER, charset.ASCII)
    last = next(chr(found[-1][1]) for p in by_rarity if (found := charset.intersect(ranges, p)))
    return charset.subtract(ranges, charset.of(last)), last


def _heaviest(classes: list[Charset], machine: ir.Machine) -> Charset:
    """The class that takes longest to scan, over all its edges."""
    costs: dict[Charset, float] = {(): 0}
    for label in (label for state in machine.states for label, _ in state.edges):
        costs[classes[label]] = costs.get(classes[label], 0) + scan_cost(classes[label])
    return max(costs, key=costs.__getitem__)


def _runs(ranges: Charset, machine: ir.Machine, classes: list[Charset], free: ir.Node) -> list[int]:
    """For each state, the fewest characters of `ranges` after which another may be refused."""
    touches = [bool(charset.intersect(ranges, own)) for own in classes]
    refuses: dict[tuple[int, ...], bool] = {}
    rows = []
    for _, edges in machine.states:
        labels = tuple(label for label, _ in edges)
        if labels not in refuses:
            is_free = any(machine.labels[label] is free for label in labels)
            taken = charset.union(*(classes[label] for label in labels))
            refuses[labels] = not is_free and not charset.covers(taken, ranges)
        rows.append((refuses[labels], [edge for edge in edges if touches[edge[0]]]))
    found = distances(rows)
    return [found.get(state, ENDLESS) for state in range(len(rows))]
