"""The nodes that only xgrammar's passes make.

`follow` is a lookahead: whatever comes after the node starts with it. xgrammar then rejects a token
that runs past the node into anything else when it compiles, instead of trying it at every step.
"""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.charset import Charset
from xtml_grammar.format.definition import Format
from xtml_grammar.regular.barring import opening

WHITESPACE = charset.of(" \t\r\n")
# xgrammar admits a token that ends inside a lookahead, and takes any lead byte for the start of
# an empty class. So where no byte can follow, the lookahead is a single rare byte.
NO_BYTES = ir.literal("\x01")


@ir.node_class
class Fused(ir.Node):
    """A plain expression as one `Regex` rule. xgrammar keeps its masks for later grammars."""

    body: ir.Node
    follow: ir.Node | None


@ir.node_class
class Followed(ir.Node):
    """A rule with a lookahead. If it is a machine, each of its states has that lookahead."""

    body: ir.Node
    follow: ir.Node


@ir.node_class
class Hint(ir.Node):
    """Matches nothing, but promises that any `count` + 1 characters of `ranges` may come next.

    Without a count, any number of them may.
    """

    ranges: Charset
    count: int | None


def after_text(encoding: ir.Encoding, format: Format) -> ir.Node:
    """The bytes that can follow a text. Only a marker follows raw text, and that is no bytes."""
    if encoding is ir.Encoding.JSON:
        return ir.sequence(ir.literal('"'), ir.Chars(charset.union(charset.of(",:]}"), WHITESPACE)))
    if encoding is ir.Encoding.RAW:
        return NO_BYTES
    # An undeclared key is made of several texts, with the opening's characters between them.
    return ir.Chars(charset.of(format.quote[0] + opening(format.markers)))
