"""Steps through a regular language one character at a time, by derivatives.

The derivative of a language by a character is what may still follow that character: by `a`, the
derivative of `ab|ac*|b` is `b|c*`. Each distinct derivative is a state of an automaton, so
nothing backtracks, and intersections, complements and lookaheads need no special construction.

Characters that the language never tells apart form an atom, and a set of atoms is a bit mask.
A term is a place in the expression together with all that follows it, interned as an int. A
derivative is a set of terms, any of which may match. Each term's moves are worked out once, so a
state costs only the merging of those moves. All work is budgeted.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.limits import Budget, TooComplex

type Derivative = frozenset[int]
# A derivative, and what came before the current position.
type Position = tuple[Derivative, int]
# Whether the string may end here, and the next derivative for each mask.
type Moves = tuple[bool, list[tuple[int, Derivative]]]

# The terms for the empty string and for every string.
_DONE, _ANYTHING = 0, 1
_DEAD: Derivative = frozenset()
_FREE: Derivative = frozenset([_ANYTHING])
# What came before the current position: anchors depend on it.
START, AFTER_WORD, AFTER_LINE_BREAK, AFTER_OTHER = range(4)
# What `^` means under the multi-line flag.
LINE_START = ir.Anchor("line start")
_LINE_BREAK = charset.of("\n")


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
        # A term is (node, progress, rest), ("and", derivatives, 0) or ("not", derivative, 0).
        self._terms: list[tuple[Any, Any, int]] = [("done", 0, 0), ("anything", 0, 0)]
        self._numbers = {term: number for number, term in enumerate(self._terms)}
        # By context. The masks of a term's moves may overlap, and a derivative's are disjoint.
        self._term_moves: list[dict[int, Moves | None]] = [{} for _ in range(4)]
        self._moves: dict[Position, Moves] = {}
        self._partitions: dict[tuple[int, ...], list[tuple[int, list[int]]]] = {}
        has_start = has_lines or ir.Anchor("^") in nodes
        self.start: Position = (self._whole(language), START if has_start else AFTER_OTHER)

    def advance(self, state: Position) -> tuple[bool, list[tuple[int, Position]]]:
        """Whether a state accepts, and its edges as pairs of a mask and the next state."""
        accepting, moves = self._derive(*state)
        return accepting, [
            (mask & part, (after, context))
            for mask, after in moves
            for part, context in self._contexts
            if mask & part
        ]

    def matches(self, text: str) -> bool:
        current, context = self.start
        for character in text:
            bit = self.atoms.bit(character)
            _, moves = self._step(current, context)
            current = next((after for mask, after in moves if mask & bit), _DEAD)
            context = AFTER_WORD if bit & self._word else AFTER_OTHER
            context = AFTER_LINE_BREAK if bit & self._line_break else context
            if current in (_DEAD, _FREE):
                break
        return self._step(current, context)[0]

    def _intern(self, term: tuple[Any, Any, int]) -> int:
        number = self._numbers.get(term)
        if number is None:
            number = self._numbers[term] = len(self._terms)
            self._terms.append(term)
        return number

    def _whole(self, node: ir.Node) -> Derivative:
        return _FREE if node is ir.ANY_TEXT else frozenset([self._intern((node, 0, _DONE))])

    def _all_of(self, derivatives: Iterable[Derivative]) -> Derivative:
        flat: set[Derivative] = set()
        for derivative in derivatives:
            if not derivative:
                return _DEAD
            kind, parts, _ = self._terms[next(iter(derivative))]
            flat.update(parts if kind == "and" and len(derivative) == 1 else (derivative,))
        flat.discard(_FREE)
        self._budget.spend(2 + len(flat) // 8)
        if len(flat) > 1:
            return frozenset([self._intern(("and", frozenset(flat), 0))])
        return next(iter(flat), _FREE)

    def _negate(self, derivative: Derivative) -> Derivative:
        if derivative in (_DEAD, _FREE):
            return _DEAD if derivative else _FREE
        return frozenset([self._intern(("not", derivative, 0))])

    def _step(self, derivative: Derivative, context: int) -> Moves:
        """`_derive`, for a derivative that may be asked about again."""
        found = self._moves.get((derivative, context))
        if found is None:
            found = self._moves[derivative, context] = self._derive(derivative, context)
        return found

    def _derive(self, derivative: Derivative, context: int) -> Moves:
        known, accepting, work = self._term_moves[context], False, 0
        by_mask: dict[int, Derivative] = {}
        for term in derivative:
            may_end, moves = known.get(term) or self._find_moves(term, context)
            accepting |= may_end
            for mask, after in moves:
                after = by_mask[mask] = by_mask[mask] | after if mask in by_mask else after
                work += 16 + len(after)
        merged: dict[Derivative, int] = {}
        for block, masks in self._partition(tuple(by_mask)):
            after = by_mask[masks[0]]
            if len(masks) > 1:
                after = after.union(*map(by_mask.__getitem__, masks))
                work += 48 + 2 * len(after)
            after = _FREE if _ANYTHING in after else after
            merged[after] = merged.get(after, 0) | block
        self._budget.spend(5 + work // 96)
        return accepting, [(mask, after) for after, mask in merged.items()]

    def _partition(self, masks: tuple[int, ...]) -> list[tuple[int, list[int]]]:
        """Disjoint blocks, each with the masks that cover it. Most states repeat the same masks."""
        if masks not in self._partitions:
            blocks: list[tuple[int, list[int]]] = []
            covered = 0
            for mask in masks:
                if mask & covered:
                    self._budget.spend(1 + len(blocks) // 4)
                    inside = [(b & mask, [*others, mask]) for b, others in blocks if b & mask]
                    blocks = [(b & ~mask, others) for b, others in blocks if b & ~mask] + inside
                if mask & ~covered:
                    blocks.append((mask & ~covered, [mask]))
                covered |= mask
            self._partitions[masks] = blocks
        return self._partitions[masks]

    def _find_moves(self, term: int, context: int) -> Moves:
        known = self._term_moves[context]
        if term in known:  # a lookahead in a loop that consumes nothing
            raise TooComplex
        known[term] = None
        kind, inner, _ = self._terms[term]
        if kind == "not":
            rejects, edges = self._step(inner, context)
            total = [*edges, (self._all & ~sum(mask for mask, _ in edges), _DEAD)]
            accepting, edges = not rejects, [(mask, self._negate(after)) for mask, after in total]
        elif kind == "and":
            accepting, edges = self._product([self._step(part, context) for part in inner])
        else:
            accepting, edges = self._closure(term, context)
        found = known[term] = accepting, [edge for edge in edges if edge[0] and edge[1]]
        return found

    def _product(self, factors: list[Moves]) -> Moves:
        ways: list[tuple[int, tuple[Derivative, ...]]] = [(self._all, ())]
        for _, moves in factors:
            self._budget.spend(1 + len(ways) * len(moves) // 8)
            ways = [
                (m & other, (*w, after)) for m, w in ways for other, after in moves if m & other
            ]
        edges = [(mask, self._all_of(way)) for mask, way in ways]
        return all(accepting for accepting, _ in factors), edges

    def _closure(self, root: int, context: int) -> Moves:
        """Follow every move that consumes nothing. Anchors narrow what may come next."""
        accepting, terms = False, self._terms
        targets: dict[int, list[int]] = {}
        pending = [(terms[root], self._all, True)]
        seen = set()
        while pending:
            entry = (node, progress, rest), allowed, may_end = pending.pop()
            kind = type(node)
            if kind is ir.Chars:
                targets.setdefault(allowed & self.atoms.masks[node.ranges], []).append(rest)
            elif kind is ir.Literal:
                after = self._rest_of(node, progress, len(node.text), rest)
                targets.setdefault(allowed & self.atoms.bit(node.text[progress]), []).append(after)
            elif node == "done":
                accepting |= may_end
            elif node == "anything" or (node is ir.ANY_TEXT and rest == _DONE):
                accepting |= may_end
                targets.setdefault(allowed, []).append(_ANYTHING)
            elif entry not in seen:
                seen.add(entry)
                if kind is ir.Anchor:
                    if passage := self._pass_anchor(node, context):
                        pending.append((terms[rest], allowed & passage[0], may_end and passage[1]))
                elif kind is str:
                    term = self._numbers[entry[0]]
                    can_end, moves = self._step(frozenset([term]), context)
                    accepting |= may_end and can_end
                    for mask, following in moves:
                        targets.setdefault(allowed & mask, []).extend(following)
                else:
                    opened = self._open(node, progress, rest)
                    self._budget.spend(1 + len(opened))
                    for part in opened:
                        pending.append((part, allowed, may_end))
        return accepting, [(mask, frozenset(after)) for mask, after in targets.items()]

    def _rest_of(self, node: ir.Node, progress: int, length: int | None, rest: int) -> int:
        """The term after one more character, item or repetition of `node`."""
        return rest if progress + 1 == length else self._intern((node, progress + 1, rest))

    def _pass_anchor(self, anchor: ir.Anchor, context: int) -> tuple[int, bool] | None:
        """The atoms that may come next, and whether the end may. None if the anchor fails."""
        if anchor.kind == "$":
            return 0, True
        if anchor.kind == "^" or anchor is LINE_START:
            holds = context == START or (anchor is LINE_START and context == AFTER_LINE_BREAK)
            return (self._all, True) if holds else None
        needs_word = (anchor.kind == "b") != (context == AFTER_WORD)
        return (self._word, False) if needs_word else (~self._word, True)

    def _open(self, node: Any, progress: int, rest: int) -> list[tuple[Any, Any, int]]:
        """The terms that `node` may go on as, from its item, repetition or state `progress`."""
        kind, skipped = type(node), self._terms[rest]
        if kind is ir.Repeat:
            # Without a most, all counts past the least are the same.
            counted = min(progress, node.least - 1) if node.most is None else progress
            again = node.item, 0, self._rest_of(node, counted, node.most, rest)
            return [again, skipped] if progress >= node.least else [again]
        if kind is ir.Sequence:
            if not node.items:
                return [skipped]
            return [(node.items[progress], 0, self._rest_of(node, progress, len(node.items), rest))]
        if kind is ir.Choice:
            return [(item, 0, rest) for item in node.items]
        match node:
            case ir.Machine(labels, states):
                accepting, edges = states[progress]
                moves = [(labels[label], 0, self._intern((node, to, rest))) for label, to in edges]
                return [*moves, skipped] if accepting else [*moves]
            case ir.Rule(_, body):
                return [(body, 0, rest)]
            case ir.Lookahead(language):
                derivative = self._all_of((self._whole(language), frozenset([rest])))
            case ir.Intersection(items) if rest == _DONE:
                derivative = self._all_of(map(self._whole, items))
            case ir.Complement(item) if rest == _DONE:
                derivative = self._negate(self._whole(item))
            case _:
                raise TypeError(f"{kind.__name__} can't stand here in a regular language")
        return [self._terms[term] for term in derivative]
