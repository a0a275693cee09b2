"""The members of an object shape, written as JSON or as a call's arguments.

Each declared key is one member. All other keys are split into regions, in each of which the same
rules hold, and each region is a member that may repeat. For example, the property `id` beside
`patternProperties: {"^x-": …}` leaves three members: `id`, the keys that start with `x-`, and,
if the object is open, all the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from xtml_grammar import ir
from xtml_grammar.compiler.ordered import counted_in_order, in_order
from xtml_grammar.errors import brief
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.relaxation import ADMITS, BLOCKS, Effect, Loss
from xtml_grammar.schema.shapes import ANY, NONE, KeyRule, Object, Term, both

if TYPE_CHECKING:
    from xtml_grammar.compiler.values import Values

_MOST_KEY_REGIONS = 32
_MOST_BORROWED_NAMES = 64
_COUNTING_STEPS = 20_000


class Spelling(Protocol):
    """How one kind of object writes its members."""

    separator: ir.Node
    key_encoding: ir.Encoding
    is_ordered: bool

    def fixed_key(self, key: str) -> ir.Node: ...

    def free_key(self, text: ir.Node) -> ir.Node: ...

    def value(self, term: Term) -> ir.Node: ...


class ObjectCompiler:
    def __init__(
        self, shape: Object, values: Values, pointer: str, is_tool_root: bool = False
    ) -> None:
        self.shape = shape
        self.values = values
        self.pointer = pointer
        self.is_closed = values.settings.closes_objects and shape.is_closed(is_tool_root)
        own = dict(shape.fields)
        own.update((key, ANY) for key in shape.required if key not in own)
        if self.is_closed and len(shape.names) > len(own) + _MOST_BORROWED_NAMES:
            self.lose("properties", "other branches name too many keys to allow here", BLOCKS)
        elif self.is_closed:
            own.update((key, ANY) for key in shape.names if key not in own)
        for rule in (*shape.rules, *shape.witnesses):
            own.update((key, ANY) for key in sorted(rule.exempt.difference(own)))
        values.budget.spend(10 * len(own))
        member_term = values.normalizer.algebra.member_term
        self.terms = {key: member_term(shape, key, term) for key, term in own.items()}
        self.regions = self.other_keys()

    def lose(self, role: str, reason: str, effect: Effect = ADMITS) -> None:
        self.values.record.lose(
            Loss(role, reason, effect, "too_many_states"), self.pointer, self.shape.origins
        )

    def other_keys(self) -> list[KeyRule]:
        """Splits the keys beyond `terms` into languages, each with the term for its values."""
        allowed = ir.choice(*self.shape.name_patterns) if self.is_closed else ir.ANY_TEXT
        bars_all = any(r.keys is ir.ANY_TEXT and r.term == NONE for r in self.shape.rules)
        if allowed is ir.NOTHING or bars_all:
            return []
        undeclared = ir.complement(ir.choice(*map(ir.literal, self.terms)))
        regions = [KeyRule(allowed, ANY)]
        try:
            for rule in sorted(self.shape.rules, key=lambda rule: rule.term != NONE):
                regions = list(self.split(regions, rule))
                if len(regions) > _MOST_KEY_REGIONS:
                    raise TooComplex
        except TooComplex:
            self.values.budget.raise_if_exhausted()
            self.lose("patternProperties", "splits the keys in too many ways")
            regions = [KeyRule(ir.ANY_TEXT, ANY)]
        return [KeyRule(ir.intersection(keys, undeclared), term) for keys, term, _ in regions]

    def split(self, regions: list[KeyRule], rule: KeyRule) -> Iterator[KeyRule]:
        for keys, term, _ in regions:
            for side, both_terms in (
                (rule.keys, both(term, rule.term)),
                (ir.complement(rule.keys), term),
            ):
                part = ir.intersection(keys, side)
                if both_terms != NONE and self.has_keys(part):
                    yield KeyRule(part, both_terms)

    def has_keys(self, language: ir.Node) -> bool:
        if language in (ir.ANY_TEXT, ir.NOTHING):
            return language is ir.ANY_TEXT
        return machine_of(language, self.values.budget) is not ir.NOTHING

    def members(self, spelling: Spelling) -> ir.Node:
        """With a witness, such as "some key has no integer", each key that could be it is a way."""
        required = set(self.shape.required)
        if not self.shape.witnesses:
            return self.build(spelling, self.terms, required, [])
        witness, *others = self.shape.witnesses
        matches = self.values.normalizer.algebra.matches
        keys = [k for k in self.terms if k not in witness.exempt and matches(witness.keys, k)]
        keys = [
            k for k in keys if spelling.value(both(self.terms[k], witness.term)) is not ir.NOTHING
        ]
        if others or len(keys) > _MOST_KEY_REGIONS:
            self.lose("patternProperties", "excludes objects in too many ways")
        if len(keys) > _MOST_KEY_REGIONS:
            return self.build(spelling, self.terms, required, [])
        ways = []
        for key in keys:
            terms = self.terms | {key: both(self.terms[key], witness.term)}
            ways.append(self.build(spelling, terms, required | {key}, []))
        for region in self.regions:
            needed = KeyRule(
                ir.intersection(region.keys, witness.keys), both(region.term, witness.term)
            )
            ways.append(self.build(spelling, self.terms, required, [needed]))
        return ir.choice(*ways)

    def build(
        self, spelling: Spelling, terms: dict[str, Term], required: set[str], needed: list[KeyRule]
    ) -> ir.Node:
        values, shape = self.values, self.shape
        values.budget.spend(5 * len(terms))
        members, keys = [], []
        for key, term in terms.items():
            value = spelling.value(term)
            name = value if value is ir.NOTHING else spelling.fixed_key(key)
            if name is not ir.NOTHING:
                members.append(ir.Member(name, value, key in required, False))
                keys.append(key)
            elif key in required:
                why = values.record.why(term) if value is ir.NOTHING else "its name spells a marker"
                return values.record.fail(
                    f"the required member {brief(key)} can't be written: {why}"
                )
        for region in (*needed, *self.regions):
            is_needed = any(region is rule for rule in needed)
            value = spelling.value(region.term)
            name = (
                value if value is ir.NOTHING else spelling.free_key(self.key_text(region, spelling))
            )
            if name is not ir.NOTHING:
                members.append(ir.Member(name, value, is_needed, not is_needed))
            elif is_needed:
                return ir.NOTHING
        fewest = sum(member.required for member in members)
        endless = any(member.repeats for member in members)
        least, most = (shape.least if shape.least > fewest else 0), shape.most
        if (most is not None and most < max(fewest, least)) or (
            least > len(members) and not endless
        ):
            return values.record.fail(f"no number of members fits at {brief(self.pointer)}")
        if not members or most == 0:
            return ir.EMPTY
        most = None if most is not None and most >= len(members) and not endless else most
        if spelling.is_ordered:
            return self.ordered(members, spelling.separator, least, most)
        order = (*sorted(range(len(keys)), key=keys.__getitem__), *range(len(keys), len(members)))
        node = ir.Members(tuple(members), spelling.separator, least, most, order)
        values.record.mark(node, self.pointer, shape.origins)
        return node

    def ordered(
        self, members: list[ir.Member], separator: ir.Node, least: int, most: int | None
    ) -> ir.Node:
        if least or most is not None:
            budget = Budget(_COUNTING_STEPS)
            try:
                return counted_in_order(members, separator, least, most, budget)
            except TooComplex:
                for keyword, bound in (("minProperties", least or None), ("maxProperties", most)):
                    if bound is not None:
                        self.lose(keyword, "takes too many states to count")
            finally:
                self.values.budget.spend(budget.spent)
        return in_order(members, separator)

    def key_text(self, region: KeyRule, spelling: Spelling) -> ir.Node:
        try:
            if not self.has_keys(region.keys):
                return ir.NOTHING
            return self.values.scalars.key_text(
                region.keys, spelling.key_encoding, self.pointer, self.shape.origins
            )
        except TooComplex:
            self.values.budget.raise_if_exhausted()
            self.lose("patternProperties", "has too many keys to tell others from", BLOCKS)
            return ir.NOTHING
