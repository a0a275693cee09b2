"""Any text that spells no marker, arranged so that few states have to scan a whole vocabulary."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.definition import Format
from xtml_grammar.lowering.spelling import after_text, spell
from xtml_grammar.regular import charset
from xtml_grammar.regular.charset import Charset

_COMMON = charset.union(charset.LOWER, charset.UPPER, charset.of(" "), charset.NON_ASCII)


class FreeText(NamedTuple):
    any: ir.Node
    some: ir.Node
    # Text that begins with the markers' first character.
    opened: ir.Node


@lru_cache(64)
def free_text(encoding: ir.Encoding, format: Format) -> FreeText:
    if encoding is ir.Encoding.ATTRIBUTE:
        return _free_attribute(format)
    raw, escapes = spell(charset.ALL, encoding, format)
    first = format.markers.open[0]
    ordinary = charset.subtract(raw, charset.of(first))
    letters = charset.intersect(ordinary, charset.of("".join(format.markers)))

    def broken(rests: list[str]) -> ir.Node:
        """The beginning of a marker, then one of the markers' letters that doesn't continue it."""
        nexts = dict.fromkeys(rest[0] for rest in rests)
        options = [ir.chars(charset.subtract(letters, charset.of("".join(nexts))))]
        for letter in nexts:
            deeper = [rest[1:] for rest in rests if rest[0] == letter]
            options += [ir.sequence(ir.literal(letter), broken(deeper))] if all(deeper) else []
        return ir.choice(*options)

    # Any run of letters that end no marker stands in for most beginnings, in far fewer states.
    lasts, rests = {m[-1] for m in format.markers}, [m[1:] for m in format.markers]
    beginnings = (rest[:end] for rest in rests for end in range(len(rest)))
    begun = ir.choice(
        ir.repeat(ir.chars(charset.subtract(letters, charset.of("".join(lasts))))),
        *(ir.literal(beginning) for beginning in beginnings if not lasts.isdisjoint(beginning)),
    )
    other, foreign = ir.chars(ordinary), ir.chars(charset.subtract(ordinary, letters))

    def stretches(starts: ir.Node, inner: ir.Node) -> ir.Node:
        """Each begins with a marker's first character or with `starts`, and may hold `inner`."""
        leaves = ir.choice(ir.sequence(begun, ir.choice(foreign, inner)), broken(rests))
        head = ir.choice(starts, ir.sequence(ir.literal(first), leaves))
        whole = ir.sequence(head, ir.repeat(ir.choice(other, inner)))
        return ir.repeat(ir.choice(whole, ir.sequence(ir.literal(first), begun)), 1)

    some = ir.sequence(ir.repeat(other), ir.choice(other, stretches(escapes, ir.NOTHING)))
    opened = stretches(ir.NOTHING, escapes)
    # These rules don't recurse, so xgrammar keeps their masks from one grammar to the next.
    name, follow = f"{encoding.value}_text", after_text(encoding, format)
    some, opened = (ir.Rule(name, ir.Fused(body), follow) for body in (some, opened))
    return FreeText(ir.rule("any_text", ir.optional(some)), some, opened)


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
    opened = ir.sequence(firsts, ir.optional(ir.sequence(plain, rest)))
    return FreeText(ir.rule("any_text", ir.sequence(ir.optional(plain), rest)), some, opened)


def character(spellings: ir.Node) -> ir.Node:
    """A shared rule for one character: quick to compile, but its masks are worked out late."""
    if spellings is ir.NOTHING:
        return spellings
    raw, *escapes = spellings.items if isinstance(spellings, ir.Choice) else (spellings,)
    if isinstance(raw, ir.Chars) and charset.covers(raw.ranges, _COMMON):
        # Nearly every token starts with one of these, so all wide classes share one scan of them.
        rest = character(ir.choice(ir.chars(charset.subtract(raw.ranges, _COMMON)), *escapes))
        return ir.rule("character", ir.choice(ir.rule("character", ir.chars(_COMMON)), rest))
    return ir.rule(
        "character", spellings if isinstance(spellings, ir.Chars) else ir.Fused(spellings)
    )


def at_least(count: int, encoding: ir.Encoding, format: Format) -> ir.Node:
    """`count` characters that can't begin a marker, then free text."""
    first, second = map(ir.literal, format.markers.open[:2])
    raw, escapes = spell(charset.invert(charset.of(format.markers.open[:2])), encoding, format)
    hint = ir.Hint(raw, None)
    usual, escape = character(ir.chars(raw)), character(escapes)
    # What may follow, and what may follow a marker's first character.
    rest = free_text(encoding, format).any
    resumed = ir.sequence(ir.choice(usual, escape), rest)
    opened = ir.sequence(ir.repeat(ir.sequence(first, hint)), ir.optional(resumed))
    for _ in range(count):
        ways = (usual, rest), (escape, hint, rest), (first, hint, opened)
        opened = ir.rule("counted", ir.choice(*(ir.sequence(*way) for way in ways)))
        rest = ir.rule("counted", ir.choice(opened, ir.sequence(second, hint, rest)))
    return ir.sequence(hint, rest)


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


@lru_cache(4096)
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
        return ir.rule("onward", ir.choice(others, free_text(encoding, format).opened))
    usable = charset.subtract(spell(within, encoding, format).raw, first)
    parts = _parts(within)
    if not ranges or not parts or (ranges == usable and within != charset.ALL):
        return ir.rule("onward", ir.sequence(ir.chars(ranges), free_text(encoding, format).any))
    pieces = [into_free_text(charset.intersect(ranges, p), encoding, format, p) for p in parts]
    return ir.choice(*pieces) if within != charset.ALL else ir.rule("onward", ir.choice(*pieces))
