"""From a turn's layout, and a tool's arguments, to states.

No token spans a marker, and a tag has one tokenization. So a tag is a run of ids, and only the
bodies between tags are text. The rest of an argument whose schema is a nullable integer is

    " type=" (  "number" SEP <integer>  |  "null" SEP null  )  CLOSE "argument" SEP
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import override

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.lowering.json.writing import by_type

from .json import objects
from .json.translation import Scope, other_key, syntaxes
from .leaves.catalog import Leaves
from .leaves.text import Leaf
from .states import BUDGETED, HOLE, Nonterminal, OneOf, Repetition, Run, States, WalkState, series
from .words import Branch, Spelling, Word

_MANY_WORDS = 1000


def _one_of(options: list[States]) -> States:
    return options[0] if len(options) == 1 else (OneOf(options),)


class ThinkingBudget(OneOf):
    """Below reasoning that the matcher cuts short after `tokens` tokens."""

    flags = BUDGETED

    def __init__(self, tokens: int) -> None:
        super().__init__([()])
        self.tokens = tokens


@dataclass(slots=True, eq=False)
class Hole(WalkState):
    """Where a tool's name begins. Requests with different tools share all positions up to here."""

    after_name: States
    flags = HOLE
    stage = "tool name"


class Tags:
    def __init__(self, leaves: Leaves) -> None:
        self.leaves = leaves
        self.format, tokenizer = leaves.context.format, leaves.context.tokenizer
        assert tokenizer
        self.tokenizer = tokenizer
        self.in_arguments, self.in_answers, self._answer_end = syntaxes(leaves)
        self._known: dict[object, States] = {}
        envelope = envelope_of(self.format)
        self._index = Leaf(self.format.index.language, leaves.raw, "index").start
        self._argument_start = self.states(envelope.argument_start)
        self._before_type = self.states(envelope.before_type)
        self._types = {name: self.states(tag) for name, tag in envelope.types.items()}
        self._argument_end = self.states(envelope.argument_end)

    def states(self, node: ir.Node) -> States:
        """Those of a layout, or of a whole schema."""
        found = self._known.get(node)
        if found is None:
            found = self.leaves.vocabulary.memory.keep(self._known, node, self._translate(node))
        return found

    def _translate(self, node: ir.Node) -> States:
        leaves = self.leaves
        match node:
            case ir.Segment(text):
                return (Run(self.tokenizer.encode_segment(text)),) if text else ()
            case ir.Control(spelling):
                return (Run((self.tokenizer.control_tokens[spelling],)),)
            case ir.Sequence(items):
                return series(*(state for item in items for state in self.states(item)))
            case ir.Choice(items):
                return (_Later(self, items),)
            case ir.Repeat(item, least, most):
                return (Repetition(self.states(item), least, most),)
            case ir.Rule(_, body):
                return self.states(body)
            case ir.Lexeme():
                return (self._index,)
            case ir.Text():
                return (leaves.text(node, leaves.raw),)
            case ir.Budgeted(text, tokens):
                return *self.states(text), ThinkingBudget(tokens)
            case ir.Callee(after_name):
                return (Hole(self.states(after_name)),)
            case ir.Unit(ir.JsonAnswer(value)):
                return Scope(self.in_answers, node).value(value), *self._answer_end
        assert isinstance(node, ir.Unit)
        return _one_of([(shape.between(),) for shape in self._arguments(node)])

    def _arguments(self, unit: ir.Unit) -> list[objects.ObjectShape]:
        roots = [way.object for way in ir.options(unit.body) if isinstance(way, ir.Arguments)]
        # As in a whole grammar, a word has one tokenization unless other text may stand there.
        as_ids = len(roots) == 1 and all(type(p.key) is str for p in roots[0].properties)
        syntax = objects.ObjectSyntax(
            close=(),
            first=self._argument_start,
            separator=self._argument_start,
            before_key=(),
            after_other_key=(),
            key_text=lambda key: self.format.escape(key).encode(),
            spellings=lambda key: [self._spelling(self.format.escape(key), as_ids)],
            other_key=partial(other_key, self.leaves, self.leaves.attribute),
            after_key=partial(self._typed, Scope(self.in_arguments, unit), as_ids),
        )
        return [objects.ObjectShape(root, syntax, self.leaves.vocabulary) for root in roots]

    def _spelling(self, text: str, as_ids: bool) -> Spelling:
        return self.tokenizer.encode_segment(text) if as_ids else text.encode()

    def _typed(self, scope: Scope, as_ids: bool, value: ir.Node) -> States:
        """The rest of an argument after its key: the type attribute, and a value of that type."""
        found = self._known.get((value, as_ids))
        if found is None:
            groups: Mapping[str, Sequence[ir.Node]]
            groups = {"string": [value]} if type(value) is ir.CustomText else by_type(value)
            bodies = [
                (*self._types[name], *self._body(name, options, scope, as_ids))
                for name, options in groups.items()
            ]
            found = series(*self._before_type, *_one_of(bodies), *self._argument_end)
            self.leaves.vocabulary.memory.keep(self._known, (value, as_ids), found, 2000)
        return found

    def _body(
        self, type_name: str, options: Sequence[ir.Node], scope: Scope, as_ids: bool
    ) -> States:
        if type_name != "string":
            return (scope.value(ir.choice(*options)),)
        leaves, constants = self.leaves, list[str]()
        ways: list[States] = []
        for option in options:
            match option:
                case ir.JsonEnum(texts):
                    constants += texts
                case ir.JsonString():
                    ways.append((leaves.text(option, leaves.raw),))
                case ir.CustomText(grammar):
                    ways.append((leaves.custom(grammar),))
        if constants:
            words = [(0, self._spelling(text, as_ids and not ways)) for text in constants]
            ways.append((Word(Branch(words, leaves.vocabulary, "constant")),))
        return _one_of(ways)

    def translate_all(self, unit: ir.Node) -> None:
        """Translate now each costly value of a schema. Only such a value can lose anything."""
        if not isinstance(unit, ir.Unit):
            return
        is_answer = isinstance(unit.body, ir.JsonAnswer)
        roots = () if is_answer else self.states(unit)
        scope = Scope(self.in_answers if is_answer else self.in_arguments, unit)
        for node in ir.walk(unit):
            if _is_costly(node):
                scope.value(node).ways()
        for members in _starts(roots):
            assert isinstance(members, objects.BetweenMembers)
            for number, member in enumerate(members.shape.node.properties):
                if member.value is not ir.NOTHING:
                    members.shape.after_key(number)


def _starts(states: States) -> list[WalkState]:
    return [way[0] for s in states for way in (s.ways() if isinstance(s, OneOf) else [(s,)])]


def _is_costly(node: ir.Node) -> bool:
    match node:
        case ir.JsonEnum(values):
            return len(values) > _MANY_WORDS
        case ir.JsonArray():
            return node.unique or bool(node.contains)
        case ir.JsonObject(properties):
            return any(not isinstance(p.key, str) and p.key is not ir.ANY_TEXT for p in properties)
    return isinstance(node, ir.JsonString | ir.JsonNumber)


class _Later(Nonterminal):
    """A choice in the layout. Numbered calls nest deeply, so each is translated when reached."""

    def __init__(self, tags: Tags, options: tuple[ir.Node, ...]) -> None:
        super().__init__()
        self._tags, self._options = tags, options

    @override
    def find_ways(self) -> Iterator[States]:
        return map(self._tags.states, self._options)
