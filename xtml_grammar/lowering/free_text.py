"""Any text that spells no marker, arranged so that few states have to scan a whole vocabulary."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format, Markers
from xtml_grammar.lowering.spelling import after_text, spell


class FreeText(NamedTuple):
    any: ir.Node
    some: ir.Node


@bounded(64)
def free_text(encoding: ir.Encoding, format: Format) -> FreeText:
    if encoding is ir.Encoding.ATTRIBUTE:
        return _free_attribute(format)
    raw, escapes = spell(charset.ALL, encoding, format)
    first = ir.literal(format.markers.open[0])
    other = ir.chars(charset.subtract(raw, charset.of(format.markers.open[0])))
    foreign = ir.chars(charset.subtract(raw, charset.of("".join(format.markers))))
    begun, harmless = near_misses(format.markers, raw)
    leaves = ir.sequence(first, ir.choice(ir.sequence(begun, foreign), harmless))
    resumed = ir.sequence(ir.choice(escapes, leaves), ir.repeat(other))
    stretches = ir.repeat(ir.choice(resumed, ir.sequence(first, begun)), 1)
    body = ir.sequence(ir.repeat(other), ir.choice(other, stretches))
    # This rule doesn't recurse, so xgrammar keeps its masks from one grammar to the next.
    some = ir.Rule(f"{encoding.value}_text", ir.Fused(body), after_text(encoding, format))
    return FreeText(ir.rule("any_text", ir.optional(some)), some)


def near_misses(markers: Markers, raw: Charset) -> tuple[ir.Node, ir.Node]:
    """Runs of the markers' letters after their first: unclosed ones, and closed harmless ones.

    Only the second kind has to know the markers. It takes few tokens, so it is quick to scan.
    """
    letters = charset.intersect(raw, charset.of("".join(marker[1:] for marker in markers)))
    lasts = {marker[-1] for marker in markers}
    words = ["".join(takewhile(lambda c: c not in lasts, marker[1:])) for marker in markers]
    closing = charset.of("".join(lasts))
    inner = charset.subtract(letters, closing)
    begun = ir.repeat(ir.chars(inner))

    def except_for(characters: Iterable[str]) -> ir.Node:
        return ir.chars(charset.subtract(inner, charset.of("".join(characters))))

    def astray(rests: list[str]) -> ir.Node:
        """The beginning of a word, then a letter that doesn't continue it."""
        nexts = dict.fromkeys(rest[0] for rest in rests if rest)
        deeper = {c: [rest[1:] for rest in rests if rest[:1] == c] for c in nexts}
        ways = (ir.sequence(ir.literal(c), astray(group)) for c, group in deeper.items())
        return ir.choice(except_for(nexts), *ways)

    ends = {word[-1:] for word in words}
    beginnings = (word[:length] for word in words for length in range(len(word)))
    short = (b for b in beginnings if b not in words and (not b or b[-1] in ends))
    others = ir.choice(
        ir.sequence(astray(words), begun),
        ir.sequence(begun, except_for(ends)),
        *map(ir.literal, short),
    )
    return begun, ir.sequence(others, ir.chars(charset.intersect(letters, closing)))


def _free_attribute(format: Format) -> FreeText:
    """An undeclared key. Barring the markers' first two characters compiles ten times faster."""
    first, second = map(ir.literal, format.markers.open[:2])
    specials = charset.of(format.markers.open[:2])
    follow = ir.chars(charset.union(specials, charset.of(format.quote[0])))
    one = spell(charset.invert(specials), ir.Encoding.ATTRIBUTE, format).node
    plain = ir.Rule("attribute_text", ir.Fused(ir.sequence(ir.repeat(one), one)), follow)
    firsts = ir.repeat(first, 1)
    resumed = ir.choice(ir.sequence(second, ir.optional(plain)), ir.sequence(firsts, plain))
    rest = ir.rule("any_text", ir.sequence(ir.repeat(resumed), ir.repeat(first)))
    some = ir.choice(ir.sequence(ir.choice(plain, resumed), rest), firsts)
    return FreeText(ir.rule("any_text", ir.sequence(ir.optional(plain), rest)), some)
