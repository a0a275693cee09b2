"""Reads the rules of a definition that describe text: markers, bodies and the holes in tags."""

from __future__ import annotations

import re

from xtml_grammar import charset, ir
from xtml_grammar.errors import DefinitionError
from xtml_grammar.format.body import Body
from xtml_grammar.format.definition import JSON_TYPES, Markers
from xtml_grammar.format.lark_rules import (
    Expression,
    LarkName,
    LarkPattern,
    LarkRepeat,
    LarkRules,
    LarkString,
    alternatives_of,
    spell,
)
from xtml_grammar.format.profile import Profile
from xtml_grammar.regular.automaton import determinize
from xtml_grammar.regular.barring import opening, without_opening

# TEXT has a lookahead against these. A definition that renames a marker need not edit it too.
_RELEASED_MARKERS = ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>")
_SOME_TEXT = ir.repeat(ir.ANY_CHAR, 1)
_TYPE_NAME = re.compile(r"[\w.:-]{1,40}")


def read_markers(notation: LarkRules, profile: Profile) -> Markers:
    spellings: list[str] = []
    for name in map(str.upper, Markers._fields):
        marker = notation[name]
        if not isinstance(marker, LarkString) or len(marker.text) < 3:
            notation.refuse(name, "must be one string of three or more characters")
        text, pair = marker.text, opening(spellings or [marker.text])
        if not text.startswith(pair) or pair[0] in text[1:]:
            reason = "all markers share their first two characters, and the first must not recur"
            notation.refuse(name, reason)
        if any(text.startswith(other) or other.startswith(text) for other in spellings):
            notation.refuse(name, "must differ from the other markers, and begin none of them")
        if text not in profile.control_tokens:
            reason = f"must be among the profile's control_tokens; add {text} there"
            renaming = "tokens can't share an id, so one with an inherited id renames that token"
            notation.refuse(name, f"{reason} ({renaming})")
        spellings.append(text)
    return Markers(*spellings)


class TextReader:
    def __init__(self, notation: LarkRules, markers: Markers, profile: Profile) -> None:
        self._notation = notation
        self._markers = markers
        self._profile = profile
        self._bodies: dict[Expression, Body] = {}

    def body(self, expression: Expression, rule: str) -> Body:
        if expression not in self._bodies:
            self._bodies[expression] = self._read_body(expression, rule)
        return self._bodies[expression]

    def _read_body(self, expression: Expression, rule: str) -> Body:
        notation = self._notation
        body = Body(self._language(expression, rule), spell(notation.resolve(expression)))
        if body.text.language is ir.ANY_TEXT:
            return body
        rule = expression.name if isinstance(expression, LarkName) else rule
        pair = opening(self._markers)
        writable = without_opening(body.text.language, pair)
        machines = [determinize(language).machine for language in (body.text.language, writable)]
        if None in machines:
            notation.refuse(rule, "needs too large an automaton; use smaller counts")
        if ir.NOTHING in machines:
            notation.refuse(rule, f"must admit some text without {pair}, which begins a marker")
        return body

    def index(self) -> Body:
        index = self.body(LarkName("INDEX"), "INDEX")
        digits = ir.repeat(ir.chars(charset.DIGIT), 1)
        if not index.admits("1") or not _is_subset(index.language, digits):
            self._notation.refuse("INDEX", "must admit 1, and only runs of the digits 0 to 9")
        return index

    def type_names(self) -> dict[str, str]:
        """The names stand in the order of JSON_TYPES. JSON's own six may stand in any order."""
        choices = [self._notation.resolve(c) for c in alternatives_of(self._notation["TYPE"])]
        names = [
            c.text for c in choices if isinstance(c, LarkString) and _TYPE_NAME.fullmatch(c.text)
        ]
        if sorted(names) == sorted(JSON_TYPES):
            names = list(JSON_TYPES)
        is_moved = any(n != t and n in JSON_TYPES for n, t in zip(names, JSON_TYPES, strict=False))
        if is_moved or not len(choices) == len(set(names)) == len(JSON_TYPES):
            reason = f"must be six different words, for {', '.join(JSON_TYPES)} in this order"
            self._notation.refuse("TYPE", reason)
        return dict(zip(JSON_TYPES, names, strict=True))

    def check_fixed_holes(self) -> None:
        """A request fills these holes with its own text, so a definition can't narrow them."""
        notation, escapes = self._notation, self._profile.attribute_escapes
        escaped = "".join(character for character, _ in escapes)
        plain = ir.chars(charset.invert(charset.of(escaped)))
        quoted = ir.repeat(ir.choice(plain, *(ir.literal(text) for _, text in escapes)), 1)
        guard = f"(?!{'|'.join(map(re.escape, self._markers))})"
        spelled = "".join(f" | {spell(LarkString(text))}" for _, text in escapes)
        advice = "give a channel or a message an expression of its own instead"
        self._require("TEXT", _SOME_TEXT, f"`(/{guard}[\\s\\S]/)+`; {advice}")
        form = f"`(/{guard}[^{re.escape(escaped)}]/{spelled})+`"
        self._require("QUOTED", quoted, f"{form}, as the profile's attribute_escapes say")
        for name in ("TEXT", "QUOTED"):
            if not _is_guarded(notation[name]):
                notation.refuse(name, f"must keep the lookahead {guard}: text holds no marker")
        for name in ("OPTION", "NAME", "TOOL", "KEY"):
            if name in notation:
                self._require(name, quoted, "`QUOTED`, since a request fills it")
        self._require("key", ir.optional(quoted), "`KEY?`, since a tool's schema fills it")

    def check_value(self, expression: Expression, rule: str) -> None:
        if not self.body(expression, rule).is_anything:
            rule = expression.name if isinstance(expression, LarkName) else rule
            self._notation.refuse(rule, "a value must be `TEXT?`; a tool's schema narrows it")

    def _require(self, name: str, wanted: ir.Node, form: str) -> None:
        found = self._language(LarkName(name), name)
        if not _is_same(found, wanted):
            self._notation.refuse(name, f"must be {form}")

    def _language(self, expression: Expression, rule: str) -> ir.Node:
        if expression == LarkName(rule):
            expression = self._notation[rule]
        return self._notation.language(expression, (rule,), self._is_guard)

    def _is_guard(self, language: ir.Node) -> bool:
        """Whether a negative lookahead for `language` says "no marker" and no more."""
        guards = (ir.choice(*map(ir.literal, m)) for m in (self._markers, _RELEASED_MARKERS))
        return any(_is_same(language, guard) for guard in guards)


def check_escapes(profile: Profile) -> None:
    """Reading a value must undo its escapes, which takes one character that begins them all."""
    escapes = profile.attribute_escapes
    is_one_to_one = len({text for _, text in escapes}) == len(dict(escapes)) == len(escapes)
    is_reversible = is_one_to_one and all(
        text[0] == escapes[0][0] and not any(c in text[1:] for c, _ in escapes[1:])
        for _, text in escapes
    )
    if not is_reversible:
        reason = "must differ, begin with the first escaped character, and hold none of the others"
        raise DefinitionError("profile", f"the replacements in attribute_escapes {reason}")


def _is_guarded(expression: Expression) -> bool:
    while isinstance(expression, LarkRepeat):
        expression = expression.item
    return any(isinstance(e, LarkPattern) and "(?!" in e.regex for e in alternatives_of(expression))


def _is_same(language: ir.Node, other: ir.Node) -> bool:
    return language is other or (_is_subset(language, other) and _is_subset(other, language))


def _is_subset(language: ir.Node, other: ir.Node) -> bool:
    return determinize(ir.intersection(language, ir.complement(other))).machine is ir.NOTHING
