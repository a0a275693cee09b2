"""Writes a machine as rule templates: one for each state that is more than a link in a chain.

For `a b (c | d)*`, the start is `a b loop`, and the only rule is `loop ::= c loop | d loop | ""`.
Templates know their labels only by number, so all machines of one shape share them.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.caching import bounded

_LONGEST_INLINED = 400


class Templates(NamedTuple):
    """In each, `{3}` is a label, and `{name}7` is the rule with the number 7."""

    digest: str
    start: tuple[str, ...]
    rules: dict[int, tuple[str, ...]]


def digest(identity: str) -> str:
    return hashlib.blake2b(identity.encode(), digest_size=6).hexdigest()


def templates(start: tuple[str, ...], rules: dict[int, tuple[str, ...]]) -> Templates:
    return Templates(digest(repr((start, rules))), start, rules)


@bounded(256)
def machine_templates(states: tuple[ir.State, ...]) -> Templates:
    uses = Counter(target for state in states for _, target in state.edges)
    returned_to = {t for n, state in enumerate(states) for _, t in state.edges if t <= n}
    inlined: dict[int, tuple[str, ...]] = {n: ("",) for n, s in enumerate(states) if not s.edges}
    rules: dict[int, tuple[str, ...]] = {}
    for number, (accepting, edges) in reversed(list(enumerate(states))):
        ways = [(label, inlined.get(target, (f"{{name}}{target}",))) for label, target in edges]
        found = [f"{{{label}}} {rest}".rstrip() for label, (rest,) in ways] + [""] * accepting
        is_link = len(found) == uses[number] == 1 and len(found[0]) < _LONGEST_INLINED
        is_inlined = not edges or (number not in returned_to and (is_link or number == 0))
        (inlined if is_inlined else rules)[number] = tuple(found)
    return templates(inlined.get(0, ("{name}0",)), rules)
