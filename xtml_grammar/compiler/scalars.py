"""Compiles the strings and numbers of one schema, and records what each had to give up."""

from __future__ import annotations

from xtml_grammar import ir, limits
from xtml_grammar.compiler.numbers import constants_node, number_node
from xtml_grammar.compiler.record import Record
from xtml_grammar.compiler.settings import Settings
from xtml_grammar.compiler.strings import json_string, text_node
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.relaxation import ADMITS, Loss, Origin
from xtml_grammar.schema.shapes import Number, String


class Scalars:
    def __init__(
        self, settings: Settings, bare_integers: bool, budget: Budget, record: Record
    ) -> None:
        self.bare_integers = bare_integers
        self._settings = settings
        self._budget = budget
        self._record = record
        self._key_texts: set[ir.Node] = set()
        self._key_states: dict[ir.Node, int] = {}

    def number(self, shape: Number, pointer: str) -> ir.Node:
        try:
            node = number_node(shape, self.bare_integers, self._budget)
        except TooComplex:
            self._budget.raise_if_exhausted()
            loss = Loss("multipleOf", "needs too large an automaton", ADMITS, "too_many_states")
            self._record.lose(loss, pointer, shape.origins)
            step = 1 if shape.step and shape.step.denominator == 1 else None
            shape = shape._replace(step=step, not_steps=())
            node = number_node(shape, self.bare_integers, self._budget)
        self._record.mark(node, pointer, shape.origins)
        self._record.enforced.setdefault(node, shape)
        return node

    def number_constants(self, shapes: list[Number]) -> ir.Node:
        """One lexeme for all the numbers of an enum."""
        node = constants_node(shapes, self.bare_integers, self._budget)
        self._record.enforced.setdefault(node, tuple(shapes) if shapes[1:] else shapes[0])
        return node

    def pay_for_constant(self, text: str) -> None:
        self._budget.spend(3 + len(text) // 4)

    def json_constant(self, text: str) -> ir.Node:
        self.pay_for_constant(text)
        return json_string(text, self._settings.markers)

    def text(self, shape: String, encoding: ir.Encoding, pointer: str) -> ir.Node:
        node, losses = text_node(shape, encoding, self._settings, self._budget)
        for loss in losses:
            self._record.lose(loss, pointer, shape.origins)
        self._record.mark(node, pointer, shape.origins)
        return node

    def key_text(
        self, keys: ir.Node, encoding: ir.Encoding, pointer: str, origins: tuple[Origin, ...]
    ) -> ir.Node:
        """The undeclared keys of an object. Raises TooComplex if they take too many states."""
        self._afford_keys(keys)
        causes = [(o.pointer, o.keyword) for o in origins if o.role == "patternProperties"]
        causes = causes or [(pointer, "additionalProperties")]
        roles = ("pattern", "minLength", "maxLength")
        as_string = tuple(Origin(role, *cause) for role in roles for cause in causes)
        text = self.text(String(keys, origins=as_string), encoding, pointer)
        self._key_texts.add(text)
        return text

    def constrained_values(self) -> tuple[ir.Text, ...]:
        """The strings that a target may loosen. Keys are not among them."""
        texts = (n for n in self._record.sites if type(n) is ir.Text and not n.is_free)
        return tuple(text for text in texts if text not in self._key_texts)

    def _afford_keys(self, keys: ir.Node) -> None:
        """A target would loosen a larger automaton, and a declared key could then pass for free."""
        machine = keys if keys is ir.ANY_TEXT else machine_of(keys, self._budget)
        states = len(machine.states) if isinstance(machine, ir.Machine) else 0
        total = sum((self._key_states | {keys: states}).values())
        if states > limits.MAX_KEY_STATES or total > limits.MAX_SCHEMA_KEY_STATES:
            raise TooComplex
        self._key_states[keys] = states
