"""Finds JSON's punctuation in the IR by what it matches, and the members between it."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.study.nodes import parts_of, unwrapped

_BLANKS = " \t\r\n"


def is_spacing(node: ir.Node) -> bool:
    """Whether a node admits nothing but JSON's whitespace."""
    match node:
        case ir.Chars(ranges):
            return charset.covers(charset.of(_BLANKS), ranges)
        case ir.Literal(text):
            return not text.strip(_BLANKS)
        case ir.Sequence() | ir.Choice() | ir.Repeat() | ir.Rule() | ir.Lexeme():
            return all(map(is_spacing, ir.children(node)))
    return False


def is_mark(node: ir.Node, mark: str) -> bool:
    """Whether a node is this one character, with or without whitespace around it."""
    parts = [unwrapped(part) for part in parts_of(unwrapped(node)) if not is_spacing(part)]
    return parts in ([ir.Literal(mark)], [ir.Chars(charset.of(mark))])


def ordered_members(node: ir.Node) -> list[ir.Member]:
    """The members of an object whose keys keep their order, from what stands in its braces."""
    found = []
    for written, required in _members_in(node).items():
        key, *value = parts_of(unwrapped(written))
        repeats = any(isinstance(part, ir.Text) for part in ir.walk(key))
        found.append(ir.Member(key, ir.sequence(*value), required, repeats))
    return found


def _members_in(node: ir.Node) -> dict[ir.Node, bool]:
    """Each member in its order, and whether every way through the node passes it."""
    if isinstance(node, ir.Rule) and any(is_mark(part, ":") for part in parts_of(node.body)):
        return {node: True}
    if isinstance(node, ir.Members | ir.Lexeme):
        return {}
    inner = [_members_in(child) for child in ir.children(node)]
    found: dict[ir.Node, bool] = {}
    for members in inner:
        for member, is_passed in members.items():
            found[member] = found.get(member, False) or is_passed
    match node:
        case ir.Choice():
            return {m: all(members.get(m, False) for members in inner) for m in found}
        case ir.Repeat(least=0) | ir.Machine():
            return dict.fromkeys(found, False)
    return found
