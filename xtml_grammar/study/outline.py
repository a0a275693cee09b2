"""Reads a turn's IR as rules that are named after its tools and their arguments.

The tags that every call and every argument repeat are written once, as rules with parameters:

    get_time = call("get_time", any_order(zone?))
      zone = argument("zone", "string", <any text>)
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from xtml_grammar import ir
from xtml_grammar.format.definition import Format, Markers
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import Request
from xtml_grammar.study.nodes import Names, parts_of, unwrapped
from xtml_grammar.study.notation import (
    Applied,
    Expression,
    Name,
    Production,
    Prose,
    Section,
    Series,
    Symbol,
    Terminal,
    alternatives,
    series,
)
from xtml_grammar.study.phrases import some_of
from xtml_grammar.study.values import Compiled, ValueReader

CALL, ARGUMENT = "call", "argument"
_TURN, _ANSWER, _ANY_CALL, _INDEX = "turn", "answer", "any_call", "index"
_MOST_PLACES = 3
# The bodies of an argument that its schema leaves free, which one line says better than six.
_ANY_VALUE = {
    "<any text>",
    "<a number>",
    '"true" | "false"',
    '"null"',
    "<any JSON object>",
    '"[" list(<any JSON>*) "]"',
}
_PLAIN_NAME = re.compile(r"[\w/.-]+")


class Tags(Protocol):
    """The IR of a format's tags, cut where a call or an argument fills something in."""

    format: Format
    call_start: ir.Node
    any_index: ir.Node
    call_end: ir.Node
    argument_start: ir.Node
    before_type: ir.Node
    types: dict[str, ir.Node]
    argument_end: ir.Node

    def index(self, number: ir.Node) -> ir.Node: ...


class TurnGrammar(NamedTuple):
    request: Request
    root: ir.Node
    tags: Tags
    # Each schema with its tool's name, or with None for the answer.
    schemas: Sequence[tuple[str | None, Compiled]]
    # Those that concern no schema's keyword, such as a tool that can't be called.
    notes: Sequence[Relaxation]
    numbers_calls: bool
    # The nodes that stand for a JSON value of any kind.
    any_json: Sequence[ir.Node]


def outline(turn: TurnGrammar) -> list[Section]:
    """The turn first, then the answer and each tool, then the rules for their tags."""
    answer = next((schema for tool, schema in turn.schemas if tool is None), None)
    reader = _TurnReader(answer, turn)
    body = reader.read_turn(turn.root)
    remarks = _remarks([*turn.notes, *(answer.notes if answer else ())])
    sections = [Section(Production(_TURN, body), reader.rules, remarks)]
    names = Names([_TURN, _ANY_CALL, _INDEX, CALL, ARGUMENT])
    tools = [
        _ToolReader(tool, schema, turn).section(names.take(tool))
        for tool, schema in turn.schemas
        if tool is not None and schema.node is not ir.NOTHING and reader.has_calls
    ]
    if tools:
        any_call = alternatives(Name(tool.main.name) for tool in tools)
        sections += [Section(Production(_ANY_CALL, any_call), [], []), *tools]
        sections += (Section(rule, [], []) for rule in _tag_rules(turn))
    return sections


class _TurnReader(ValueReader):
    def __init__(self, answer: Compiled | None, turn: TurnGrammar) -> None:
        super().__init__(answer, turn.any_json)
        self._markers = turn.tags.format.markers
        self._call_start = parts_of(turn.tags.call_start)[0]
        self._answer = answer.node if answer else None
        # A channel's body is shown as the definition writes it.
        bodies = (channel.body for channel in turn.tags.format.channels)
        self._bodies: dict[ir.Node, str] = {b.text: b.spelling for b in bodies if not b.is_free}
        self.has_calls = False

    def read_turn(self, root: ir.Node) -> Expression:
        # Numbered calls nest, one in the other. Read from the last, they need no deep stack.
        for part in reversed(ir.walk(root)):
            if isinstance(part, ir.Sequence) and part.items and self._is_call(part.items[0]):
                self.read(part, _TURN)
        body = self.read(root, "part")
        self.read_referenced()
        return body

    def _is_call(self, node: ir.Node) -> bool:
        return isinstance(node, ir.Rule) and parts_of(node.body)[:1] == (self._call_start,)

    def expand(self, node: ir.Node, hint: str) -> Expression:
        if self._is_call(node):
            self.has_calls = True
            return Name(_ANY_CALL)
        if node in self._bodies:
            spelling = self._bodies[node]
            return Symbol(f"({spelling})" if " " in spelling else spelling)
        if node is self._answer:
            position, body = len(self.rules), super().expand(node, _ANSWER)
            if isinstance(body, Name):
                return body
            self.rules.insert(position, Production(name := self.names.take(_ANSWER), body))
            return Name(name)
        return super().expand(node, hint)

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        return _with_whole_tags(super().sequence(items, hint), self._markers)


class _ToolReader(ValueReader):
    def __init__(self, tool: str, schema: Compiled, turn: TurnGrammar) -> None:
        super().__init__(schema, turn.any_json)
        self._tool = turn.request.tools[tool]
        self._schema = schema
        self._tags = turn.tags
        self._arguments: dict[tuple[ir.Node, ir.Node], Name] = {}

    def section(self, name: str) -> Section:
        arguments = self.read(self._schema.node, "arguments")
        self.read_referenced()
        remarks = _remarks(self._schema.notes)
        if (custom := self._tool.input_format) and custom.syntax == "lark":
            remarks += (f"lark: {line}" for line in custom.definition.splitlines() if line.strip())
        call = Applied(CALL, (Terminal(self._tool.name), arguments))
        return Section(Production(name, call), self.rules, remarks)

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        if items[:1] == parts_of(self._tags.argument_start)[:1]:
            # A custom tool's one argument stands in no group.
            return self.member(ir.Member(ir.sequence(*items[:-1]), items[-1], True, False), hint)
        return super().sequence(items, hint)

    def member(self, member: ir.Member, hint: str) -> Expression:
        key = _between(member.key, self._tags.argument_start)
        if key is None:
            return super().member(member, hint)
        if member[:2] not in self._arguments:
            written = self.read(key, hint)
            if isinstance(written, Terminal):
                written = Terminal(self._tags.format.unescape(written.value))
            name = self.names.take(written.value if isinstance(written, Terminal) else "other")
            position = len(self.rules)
            typed = [
                (type_name, self._body(kind, body, f"{name}_value"))
                for kind, type_name, body in self._typed(member.value)
            ]
            if {body.text for _, body in typed} == _ANY_VALUE:
                typed = [(Prose("any type"), Prose("any value of that type"))]
            options = [Applied(ARGUMENT, (written, *option)) for option in typed]
            self.rules.insert(position, Production(name, alternatives(options)))
            self._arguments[member[:2]] = Name(name)
        return self._arguments[member[:2]]

    def _body(self, kind: str, body: ir.Node, hint: str) -> Expression:
        custom = self._tool.input_format
        if custom and not (isinstance(body, ir.Text) and body.is_free and not body.least):
            if custom.syntax == "regex":
                return Prose(f"text matching /{custom.definition}/")
            return Prose("text matching the tool's lark grammar")
        return (self.verbatim() if kind == "string" else self).value(body, hint)

    def _typed(self, rest: ir.Node) -> Iterator[tuple[str, Expression, ir.Node]]:
        """Each JSON type that an argument may have, its name in the tag, and its values."""
        tags = self._tags
        options = _between(unwrapped(rest), tags.before_type, tags.argument_end)
        assert options is not None
        for option in options.items if isinstance(options, ir.Choice) else (options,):
            for kind, start in tags.types.items():
                if (body := _between(option, start)) is not None:
                    yield kind, self.read(parts_of(unwrapped(start))[0], "type"), body


def _between(node: ir.Node, start: ir.Node, end: ir.Node = ir.EMPTY) -> ir.Node | None:
    """What is left of a sequence without its `start` and its `end`, if it has them."""
    parts, first, last = parts_of(node), parts_of(start), parts_of(end)
    stop = len(parts) - len(last)
    if parts[: len(first)] != first or parts[stop:] != last:
        return None
    return ir.sequence(*parts[len(first) : stop])


def _tag_rules(turn: TurnGrammar) -> list[Production]:
    tags, reader = turn.tags, ValueReader(None, ()).verbatim()

    def filled(*parts: ir.Node) -> Expression:
        flat = (piece for part in parts for piece in parts_of(unwrapped(part)))
        holes = (Name(p.name) if isinstance(p, ir.Reference) else reader.read(p, "") for p in flat)
        return _with_whole_tags(series(holes), tags.format.markers)

    tool, index, arguments, key, kind, value = map(
        ir.Reference, ("tool", _INDEX, "arguments", "key", "type", "value")
    )
    after_type = parts_of(unwrapped(next(iter(tags.types.values()))))[1:]
    call = filled(tags.call_start, tool, tags.index(index), arguments, tags.call_end)
    argument = filled(
        tags.argument_start, key, tags.before_type, kind, *after_type, value, tags.argument_end
    )
    numbered = Prose("the call's number, counted from 1")
    return [
        Production(f"{CALL}(tool, arguments)", call),
        Production(f"{ARGUMENT}(key, type, value)", argument),
        Production(_INDEX, numbered if turn.numbers_calls else reader.read(tags.any_index, "")),
    ]


def _with_whole_tags(whole: Expression, markers: Markers) -> Expression:
    """Joins the segments of each tag, and writes a tag that is only a name as one symbol."""
    parts: list[Expression] = []
    tag: list[Expression] = []
    for part in whole.items if isinstance(whole, Series) else (whole,):
        marker = part.label if isinstance(part, Symbol) and part.kind == "marker" else None
        if not tag and marker not in (markers.open, markers.close):
            parts.append(part)
        elif isinstance(part, Terminal) and isinstance(tag[-1], Terminal):
            tag[-1] = Terminal(tag[-1].value + part.value)
        elif marker != markers.sep:
            tag.append(part)
        else:
            match tag:
                case [Symbol(start), Terminal(name)] if _PLAIN_NAME.fullmatch(name):
                    is_start = start == markers.open
                    parts.append(
                        Symbol(start + name + marker, "start tag" if is_start else "end tag")
                    )
                case _:
                    parts += [*tag, part]
            tag = []
    return series(parts + tag)


def _remarks(notes: Iterable[Relaxation]) -> list[str]:
    places: dict[tuple[str, str], list[str]] = {}
    for note in notes:
        pointers = places.setdefault((note.keyword, f"{note.reason} ({note.effect})"), [])
        pointers += [note.pointer] if note.pointer else []
    remarks = []
    for (keyword, reason), pointers in places.items():
        where = f" at {some_of(pointers, _MOST_PLACES)}" if pointers else ""
        remarks.append(f"relaxed: {keyword}{where}: {reason}")
    return remarks
