"""Reads `oneOf` as a union in which each branch excludes all the others.

That is quadratic in the branches, but most large unions are tagged. If one branch requires
`"kind": "a"` and another `"kind": "b"`, they can't overlap, so neither has to exclude the other.
"""

from __future__ import annotations

from collections import Counter

from xtml_grammar import limits
from xtml_grammar.schema.algebra import TooManyAlternatives
from xtml_grammar.schema.claims import ClaimReader
from xtml_grammar.schema.shapes import ANY, Number, Object, Rational, Shape, Shapes, String

# The constants that tell a branch apart, or None if it has none.
Tag = frozenset[Rational | str] | None
_FEWEST_BRANCHES_TO_TAG = 8
_MOST_TAG_KEYS_TRIED = 4


def exactly_one(reader: ClaimReader, shapes: Shapes) -> Shapes:
    parts, budget = reader.own["oneOf"], reader.normalizer.budget
    branches = [reader.cross(shapes, reader.shapes(part)) for part in parts]
    tags = _tags(reader, branches)
    constants = [constant for tag in tags for constant in tag or ()]
    if all(tags) and len(set(constants)) == len(constants):
        return tuple(shape for branch in branches for shape in branch)
    budget.spend(len(parts) ** 2 // 16)
    result: list[Shape] = []
    room = max(limits.MAX_ALTERNATIVES, sum(map(len, branches)))
    for position, (branch, mine) in enumerate(zip(branches, tags, strict=True)):
        rivals = [
            part
            for other, (part, theirs) in enumerate(zip(parts, tags, strict=True))
            if other != position and not (mine and theirs and mine.isdisjoint(theirs))
        ]
        try:
            narrowed = branch
            for rival in rivals:
                narrowed = reader.exclude(rival, reader.blaming("oneOf"), narrowed)
                # Most of the budget is kept for compiling the branches.
                if len(result) + len(narrowed) > room or budget.spent > budget.steps // 3:
                    raise TooManyAlternatives
            result += narrowed
        except TooManyAlternatives:
            reader.relax("oneOf", "overlaps in too many ways, so it is read as anyOf")
            result += branch
    return tuple(dict.fromkeys(result))


def _tags(reader: ClaimReader, branches: list[Shapes]) -> list[Tag]:
    """Each branch's own constants, or those of the member that tells the most branches apart."""
    if len(branches) < _FEWEST_BRANCHES_TO_TAG:
        return [None] * len(branches)
    objects = [shape for shapes in branches for shape in shapes if isinstance(shape, Object)]
    required = Counter(key for shape in objects for key in shape.required)
    keys = [key for key, _ in required.most_common(_MOST_TAG_KEYS_TRIED)]
    options = [[_tag(reader, branch, key) for branch in branches] for key in [*keys, None]]
    return max(options, key=lambda tags: len(set(tags)))


def _tag(reader: ClaimReader, shapes: Shapes, key: str | None) -> Tag:
    found: set[Rational | str] = set()
    for shape in shapes:
        inner: Tag = None
        if isinstance(shape, Object) and key is not None and key in shape.required:
            term = dict(shape.fields).get(key, ANY)
            if len(term) == 1 and {"const", "enum"} & term[0].schema.keywords.keys():
                inner = _tag(reader, reader.normalizer.form(term).shapes, None)
        elif isinstance(shape, String):
            inner = frozenset(shape.values or ())
        elif isinstance(shape, Number) and shape.constant is not None:
            inner = frozenset([shape.constant])
        if not inner:
            return None
        found |= inner
    return frozenset(found)
