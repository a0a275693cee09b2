"""The expressions that a grammar is shown in, as text or as diagrams.

An expression's `text` is its EBNF on one line. Build series, alternatives and loops with the
functions at the end, which write `x x*` as `x+`, and `x (x x?)?` as `x{1,3}`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from xtml_grammar.problem import printable


class Expression:
    @cached_property
    def text(self) -> str:
        match self:
            case Terminal(value):
                return quoted(value)
            case Name(label) | Symbol(label):
                return printable(label)
            case Prose(words):
                return f"<{printable(words)}>"
            case Series(items):
                return " ".join(f"({i.text})" if is_grouped(i, self) else i.text for i in items)
            case Alternatives(items):
                return " | ".join(item.text for item in items)
            case Loop(item):
                return (f"({item.text})" if is_grouped(item, self) else item.text) + self.suffix
            case Applied(name, arguments):
                return f"{name}({', '.join(argument.text for argument in arguments)})"
            case Pair(key, value):
                return f"{key.text}: {value.text}"
            case Remarked(item, remark):
                return f"{item.text} {comment(remark)}"
        raise TypeError(self)


@dataclass(frozen=True, eq=False)
class Terminal(Expression):
    value: str


@dataclass(frozen=True, eq=False)
class Symbol(Expression):
    """A terminal that needs no quotes: a marker, a whole tag or a class of characters."""

    label: str
    kind: Literal["marker", "start tag", "end tag", "other"] = "other"


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class Prose(Expression):
    """A set of values in words, such as "an integer from 1 to 14"."""

    words: str


@dataclass(frozen=True, eq=False)
class Series(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Alternatives(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Loop(Expression):
    item: Expression
    least: int
    most: int | None

    @property
    def suffix(self) -> str:
        if self.least == self.most:
            return f"{{{self.least}}}"
        usual = {(0, 1): "?", (0, None): "*", (1, None): "+"}
        return usual.get((self.least, self.most)) or f"{{{self.least},{self.most or ''}}}"


@dataclass(frozen=True, eq=False)
class Applied(Expression):
    """A use of `ANY_ORDER`, of `LIST`, or of a rule that has parameters."""

    name: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Pair(Expression):
    """A member of a JSON object."""

    key: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Remarked(Expression):
    """An expression with a constraint that EBNF can't write, such as "no item twice"."""

    item: Expression
    remark: str


class Production(NamedTuple):
    name: str
    body: Expression


class Section(NamedTuple):
    """A rule, the rules that belong to it alone, and remarks on them."""

    main: Production
    local: list[Production]
    remarks: list[str]


ANY_ORDER, LIST = "any_order", "list"
NO_TEXT = Terminal("")


def quoted(value: str) -> str:
    mark = "'" if '"' in value and "'" not in value else '"'
    return mark + printable(value.replace("\\", "\\\\").replace(mark, "\\" + mark)) + mark


def comment(remark: str) -> str:
    return "(* " + printable(remark).replace("*)", "*\\)") + " *)"


def is_grouped(part: Expression, whole: Series | Loop) -> bool:
    """Whether `part` needs parentheses inside `whole`."""
    if isinstance(whole, Loop) and isinstance(part, Series | Loop | Remarked):
        return True
    return isinstance(part, Alternatives | Pair)


def series(items: Iterable[Expression]) -> Expression:
    parts = (p for item in items for p in (item.items if type(item) is Series else (item,)))
    flat = counted(parts, Loop, Name)
    return Series(tuple(flat)) if len(flat) > 1 else flat[0] if flat else NO_TEXT


def counted(items: Iterable[Expression], *kinds: type[Expression]) -> list[Expression]:
    """The items, where one loop stands for an item and its repeats, if they are of these kinds."""
    found: list[Expression] = []
    for item in items:
        if found and isinstance(item, kinds):
            left, right = (x if isinstance(x, Loop) else Loop(x, 1, 1) for x in (found[-1], item))
            if left.item.text == right.item.text:
                most = None if left.most is None or right.most is None else left.most + right.most
                found[-1] = Loop(left.item, left.least + right.least, most)
                continue
        found += [] if item is NO_TEXT else [item]
    return found


def alternatives(items: Iterable[Expression]) -> Expression:
    distinct: dict[str, Expression] = {}
    for item in items:
        for part in item.items if isinstance(item, Alternatives) else (item,):
            distinct.setdefault(part.text, part)
    if len(distinct) > 1 and NO_TEXT.text in distinct:
        del distinct[NO_TEXT.text]
        return loop(alternatives(distinct.values()), 0, 1)
    parts = tuple(distinct.values())
    return parts[0] if len(parts) == 1 else Alternatives(parts)


def loop(item: Expression, least: int, most: int | None) -> Expression:
    if item is NO_TEXT or least == most == 1:
        return item
    if (least, most) == (0, 1) and isinstance(item, Loop) and item.least <= 1:
        return Loop(item.item, 0, item.most)
    return Loop(item, least, most)
