"""Reads IR nodes as expressions, character for character, and gives long ones rules of their own.

The IR is a graph whose nodes are shared. A node is read once however often it is used, and a long
expression is written once and then named, so the rules grow no faster than the IR.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from xtml_grammar import charset, ir
from xtml_grammar.regular.syntax import character_class
from xtml_grammar.study import phrases
from xtml_grammar.study.notation import (
    NO_TEXT,
    Expression,
    Name,
    Production,
    Prose,
    Remarked,
    Symbol,
    Terminal,
    alternatives,
    loop,
    series,
)

# A whole value whose text is longer gets a rule. Any other node does at its second use.
_LONGEST_VALUE, _LONGEST_REPEATED = 64, 200
_LONGEST_NAME = 48


class Names:
    """Hands out rule names that are near to users' words, and that differ from each other."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = Counter(taken)

    def take(self, words: str) -> str:
        name = stem = re.sub(r"[^\w.-]+", "_", words[:_LONGEST_NAME]) or "unnamed"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name


class NodeReader:
    """Each `hint` is what a rule for that node would be named."""

    def __init__(self, strings: phrases.Strings, names: Names, rules: list[Production]) -> None:
        self.strings = strings
        self.names = names
        self.rules = rules
        self._read: dict[ir.Node, Expression] = {}
        self._named: dict[str, Name] = {}
        self._targets: dict[str, ir.Node] = {}
        # The nodes that references lead to, each with the name that its author gave it, if any.
        self._referenced: dict[ir.Node, str] = {}
        self._waiting: list[tuple[str, ir.Node]] = []

    def read_referenced(self) -> None:
        """Reads the rules that references led to, one after another, so to any depth."""
        for name, target in self._waiting:
            position = len(self.rules)
            self.rules.insert(position, Production(name, self.expand(target, name)))
        self._waiting.clear()

    def read(self, node: ir.Node, hint: str) -> Expression:
        if node in self._read:
            if len(self._read[node].text) > _LONGEST_REPEATED and type(node) is not ir.Sequence:
                self._name(node, hint, len(self.rules))
        elif node in self._referenced:
            name = self.names.take(self._referenced[node] or hint)
            self._waiting.append((name, node))
            self._read[node] = Name(name)
        else:
            self._read[node] = self.expand(node, hint)
        return self._read[node]

    def value(self, node: ir.Node, hint: str) -> Expression:
        """A whole value, by the name of its rule if it is long."""
        position = len(self.rules)
        if len(self.read(node, hint).text) > _LONGEST_VALUE:
            self._name(node, hint, position)
        return self._read[node]

    def _name(self, node: ir.Node, hint: str, position: int) -> None:
        body = self._read[node]
        if not isinstance(body, Name):
            # The first level of a recursion is a node of its own, but it reads the same.
            if body.text not in self._named:
                self._named[body.text] = Name(self.names.take(self.authors_name(node) or hint))
                self.rules.insert(position, Production(self._named[body.text].name, body))
            self._read[node] = self._named[body.text]

    def authors_name(self, node: ir.Node) -> str:
        return ""

    def expand(self, node: ir.Node, hint: str) -> Expression:
        match node:
            case ir.Literal(text) | ir.Segment(text):
                return Terminal(text) if text else NO_TEXT
            case ir.Control(spelling):
                return Symbol(spelling, "marker")
            case ir.Chars(ranges):
                return _characters(ranges)
            case ir.Sequence(items):
                return self.sequence(items, hint)
            case ir.Choice(items):
                return alternatives(self.read(item, hint) for item in items)
            case ir.Repeat(item, least, most):
                return loop(self.read(item, hint), least, most)
            case ir.Rule(_, body) | ir.Lexeme(body):
                return self.read(body, hint)
            case ir.Text(encoding=encoding):
                return self.text(node, "a key" if encoding is ir.Encoding.ATTRIBUTE else "text")
            case ir.Budgeted(text, tokens):
                return Remarked(self.read(text, hint), phrases.count(0, tokens, "token"))
            case ir.Unit(body, rules):
                self._targets.update(rules)
                for name, target in rules:
                    self._referenced.setdefault(target, self.authors_name(ir.Reference(name)))
                return self.read(body, hint)
            case ir.Reference(name):
                return self.read(self._targets[name], hint)
        return Prose("what the pattern allows")

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        parts: list[Expression] = []
        for item in items:
            part = self.read(item, hint)
            # A pattern holds a word as one node for each letter.
            match item, parts[-1:], part:
                case ir.Chars(), [Terminal(word)], Terminal(letter):
                    parts[-1] = Terminal(word + letter)
                case _:
                    parts.append(part)
        return series(parts)

    def text(self, node: ir.Text, noun: str) -> Expression:
        if phrase := self.strings.phrase(node, noun):
            return Prose(phrase)
        # No keyword of the schema gave this language, so it is written out.
        quote = Terminal('"') if noun != "text" and node.encoding is ir.Encoding.JSON else NO_TEXT
        written = series([quote, self.verbatim().read(node.language, "pattern"), quote])
        length = phrases.count(node.least, node.most, "character")
        return Remarked(written, length) if length else written

    def verbatim(self) -> NodeReader:
        """A reader into the same rules, for text that is no JSON."""
        return self


def parts_of(node: ir.Node) -> tuple[ir.Node, ...]:
    return node.items if isinstance(node, ir.Sequence) else (node,)


def unwrapped(node: ir.Node) -> ir.Node:
    while isinstance(node, ir.Rule | ir.Lexeme):
        node = node.body
    return node


def _characters(ranges: charset.Charset) -> Expression:
    if charset.size(ranges) == 1:
        return Terminal(chr(ranges[0][0]))
    if ranges == charset.ALL:
        return Prose("any character")
    if ranges[-1][1] == charset.LAST:
        return Symbol("[^" + character_class(charset.invert(ranges))[1:])
    return Symbol(character_class(ranges))
