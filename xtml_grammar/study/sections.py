"""Reads a turn's IR as rules that are named after its tools and their arguments.

The tags that every call and every argument repeat are written once, as rules with parameters:

    get_time = call("get_time", any_order(zone?))
      zone = argument("zone", "string", <any text>)
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import BLANK_TEXT, SOME_TEXT, Envelope
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.format.definition import Markers
from xtml_grammar.lowering.json.writing import by_type
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.request import Request
from xtml_grammar.study.node_reader import NodeReader, RuleNames
from xtml_grammar.study.notation import (
    Applied,
    Expression,
    Name,
    Production,
    Prose,
    Remarked,
    Section,
    Series,
    Symbol,
    Terminal,
    alternatives,
    series,
)
from xtml_grammar.study.phrases import some_of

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
_RESPONSES: dict[ir.Node, Expression] = {
    SOME_TEXT: Prose("text that is not blank"),
    BLANK_TEXT: Prose("only whitespace"),
}
_PLAIN_NAME = re.compile(r"[\w/.-]+")


class TurnGrammar(NamedTuple):
    request: Request
    root: ir.Node
    tags: Envelope
    # Each schema with its tool's name, or with None for the answer.
    schemas: Sequence[tuple[str | None, CompiledSchema]]
    # The relaxations that concern no schema's keyword, such as a tool that can't be called.
    notes: Sequence[Relaxation]
    numbers_calls: bool


def sections_of(turn: TurnGrammar) -> list[Section]:
    """The turn first, then the answer and each tool, then the rules for their tags."""
    answer = next((schema for tool, schema in turn.schemas if tool is None), None)
    reader = _TurnReader(answer, turn)
    body = reader.read_turn(turn.root)
    remarks = _remarks([*turn.notes, *(answer.lowered.notes if answer else ())])
    sections = [Section(Production(_TURN, body), reader.rules, remarks)]
    names = RuleNames([_TURN, _ANY_CALL, _INDEX, CALL, ARGUMENT])
    tools = [
        _ToolReader(tool, schema, turn).section(names.take(tool))
        for tool, schema in turn.schemas
        if tool is not None and schema.lowered.node is not ir.NOTHING and reader.has_calls
    ]
    if tools:
        any_call = alternatives(Name(tool.main.name) for tool in tools)
        sections += [Section(Production(_ANY_CALL, any_call), [], []), *tools]
        sections += (Section(rule, [], []) for rule in _tag_rules(turn))
    return sections


class _TurnReader(NodeReader):
    def __init__(self, answer: CompiledSchema | None, turn: TurnGrammar) -> None:
        super().__init__(answer)
        self._markers = turn.tags.format.markers
        self._call_start = turn.tags.call_start
        self._answer = answer
        # A channel's body is shown as the definition writes it.
        bodies = (channel.body for channel in turn.tags.format.channels)
        self._bodies: dict[ir.Node, str] = {b.text: b.spelling for b in bodies if not b.is_free}
        self.has_calls = False
        self._is_in_answer = False

    def read_turn(self, root: ir.Node) -> Expression:
        # Numbered calls nest, one in the other. Read from the last, they need no deep stack.
        for part in reversed(ir.walk(root)):
            if isinstance(part, ir.Sequence) and part.items and self._is_call(part.items[0]):
                self.read(part, _TURN)
        body = self.read(root, "part")
        self.read_referenced()
        return body

    def _is_call(self, node: ir.Node) -> bool:
        return isinstance(node, ir.Rule) and _parts(node)[:1] == (self._call_start,)

    def expand(self, node: ir.Node, hint: str) -> Expression:
        if self._is_call(node):
            self.has_calls = True
            return Name(_ANY_CALL)
        if node in _RESPONSES:
            return _RESPONSES[node]
        if node in self._bodies:
            spelling = self._bodies[node]
            return Symbol(f"({spelling})" if " " in spelling else spelling)
        if self._answer and isinstance(node, ir.Unit) and not self._is_in_answer:
            # The turn holds the answer's lowered form, or the end of it that a message still lacks.
            whole = self._read_answer(self._answer.value)
            is_continued = node is not self._answer.lowered.node
            return Remarked(whole, "without the text that it continues") if is_continued else whole
        return super().expand(node, hint)

    def _read_answer(self, value: ir.Node) -> Expression:
        self._is_in_answer = True
        position, body = len(self.rules), self.read(value, _ANSWER)
        if isinstance(body, Name):
            return body
        self.rules.insert(position, Production(name := self.names.take(_ANSWER), body))
        return Name(name)

    def sequence(self, items: Sequence[ir.Node], hint: str) -> Expression:
        return _with_whole_tags(super().sequence(items, hint), self._markers)


class _ToolReader(NodeReader):
    def __init__(self, tool: str, schema: CompiledSchema, turn: TurnGrammar) -> None:
        super().__init__(schema)
        self._tool = turn.request.tools[tool]
        self._schema = schema
        self._tags = turn.tags
        self._arguments: dict[tuple[str, ir.Node], Name] = {}

    def section(self, name: str) -> Section:
        arguments = self.read(self._schema.value, "arguments")
        self.read_referenced()
        remarks = _remarks(self._schema.lowered.notes)
        if (custom := self._tool.input_format) and custom.syntax == "lark":
            remarks += (f"lark: {line}" for line in custom.definition.splitlines() if line.strip())
        call = Applied(CALL, (Terminal(self._tool.name), arguments))
        return Section(Production(name, call), self.rules, remarks)

    def expand(self, node: ir.Node, hint: str) -> Expression:
        match node:
            case ir.Arguments(ir.JsonObject([(_, ir.CustomText(), _) as only]) as owner):
                return self._argument(only, owner)
            case ir.Arguments(owner):
                return self.members(owner, lambda member: self._argument(member, owner))
        return super().expand(node, hint)

    def _argument(self, member: ir.Property, owner: ir.JsonObject) -> Name:
        key = self.key(member.key, owner)
        if (key.text, member.value) not in self._arguments:
            name = self.names.take(member.key if isinstance(member.key, str) else "other")
            position, type_names = len(self.rules), self._tags.format.type_names
            typed: list[tuple[Expression, Expression]] = [
                (Terminal(type_names[kind]), body)
                for kind, body in self._bodies(member.value, f"{name}_value").items()
            ]
            if {body.text for _, body in typed} == _ANY_VALUE:
                typed = [(Prose("any type"), Prose("any value of that type"))]
            options = [Applied(ARGUMENT, (key, *option)) for option in typed]
            self.rules.insert(position, Production(name, alternatives(options)))
            self._arguments[key.text, member.value] = Name(name)
        return self._arguments[key.text, member.value]

    def _bodies(self, value: ir.Node, hint: str) -> dict[str, Expression]:
        """An argument's values by their JSON type."""
        if isinstance(value, ir.CustomText):
            custom, body = self._tool.input_format, value.grammar.body
            if not custom or (isinstance(body, ir.Text) and body.is_free and not body.least):
                return {"string": Prose("any text")}
            is_regex = custom.syntax == "regex"
            grammar = f"/{custom.definition}/" if is_regex else "the tool's lark grammar"
            return {"string": Prose(f"text matching {grammar}")}
        return {
            kind: self.value(ir.choice(*map(_raw, group)), hint)
            for kind, group in by_type(value).items()
        }


def _raw(value: ir.Node) -> ir.Node:
    """A value as an argument's body, where a string has no quotes."""
    match value:
        case ir.JsonString(language, least, most):
            return ir.Text(language, least, most, ir.Encoding.RAW)
        case ir.JsonEnum(texts):
            return ir.choice(*map(ir.literal, texts))
    return value


def _parts(node: ir.Node) -> tuple[ir.Node, ...]:
    """The nodes that follow each other in a tag."""
    while isinstance(node, ir.Rule | ir.Lexeme):
        node = node.body
    return ir.parts(node)


def _tag_rules(turn: TurnGrammar) -> list[Production]:
    tags, reader = turn.tags, NodeReader()

    def filled(*parts: ir.Node) -> Expression:
        flat = (piece for part in parts for piece in _parts(part))
        holes = (Name(p.name) if isinstance(p, ir.Reference) else reader.read(p, "") for p in flat)
        return _with_whole_tags(series(holes), tags.format.markers)

    tool, index, arguments, key, kind, value = map(
        ir.Reference, ("tool", _INDEX, "arguments", "key", "type", "value")
    )
    after_type = _parts(next(iter(tags.types.values())))[1:]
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
