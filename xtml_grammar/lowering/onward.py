"""Ways into free text, for strings that are constrained only at their start."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.limits import Budget
from xtml_grammar.lowering.characters import character
from xtml_grammar.lowering.free_text import free_text, near_misses
from xtml_grammar.lowering.spelling import spell
from xtml_grammar.regular.automaton import build_machine


def at_least(count: int, encoding: ir.Encoding, format: Format, budget: Budget) -> ir.Node:
    """`count` characters that can't begin a marker, then free text."""
    first, second = map(ir.literal, format.markers.open[:2])
    raw, escapes = spell(charset.ALL, encoding, format)
    plain = charset.subtract(raw, charset.of(format.markers.open[:2]))
    hint = ir.Hint(plain, None)
    usual, escape = character(ir.chars(plain)), character(escapes)
    free = free_text(encoding, format).any

    def expand(state: tuple[int, bool]) -> tuple[bool, list[tuple[ir.Node, tuple[int, bool]]]]:
        needed, is_opened = state
        if not needed and not is_opened:
            return False, [(free, (-1, False))]
        left = max(needed - 1, 0)
        edges = [(usual, (left, False)), (ir.sequence(escape, hint), (left, False))]
        edges.append((ir.sequence(first, hint), (left, True)))
        edges += [] if is_opened else [(ir.sequence(second, hint), (left, False))]
        return needed <= 0, [] if needed < 0 else edges

    return ir.sequence(hint, ir.rule("counted", build_machine((count, False), expand, budget)))


def _parts(ranges: Charset) -> list[Charset]:
    """A fixed tree of character sets."""
    if ranges == charset.ALL:
        rest = charset.subtract(charset.ASCII, charset.union(charset.LOWER, charset.UPPER))
        return [charset.LOWER, charset.UPPER, rest, charset.NON_ASCII]
    if ranges == charset.NON_ASCII:
        blocks = [((start, start + 0xFFF),) for start in range(0, 0x10000, 0x1000)]
        return [charset.intersect(ranges, b) for b in (*blocks, ((0x10000, charset.LAST),))]
    if not 1 < charset.size(ranges) < 0x80:
        return []
    codes = [code for low, high in ranges for code in range(low, high + 1)]
    width = 1 if len(codes) <= 9 else round(len(codes) ** 0.5)
    return [
        charset.merge((c, c) for c in codes[i : i + width]) for i in range(0, len(codes), width)
    ]


@bounded(4096)
def into_free_text(
    ranges: Charset, encoding: ir.Encoding, format: Format, within: Charset = charset.ALL
) -> ir.Node:
    """One raw character of `ranges`, then free text.

    The keys other than an object's declared ones have such an edge after every declared prefix.
    Split along one tree, those edges share a few rules, instead of each scanning the vocabulary.
    """
    first = charset.of(format.markers.open[0])
    if charset.covers(ranges, first):
        others = into_free_text(charset.subtract(ranges, first), encoding, format, within)
        return ir.rule("onward", ir.choice(others, _opened(encoding, format)))
    usable = charset.subtract(spell(within, encoding, format).raw, first)
    parts = _parts(within)
    if not ranges or not parts or (ranges == usable and within != charset.ALL):
        return ir.rule("onward", ir.sequence(ir.chars(ranges), free_text(encoding, format).any))
    pieces = [into_free_text(charset.intersect(ranges, p), encoding, format, p) for p in parts]
    return ir.choice(*pieces) if within != charset.ALL else ir.rule("onward", ir.choice(*pieces))


def _opened(encoding: ir.Encoding, format: Format) -> ir.Node:
    """Free text that begins with the markers' first character."""
    raw, escapes = spell(charset.ALL, encoding, format)
    first, rest = ir.literal(format.markers.open[0]), free_text(encoding, format).any
    begun, harmless, letters = ir.EMPTY, ir.NOTHING, format.markers.open[:2]
    if encoding is not ir.Encoding.ATTRIBUTE:
        (begun, harmless), letters = near_misses(format.markers, raw), "".join(format.markers)
        harmless = ir.rule("near_miss", ir.Fused(harmless))
    foreign = into_free_text(charset.subtract(raw, charset.of(letters)), encoding, format)
    unclosed = ir.rule("opened", ir.sequence(first, begun))
    leaves = ir.optional(ir.choice(foreign, ir.sequence(character(escapes), rest)))
    ending = ir.choice(ir.sequence(unclosed, leaves), ir.sequence(first, harmless, rest))
    return ir.rule("opened", ir.sequence(ir.repeat(unclosed), ending))
