"""Compiles an object shape into the JsonObject nodes that some object fits.

Each declared key is one property. All other keys are split into regions, in each of which the same
rules hold. For example, the property `id` beside `patternProperties: {"^x-": …}` leaves three:
`id`, the keys that start with `x-`, and, if the object is open, all the rest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.compiler.record import Record
from xtml_grammar.errors import brief
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.ledger import Site
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.measure import measure, shortest_example
from xtml_grammar.relaxation import ADMITS, BLOCKS, Effect, Loss
from xtml_grammar.schema.algebra import Algebra
from xtml_grammar.schema.shapes import ANY, NONE, KeyRule, Object, Term, both

_MOST_KEY_REGIONS = 32
_MOST_BORROWED_NAMES = 64
_FEW_POSITIONS, _FEW_CLASSES = 200, 10


class ObjectScope(NamedTuple):
    """What the objects inside JSON have in common, or those that are a call's arguments."""

    algebra: Algebra
    record: Record
    budget: Budget
    value_of: Callable[[Term], ir.Node]
    can_write_key: Callable[[str], bool]
    ordered: bool


class ObjectCompiler:
    def __init__(self, shape: Object, site: Site, is_closed: bool, scope: ObjectScope) -> None:
        self.shape = shape
        self.site = site
        self.scope = scope
        own = dict(shape.fields)
        own.update((key, ANY) for key in shape.required if key not in own)
        if is_closed and len(shape.names) > len(own) + _MOST_BORROWED_NAMES:
            self.lose("properties", "other branches name too many keys to allow here", BLOCKS)
        elif is_closed:
            own.update((key, ANY) for key in shape.names if key not in own)
        for rule in (*shape.rules, *shape.witnesses):
            own.update((key, ANY) for key in sorted(rule.exempt.difference(own)))
        scope.budget.spend(10 * len(own))
        member_term = scope.algebra.member_term
        self.terms = {key: member_term(shape, key, term) for key, term in own.items()}
        self.regions = self.other_keys(is_closed)

    def lose(self, role: str, reason: str, effect: Effect = ADMITS) -> None:
        self.scope.record.lose(Loss(role, reason, effect, "too_many_states"), self.site)

    def other_keys(self, is_closed: bool) -> list[KeyRule]:
        """Splits the keys into languages, each with the term for the values of undeclared ones."""
        allowed = ir.choice(*self.shape.name_patterns) if is_closed else ir.ANY_TEXT
        bars_all = any(r.keys is ir.ANY_TEXT and r.term == NONE for r in self.shape.rules)
        if allowed is ir.NOTHING or bars_all:
            return []
        regions = [KeyRule(allowed, ANY)]
        try:
            for rule in sorted(self.shape.rules, key=lambda rule: rule.term != NONE):
                regions = list(self.split(regions, rule))
                if len(regions) > _MOST_KEY_REGIONS:
                    raise TooComplex
            regions = [r for r in regions if self.has_keys(r.keys)]
        except TooComplex:
            self.scope.budget.raise_if_exhausted()
            self.lose("patternProperties", "splits the keys in too many ways")
            return [KeyRule(ir.ANY_TEXT, ANY)]
        return regions

    def split(self, regions: list[KeyRule], rule: KeyRule) -> Iterator[KeyRule]:
        """A region that the rule does not touch stays as it is, so most languages stay small."""
        for region in regions:
            inside = ir.intersection(region.keys, rule.keys)
            term = both(region.term, rule.term)
            if term != NONE:
                if not self.has_keys(inside):
                    yield region
                    continue
                yield KeyRule(inside, term)
            outside = ir.intersection(region.keys, ir.complement(rule.keys))
            if outside is not ir.NOTHING:
                yield KeyRule(outside, region.term)

    def has_keys(self, language: ir.Node) -> bool:
        if language is ir.NOTHING:
            return False
        return self.has_example(language) or _count_strings(language, 1, self.scope.budget) > 0

    def ways(self) -> list[ir.Node]:
        """The JsonObjects that together make up the shape.

        There are several if the shape has a witness, such as "some key has no integer": one for
        each key or region that could be that key.
        """
        required = set(self.shape.required)
        if not self.shape.witnesses:
            return [self.build(self.terms, required)]
        witness, *others = self.shape.witnesses
        matches, value_of = self.scope.algebra.matches, self.scope.value_of
        keys = [k for k in self.terms if k not in witness.exempt and matches(witness.keys, k)]
        keys = [k for k in keys if value_of(both(self.terms[k], witness.term)) is not ir.NOTHING]
        if others or len(keys) > _MOST_KEY_REGIONS:
            self.lose("patternProperties", "excludes objects in too many ways")
        if len(keys) > _MOST_KEY_REGIONS:
            return [self.build(self.terms, required)]
        ways = []
        for key in keys:
            terms = self.terms | {key: both(self.terms[key], witness.term)}
            ways.append(self.build(terms, required | {key}))
        for language, term, _ in self.regions:
            needed = KeyRule(ir.intersection(language, witness.keys), both(term, witness.term))
            ways.append(self.build(self.terms, required, needed))
        return ways

    def build(
        self, terms: dict[str, Term], required: set[str], witness: KeyRule | None = None
    ) -> ir.Node:
        shape, (_, record, budget, value_of, can_write_key, ordered) = self.shape, self.scope
        budget.spend(8 * len(terms) + sum(map(len, terms)) // 4)
        declared, barred = [], 0
        for key, term in terms.items():
            value = value_of(term)
            if value is ir.NOTHING or not can_write_key(key):
                if key in required:
                    why = record.why(term) if value is ir.NOTHING else "its name spells a marker"
                    return record.fail(f"the required member {brief(key)} can't be written: {why}")
                value, barred = ir.NOTHING, barred + 1
            declared.append(ir.Property(key, value, key in required))
        others = []
        if witness:
            value = value_of(witness.term)
            if value is ir.NOTHING or not self.room(witness.keys, 1):
                return ir.NOTHING
            others.append(ir.Property(witness.keys, value, True))
        room = len(declared) - barred
        for keys, term, _ in self.regions:
            value = value_of(term)
            if value is not ir.NOTHING and (more := self.room(keys, max(shape.least, 1))):
                others.append(ir.Property(keys, value, False))
                room += more
        fewest = len(required) + bool(witness)
        least, most = (shape.least if shape.least > fewest else 0), shape.most
        if least > room or (most is not None and most < max(fewest, least)):
            return record.fail(f"no number of members fits at {brief(self.site.pointer)}")
        if most == 0:
            declared, others = [], []
        if not others:
            declared = [member for member in declared if member.value is not ir.NOTHING]
            most = None if most is not None and most >= len(declared) else most
        return record.mark(ir.JsonObject((*declared, *others), least, most, ordered), self.site)

    def room(self, language: ir.Node, enough: int) -> int:
        """How many undeclared keys a language holds. The count stops at `enough`."""
        if language is ir.ANY_TEXT or (enough == 1 and self.has_example(language)):
            return enough
        try:
            count = _count_strings(language, enough + len(self.terms), self.scope.budget)
        except TooComplex:
            self.scope.budget.raise_if_exhausted()
            return enough
        if count < enough + len(self.terms):
            count -= sum(self.scope.algebra.matches(language, key) for key in self.terms)
        return min(count, enough)

    def has_example(self, language: ir.Node) -> bool:
        """Whether a few guesses find an undeclared key. That spares an automaton."""
        if language is ir.ANY_TEXT:
            return True
        parts = ir.conjuncts(language)
        patterns = [part.item if isinstance(part, ir.Complement) else part for part in parts]
        if not all(map(_has_small_automaton, patterns)):
            return False
        guesses = (*map(shortest_example, patterns), " ", "")
        matches = self.scope.algebra.matches
        return any(key not in self.terms and matches(language, key) for key in guesses)


def _has_small_automaton(pattern: ir.Node) -> bool:
    """Each class of characters can double the states: `a.{30}b` needs billions."""
    facts = measure(pattern)
    if not facts or facts.size > _FEW_POSITIONS:
        return False
    classes = (count for ranges, count in facts.positions.items() if charset.size(ranges) > 1)
    return sum(classes) <= _FEW_CLASSES


def _count_strings(language: ir.Node, enough: int, budget: Budget) -> int:
    """How many strings a language holds. The count stops at `enough`."""
    machine = language if language is ir.NOTHING else machine_of(language, budget)
    if not isinstance(machine, ir.Machine):
        return 0
    sizes = [charset.size(label.ranges) for label in machine.labels if isinstance(label, ir.Chars)]
    # `ended` counts the whole strings so far, and `begun` the prefixes of longer ones by their
    # state. Every state can finish, so each prefix stands for at least one string.
    ended, begun = 0, Counter({0: 1})
    while begun and ended + begun.total() < enough:
        budget.spend(3 * len(begun))
        longer: Counter[int] = Counter()
        for state, paths in begun.items():
            ended += paths * machine.states[state].accepting
            for label, target in machine.states[state].edges:
                longer[target] += paths * sizes[label]
        begun = longer
    return enough if begun else min(ended, enough)
