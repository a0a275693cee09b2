"""Lays a machine out as few rules: each rule makes every state dearer for xgrammar to compile."""

from __future__ import annotations

import hashlib
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from xtml_grammar import ir

_MOST_INLINED_OPTIONS = 3
_LONGEST_INLINED = 400


class Layout(NamedTuple):
    """Options are templates: `{3}` is a label, and `{name}x7` is the rule of state 7."""

    digest: str
    start: tuple[str, ...]
    rules: dict[int, tuple[str, ...]]


@lru_cache(256)
def lay_out(states: tuple[ir.State, ...], labels_are_rules: bool) -> Layout:
    """Copying a label is free where it only names a rule; otherwise it would copy states."""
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
                for rest in inlined.get(target) or (f"{{name}}x{target}",)
            )
            + ("",) * accepting
        )
        if labels_are_rules:
            is_small = len(options) <= _MOST_INLINED_OPTIONS
        else:
            is_small = not edges or (len(options) == 1 and uses[number] == 1)
        is_small = is_small and len(options[0]) < _LONGEST_INLINED
        if number not in returned_to and (is_small or number == 0):
            inlined[number] = options
        else:
            rules[number] = options
    digest = hashlib.blake2b(repr(rules | inlined).encode(), digest_size=16).hexdigest()
    return Layout(digest, inlined.get(0) or ("{name}x0",), rules)
