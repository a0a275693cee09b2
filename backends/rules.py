"""Writes the IR as named rules. A dialect subclasses this and holds only its differences.

A rule is named after a digest of its text. So equal rules merge, and the text of one tool is the
same in every grammar, and is written only once.
"""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from xtml_grammar import ir, limits
from xtml_grammar.caching import WeightedCache
from xtml_grammar.lowering.counting import lower_repeat
from xtml_grammar.lowering.members import lower_members
from xtml_grammar.lowering.text import Lowered, loosenings, lower_text
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss
from xtml_grammar.target import Artifact, Context

from .machine_layout import lay_out

# The alternatives that a node stands for, each a sequence in the dialect's syntax.
Options = tuple[str, ...]

UNCOUNTED = Loss("thinking_budget", "this engine can't count tokens", ADMITS)
STILL_BARRED = Loss("spelled_markers", "this engine can't tell them from the real ones", BLOCKS)
_ONLY_NAMES = re.compile(r"[\w -]*")
_HAS_TOKEN = re.compile(r"Token\(|<\[")
_MOST_DISTRIBUTED = 8


class _Fragment(NamedTuple):
    options: Options
    rules: dict[str, str]
    losses: dict[ir.Node, tuple[Loss, ...]]
    costs: dict[ir.Node, int]


_fragments: WeightedCache[_Fragment] = WeightedCache(
    64_000_000, lambda fragment: 500 + sum(map(len, fragment.rules.values()))
)


class RuleWriter(ABC):
    ROOT: ClassVar[str] = "root"
    DEFINES: ClassVar[str] = "::="
    JOINER: ClassVar[str] = "_"

    def __init__(self, context: Context) -> None:
        self.context = context
        self.rules: dict[str, str] = {}
        self.losses: dict[ir.Node, tuple[Loss, ...]] = {}
        self._costs: dict[ir.Node, int] = {}
        self._spent = 0
        self._options: dict[ir.Node, Options] = {}

    @classmethod
    def write(cls, root: ir.Node, context: Context) -> Artifact:
        writer = cls(context)
        first = f"{cls.ROOT} {cls.DEFINES} {writer.body(writer.options(root))}"
        return Artifact("\n".join([first, *reversed(writer.rules.values()), ""]), writer.losses)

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
        options = self._options.get(node)
        if options is None:
            kind = type(node)
            is_shared = node.name in _SHARED if type(node) is ir.Rule else kind in _SHARED_KINDS
            options = self._shared(node) if is_shared else _WRITERS[kind](self, node)
            self._options[node] = options
        return options

    def term(self, node: ir.Node) -> str:
        options = self.options(node)
        return options[0] if len(options) == 1 else self.define("any", options)

    def choice(self, items: tuple[ir.Node, ...]) -> Options:
        return tuple({option: None for item in items for option in self.options(item)})

    def unit(self, node: ir.Unit) -> Options:
        for name, definition in node.rules:
            self.add(self._legal(name), self.body(self.options(definition)))
        return self.options(node.body)

    def sequence(self, items: tuple[ir.Node, ...]) -> Options:
        parts = list(map(self.options, items))
        forks = [i for i, options in enumerate(parts) if len(options) > 1]
        if len(forks) == 1 and len(parts[forks[0]]) <= _MOST_DISTRIBUTED:
            # One small choice is multiplied out, which saves it a rule, unless that copies tokens.
            before, after = parts[: forks[0]], parts[forks[0] + 1 :]
            head, tail = (" ".join(p[0] for p in side if p[0]) for side in (before, after))
            if not _HAS_TOKEN.search(head + tail):
                return tuple(" ".join(filter(None, (head, o, tail))) for o in parts[forks[0]])
        for position in forks:
            parts[position] = (self.define("any", parts[position]),)
        return (" ".join([options[0] for options in parts if options[0]]),)

    def repeat(self, node: ir.Repeat) -> Options:
        if node.least > 1 or node.most is not None:
            return self.options(lower_repeat(node))
        options = self.options(node.item)
        name = self.name("more", self.body(options))
        self.add(name, self.body((*(f"{option} {name}" for option in options if option), "")))
        return tuple(f"{option} {name}".strip() for option in options) if node.least else (name,)

    def machine(self, node: ir.Machine, follow: ir.Node | None) -> Options:
        labels = [self.term(label) for label in node.labels]
        layout = lay_out(node.states, bool(_ONLY_NAMES.fullmatch(" ".join(labels))))
        identity = self.line(layout.digest, "\n".join(labels), follow)
        name = self.name("state", identity) if layout.rules else ""
        for number, options in layout.rules.items():
            self.add(f"{name}x{number}", self.body(options).format(*labels, name=name), follow)
        return tuple(option.format(*labels, name=name) for option in layout.start)

    def lowered(self, node: ir.Node, lowered: Lowered) -> Options:
        if lowered.losses:
            self.losses[node] = lowered.losses
        if lowered.steps:
            self._charge({node: lowered.steps})
        return self.options(lowered.node)

    # Rules

    def body(self, options: Options) -> str:
        return " | ".join([option or '""' for option in options])

    def name(self, hint: str, identity: str) -> str:
        return self.label(hint, hashlib.blake2b(identity.encode(), digest_size=8).digest())

    def label(self, hint: str, digest: bytes) -> str:
        return self._legal(f"{hint}_{digest.hex()}")

    def define(self, hint: str, options: Options, follow: ir.Node | None = None) -> str:
        body = self.body(options)
        name = self.name(hint, self.line("", body, follow) if follow else body)
        self.add(name, body, follow)
        return name

    def add(self, name: str, body: str, follow: ir.Node | None = None) -> None:
        if name not in self.rules:
            self.rules[name] = self.line(name, body, follow)

    def _legal(self, name: str) -> str:
        return name.replace("_", self.JOINER)

    # Fragments that outlive one grammar

    def _shared(self, node: ir.Node) -> Options:
        if type(node) is ir.Text and self._spent > limits.MAX_SCHEMA_STEPS:
            free, losses = loosenings(node)[-1]
            # An undeclared key excludes the declared ones, which must not escape their types.
            excludes = any(type(n) is ir.Complement for n in ir.walk(node.language))
            if free is not node and not excludes:
                return self.lowered(node, Lowered(free, losses))

        def build() -> _Fragment:
            writer = type(self)(self.context)
            options = _WRITERS[type(node)](writer, node)
            return _Fragment(options, writer.rules, writer.losses, writer._costs)

        fragment = _fragments.get((type(self), self.context, node), build)
        self.rules.update(fragment.rules)
        self.losses.update(fragment.losses)
        self._charge(fragment.costs)
        return fragment.options

    def _charge(self, costs: dict[ir.Node, int]) -> None:
        for node, steps in costs.items():
            if node not in self._costs:
                self._costs[node] = steps
                self._spent += steps
        if self._spent > limits.MAX_REQUEST_STEPS:
            raise limits.TooComplex


# A table, because matching a node against each class in turn took a tenth of the time.
_WRITERS: dict[type, Callable[[RuleWriter, Any], Options]] = {
    ir.Sequence: lambda writer, node: writer.sequence(node.items),
    ir.Choice: lambda writer, node: writer.choice(node.items),
    ir.Rule: lambda writer, node: (writer.rule(node),),
    ir.Segment: lambda writer, node: (writer.segment(node.text),),
    ir.Literal: lambda writer, node: (writer.literal(node.text),),
    ir.Chars: lambda writer, node: (writer.chars(node),),
    ir.Control: lambda writer, node: (writer.token(writer.context.marker_id(node.spelling)),),
    ir.Reference: lambda writer, node: (writer._legal(node.name),),
    ir.Members: lambda writer, node: writer.members(node),
    ir.Machine: lambda writer, node: writer.machine(node, None),
    ir.Lexeme: lambda writer, node: writer.lexeme(node),
    ir.Repeat: lambda writer, node: writer.repeat(node),
    ir.Text: lambda writer, node: writer.text(node),
    ir.Unit: lambda writer, node: writer.unit(node),
    ir.Hint: lambda writer, node: writer.hint(node),
    ir.Fused: lambda writer, node: writer.options(node.body),
    ir.Budgeted: lambda writer, node: writer.budgeted(node),
}
_SHARED_KINDS = frozenset({ir.Unit, ir.Text})
# Rules that recur from tool to tool, and take long enough to write that looking them up pays.
_SHARED = frozenset(
    {"number", "string", "typed", "raw_text", "json_text", "attribute_text", "onward"}
)
