"""xgrammar's EBNF, bare or wrapped as a structural tag."""

from __future__ import annotations

import os
import re
from binascii import b2a_base64

from xtml_grammar import charset, ir, jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.limits import MAX_SCHEMA_STEPS, MAX_STATES_TIMES_RULES, Budget, TooComplex
from xtml_grammar.lowering.hints import hinted_and_last
from xtml_grammar.lowering.members import tracking
from xtml_grammar.lowering.text import Lowered, lower_text
from xtml_grammar.regular.syntax import NEVER, RegexWriter, character_class, class_items

from ..rules.layout import lay_out_permutation
from ..rules.memo import Options
from ..rules.writer import RuleWriter, digest

_RULE_NAME = re.compile(r"_[\w-]{10}")
_QUOTED = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_NAME_LETTERS = bytes.maketrans(b"+/", b"-_")
_NEVER_RULE = "never"
_SURROGATES = ((0xD800, 0xDFFF),)
_LEADING_TOKEN = re.compile(r"Token\(\d+\) ")
# A rule costs xgrammar about as much as this many states.
_STATES_PER_RULE = 3


def ebnf(root: ir.Node, context: Context) -> Artifact:
    artifact = _Ebnf.write(root, context)
    text, rules = artifact.text, artifact.text.count("\n")
    if len(text) * rules > MAX_STATES_TIMES_RULES:
        states = text.count("Token(") + sum(map(len, _QUOTED.findall(text))) // 2
        if states * rules > MAX_STATES_TIMES_RULES:
            raise TooComplex
    return artifact


def structural_tag(root: ir.Node, context: Context) -> Artifact:
    text, losses = ebnf(root, context)
    tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": text}}
    return Artifact(jsontext.encode(tag).decode(), losses)


@bounded(512)
def _regex(node: ir.Node) -> str:
    return f"Regex({jsontext.quote(RegexWriter(Budget(MAX_SCHEMA_STEPS)).write(node))})"


class _Ebnf(RuleWriter):
    def token(self, token: int) -> str:
        return f"Token({token})"

    def literal(self, text: str) -> str:
        # The lexer cuts a string short at a NUL, even an escaped one.
        return f" {character_class(((0, 0),))} ".join(map(jsontext.quote, text.split("\0")))

    def chars(self, node: ir.Chars) -> str:
        return character_class(node.ranges)

    def text(self, node: ir.Text) -> Options:
        if self.context.spelled_markers and node.is_free and node.encoding is ir.Encoding.RAW:
            ids = ", ".join(map(str, self.context.control_ids()))
            tokens = self.define("tokens", (f"TokenTagDispatch(excludes=({ids}))",))
            return (f"ExcludeToken({ids}) {tokens}" if node.least else tokens,)
        return self.lowered(node, lower_text(node, self.context.format))

    def budgeted(self, node: ir.Budgeted) -> Options:
        body = self.body(self.options(node.text))
        name = self.name("budgeted", f"{node.tokens} {body}")
        self.add(f"{name}[max_tokens={node.tokens}]", body)
        return (name,)

    def hint(self, node: ir.Hint) -> Options:
        """A dead end beside the real derivation, in a shape whose masks xgrammar has ready.

        That is a loop, or a counted negative class followed by an ASCII byte outside the class.
        """
        if node.count is None:
            loop = ir.Rule("loop", ir.Fused(ir.repeat(ir.Chars(node.ranges))), ir.NOTHING)
            run = self.term(loop)
        else:
            ranges, last = hinted_and_last(node.ranges)
            excluded = charset.union(charset.invert(ranges), _SURROGATES)
            run = f"[^{class_items(excluded)}]{{0,{node.count}}} {self.literal(last)}"
        return (self.define("hint", (f"{run} {self.never()}", "")),)

    def members(self, node: ir.Members) -> Options:
        """Arguments as a permutation in which an absent one is empty.

        That is ambiguous, which an Earley parser bears well.
        """
        if node.separator is not ir.EMPTY or node.least or node.most is not None:
            return super().members(node)
        positions, loose, losses = tracking(node.members, node.width)
        if not 0 < len(positions) <= node.width:
            return super().members(node)
        (more,) = self.lowered(node, Lowered(ir.repeat(loose), losses, 2 << len(positions)))
        labels = []
        for position in positions:
            key, value, required, _ = node.members[position]
            present = f"{self.term(key)} {self.term(value)} {more}".rstrip()
            labels.append(self.define("member", (present,) if required else (present, "")))
        orders = self.filled(lay_out_permutation(len(labels)), labels)
        return (f"{more} {self.define('any', orders)}",) if more else orders

    def name(self, hint: str, identity: str) -> str:
        # C++ keeps up to 15 characters without allocating, and xgrammar copies names a lot.
        return f"{hint[:4]}_{b2a_base64(digest(identity)).translate(_NAME_LETTERS)[:10].decode()}"

    def never(self) -> str:
        self.add(_NEVER_RULE, NEVER)
        return _NEVER_RULE

    def rule(self, node: ir.Rule) -> str:
        body = node.body
        if type(body) is ir.Fused:
            return self.define(node.name, (_regex(body.body),), node.follow)
        if type(body) is ir.Machine:
            return super().rule(node)
        options = self.options(body)
        if "" not in options and not _RULE_NAME.search(" ".join(options)):
            # xgrammar would copy a rule that names no other into its users, states and all.
            options += (self.never(),)
        return self.define(node.name, options, node.follow)

    def define(self, hint: str, options: Options, follow: ir.Node | None = None) -> str:
        is_wide = len(options) > _STATES_PER_RULE
        return super().define(hint, self.factored(options) if is_wide else options, follow)

    def factored(self, options: Options) -> Options:
        """xgrammar merges common prefixes of bytes by itself, but not those of tokens."""
        groups: dict[str, list[str]] = {}
        for option in options:
            first = _LEADING_TOKEN.match(option)
            groups.setdefault(first[0] if first else "", []).append(option)
        result = groups.pop("", [])
        for group in groups.values():
            shared = end = 0
            common = os.path.commonprefix(group)  # noqa: RUF071 (these are not paths)
            while found := _LEADING_TOKEN.match(common, end):
                shared, end = shared + 1, found.end()
            if shared * (len(group) - 1) > _STATES_PER_RULE:
                rest = tuple(option[end:] for option in group)
                group = [common[:end] + self.define("any", rest)]
            result += group
        return tuple(result)

    def line(self, name: str, body: str, follow: ir.Node | None) -> str:
        if follow is None:
            return f"{name} ::= {body}"
        return f"{name} ::= {body} (= {NEVER if follow is ir.NOTHING else self.term(follow)})"
