"""llguidance's Lark: strings are terminals in its regex algebra, and any order is parametric.

Its lexer is greedy and never goes back, so a string or a number is one terminal. For example, a
string of at most 9 characters that spells no marker is `/.{0,9}/ & ~/.*MARKER.*/`.
"""

from __future__ import annotations

import json

from xtml_grammar import ir
from xtml_grammar.caching import bounded, owned
from xtml_grammar.compiler.custom_rules import INPUT_RULE
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import MAX_AUTOMATON_STEPS, Budget, TooComplex
from xtml_grammar.lowering.members import REPEATS, any_one
from xtml_grammar.lowering.pipeline import Lowered, loosenings
from xtml_grammar.lowering.spelling import encode, is_number
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.barring import may_open_marker
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.syntax import RegexWriter
from xtml_grammar.relaxation import BLOCKS, Loss
from xtml_grammar.tokenizer import Tokenizer

from ..rules.memo import Alternatives
from ..rules.writer import WIDTHS, RuleWriter
from .depth import shallow
from .lexing import UNFOLLOWED, lexer_loss
from .rewriting import answer_apart, narrowed, shortcuts, without_long_recursion

_STARTS_APART = Loss(
    "response_format", "text beside calls can't start as an answer does", BLOCKS, "ambiguous_start"
)
_PARAMETER_BITS = 64
_MOST_WRITTEN_OUT = 2
# The regex for `multipleOf: 7` has 800 kB, and takes llguidance 30 times as long as its rules do.
_LONGEST_NUMBER = 100_000
# llguidance panics at 65,535 symbols. Each rule is one, and so is each mention of a token's id.
_MOST_RULES = 60_000
_CHARACTERS_PER_MENTION = len("<[1]> ")


def lark(root: ir.Node, context: Context) -> Artifact:
    try:
        return _Lark.write(root, context)
    except _NoTerminal:
        return _LarkByDigit.write(root, context)


class _NoTerminal(Exception):
    """A number has no regex of a usable size, as with the remainders of `multipleOf: 7`."""


class _Lark(RuleWriter):
    ROOT = "start"
    DEFINES = ":"
    # With recursion on the right, each token would complete one open rule for every earlier item.
    LOOP = "{loop} {item}"

    def arranged(self, lines: list[str]) -> list[str]:
        return shallow(lines)

    def machine(self, node: ir.Machine, suffix: str = "") -> Alternatives:
        flat = without_long_recursion(node)
        return super().machine(flat) if type(flat) is ir.Machine else self.alternatives(flat)

    def fits_engine(self, rules: int, characters: int) -> bool:
        # The first try writes token ids in place. If that is too large, each id gets one rule.
        mentions = characters // _CHARACTERS_PER_MENTION if self.width == WIDTHS[0] else 0
        return max(rules, mentions) <= _MOST_RULES

    def token(self, token: int) -> str:
        mention = f"<[{token}]>"
        return mention if self.width == WIDTHS[0] else self.define("token", (mention,))

    def literal(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    def chars(self, node: ir.Chars) -> str:
        return _regex(node)

    def segment(self, text: str) -> str:
        # llguidance mistakes a token for another with the same bytes, as byte fallback makes them.
        tokenizer = self.context.tokenizer
        return self.literal(text) if tokenizer and _has_twins(tokenizer) else super().segment(text)

    def choice(self, items: tuple[ir.Node, ...]) -> Alternatives:
        if (apart := answer_apart(items)) is not items:
            self.losses[ir.EMPTY] = (_STARTS_APART,)
        return super().choice(narrowed(apart))

    def lexeme(self, node: ir.Lexeme) -> Alternatives:
        if (found := self.whole(node.body)) is None:
            raise _NoTerminal
        return found

    def whole(self, body: ir.Node) -> Alternatives | None:
        """A lexeme as terminals. None if its regex would be too large or too deep."""
        match body:
            case ir.Literal(text):
                return (self.literal(text),)
            case ir.Sequence((*before, ir.Text() as text, after)):
                lead = "".join(f"{_regex(item)} " for item in before)
                bodies = self.alternatives(text)
                return tuple(self.terminal("string", f"{lead}{b} {_regex(after)}") for b in bodies)
        try:
            budget = Budget(MAX_AUTOMATON_STEPS * (1 if type(body) is ir.Machine else 100))
            regex = _regex(body, budget)
        except (TooComplex, RecursionError):
            return None
        is_slow = type(body) is ir.Machine and len(regex) > _LONGEST_NUMBER and is_number(body)
        return None if is_slow else (self.terminal("lexeme", regex),)

    def unit(self, node: ir.Unit) -> Alternatives:
        """A custom tool's grammar becomes free text if the lexer might never let it end."""
        if not node.rules or not node.rules[0][0].startswith(INPUT_RULE):
            return super().unit(node)
        nodes = ir.walk(node)
        start = next(n for n in nodes if type(n) is ir.Rule and n.name == INPUT_RULE)
        is_lexed = all(self.whole(n.body) for n in nodes if type(n) is ir.Lexeme)
        loss = lexer_loss(ir.Unit(start, node.rules, ())) if is_lexed else UNFOLLOWED
        if loss:
            self.losses[ir.Reference(node.rules[0][0])] = (loss,)
        if loss is not UNFOLLOWED:
            return super().unit(node)
        self.replace(start, ir.Text(ir.ANY_TEXT, 0, None, ir.Encoding.RAW))
        return self.alternatives(node.body)

    def text(self, node: ir.Text) -> Alternatives:
        for text, losses in loosenings(node):
            budget = Budget(2 * MAX_AUTOMATON_STEPS)
            try:
                conditions = self.conditions(text, budget)
            except (TooComplex, RecursionError):
                continue
            self.lowered(node, Lowered(ir.EMPTY, losses, budget.spent))
            quick = shortcuts(text, self.context.format) if self.bars_markers(text) else []
            bodies = [" & ".join(conditions), *map(_regex, quick)]
            return tuple(self.terminal("text", body) for body in bodies)
        raise AssertionError("free text always has a terminal")

    def bars_markers(self, text: ir.Text) -> bool:
        if self.context.spelled_markers:
            return False
        return may_open_marker(text.language, self.context.format.markers)

    def conditions(self, text: ir.Text, budget: Budget) -> list[str]:
        format = self.context.format

        def spelled(language: ir.Node, uniform: bool = False) -> str:
            plain = language if measure(language) else machine_of(language, budget)
            return _regex(encode(plain, text.encoding, format, uniform), budget)

        conditions = []
        if text.least or text.most is not None or text.is_free:
            conditions.append(spelled(ir.repeat(ir.ANY_CHAR, text.least, text.most)))
        for part in ir.conjuncts(text.language):
            if isinstance(part, ir.Complement):
                # Subtracting is exact only if a character has the same spellings on both sides.
                conditions += [spelled(ir.ANY_TEXT, True), "~" + spelled(part.item, True)]
            elif part is not ir.ANY_TEXT:
                conditions.append(spelled(part))
        if self.bars_markers(text):
            # `rest` is any bytes, not any characters. Only then does llguidance see at once that
            # nothing can follow a marker.
            rest = self.terminal("bytes", r"~/[^\s\S]/")
            spellings = " | ".join(map(self.literal, format.markers))
            conditions.append(f"~({rest} ({spellings}) {rest})")
        return conditions

    def budgeted(self, node: ir.Budgeted) -> Alternatives:
        body = self.alternatives(node.text)[0]
        name = self.name("budgeted", f"{node.tokens} {body}")
        self.add(f"{name}[max_tokens={node.tokens}]", body)
        return (name,)

    def members(self, node: ir.Members) -> Alternatives:
        """One rule with a parameter, which has a bit for each member that has come.

        For `a` required and `b` optional, it may end once bit 0 is set:
        `m::_: "" %if is_ones([0:1]) | "," b m::set_bit(1) %if bit_clear(1) | …`
        """
        once = [member for member in node.members if not member.repeats]
        tracked = once if len(once) <= _PARAMETER_BITS else [m for m in once if m.required]
        others = [m for m in node.members if m.repeats or not (m.required or tracked is once)]
        counts_others = others and (node.least or node.most is not None)
        is_affordable = self.width > _MOST_WRITTEN_OUT and not counts_others
        if not is_affordable or not _MOST_WRITTEN_OUT < len(tracked) <= _PARAMETER_BITS:
            return super().members(node)
        if len(tracked) < len(once):
            self.losses[node] = (REPEATS,)
        tracked.sort(key=lambda member: not member.required)
        other = any_one(others)
        # Untracked members loop after each tracked one, so the rule recurs only for tracked ones.
        more = ir.repeat(ir.sequence(node.separator, other))
        terms = [self.term(ir.sequence(any_one([member]), more)) for member in tracked]
        separator, needed = self.term(node.separator), sum(m.required for m in tracked)
        name = self.name("members", repr((terms, separator, needed, node.least, node.most)))
        ends = [f"is_ones([0:{needed}])"] * bool(needed)
        ends += [f"bit_count_ge([0:{len(terms)}], {node.least})"] * bool(node.least)
        # Optional members may only take the places that the required ones leave.
        spare = len(terms) if node.most is None else node.most - needed
        room = [f"bit_count_lt([{needed}:{len(terms)}], {spare})"] * (node.most is not None)
        usable = list(enumerate(terms if spare else terms[:needed]))
        later = [_when('""', ends)]
        for bit, term in usable:
            conditions = [f"bit_clear({bit})", *room * (bit >= needed)]
            later.append(_when(f"{separator} {term} {name}::set_bit({bit})", conditions))
        self.add(f"{name}::_", "\n  | ".join(later))
        firsts = [f"{term} {name}::{1 << bit:#x}" for bit, term in usable]
        if other is not ir.NOTHING:
            firsts.append(f"{self.term(ir.sequence(other, more))} {name}::0x0")
        return (self.define("members", (*firsts, *[""] * (not ends))),)

    def terminal(self, word: str, expression: str) -> str:
        name = self.name(word, expression).upper()
        self.add(name, expression)
        return name


class _LarkByDigit(_Lark):
    """Writes every number as rules over single characters, where one number has no terminal.

    Any number left as a terminal could stand in the same place, and would swallow its digits.
    """

    def whole(self, body: ir.Node) -> Alternatives | None:
        return None if is_number(body) else super().whole(body)

    def lexeme(self, node: ir.Lexeme) -> Alternatives:
        if found := self.whole(node.body):
            return found
        if is_number(node.body):
            # Encoding a number changes nothing, except that it splits literals into characters.
            return self.alternatives(encode(node.body, ir.Encoding.JSON, self.context.format))
        return self.alternatives(node.body)


@owned(bounded(1))
def _has_twins(tokenizer: Tokenizer) -> bool:
    spelled = list(filter(None, tokenizer.tokens))
    return len(set(spelled)) < len(spelled)


def _when(alternative: str, conditions: list[str]) -> str:
    if len(conditions) == 2:
        return f"{alternative} %if and({conditions[0]}, {conditions[1]})"
    return f"{alternative} %if {conditions[0]}" if conditions else alternative


def _regex(node: ir.Node, budget: Budget | None = None) -> str:
    text = RegexWriter(budget or Budget(MAX_AUTOMATON_STEPS)).write(node)
    return "/" + (text.replace("/", "\\/") or "(?:)") + "/"
