"""The members of an object, written as JSON or as a call's arguments.

Each declared key is one member, and each region of other keys is a member that may repeat. A
grammar must tell the two apart, so a region's automaton leaves out the declared keys.
"""

from __future__ import annotations

from typing import Protocol

from xtml_grammar import ir, limits
from xtml_grammar.format.definition import Markers
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering.json.ledger import Ledger, Site
from xtml_grammar.lowering.json.ordered import counted_in_order, in_order
from xtml_grammar.lowering.json.strings import fitted
from xtml_grammar.lowering.members import uncounted
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss, Origin

_COUNTING_STEPS = 20_000
_TOO_MANY_KEYS = "has too many keys to tell others from"


class Spelling(Protocol):
    """How one kind of object writes its members. A part that it can't write is NOTHING."""

    separator: ir.Node
    key_encoding: ir.Encoding

    def fixed_key(self, key: str) -> ir.Node: ...

    def free_key(self, text: ir.Node) -> ir.Node: ...

    def after_key(self, value: ir.Node) -> ir.Node: ...


class ObjectLowering:
    """Lowers the objects of one schema, whose keys share an allowance of states."""

    def __init__(self, markers: Markers, ledger: Ledger) -> None:
        self.key_texts: set[ir.Node] = set()
        self._markers = markers
        self._ledger = ledger
        self._key_states: dict[ir.Node, int] = {}

    def members(self, node: ir.JsonObject, spelling: Spelling) -> ir.Node:
        """NOTHING only if `spelling` can't write a required key or its value."""
        ledger, sites = self._ledger, self._ledger.sites_of(node)
        members, keys = [], []
        for key, value, required in node.properties:
            if (written := spelling.after_key(value)) is ir.NOTHING:
                name = ir.NOTHING
            elif isinstance(key, str):
                name = spelling.fixed_key(key)
            else:
                name = spelling.free_key(self._region(key, node, spelling.key_encoding, sites))
            if name is not ir.NOTHING:
                is_declared = isinstance(key, str)
                members.append(ir.Member(name, written, required, not (is_declared or required)))
                keys += [key] if isinstance(key, str) else []
            elif required and isinstance(key, str):
                return ir.NOTHING
            elif required:
                ledger.lose(
                    sites, Loss("patternProperties", _TOO_MANY_KEYS, ADMITS, "too_many_states")
                )
        least, most = node.least, node.most
        if not any(member.repeats for member in members):
            most = None if most is not None and most >= len(members) else most
            if least > len(members):
                reason = "asks for keys that are left out"
                ledger.lose(sites, Loss("minProperties", reason, ADMITS, "too_many_states"))
                least = 0
        if not members:
            return ir.EMPTY
        if node.ordered:
            return self._ordered(members, spelling.separator, least, most, sites)
        order = (*sorted(range(len(keys)), key=keys.__getitem__), *range(len(keys), len(members)))
        return ledger.mark(
            ir.Members(tuple(members), spelling.separator, least, most, order), sites
        )

    def _ordered(
        self,
        members: list[ir.Member],
        separator: ir.Node,
        least: int,
        most: int | None,
        sites: list[Site],
    ) -> ir.Node:
        if least or most is not None:
            budget = Budget(0 if self._ledger.budget.is_exhausted else _COUNTING_STEPS)
            try:
                return counted_in_order(members, separator, least, most, budget)
            except TooComplex:
                self._ledger.lose(sites, *uncounted(least, most))
            finally:
                self._ledger.budget.spent += budget.spent
        return in_order(members, separator)

    def _region(
        self, language: ir.Node, node: ir.JsonObject, encoding: ir.Encoding, sites: list[Site]
    ) -> ir.Node:
        """The keys of `language` that `node` does not declare."""
        ledger = self._ledger
        declared = (ir.literal(key) for key, _, _ in node.properties if isinstance(key, str))
        keys = ir.intersection(language, ir.complement(ir.choice(*declared)))
        markers = None if encoding is ir.Encoding.JSON else self._markers
        try:
            self._afford(keys)
            string, losses = fitted(ir.JsonString(keys, 0, None), markers, ledger.budget)
        except TooComplex:
            ledger.lose(sites, Loss("patternProperties", _TOO_MANY_KEYS, BLOCKS, "too_many_states"))
            return ir.NOTHING
        key_sites = list(map(key_site, sites))
        ledger.lose(key_sites, *losses)
        if string is None:
            return ir.NOTHING
        text = ir.Text(string.language, string.least, string.most, encoding)
        self.key_texts.add(text)
        return ledger.mark(text, key_sites)

    def _afford(self, keys: ir.Node) -> None:
        """Raises TooComplex if the automaton of `keys` is too large.

        A target would loosen such an automaton, and a declared key could then pass as undeclared.
        """
        if keys is ir.ANY_TEXT:
            return
        self._ledger.budget.raise_if_exhausted()
        machine = machine_of(keys, self._ledger.budget)
        states = len(machine.states) if isinstance(machine, ir.Machine) else 0
        total = sum((self._key_states | {keys: states}).values())
        if states > limits.MAX_KEY_STATES or total > limits.MAX_SCHEMA_KEY_STATES:
            raise TooComplex
        self._key_states[keys] = states


def key_site(site: Site) -> Site:
    """Where to list a loss in the text of a key, given the site of its object."""
    causes = [(o.pointer, o.keyword) for o in site.origins if o.role == "patternProperties"]
    causes = causes or [(site.pointer, "additionalProperties")]
    roles = ("pattern", "minLength", "maxLength")
    return Site(site.pointer, tuple(Origin(role, *cause) for role in roles for cause in causes))
