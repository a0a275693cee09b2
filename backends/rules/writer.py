"""Writes the IR as named rules. A dialect subclasses this and holds only its differences.

A rule is named after a digest of its text. So equal rules merge, and a node's text is the same in
every grammar, and is written only once.
"""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from xtml_grammar import ir, limits
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.lowering.counting import lower_repeat
from xtml_grammar.lowering.members import lower_members
from xtml_grammar.lowering.text import Lowered, loosenings, lower_text
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss

from .layout import Layout, lay_out_machine
from .memo import Losses, Options, Written, memo_of

UNCOUNTED = Loss("thinking_budget", "this engine can't count tokens", ADMITS)
STILL_BARRED = Loss("spelled_markers", "this engine can't tell them from the real ones", BLOCKS)
_ONLY_NAMES = re.compile(r"[\w -]*")
_HAS_TOKEN = re.compile(r"Token\(|<\[")
# A choice within a sequence is multiplied out if that copies no more elements than this.
_MOST_COPIED = 6
_BYTES_PER_NODE = 1000


class RuleWriter(ABC):
    ROOT: ClassVar[str] = "root"
    DEFINES: ClassVar[str] = "::="
    JOINER: ClassVar[str] = "_"

    def __init__(self, context: Context) -> None:
        self.context = context
        self._memo = memo_of(type(self), context)
        self._known = self._memo.within_limit()
        self._current = Written((), [])
        self._spent = 0

    @classmethod
    def write(cls, root: ir.Node, context: Context) -> Artifact:
        writer = cls(context)
        writer.add(cls.ROOT, writer.body(writer.options(root)))
        lines, losses, steps = writer._current.gather()
        if steps > limits.MAX_REQUEST_STEPS:
            raise limits.TooComplex
        return Artifact("\n".join([*lines, ""]), losses)

    @property
    def losses(self) -> Losses:
        """What the engine can't hold, by the node that asked for it."""
        if self._current.losses is None:
            self._current.losses = {}
        return self._current.losses

    # What a dialect must say

    @abstractmethod
    def token(self, token: int) -> str: ...

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def chars(self, node: ir.Chars) -> str: ...

    # What it may say differently

    def segment(self, text: str) -> str:
        tokenizer = self.context.tokenizer
        ids = tokenizer.encode_segment(text) if tokenizer else None
        return " ".join(map(self.token, ids)) if ids else self.literal(text)

    def text(self, node: ir.Text) -> Options:
        if self.context.spelled_markers:
            self.losses[ir.EMPTY] = (STILL_BARRED,)
        return self.lowered(node, lower_text(node, self.context.format))

    def members(self, node: ir.Members) -> Options:
        return self.lowered(node, lower_members(node, node.width))

    def budgeted(self, node: ir.Budgeted) -> Options:
        self.losses[node] = (UNCOUNTED,)
        return self.options(node.text)

    def lexeme(self, node: ir.Lexeme) -> Options:
        return self.options(node.body)

    def hint(self, node: ir.Hint) -> Options:
        return ("",)

    def rule(self, node: ir.Rule) -> str:
        body = node.body
        options = (
            self.machine(body, node.follow) if type(body) is ir.Machine else self.options(body)
        )
        return self.define(node.name, options, node.follow)

    def line(self, name: str, body: str, follow: ir.Node | None) -> str:
        return f"{name} {self.DEFINES} {body}"

    # The walk

    def options(self, node: ir.Node) -> Options:
        written = self._known.get(node)
        if written is None:
            write = _IN_PLACE.get(type(node))
            if write:
                return write(self, node)
            written = self._write(node)
        self._current.parts.append(written)
        return written.options

    def _write(self, node: ir.Node) -> Written:
        outer = self._current
        self._current = written = Written((), [])
        try:
            written.options = _REMEMBERED[type(node)](self, node)
        finally:
            self._current = outer
        self._known[node] = written
        self._memo.size += _BYTES_PER_NODE
        return written

    def term(self, node: ir.Node) -> str:
        options = self.options(node)
        return options[0] if len(options) == 1 else self.define("any", options)

    def choice(self, items: tuple[ir.Node, ...]) -> Options:
        return tuple({option: None for item in items for option in self.options(item)})

    def unit(self, node: ir.Unit) -> Options:
        shared, strings = self._known, self._strings(node)
        if any(written is not shared.get(text) for text, written in strings.items()):
            # What is written with looser strings holds for this schema alone.
            self._known = strings
        try:
            for name, definition in node.rules:
                self.add(self._legal(name), self.body(self.options(definition)))
            return self.options(node.body)
        finally:
            self._known = shared

    def _strings(self, node: ir.Unit) -> dict[ir.Node, Written]:
        """A schema's strings, with free text for those that come after its work is used up."""
        strings: dict[ir.Node, Written] = {}
        spent = 0
        for text in node.strings:
            chosen, losses = loosenings(text)[-1] if spent > limits.MAX_SCHEMA_STEPS else (text, ())
            strings[text] = written = self._known.get(chosen) or self._write(chosen)
            spent += written.steps
            if losses:
                strings[text] = Written(written.options, [written], {text: losses})
        return strings

    def sequence(self, items: tuple[ir.Node, ...]) -> Options:
        parts: list[str] = []
        forks: dict[int, Options] = {}
        for item in items:
            options = self.options(item)
            if len(options) > 1:
                forks[len(parts)] = options
                parts.append("")
            elif options[0]:
                parts.append(options[0])
        for position, options in forks.items():
            if len(forks) == 1 and (len(options) - 1) * (len(parts) - 1) <= _MOST_COPIED:
                head, tail = " ".join(parts[:position]), " ".join(parts[position + 1 :])
                if not _HAS_TOKEN.search(head + tail):  # each copy of a token is a state
                    return tuple(" ".join(filter(None, (head, o, tail))) for o in options)
            parts[position] = self.define("any", options)
        return (" ".join(parts),)

    def repeat(self, node: ir.Repeat) -> Options:
        if node.least > 1 or node.most is not None:
            return self.options(lower_repeat(node))
        options = self.options(node.item)
        name = self.name("more", self.body(options))
        self.add(name, self.body((*(f"{option} {name}" for option in options if option), "")))
        return tuple(f"{option} {name}".strip() for option in options) if node.least else (name,)

    def machine(self, node: ir.Machine, follow: ir.Node | None) -> Options:
        labels = list(map(self.term, node.labels))
        layout = lay_out_machine(node.states, bool(_ONLY_NAMES.fullmatch(" ".join(labels))))
        return self.filled(layout, labels, follow)

    def filled(self, layout: Layout, labels: list[str], follow: ir.Node | None = None) -> Options:
        name = ""
        if layout.rules:
            name = self.name("st", self.line(layout.digest, "\n".join(labels), follow))
            for number, options in layout.rules.items():
                self.add(f"{name}{number}", self.body(options).format(*labels, name=name), follow)
        return tuple([option.format(*labels, name=name) for option in layout.start])

    def lowered(self, node: ir.Node, lowered: Lowered) -> Options:
        if lowered.losses:
            self.losses[node] = lowered.losses
        self._current.steps += lowered.steps
        self._spent += lowered.steps
        if self._spent > limits.MAX_REQUEST_STEPS:
            raise limits.TooComplex
        return self.options(lowered.node)

    # Rules

    def body(self, options: Options) -> str:
        return " | ".join([option or '""' for option in options] if "" in options else options)

    def name(self, hint: str, identity: str) -> str:
        return self._legal(f"{hint}_{digest(identity).hex()}")

    def define(self, hint: str, options: Options, follow: ir.Node | None = None) -> str:
        body = self.body(options)
        name = self.name(hint, self.line("", body, follow) if follow else body)
        self.add(name, body, follow)
        return name

    def add(self, name: str, body: str, follow: ir.Node | None = None) -> None:
        line = self.line(name, body, follow)
        self._current.parts.append(line)
        self._memo.size += len(line)

    def _legal(self, name: str) -> str:
        return name.replace("_", self.JOINER)


def digest(identity: str) -> bytes:
    return hashlib.blake2b(identity.encode(), digest_size=8).digest()


# Tables, because matching a node against each class in turn took a tenth of the time.
_IN_PLACE: dict[type, Callable[[RuleWriter, Any], Options]] = {
    ir.Sequence: lambda writer, node: writer.sequence(node.items),
    ir.Choice: lambda writer, node: writer.choice(node.items),
    ir.Segment: lambda writer, node: (writer.segment(node.text),),
    ir.Literal: lambda writer, node: (writer.literal(node.text),),
    ir.Chars: lambda writer, node: (writer.chars(node),),
    ir.Control: lambda writer, node: (writer.token(writer.context.marker_id(node.spelling)),),
    ir.Reference: lambda writer, node: (writer._legal(node.name),),
    ir.Lexeme: lambda writer, node: writer.lexeme(node),
    ir.Fused: lambda writer, node: writer.options(node.body),
    ir.Machine: lambda writer, node: writer.machine(node, None),
}
_REMEMBERED: dict[type, Callable[[RuleWriter, Any], Options]] = {
    ir.Rule: lambda writer, node: (writer.rule(node),),
    ir.Members: lambda writer, node: writer.members(node),
    ir.Repeat: lambda writer, node: writer.repeat(node),
    ir.Text: lambda writer, node: writer.text(node),
    ir.Unit: lambda writer, node: writer.unit(node),
    ir.Hint: lambda writer, node: writer.hint(node),
    ir.Budgeted: lambda writer, node: writer.budgeted(node),
}
