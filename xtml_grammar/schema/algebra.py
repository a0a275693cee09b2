"""Intersects shapes, and finds those that are surely empty.

Two shapes of one type meet in one shape, keyword by keyword. Two unions are crossed pair by pair:
(string or integer) and (null or a number up to 5) leave the integers up to 5.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest

from xtml_grammar import ir, limits
from xtml_grammar.limits import Budget
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.schema.shapes import (
    ANY,
    EVERYTHING,
    NONE,
    Array,
    Number,
    Object,
    Shape,
    String,
    Term,
    both,
    lower_limit,
    meet_numbers,
)

_ANY_STRING = String()


class TooManyAlternatives(Exception):
    """Crossing two unions would give too many shapes, so one of them has to be relaxed."""


def _joined[Item](left: tuple[Item, ...], right: tuple[Item, ...]) -> tuple[Item, ...]:
    """The items of both, each once."""
    return tuple(dict.fromkeys(left + right)) if left and right else left or right


class Algebra:
    def __init__(self, budget: Budget, is_empty: Callable[[Term], bool]) -> None:
        self._budget = budget
        self._is_empty = is_empty
        self._steppers: dict[ir.Node, Stepper] = {}

    def cross(self, left: tuple[Shape, ...], right: tuple[Shape, ...]) -> tuple[Shape, ...]:
        if left is EVERYTHING or right is EVERYTHING:
            return right if left is EVERYTHING else left
        self._budget.spend(len(left) * len(right) // 16)
        shapes: dict[Shape, None] = {}
        for one in left:
            for other in right:
                if type(one) is type(other) and (shape := self.meet(one, other)) is not None:
                    shapes[shape] = None
            if len(shapes) > max(limits.MAX_ALTERNATIVES, len(left) + len(right)):
                raise TooManyAlternatives
        return tuple(shapes)

    def meet(self, left: Shape, right: Shape) -> Shape | None:
        self._budget.spend(8)
        match left, right:
            case String(), String():
                return self._meet_strings(left, right)
            case Number(), Number():
                return meet_numbers(left, right)
            case Array(), Array():
                return self._meet_arrays(left, right)
            case Object(), Object():
                return self._meet_objects(left, right)
        return left if left == right else None

    def matches(self, language: ir.Node, text: str) -> bool:
        if language is ir.ANY_TEXT:
            return True
        if language not in self._steppers:
            self._steppers[language] = Stepper(language, self._budget)
        self._budget.spend(2 + len(text))
        return self._steppers[language].matches(text)

    def member_term(self, shape: Object, key: str, own: Term) -> Term:
        """All that `shape` asks of the value at `key`; `own` is its entry in `fields`."""
        for rule in shape.rules:
            if key not in rule.exempt and self.matches(rule.keys, key):
                own = both(own, rule.term)
        return own

    def _meet_strings(self, left: String, right: String) -> String | None:
        language = ir.intersection(left.language, right.language)
        least, most = max(left.least, right.least), lower_limit(left.most, right.most)
        if language is ir.NOTHING or (most is not None and most < least):
            return None
        values = left.values if right.values is None else right.values
        if values is None:
            return String(language, least, most, None, left.origins + right.origins)
        if left == _ANY_STRING:
            self._budget.spend(len(values) // 2)
            return right
        shared = set(left.values or values)
        self._budget.spend((len(values) + len(shared)) // 4)
        values = tuple(
            value
            for value in values
            if value in shared
            and least <= len(value) <= (len(value) if most is None else most)
            and self.matches(language, value)
        )
        return String(values=values) if values else None

    def _meet_arrays(self, left: Array, right: Array) -> Array | None:
        pairs = zip_longest(left.prefix, right.prefix)
        self._budget.spend(len(left.prefix) + len(right.prefix))
        prefix = tuple(
            both(left.rest if a is None else a, right.rest if b is None else b) for a, b in pairs
        )
        shape = Array(
            prefix,
            both(left.rest, right.rest),
            max(left.least, right.least),
            lower_limit(left.most, right.most),
            left.unique or right.unique,
            _joined(left.contains, right.contains),
            left.origins + right.origins,
        )
        if shape.most is not None and shape.most < shape.least:
            return None
        needed = [shape.item(i) for i in range(min(shape.least, len(prefix) + 1))]
        needed += [
            both(count.match, shape.rest)
            for count in shape.contains
            if count.least and count.start >= len(prefix)
        ]
        return None if any(map(self._is_empty, needed)) else shape

    def _meet_objects(self, left: Object, right: Object) -> Object | None:
        self._budget.spend(8 + len(left.fields) + len(right.fields) + len(left.names) // 4)
        fields = dict(left.fields)
        for key, term in right.fields:
            fields[key] = both(fields[key], term) if key in fields else term
        shape = Object(
            tuple(fields.items()),
            _joined(left.required, right.required),
            _joined(left.rules, right.rules),
            _joined(left.witnesses, right.witnesses),
            max(left.least, right.least),
            lower_limit(left.most, right.most),
            max(left.stance, right.stance),
            _joined(left.names, right.names),
            _joined(left.name_patterns, right.name_patterns),
            left.origins + right.origins,
        )
        if shape.most is not None and shape.most < max(shape.least, len(shape.required)):
            return None
        for key in shape.required:
            term = self.member_term(shape, key, fields.get(key, ANY))
            if term == NONE or (
                term and (len(term) > 1 or term[0].negated) and self._is_empty(term)
            ):
                return None
        return shape
