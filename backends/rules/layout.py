"""Lays machines and permutations out as rules. xgrammar's time follows both rules and elements."""

from __future__ import annotations

import hashlib
from collections import Counter
from functools import cache
from itertools import combinations
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import bounded

# A rule costs about as much as this many elements in other rules.
_ELEMENTS_PER_RULE = 6
_LONGEST_INLINED = 400


class Layout(NamedTuple):
    """Templates: `{3}` is a label, and `{name}7` is the rule with the number 7."""

    digest: str
    start: tuple[str, ...]
    rules: dict[int, tuple[str, ...]]


def _layout(start: tuple[str, ...], rules: dict[int, tuple[str, ...]]) -> Layout:
    digest = hashlib.blake2b(repr((start, rules)).encode(), digest_size=16).hexdigest()
    return Layout(digest, start, rules)


@bounded(256)
def lay_out_machine(states: tuple[ir.State, ...], labels_are_rules: bool) -> Layout:
    """Copying a label is cheap where it only names a rule; otherwise it would copy states."""
    uses = Counter(target for state in states for _, target in state.edges)
    returned_to = {t for n, state in enumerate(states) for _, t in state.edges if t <= n}
    inlined: dict[int, tuple[str, ...]] = {}
    rules: dict[int, tuple[str, ...]] = {}
    for number in reversed(range(len(states))):
        accepting, edges = states[number]
        options = (
            tuple(
                f"{{{label}}} {rest}".rstrip()
                for label, target in edges
                for rest in inlined.get(target) or (f"{{name}}{target}",)
            )
            + ("",) * accepting
        )
        if labels_are_rules:
            size = sum(option.count("{") for option in options)
            is_small = uses[number] * (size + len(options) - 2) <= size + _ELEMENTS_PER_RULE
        else:
            is_small = not edges or (len(options) == 1 and uses[number] == 1)
        is_small = is_small and len(options[0]) < _LONGEST_INLINED
        if number not in returned_to and (is_small or number == 0):
            inlined[number] = options
        else:
            rules[number] = options
    return _layout(inlined.get(0) or ("{name}0",), rules)


@cache
def lay_out_permutation(count: int) -> Layout:
    """Any half of the labels in any order, then the other half.

    Both ends share the rules of the halves, so this takes half the elements of a subset machine.
    """
    numbers: dict[tuple[int, ...], int] = {}
    rules: dict[int, tuple[str, ...]] = {}

    def named(labels: tuple[int, ...]) -> str:
        if len(labels) == 1:
            return f"{{{labels[0]}}}"
        if labels not in numbers:
            numbers[labels] = len(numbers)
            rules[numbers[labels]] = orders(labels, False)
        return f"{{name}}{numbers[labels]}"

    def orders(labels: tuple[int, ...], is_whole: bool) -> tuple[str, ...]:
        options: list[str] = []
        for first in combinations(labels, len(labels) // 2):
            rest = tuple(label for label in labels if label not in first)
            is_used_once = is_whole and len(rest) > len(first)
            ends = orders(rest, False) if is_used_once else (named(rest),)
            options += (f"{named(first)} {end}" for end in ends)
        return tuple(options)

    return _layout(orders(tuple(range(count)), True) if count > 1 else ("{0}",), rules)
