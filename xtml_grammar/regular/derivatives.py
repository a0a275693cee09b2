"""Steps through a regular language one character at a time, by derivatives.

The derivative of a language by a character is what may still follow that character: by `a`, the
derivative of `ab|ac*|b` is `b|c*`. Each distinct derivative is a state of an automaton, so
nothing backtracks, and intersections, complements and lookaheads need no special construction.

Characters that the language never tells apart form an atom, and a set of atoms is a bit mask.
A term is a derivative, interned as an int. All work is budgeted.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget, TooComplex

DEAD, DONE, ANYTHING = 0, 1, 2
# What came before the current position: anchors depend on it.
START, AFTER_WORD, AFTER_LINE_BREAK, AFTER_OTHER = range(4)
# What `^` means under the multi-line flag.
LINE_START = ir.Anchor("line start")
_LINE_BREAK = charset.of("\n")


class Derivatives(NamedTuple):
    accepting: bool
    # The next term for each mask. The masks are disjoint.
    moves: dict[int, int]


class Atoms:
    def __init__(self, sets: list[Charset], budget: Budget) -> None:
        bounds = {point for ranges in sets for low, high in ranges for point in (low, high + 1)}
        self._starts = sorted(bounds)
        members: list[list[int]] = [[] for _ in self._starts]
        for number, ranges in enumerate(sets):
            for low, high in ranges:
                pieces = range(bisect_left(self._starts, low), bisect_right(self._starts, high))
                budget.spend(1 + len(pieces) // 8)
                for piece in pieces:
                    members[piece].append(number)
        bits: dict[tuple[int, ...], int] = {}
        self._bits = [bits.setdefault(tuple(m), 1 << len(bits)) if m else 0 for m in members]
        self.masks = dict.fromkeys(sets, 0)
        for signature, bit in bits.items():
            for number in signature:
                self.masks[sets[number]] |= bit

    def __len__(self) -> int:
        return len(self._starts)

    def bit(self, character: str) -> int:
        return self._bits[bisect_right(self._starts, ord(character)) - 1]

    def ranges(self, mask: int) -> Charset:
        starts = self._starts
        pieces = (i for i, bit in enumerate(self._bits) if bit & mask)
        return charset.merge((starts[i], starts[i + 1] - 1) for i in pieces)


class Stepper:
    def __init__(self, language: ir.Node, budget: Budget) -> None:
        nodes = ir.walk(language)
        budget.spend(len(nodes))
        letters = {c for node in nodes if type(node) is ir.Literal for c in node.text}
        sets = [charset.ALL, *(node.ranges for node in nodes if type(node) is ir.Chars)]
        sets += map(charset.of, sorted(letters))
        has_boundaries = any(type(node) is ir.Anchor and node.kind in "bB" for node in nodes)
        sets += [charset.WORD] if has_boundaries else []
        has_lines = LINE_START in nodes
        sets += [_LINE_BREAK] if has_lines else []
        self.atoms = Atoms(sets, budget)
        self._budget = budget
        self._all = self.atoms.masks[charset.ALL]
        self._word = self.atoms.masks[charset.WORD] if has_boundaries else 0
        self._line_break = self.atoms.masks[_LINE_BREAK] if has_lines else 0
        others = ~(self._word | self._line_break)
        contexts = {AFTER_WORD: self._word, AFTER_LINE_BREAK: self._line_break, AFTER_OTHER: others}
        self._contexts = [(part, context) for context, part in contexts.items() if part]
        self._terms: list[tuple[Any, ...]] = [("or", frozenset()), ("done",), ("anything",)]
        self._numbers = {term: number for number, term in enumerate(self._terms)}
        self._steps: dict[tuple[int, int], Derivatives | None] = {}
        has_start = has_lines or ir.Anchor("^") in nodes
        self.start = (self._then(language, DONE), START if has_start else AFTER_OTHER)

    def advance(self, state: tuple[int, int]) -> tuple[bool, list[tuple[int, tuple[int, int]]]]:
        """Whether a state accepts, and its edges as pairs of a mask and the next state."""
        accepting, moves = self._step(*state)
        return accepting, [
            (mask & part, (term, context))
            for term, mask in moves.items()
            for part, context in self._contexts
            if mask & part
        ]

    def matches(self, text: str) -> bool:
        term, context = self.start
        for character in text:
            bit = self.atoms.bit(character)
            moves = self._step(term, context).moves
            term = next((after for after, mask in moves.items() if mask & bit), DEAD)
            context = AFTER_WORD if bit & self._word else AFTER_OTHER
            context = AFTER_LINE_BREAK if bit & self._line_break else context
            if term in (DEAD, ANYTHING):
                break
        return self._step(term, context).accepting

    def _intern(self, *term: Any) -> int:
        number = self._numbers.setdefault(term, len(self._terms))
        if number == len(self._terms):
            self._terms.append(term)
        return number

    def _then(self, node: ir.Node, rest: int, progress: int = 0) -> int:
        """`node` from its item, repetition, character or state `progress`, and then `rest`."""
        if node is ir.ANY_TEXT and rest == DONE:
            return ANYTHING
        return self._intern("then", node, progress, rest)

    def _join(self, kind: str, terms: Iterable[int]) -> int:
        neutral, absorbing = (DEAD, ANYTHING) if kind == "or" else (ANYTHING, DEAD)
        flat: set[int] = set()
        for term in terms:
            flat.update(self._terms[term][1] if self._terms[term][0] == kind else (term,))
        flat.discard(neutral)
        self._budget.spend(2 + len(flat) // 8)
        if absorbing in flat:
            return absorbing
        return self._intern(kind, frozenset(flat)) if len(flat) > 1 else next(iter(flat), neutral)

    def _negate(self, term: int) -> int:
        if term in (DEAD, ANYTHING):
            return ANYTHING if term == DEAD else DEAD
        return self._intern("not", term)

    def _step(self, term: int, context: int) -> Derivatives:
        if (term, context) not in self._steps:
            self._steps[term, context] = None
            self._steps[term, context] = self._derive(term, context)
        step = self._steps[term, context]
        if step is None:  # a lookahead in a loop that consumes nothing
            raise TooComplex
        return step

    def _derive(self, term: int, context: int) -> Derivatives:
        match self._terms[term]:
            case ("not", inner):
                accepting, moves = self._step(inner, context)
                total = moves | {DEAD: self._all & ~sum(moves.values())}
                edges = [(mask, self._negate(after)) for after, mask in total.items()]
                return Derivatives(not accepting, self._disjoint(edges))
            case ("and", parts):
                steps = [self._step(part, context) for part in sorted(parts)]
                edges = [(self._all, ANYTHING)]
                for step in steps:
                    self._budget.spend(1 + len(edges) * len(step.moves) // 8)
                    edges = [
                        (mask & other, self._join("and", (after, also)))
                        for mask, after in edges
                        for also, other in step.moves.items()
                        if mask & other
                    ]
                return Derivatives(all(step.accepting for step in steps), self._disjoint(edges))
        return self._closure(term, context)

    def _closure(self, root: int, context: int) -> Derivatives:
        """Follow every move that consumes nothing. Anchors narrow what may come next."""
        accepting = False
        edges: list[tuple[int, int]] = []
        pending = [(root, self._all, True)]
        seen = set(pending)

        def visit(term: int, narrowed: int = -1, can_end: bool = True) -> None:
            entry = (term, allowed & narrowed, may_end and can_end)
            if entry not in seen:
                seen.add(entry)
                pending.append(entry)

        while pending:
            term, allowed, may_end = pending.pop()
            self._budget.spend(3)
            kind, *fields = self._terms[term]
            if kind == "then":
                node, progress, rest = fields
                if type(node) is ir.Chars:
                    edges.append((allowed & self.atoms.masks[node.ranges], rest))
                elif type(node) is ir.Literal:
                    last = progress + 1 == len(node.text)
                    after = rest if last else self._then(node, rest, progress + 1)
                    edges.append((allowed & self.atoms.bit(node.text[progress]), after))
                elif type(node) is ir.Anchor:
                    self._pass_anchor(node.kind, context, rest, visit)
                else:
                    for opened in self._open(node, progress, rest):
                        visit(opened)
            elif kind == "or":
                for part in fields[0]:
                    visit(part)
            elif kind in ("done", "anything"):
                accepting |= may_end
                edges += [(allowed, ANYTHING)] if kind == "anything" else []
            else:
                step = self._step(term, context)
                accepting |= may_end and step.accepting
                edges += [(allowed & mask, after) for after, mask in step.moves.items()]
        return Derivatives(accepting, self._disjoint(edges))

    def _pass_anchor(self, kind: str, context: int, rest: int, visit: Callable[..., None]) -> None:
        if kind == "$":
            visit(rest, 0)
        elif kind == "^":
            if context == START:
                visit(rest)
        elif ir.Anchor(kind) is LINE_START:
            if context in (START, AFTER_LINE_BREAK):
                visit(rest)
        elif (kind == "b") == (context == AFTER_WORD):
            visit(rest, ~self._word)
        else:
            visit(rest, self._word, False)

    def _open(self, node: ir.Node, progress: int, rest: int) -> list[int]:
        then = self._then
        match node:
            case ir.Sequence(items):
                if not items:
                    return [rest]
                after = rest if progress + 1 == len(items) else then(node, rest, progress + 1)
                return [then(items[progress], after)]
            case ir.Choice(items):
                return [then(item, rest) for item in items]
            case ir.Repeat(item, least, most):
                count = min(progress + 1, least) if most is None else progress + 1
                again = then(item, rest if count == most else then(node, rest, count))
                return [again, rest] if progress >= least else [again]
            case ir.Machine(labels, states):
                accepting, edges = states[progress]
                moves = [then(labels[label], then(node, rest, target)) for label, target in edges]
                return [*moves, rest] if accepting else moves
            case ir.Rule(_, body):
                return [then(body, rest)]
            case ir.Lookahead(language):
                return [self._join("and", (then(language, DONE), rest))]
            case ir.Intersection(items) if rest == DONE:
                return [self._join("and", (then(item, DONE) for item in items))]
            case ir.Complement(item) if rest == DONE:
                return [self._negate(then(item, DONE))]
        raise TypeError(f"{type(node).__name__} can't stand here in a regular language")

    def _disjoint(self, edges: list[tuple[int, int]]) -> dict[int, int]:
        by_mask: dict[int, list[int]] = {}
        for mask, term in edges:
            if mask and term != DEAD:
                by_mask.setdefault(mask, []).append(term)
        blocks: list[tuple[int, list[int]]] = []
        covered = 0
        for mask, terms in by_mask.items():
            if mask & covered:
                self._budget.spend(len(blocks))
                split = [(block & ~mask, others) for block, others in blocks]
                split += [
                    (block & mask, others + terms) for block, others in blocks if block & mask
                ]
                blocks = [block for block in split if block[0]]
            if mask & ~covered:
                blocks.append((mask & ~covered, terms))
            covered |= mask
        moves: dict[int, int] = {}
        for mask, terms in blocks:
            term = terms[0] if len(terms) == 1 else self._join("or", terms)
            moves[term] = moves.get(term, 0) | mask
        return moves
