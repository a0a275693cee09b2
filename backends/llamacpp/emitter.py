"""llama.cpp's GBNF. Its server answers an invalid grammar with unconstrained text, so this stays
within a small, tested part of the syntax: no counts, no token lists, and no `_` in names."""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.envelope import BLANK_TEXT, SOME_TEXT
from xtml_grammar.compiler.target import Artifact, Context
from xtml_grammar.lowering.pipeline import TextDraft, lower_text
from xtml_grammar.lowering.text import PASSES, as_machine, fold_bounds
from xtml_grammar.regular.barring import opening
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.syntax import character_class, escape
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss

from ..rules import RuleWriter
from ..rules.memo import Alternatives

_MOST_COUNTED_STATES = 3


def gbnf(root: ir.Node, context: Context) -> Artifact:
    return _Gbnf.write(root, context)


def fold_beside_pattern(draft: TextDraft) -> TextDraft:
    """Keeps a bounded pattern deterministic. llama.cpp follows every way to count it at once.

    Before: `(ab|c)*`, at most 70 long. After: a machine for both.
    """
    machine = as_machine(draft).node if draft.bounds else None
    is_small = not isinstance(machine, ir.Machine) or len(machine.states) <= _MOST_COUNTED_STATES
    return draft if is_small else fold_bounds(draft)


class _Gbnf(RuleWriter):
    JOINER = "-"
    TEXT_PASSES = (fold_beside_pattern, *PASSES)

    def token(self, token: int) -> str:
        return f"<[{token}]>"

    def literal(self, text: str) -> str:
        return '"' + "".join(escape(character, '"\\') for character in text) + '"'

    def segment(self, text: str) -> str:
        # llama.cpp refuses a token id that holds only a part of a character.
        return super().segment(text) if text.isascii() else self.literal(text)

    def text(self, node: ir.Text) -> Alternatives:
        # llama.cpp's mask lets raw text take the `<` of a marker's spelling, and the marker's id
        # the rest. If the text could not end without that `<`, the server then fails on the token.
        first, second = list(opening(self.context.format.markers))
        facts = measure(node.language)
        can_end_anywhere = node.language is ir.ANY_TEXT and not node.least
        is_safe = node.encoding is not ir.Encoding.RAW or (facts and not facts.may_hold(first))
        if can_end_anywhere or is_safe:
            return super().text(node)
        risky = ir.sequence(ir.ANY_TEXT, ir.literal(first))
        if node.is_free or node is SOME_TEXT:
            # Such a text can end as soon as it has a character, so only its first one is a risk.
            blank = BLANK_TEXT.language if node is SOME_TEXT else ir.EMPTY
            opened = ir.optional(ir.sequence(ir.literal(second), ir.ANY_TEXT))
            risky = ir.sequence(blank, ir.literal(first), opened)
        language = ir.intersection(node.language, ir.complement(risky))
        safe = ir.Text(language, node.least, node.most, node.encoding)
        lowered = lower_text(safe, self.context.format, self.TEXT_PASSES)
        if any(loss.role == "pattern" and loss.effect == ADMITS for loss in lowered.losses):
            lowered = lowered._replace(node=ir.Text(ir.ANY_TEXT, 0, None, node.encoding))
        loss = Loss(
            "minLength" if node.least or node is SOME_TEXT else "pattern",
            f"text can't end in a lone {first}",
            BLOCKS,
            "marker_text",
        )
        return self.lowered(node, lowered._replace(losses=(*lowered.losses, loss)))

    def chars(self, node: ir.Chars) -> str:
        return character_class(node.ranges)
