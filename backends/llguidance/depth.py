"""Keeps llguidance from overflowing its stack on a long chain of rules.

llguidance compiles a rule where it first meets its name, by recursion that takes 4 kB of stack for
each rule. It does not enter a rule that is finished, or one that it is already in. So a deep
grammar gets a *preface*: a first alternative that can never match, and that names rules from the
bottom up. Each of them then finds the rules below it finished.

    start: never c b | "a" b
    b: "b" c
    c: "c" d

A cycle of rules has no bottom. One of its rules, the *pivot*, gets a preface for all the others,
which are compiled while llguidance is in the pivot. Only pivots within pivots then add depth.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

# llguidance compiles this many nested rules on a stack of 256 KiB.
_MOST_DEPTH = 48
# A preface names a rule once this many unfinished rules could nest in it.
_STRIDE = 8
# Strings and regexes are matched whole, so that a user's text is never taken for a rule's name.
_NAME = re.compile(r'"(?:[^"\\]++|\\.)*+"|/(?:[^/\\]++|\\.)*+/|([a-z]\w*+)|\w++')

# The rules that each rule names.
type _Graph = dict[str, list[str]]


def shallow(lines: list[str]) -> list[str]:
    """The same grammar, one rule to a line, in a form that llguidance compiles on a small stack."""
    if len(lines) <= _MOST_DEPTH:
        return lines
    bodies = {name.rstrip(): body for name, body in (line.split(":", 1) for line in lines)}
    unseen = dict(bodies)

    def fits(body: str, depth: int) -> bool:
        for name in _NAME.findall(body):
            if name in unseen and (depth == _MOST_DEPTH or not fits(unseen.pop(name), depth + 1)):
                return False
        return True

    return lines if fits(unseen.pop("start"), 1) else with_prefaces(bodies)


def with_prefaces(bodies: dict[str, str]) -> list[str]:
    """Raises RecursionError if the cycles are so entangled that the pivots nest too deeply."""
    uses = {name: _NAME.findall(body) for name, body in bodies.items() if name[0].islower()}
    # A rule with a parameter or a setting, such as `members::_`, can't stand in a preface.
    plain = {name for name in uses if bodies[name][0] != ":" and name.isidentifier()}
    heights: dict[str, int] = {}
    prefaces: dict[str, list[str]] = {}

    def add_preface(pivot: str, names: list[str], depth: int) -> None:
        if depth + _STRIDE >= _MOST_DEPTH:
            raise RecursionError
        graph = _within(uses, [name for name in names if name != pivot])
        prefaces[pivot] = preface = []
        for group in _cycles(graph):
            name = _pivot(group, graph, plain) if len(group) > 1 else group[0]
            if len(group) > 1:
                add_preface(name, group, depth + 1)
            heights[name] = 1 + max((heights.get(used, 0) for used in uses[name]), default=0)
            if name in plain and (len(group) > 1 or heights[name] >= _STRIDE):
                preface.append(name)
                heights[name] = 0

    add_preface("start", list(uses), 1)
    for name, preface in prefaces.items():
        bodies[name] = f" never {' '.join(preface)} |{bodies[name]}"
    return [*(f"{name}:{body}" for name, body in bodies.items()), 'never: never "-"']


def _pivot(group: list[str], graph: _Graph, plain: set[str]) -> str:
    """A rule without which the group's cycles are small: its busiest, or one in its middle."""
    inner = _within(graph, group)
    inward = Counter(used for names in inner.values() for used in set(names))

    def busiest(names: list[str]) -> str:
        return max(names, key=lambda name: (name in plain, inward[name] * len(set(inner[name]))))

    def largest_left(pivot: str) -> int:
        rest = _within(inner, [name for name in group if name != pivot])
        return max(map(len, _cycles(rest))) if pivot in plain else len(group)

    nearest_first, seen = group[:1], {group[0]}
    for name in nearest_first:
        nearest_first += dict.fromkeys(used for used in inner[name] if used not in seen)
        seen.update(inner[name])
    middle = nearest_first[len(group) * 2 // 5 : len(group) * 3 // 5 + 1]
    return min(busiest(group), busiest(middle), key=largest_left)


def _within(graph: _Graph, names: list[str]) -> _Graph:
    members = set(names)
    return {name: [used for used in graph[name] if used in members] for name in names}


def _cycles(graph: _Graph) -> Iterator[list[str]]:
    """Tarjan's strongly connected components, each after all those that it uses."""
    opened: list[str] = []
    # For each rule that was met, the lowest place in `opened` that it is known to reach.
    lowest: dict[str, int] = {}
    path = [("", -1, iter(graph))]
    while path:
        name, place, rest = path[-1]
        if (new := next((used for used in rest if used not in lowest), None)) is not None:
            lowest[new] = len(opened)
            path.append((new, len(opened), iter(graph[new])))
            opened.append(new)
            continue
        path.pop()
        if path:
            lowest[name] = min(lowest[used] for used in (name, *graph[name]))
            if lowest[name] == place:
                group, opened[place:] = opened[place:], []
                lowest.update(dict.fromkeys(group, len(graph)))
                yield group
