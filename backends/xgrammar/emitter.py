"""xgrammar's EBNF, bare or wrapped as a structural tag."""

from __future__ import annotations

import re
from itertools import combinations

from xtml_grammar import charset, ir, jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.compiler.envelope import SOME_TEXT, SPACES
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import MAX_SCHEMA_STEPS, Budget
from xtml_grammar.lowering.markers import some_text
from xtml_grammar.lowering.members import tracking
from xtml_grammar.lowering.pipeline import Lowered, lower_text
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.syntax import NEVER, RegexWriter, character_class, class_items
from xtml_grammar.relaxation import ADMITS, Loss

from ..rules.memo import Alternatives
from ..rules.templates import Templates, templates
from ..rules.writer import RuleWriter
from .hints import hinted_and_last
from .nodes import NO_BYTES, WHITESPACE, Followed, Fused, Hint
from .passes import PASSES

# xgrammar's time to compile grows as rules times states. A grammar this large takes 20 seconds.
_MOST_RULES_TIMES_CHARACTERS = 4 * 10**10
_LONGEST_LITERAL = 128
_SURROGATES = ((0xD800, 0xDFFF),)
_THREE_BYTES = ((0x800, 0xFFFF),)
_NEVER_UTF8 = re.compile(rb"[\xc0\xc1\xf5-\xff]")
_BY_TOKEN = Loss(
    "spelled_markers",
    "free text is matched token by token, so it may be blank or hold a broken character",
    ADMITS,
    "unsupported",
)
_AFTER_PUNCTUATION = ir.sequence(
    ir.repeat(ir.Chars(WHITESPACE)),
    ir.Chars(charset.union(charset.of('{}[],:"-tfn'), charset.DIGIT)),
)


def ebnf(root: ir.Node, context: Context) -> Artifact:
    return _Ebnf.write(root, context)


def structural_tag(root: ir.Node, context: Context) -> Artifact:
    text, losses = ebnf(root, context)
    tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": text}}
    return Artifact(jsontext.encode(tag).decode(), losses)


class _Regex(RegexWriter):
    def character(self, ranges: Charset) -> str:
        # A `Regex` admits overlong UTF-8 for a range whose ends differ in their number of bytes.
        if not any(low < edge <= high for low, high in ranges for edge in (0x800, 0x10000)):
            return character_class(ranges)
        parts = charset.subtract(ranges, _THREE_BYTES), charset.intersect(ranges, _THREE_BYTES)
        return f"(?:{'|'.join(map(character_class, parts))})"


def _regex(node: ir.Node) -> str:
    # xgrammar makes a loop of `b{1,2}|b`, unless an empty group gives all matches one last state.
    text = _Regex(Budget(MAX_SCHEMA_STEPS)).write(node) + "(?:)"
    return f"Regex({jsontext.quote(text)})"


class _Ebnf(RuleWriter):
    TEXT_PASSES = PASSES

    def fits_engine(self, rules: int, characters: int) -> bool:
        return rules * characters <= _MOST_RULES_TIMES_CHARACTERS

    def token(self, token: int) -> str:
        return f"Token({token})"

    def literal(self, text: str) -> str:
        if len(text) <= _LONGEST_LITERAL:
            return self.quoted(text)
        # xgrammar takes quadratic time on the text that one rule's alternatives share, so most of
        # a long constant gets a rule of its own.
        rest = self.define("rest", (self.quoted(text[_LONGEST_LITERAL // 4 :]),))
        return f"{self.quoted(text[: _LONGEST_LITERAL // 4])} {rest}"

    def quoted(self, text: str) -> str:
        # The lexer cuts a string short at a NUL, even an escaped one.
        return f" {character_class(((0, 0),))} ".join(map(jsontext.quote, text.split("\0")))

    def chars(self, node: ir.Chars) -> str:
        return character_class(node.ranges)

    def text(self, node: ir.Text) -> Alternatives:
        is_free = node is SOME_TEXT or (node.is_free and node.encoding is ir.Encoding.RAW)
        if self.context.spelled_markers and is_free:
            return self.any_tokens(node)
        if node is SOME_TEXT:
            body = some_text(node.encoding, self.context.format, SPACES)
            return self.alternatives(Fused(body, NO_BYTES))
        if is_free:
            # Reading the long regex takes xgrammar a millisecond, so all raw text shares one.
            blank = Fused(ir.repeat(ir.Chars(SPACES), node.least), NO_BYTES)
            return self.alternatives(ir.rule("any_text", ir.choice(SOME_TEXT, blank)))
        return self.lowered(node, lower_text(node, self.context.format, PASSES))

    def any_tokens(self, node: ir.Text) -> Alternatives:
        """Free text that may spell a marker. Only token ids can tell that from a real one."""
        self.losses[ir.EMPTY] = (_BY_TOKEN,)
        tokens = list(enumerate(self.context.tokenizer.tokens if self.context.tokenizer else ()))
        broken = [token for token, text in tokens if _NEVER_UTF8.search(text)]
        barred = ", ".join(map(str, sorted({*self.context.control_ids(), *broken})))
        rest = self.define("tokens", (f"TokenTagDispatch(excludes=({barred}))",))
        if node is not SOME_TEXT and not node.least:
            return (rest,)
        blank = (str(token) for token, text in tokens if text.decode(errors="replace").isspace())
        if node is SOME_TEXT and (spaces := ", ".join(blank)):
            lead = self.define("blank", (f"Token({spaces})*",))
            return (f"{lead} ExcludeToken({barred}, {spaces}) {rest}",)
        return (f"ExcludeToken({barred}) {rest}",)

    def budgeted(self, node: ir.Budgeted) -> Alternatives:
        body = self.body(self.alternatives(node.text))
        name = self.name("budgeted", f"{node.tokens} {body}")
        self.add(f"{name}[max_tokens={node.tokens}]", body)
        return (name,)

    def lexeme(self, node: ir.Lexeme) -> Alternatives:
        return self.alternatives(_spaced(node.body) if node.is_punctuation else node.body)

    def members(self, node: ir.Members) -> Alternatives:
        """Arguments as a permutation in which an absent one is empty.

        That is ambiguous, which an Earley parser bears well.
        """
        if node.separator is not ir.EMPTY or node.least or node.most is not None:
            return super().members(node)
        positions, loose, losses = tracking(node.members, self.width)
        if not 0 < len(positions) <= self.width:
            return super().members(node)
        (more,) = self.lowered(node, Lowered(ir.repeat(loose), losses, 2 ** len(positions)))
        labels = []
        for position in positions:
            key, value, required, _ = node.members[position]
            present = f"{self.term(key)} {self.term(value)} {more}".rstrip()
            labels.append(self.define("member", (present,) if required else (present, "")))
        orders = self.filled(_permutation(len(labels)), labels)
        return (f"{more} {self.define('choice', orders)}",) if more else orders

    def own_node(self, node: ir.Node) -> Alternatives:
        if isinstance(node, Hint):
            return (
                self.define("hint", (f"{self.run(node)} {self.define('never', (NEVER,))}", "")),
            )
        assert isinstance(node, Fused | Followed)
        ahead = f" (= {self.lookahead(node.follow)})" if node.follow else ""
        if isinstance(node, Fused):
            return (self.define("text", (_regex(node.body),), ahead),)
        body = node.body
        found = self.machine(body, ahead) if type(body) is ir.Machine else self.alternatives(body)
        return (self.define("pattern", found, ahead),)

    def lookahead(self, node: ir.Node) -> str:
        items = ir.parts(node)
        return " ".join(
            f"{self.term(n.item)}*" if type(n) is ir.Repeat else self.term(n) for n in items
        )

    def run(self, hint: Hint) -> str:
        """A hint's characters, in one of the two shapes whose masks xgrammar has ready.

        Those are a loop, and a counted negative class followed by an ASCII byte outside it.
        """
        if hint.count is None:
            return self.term(Fused(ir.repeat(ir.Chars(hint.ranges)), NO_BYTES))
        ranges, last = hinted_and_last(hint.ranges)
        excluded = charset.union(charset.invert(ranges), _SURROGATES)
        return f"[^{class_items(excluded)}]{{0,{hint.count}}} {self.literal(last)}"


def _spaced(body: ir.Node) -> ir.Node:
    """Gives the whitespace beside a JSON mark a rule with a lookahead, which all marks share.

    Without the lookahead, every token that starts with a space would be tried after a comma.
    """
    if type(body) is ir.Sequence:
        return ir.sequence(*map(_spaced, body.items))
    facts = measure(body)
    if not facts or not charset.covers(WHITESPACE, charset.union(*facts.positions)):
        return body
    # xgrammar reuses a rule's masks only if the rule is used in the same way. Wrapping it in
    # `space` gives it the same single use in every grammar.
    return ir.rule("space", Fused(body, _AFTER_PUNCTUATION))


@bounded(16)
def _permutation(count: int) -> Templates:
    """Any half of the labels in any order, then the other half: `ab cd | ac bd | … | cd ab`.

    Both ends share the rules of the halves, so this takes half the elements of a subset machine.
    """
    numbers: dict[tuple[int, ...], int] = {}
    rules: dict[int, tuple[str, ...]] = {}

    def named(labels: tuple[int, ...]) -> str:
        if len(labels) == 1:
            return f"{{{labels[0]}}}"
        if labels not in numbers:
            numbers[labels] = len(numbers)
            rules[numbers[labels]] = orders(labels)
        return f"{{name}}{numbers[labels]}"

    def orders(labels: tuple[int, ...]) -> tuple[str, ...]:
        halves = combinations(labels, len(labels) // 2)
        return tuple(f"{named(h)} {named(tuple(n for n in labels if n not in h))}" for h in halves)

    return templates(orders(tuple(range(count))) if count > 1 else ("{0}",), rules)
