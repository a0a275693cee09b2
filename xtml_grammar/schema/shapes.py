"""The normal form: a schema is a union of shapes, each of one JSON type.

A shape is one level deep. What it asks of a member or an item is a term, a conjunction of claims
that is only normalised when needed, so recursive schemas need no special care. For example,
`{"type": ["array", "null"], "items": {"$ref": "#"}}` is two shapes: the constant null, and an array
whose items fit the term "the root schema holds".
"""

from __future__ import annotations

import math
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.relaxation import Origin, Relaxation
from xtml_grammar.schema.document import FALSE, Schema

Rational = int | Fraction
# Up to here, every integer is a float too.
EXACT_FLOATS: int = 2**53
# The pointers and keywords to list when something under `not`, `if` or `oneOf` is relaxed.
Blame = tuple[tuple[str, str], ...]


class Claim(NamedTuple):
    """That a value fits a schema, or that it doesn't."""

    number: int
    negated: bool
    blame: Blame
    schema: Schema


Term = tuple[Claim, ...]
ANY: Term = ()
NONE: Term = (Claim(FALSE.number, False, (), FALSE),)


def term_of(schema: Schema, negated: bool = False, blame: Blame = ()) -> Term:
    while "$ref" in (own := schema.keywords) and len(own) == 1 and not schema.ignored:
        schema = own["$ref"]
    if schema is FALSE or not (own or schema.ignored):
        return ANY if (schema is FALSE) == negated else NONE
    return (Claim(schema.number, negated, blame, schema),)


def both(left: Term, right: Term) -> Term:
    if not left or not right or left == right:
        return left or right
    claims = {(claim.number, claim.negated): claim for claim in (*right, *left)}
    if NONE in (left, right) or any((n, not negated) in claims for n, negated in claims):
        return NONE
    return tuple(claims[key] for key in sorted(claims))


class Constant(NamedTuple):
    value: bool | None


class Number(NamedTuple):
    low: Rational | None = None
    low_open: bool = False
    high: Rational | None = None
    high_open: bool = False
    # Integers have a step of 1.
    step: Rational | None = None
    not_steps: tuple[Rational, ...] = ()
    origins: tuple[Origin, ...] = ()
    # Whether `type` says "integer". In draft 4 that bars `1.0`, which `multipleOf: 1` does not.
    typed_integer: bool = False

    @property
    def constant(self) -> Rational | None:
        """The one value that fits, if the bounds leave only one."""
        return self.low if self.low == self.high else None


class String(NamedTuple):
    language: ir.Node = ir.ANY_TEXT
    least: int = 0
    most: int | None = None
    values: tuple[str, ...] | None = None
    origins: tuple[Origin, ...] = ()


class ContainsRule(NamedTuple):
    """Of the items from `start` on, `least` to `most` fit `match`; the others fit `miss`."""

    match: Term
    miss: Term
    start: int
    least: int
    most: int | None


class Array(NamedTuple):
    prefix: tuple[Term, ...] = ()
    rest: Term = ANY
    least: int = 0
    most: int | None = None
    unique: bool = False
    contains: tuple[ContainsRule, ...] = ()
    origins: tuple[Origin, ...] = ()

    def item(self, position: int) -> Term:
        return self.prefix[position] if position < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """A term for the keys of a language, apart from the `exempt` ones."""

    keys: ir.Node
    term: Term
    exempt: frozenset[str] = frozenset()


class Stance(IntEnum):
    """What an object's schemas say of keys that they don't name. The highest counts."""

    SILENT = 0
    EMPTY_PROPERTIES = 1
    DECLARES_PROPERTIES = 2
    EXPLICIT = 3


class Object(NamedTuple):
    fields: tuple[tuple[str, Term], ...] = ()
    required: tuple[str, ...] = ()
    # Every key of the language fits the term, in `fields` or not.
    rules: tuple[KeyRule, ...] = ()
    # Some key of the language is present and fits the term.
    witnesses: tuple[KeyRule, ...] = ()
    least: int = 0
    most: int | None = None
    stance: Stance = Stance.SILENT
    # Further keys that count as declared.
    names: tuple[str, ...] = ()
    name_patterns: tuple[ir.Node, ...] = ()
    origins: tuple[Origin, ...] = ()

    def is_closed(self, is_tool_root: bool) -> bool:
        """Whether `undeclared_keys="forbid"` leaves it only its declared keys.

        Authors write `"properties": {}` for a free-form object, and for a tool without arguments.
        """
        if self.stance == Stance.EMPTY_PROPERTIES:
            return is_tool_root
        return self.stance == Stance.DECLARES_PROPERTIES


Shape = Constant | Number | String | Array | Object
Shapes = tuple[Shape, ...]


class Form(NamedTuple):
    """The normal form of a term, and where it admits more than the term does."""

    shapes: Shapes
    notes: tuple[Relaxation, ...] = ()
    # If there are no shapes, the reason.
    why: str = "the schema is false"


ANY_OF_TYPE: dict[str, tuple[Shape, ...]] = {
    "string": (String(),),
    "number": (Number(),),
    "boolean": (Constant(True), Constant(False)),
    "null": (Constant(None),),
    "object": (Object(),),
    "array": (Array(),),
}
EVERYTHING = tuple(shape for shapes in ANY_OF_TYPE.values() for shape in shapes)
ANY_INTEGER = Number(step=1, typed_integer=True)


def rational(number: int | float) -> Rational:
    """The decimal that the schema's author wrote, not the nearest binary fraction."""
    return number if isinstance(number, int) else Fraction(repr(number))


def as_read(number: int | float) -> Rational:
    """A bound or constant as a client compares it, which can differ from how it is written.

    A client reads `1e23` as a float and 10**23 as an exact integer, and finds that one larger.
    """
    return int(number) if abs(number) >= EXACT_FLOATS else rational(number)


def lower_limit(left: int | None, right: int | None) -> int | None:
    return right if left is None else left if right is None else min(left, right)


def meet_numbers(left: Number, right: Number) -> Number | None:
    lows = [(n.low, n.low_open) for n in (left, right) if n.low is not None]
    highs = [(n.high, not n.high_open) for n in (left, right) if n.high is not None]
    low, low_open = max(lows) if lows else (None, False)
    high, high_closed = min(highs) if highs else (None, True)
    step = left.step or right.step
    if left.step and right.step:
        multiple = math.lcm(left.step.numerator, right.step.numerator)
        step = Fraction(multiple, math.gcd(left.step.denominator, right.step.denominator))
    typed_integer = left.typed_integer or right.typed_integer
    not_steps = tuple(dict.fromkeys(left.not_steps + right.not_steps))
    if step and any(step % other == 0 for other in not_steps):
        return None
    if low is not None and high is not None:
        if low > high or (low == high and (low_open or not high_closed)):
            return None
        if low == high:
            fits = not (step and low % step) and all(low % other for other in not_steps)
            return Number(low=low, high=high, typed_integer=typed_integer) if fits else None
    origins = left.origins + right.origins
    return Number(low, low_open, high, not high_closed, step, not_steps, origins, typed_integer)
