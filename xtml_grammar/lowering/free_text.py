"""Any text that spells no marker, arranged so that few states have to scan a whole vocabulary."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.definition import Format, Markers
from xtml_grammar.lowering.spelling import after_text, spell
from xtml_grammar.regular import charset
from xtml_grammar.regular.charset import Charset

_BULK = charset.union(charset.of(" "), charset.NON_ASCII)
_COMMON = charset.union(_BULK, charset.LOWER, charset.UPPER)


class FreeText(NamedTuple):
    any: ir.Node
    some: ir.Node


@lru_cache(64)
def free_text(encoding: ir.Encoding, format: Format) -> FreeText:
    if encoding is ir.Encoding.ATTRIBUTE:
        return _free_attribute(format)
    raw, escapes = spell(charset.ALL, encoding, format)
    first = ir.literal(format.markers.open[0])
    other = ir.chars(charset.subtract(raw, charset.of(format.markers.open[0])))
    foreign = ir.chars(charset.subtract(raw, charset.of("".join(format.markers))))
    begun, harmless = _near_misses(format.markers, raw)
    leaves = ir.sequence(first, ir.choice(ir.sequence(begun, foreign), harmless))
    resumed = ir.sequence(ir.choice(escapes, leaves), ir.repeat(other))
    stretches = ir.repeat(ir.choice(resumed, ir.sequence(first, begun)), 1)
    body = ir.sequence(ir.repeat(other), ir.choice(other, stretches))
    # This rule doesn't recurse, so xgrammar keeps its masks from one grammar to the next.
    some = ir.Rule(f"{encoding.value}_text", ir.Fused(body), after_text(encoding, format))
    return FreeText(ir.rule("any_text", ir.optional(some)), some)


def _opened(encoding: ir.Encoding, format: Format) -> ir.Node:
    """Free text that begins with the markers' first character."""
    raw, escapes = spell(charset.ALL, encoding, format)
    first, rest = ir.literal(format.markers.open[0]), free_text(encoding, format).any
    begun, harmless, letters = ir.EMPTY, ir.NOTHING, format.markers.open[:2]
    if encoding is not ir.Encoding.ATTRIBUTE:
        (begun, harmless), letters = _near_misses(format.markers, raw), "".join(format.markers)
        harmless = ir.rule("near_miss", ir.Fused(harmless))
    foreign = into_free_text(charset.subtract(raw, charset.of(letters)), encoding, format)
    unclosed = ir.rule("opened", ir.sequence(first, begun))
    leaves = ir.optional(ir.choice(foreign, ir.sequence(character(escapes), rest)))
    ending = ir.choice(ir.sequence(unclosed, leaves), ir.sequence(first, harmless, rest))
    return ir.rule("opened", ir.sequence(ir.repeat(unclosed), ending))


def _near_misses(markers: Markers, raw: Charset) -> tuple[ir.Node, ir.Node]:
    """Runs of the markers' letters after their first: unclosed ones, and closed harmless ones.

    Only the second kind has to know the markers. It takes few tokens, so its masks are small.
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


@lru_cache(1024)
def character(spellings: ir.Node) -> ir.Node:
    """A shared rule for one character: quick to compile, but its masks are worked out late."""
    if spellings is ir.NOTHING:
        return spellings
    raw, *escapes = spellings.items if isinstance(spellings, ir.Choice) else (spellings,)
    parts = [spellings]
    if isinstance(raw, ir.Chars) and charset.size(raw.ranges) > charset.size(charset.ASCII):
        # Most tokens start with one of these, so wide classes share one scan of them.
        shared = _COMMON if charset.covers(raw.ranges, _COMMON) else _BULK
        rest = ir.choice(ir.chars(charset.subtract(raw.ranges, shared)), *escapes)
        parts = [ir.chars(charset.intersect(raw.ranges, shared)), rest]
    rules = (
        ir.Rule("character", part if isinstance(part, ir.Chars) else ir.Fused(part), None)
        for part in parts
        if part is not ir.NOTHING
    )
    # xgrammar would scan all that follows a rule with only one use, unless it ends another rule.
    return ir.Rule("character", ir.choice(*rules), None)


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
        return ir.rule("onward", ir.choice(others, _opened(encoding, format)))
    usable = charset.subtract(spell(within, encoding, format).raw, first)
    parts = _parts(within)
    if not ranges or not parts or (ranges == usable and within != charset.ALL):
        return ir.rule("onward", ir.sequence(ir.chars(ranges), free_text(encoding, format).any))
    pieces = [into_free_text(charset.intersect(ranges, p), encoding, format, p) for p in parts]
    return ir.choice(*pieces) if within != charset.ALL else ir.rule("onward", ir.choice(*pieces))
