"""Writes the IR as named rules. A dialect subclasses this and holds only its differences.

A rule is named after a digest of its text. So equal rules merge, and a node's text is the same in
every grammar, and is written only once. For example, `Repeat(Literal("a"), 0, None)` always adds
`more_1f3c… ::= "a" more_1f3c… | ""`, and stands for that name.

A request that is too large is written again with less effort: a smaller width for its members, or
fewer steps for each schema's strings. The losses say what that gives up.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from xtml_grammar import ir, limits
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.lowering.counting import lower_repeat
from xtml_grammar.lowering.members import DECLARED_ONLY, declared_only, lower_members
from xtml_grammar.lowering.pipeline import Lowered, Pass, loosenings, lower_text
from xtml_grammar.lowering.text import PASSES
from xtml_grammar.relaxation import STILL_BARRED, UNCOUNTED

from .memo import Alternatives, Losses, Written, memo_of
from .templates import Templates, digest, machine_templates

# A grammar that is too large is written again: tracking fewer members, or with fewer steps for its
# strings.
WIDTHS = (10, 8, 6, 4, 2, 1)
_STRING_STEPS = (limits.MAX_SCHEMA_STEPS, 10_000, 1000, 0)
# The most states of all the members' machines in one grammar.
_MOST_MEMBER_STATES = 60_000
# What a written node takes in the memo, besides its lines.
_BYTES_PER_NODE = 1000


class TooWide(Exception):
    """The grammar is too large for its engine, and a smaller width may help."""


class RuleWriter(ABC):
    ROOT: ClassVar[str] = "root"
    DEFINES: ClassVar[str] = "::="
    JOINER: ClassVar[str] = "_"
    # One more turn of a loop. Engines differ in which side they can recur on at a flat cost.
    LOOP: ClassVar[str] = "{item} {loop}"
    TEXT_PASSES: ClassVar[tuple[Pass, ...]] = PASSES

    def __init__(self, context: Context, width: int, string_steps: int) -> None:
        self.context = context
        self.width = width
        self._string_steps = string_steps
        key = (type(self), context.format, context.spelled_markers, width, string_steps)
        self._memo = memo_of(context.tokenizer or context.format, key)
        self._known = self._memo.within_limit()
        self._current = Written((), [])
        self._paid_for: set[ir.Node] = set()
        self._member_states = self._text_steps = 0

    @classmethod
    def write(cls, root: ir.Node, context: Context) -> Artifact:
        widths, string_steps = list(WIDTHS), list(_STRING_STEPS)
        while widths and string_steps:
            try:
                return cls(context, widths[0], string_steps[0])._artifact(root)
            except TooWide:
                del widths[0]
            except limits.TooComplex:
                del string_steps[0]
        raise limits.TooComplex

    def _artifact(self, root: ir.Node) -> Artifact:
        self.add(self.ROOT, self.body(self.alternatives(root)))
        lines, losses, costs = self._current.gather()
        for node, steps in costs.items():  # so that the result never depends on the memo
            self._pay(node, steps)
        lines = self.arranged(lines)
        text = "\n".join([*lines, ""])
        if len(text) > limits.MAX_ARTIFACT_BYTES or not self.fits_engine(len(lines), len(text)):
            raise TooWide
        return Artifact(text, losses)

    def _pay(self, node: ir.Node, steps: int) -> None:
        if node not in self._paid_for:
            self._paid_for.add(node)
            self._member_states += steps if type(node) is ir.Members else 0
            self._text_steps += 0 if type(node) is ir.Members else steps
            if self._member_states > _MOST_MEMBER_STATES and self.width > WIDTHS[-1]:
                raise TooWide
            if self._text_steps > limits.MAX_REQUEST_STEPS:
                raise limits.TooComplex

    @property
    def losses(self) -> Losses:
        """What the engine can't hold, by the node that asked for it."""
        if self._current.losses is None:
            self._current.losses = {}
        return self._current.losses

    # Methods that every dialect defines

    @abstractmethod
    def token(self, token: int) -> str: ...

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def chars(self, node: ir.Chars) -> str: ...

    # Methods that a dialect may override

    def fits_engine(self, rules: int, characters: int) -> bool:
        return True

    def arranged(self, lines: list[str]) -> list[str]:
        """A last rewriting of the finished rules."""
        return lines

    def segment(self, text: str) -> str:
        tokenizer = self.context.tokenizer
        ids = tokenizer.encode_segment(text) if tokenizer else None
        return " ".join(map(self.token, ids)) if ids else self.literal(text)

    def text(self, node: ir.Text) -> Alternatives:
        if self.context.spelled_markers:
            self.losses[ir.EMPTY] = (STILL_BARRED,)
        return self.lowered(node, lower_text(node, self.context.format, self.TEXT_PASSES))

    def members(self, node: ir.Members) -> Alternatives:
        return self.lowered(node, lower_members(node, self.width))

    def budgeted(self, node: ir.Budgeted) -> Alternatives:
        self.losses[node] = (UNCOUNTED,)
        return self.alternatives(node.text)

    def lexeme(self, node: ir.Lexeme) -> Alternatives:
        return self.alternatives(node.body)

    def own_node(self, node: ir.Node) -> Alternatives:
        """A kind of node that only the dialect's own passes make."""
        raise TypeError(f"{type(node).__name__} has no rule syntax")

    # The walk

    def alternatives(self, node: ir.Node) -> Alternatives:
        written = self._known.get(node)
        if written is None:
            write = _IN_PLACE.get(type(node))
            if write:
                return write(self, node)
            written = self._write(node)
        self._current.parts.append(written)
        return written.alternatives

    def _write(self, node: ir.Node) -> Written:
        outer, write = self._current, _REMEMBERED.get(type(node))
        self._current = written = Written((), [])
        try:
            written.alternatives = write(self, node) if write else self.own_node(node)
        finally:
            self._current = outer
        self._known[node] = written
        self._memo.size += _BYTES_PER_NODE
        return written

    def replace(self, node: ir.Node, other: ir.Node) -> None:
        """From now on, write `other` wherever `node` stands."""
        self._known[node] = self._write(other)

    def term(self, node: ir.Node) -> str:
        found = self.alternatives(node)
        return found[0] if len(found) == 1 else self.define("choice", found)

    def sequence(self, items: tuple[ir.Node, ...]) -> Alternatives:
        return (" ".join(filter(None, map(self.term, items))),)

    def choice(self, items: tuple[ir.Node, ...]) -> Alternatives:
        return tuple({found: None for item in items for found in self.alternatives(item)})

    def repeat(self, node: ir.Repeat) -> Alternatives:
        if node.least > 1 or node.most is not None:
            return self.alternatives(lower_repeat(node))
        once = self.alternatives(node.item)
        name = self.name("more", self.body(once))
        turns = (self.LOOP.format(item=item, loop=name) for item in once if item)
        self.add(name, self.body((*turns, "")))
        return tuple(f"{item} {name}".strip() for item in once) if node.least else (name,)

    def machine(self, node: ir.Machine, suffix: str = "") -> Alternatives:
        return self.filled(
            machine_templates(node.states), list(map(self.term, node.labels)), suffix
        )

    def filled(self, templates: Templates, labels: list[str], suffix: str = "") -> Alternatives:
        name = self.name("state", "\n".join([templates.digest, suffix, *labels])) + self.JOINER
        for number, rule in templates.rules.items():
            self.add(f"{name}{number}", self.body(rule).format(*labels, name=name) + suffix)
        return tuple([template.format(*labels, name=name) for template in templates.start])

    def lowered(self, node: ir.Node, lowered: Lowered) -> Alternatives:
        if lowered.losses:
            self.losses[node] = lowered.losses
        if lowered.steps:
            self._current.cost = node, lowered.steps
            self._pay(node, lowered.steps)
        return self.alternatives(lowered.node)

    def _members(self, node: ir.Members) -> Alternatives:
        # With no steps left for strings, undeclared keys are barred. As free text they could spell
        # a declared key, and give it a value of the wrong type.
        if self._string_steps or node.least or declared_only(node) is node:
            return self.members(node)
        found = self.members(closed := declared_only(node))
        self.losses[node] = (*self.losses.pop(closed, ()), DECLARED_ONLY)
        return found

    def unit(self, node: ir.Unit) -> Alternatives:
        shared, strings = self._known, self._strings(node)
        if any(written is not shared.get(text) for text, written in strings.items()):
            # Some strings were loosened, so this schema's rules must stay out of the shared memo.
            self._known = strings
        try:
            for name, definition in node.rules:
                self.add(self._legal(name), self.body(self.alternatives(definition)))
            return self.alternatives(node.body)
        finally:
            self._known = shared

    def _strings(self, node: ir.Unit) -> dict[ir.Node, Written]:
        """A schema's strings, with free text for those that come after its steps are used up."""
        strings: dict[ir.Node, Written] = {}
        spent = 0
        for text in node.strings:
            chosen, losses = loosenings(text)[-1] if spent >= self._string_steps else (text, ())
            strings[text] = written = self._known.get(chosen) or self._write(chosen)
            spent += written.cost[1] if written.cost else 0
            if losses:
                strings[text] = Written(written.alternatives, [written], {text: losses})
        return strings

    # Rules

    def body(self, alternatives: Alternatives) -> str:
        return " | ".join([found or '""' for found in alternatives])

    def name(self, word: str, identity: str) -> str:
        return self._legal(f"{word}_{digest(identity)}")

    def define(self, word: str, alternatives: Alternatives, suffix: str = "") -> str:
        body = self.body(alternatives) + suffix
        name = self.name(word, body)
        self.add(name, body)
        return name

    def add(self, name: str, body: str) -> None:
        line = f"{name} {self.DEFINES} {body}"
        self._current.parts.append(line)
        self._memo.size += len(line)

    def _legal(self, name: str) -> str:
        return name.replace("_", self.JOINER)


# Tables, because matching a node against each class in turn took a tenth of the time.
_IN_PLACE: dict[type, Callable[[RuleWriter, Any], Alternatives]] = {
    ir.Sequence: lambda writer, node: writer.sequence(node.items),
    ir.Choice: lambda writer, node: writer.choice(node.items),
    ir.Segment: lambda writer, node: (writer.segment(node.text),),
    ir.Literal: lambda writer, node: (writer.literal(node.text),),
    ir.Chars: lambda writer, node: (writer.chars(node),),
    ir.Control: lambda writer, node: (writer.token(writer.context.marker_id(node.spelling)),),
    ir.Reference: lambda writer, node: (writer._legal(node.name),),
    ir.Lexeme: lambda writer, node: writer.lexeme(node),
    ir.Machine: lambda writer, node: writer.machine(node),
}
_REMEMBERED: dict[type, Callable[[RuleWriter, Any], Alternatives]] = {
    ir.Rule: lambda writer, node: (writer.define(node.name, writer.alternatives(node.body)),),
    ir.Members: lambda writer, node: writer._members(node),
    ir.Repeat: lambda writer, node: writer.repeat(node),
    ir.Text: lambda writer, node: writer.text(node),
    ir.Unit: lambda writer, node: writer.unit(node),
    ir.Budgeted: lambda writer, node: writer.budgeted(node),
}
