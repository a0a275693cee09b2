"""llguidance's Lark: strings are terminals in its regex algebra, and any order is parametric."""

from __future__ import annotations

import json

from xtml_grammar import ir
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.members import REPEATS, joined
from xtml_grammar.lowering.spelling import encode
from xtml_grammar.lowering.text import Lowered, loosenings
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.syntax import RegexWriter
from xtml_grammar.tokenizer import Tokenizer

from ..rules import RuleWriter
from ..rules.memo import Options

_PARAMETER_BITS = 64
_MOST_WRITTEN_OUT = 2


def lark(root: ir.Node, context: Context) -> Artifact:
    return _Lark.write(root, context)


class _Lark(RuleWriter):
    ROOT = "start"
    DEFINES = ":"

    def token(self, token: int) -> str:
        return f"<[{token}]>"

    def literal(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    def chars(self, node: ir.Chars) -> str:
        return _regex(node)

    def segment(self, text: str) -> str:
        # llguidance mistakes a token for another with the same bytes, as byte fallback makes them.
        tokenizer = self.context.tokenizer
        return self.literal(text) if tokenizer and _has_twins(tokenizer) else super().segment(text)

    def lexeme(self, node: ir.Lexeme) -> Options:
        # The lexer is greedy and never goes back, so a string is one terminal, quotes and all.
        body = node.body
        if isinstance(body, ir.Literal):
            return (self.literal(body.text),)
        items = body.items if isinstance(body, ir.Sequence) else (body,)
        if not any(isinstance(item, ir.Text) for item in items):
            try:
                return (self.terminal("lexeme", _regex(body)),)
            except (TooComplex, RecursionError):  # the remainders of a `multipleOf`
                return self.options(body)
        parts = (self.term(i) if isinstance(i, ir.Text) else _regex(i) for i in items)
        return (self.terminal("string", " ".join(parts)),)

    def text(self, node: ir.Text) -> Options:
        for text, losses in loosenings(node):
            budget = Budget(2 * MAX_AUTOMATON_STEPS)
            try:
                name = self.terminal("text", " & ".join(self.conditions(text, budget)))
            except (TooComplex, RecursionError):
                continue
            self.lowered(node, Lowered(ir.EMPTY, losses, budget.spent))
            return (name,)
        raise AssertionError("free text always has a terminal")

    def conditions(self, text: ir.Text, budget: Budget) -> list[str]:
        format = self.context.format

        def spelled(language: ir.Node, uniform: bool = False) -> str:
            plain = language if measure(language) else machine_of(language, budget)
            return _regex(encode(plain, text.encoding, format, uniform), budget)

        conditions = []
        is_bounded = text.least or text.most is not None
        if is_bounded or text.is_free:
            conditions.append(spelled(ir.repeat(ir.ANY_CHAR, text.least, text.most)))
        language = text.language
        for part in language.items if isinstance(language, ir.Intersection) else (language,):
            if isinstance(part, ir.Complement):
                # Only if each character has the same spellings on both sides is this exact.
                conditions += [spelled(ir.ANY_TEXT, True), "~" + spelled(part.item, True)]
            elif part is not ir.ANY_TEXT:
                conditions.append(spelled(part))
        facts = measure(language)
        if not self.context.spelled_markers and (
            not facts or facts.may_hold(format.markers.open[:2])
        ):
            markers = ir.choice(*map(ir.literal, format.markers))
            conditions.append("~" + _regex(ir.sequence(ir.ANY_TEXT, markers, ir.ANY_TEXT)))
        return conditions

    def budgeted(self, node: ir.Budgeted) -> Options:
        body = self.term(node.text)
        name = self.name("budgeted", f"{node.tokens} {body}")
        self.add(f"{name}[max_tokens={node.tokens}]", body)
        return (name,)

    def members(self, node: ir.Members) -> Options:
        once = [member for member in node.members if not member.repeats]
        tracked = once if len(once) <= _PARAMETER_BITS else [m for m in once if m.required]
        others = [member for member in node.members if member not in tracked]
        counts_others = others and (node.least or node.most is not None)
        if not _MOST_WRITTEN_OUT < len(tracked) <= _PARAMETER_BITS or counts_others:
            return super().members(node)
        if len(tracked) < len(once):
            self.losses[node] = (REPEATS,)
        tracked.sort(key=lambda member: not member.required)
        terms = [self.term(joined([member])) for member in tracked]
        other = self.term(joined(others)) if others else None
        separator, needed = self.term(node.separator), sum(m.required for m in tracked)
        name = self.name("members", repr((terms, other, separator, needed, node.least, node.most)))
        bits = f"[0:{len(tracked)}]"
        ends = [f"is_ones([0:{needed}])"] * bool(needed)
        ends += [f"bit_count_ge({bits}, {node.least})"] * bool(node.least)
        room = [] if node.most is None else [f"bit_count_lt({bits}, {node.most})"]
        options = [_when('""', ends)]
        options += [
            _when(f"{separator} {term} {name}::set_bit({bit})", [f"bit_clear({bit})", *room])
            for bit, term in enumerate(terms)
        ]
        options += [f"{separator} {other} {name}::_"] if other else []
        self.add(f"{name}::_", "\n  | ".join(options))
        firsts = [f"{term} {name}::{1 << bit:#x}" for bit, term in enumerate(terms)]
        firsts += [f"{other} {name}::0x0"] if other else []
        return (self.define("members", (*firsts, *[""] * (not ends))),)

    def terminal(self, hint: str, expression: str) -> str:
        name = self.name(hint, expression).upper()
        self.add(name, expression)
        return name


@bounded(8)
def _has_twins(tokenizer: Tokenizer) -> bool:
    spelled = list(filter(None, tokenizer.tokens))
    return len(set(spelled)) < len(spelled)


def _when(option: str, conditions: list[str]) -> str:
    if len(conditions) == 2:
        return f"{option} %if and({conditions[0]}, {conditions[1]})"
    return f"{option} %if {conditions[0]}" if conditions else option


def _regex(node: ir.Node, budget: Budget | None = None) -> str:
    return f"/{RegexWriter(budget or Budget(MAX_AUTOMATON_STEPS)).write(node) or '(?:)'}/"
