"""Finds recursive rules that can never end, such as an object that requires itself.

All rules start as suspects. One is cleared when it has a way out through cleared rules alone, until
no more can be. So `a ::= "[" a "]" | "1"` is cleared, and `b ::= "[" b "]"` is not.
"""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.compiler.arrays import can_fill
from xtml_grammar.limits import Budget


def endless_rules(unit: ir.Unit, budget: Budget) -> set[str]:
    endless = {name for name, _ in unit.rules}
    ending: set[ir.Node] = set()
    stuck: set[ir.Node] = set()

    def can_end(node: ir.Node) -> bool:
        if node not in ending and node not in stuck:
            budget.spend(1)
            (ending if has_way_out(node) else stuck).add(node)
        return node in ending

    def has_way_out(node: ir.Node) -> bool:
        match node:
            case ir.Reference(name):
                return name not in endless
            case ir.Choice(items):
                return any(map(can_end, items))
            case ir.JsonArray(prefix, rest, least, most, _, contains) if contains:
                array = ir.JsonArray(prefix, rest, least, most, False, contains)
                return can_fill(array, budget, can_end)
            case ir.JsonArray(prefix, rest, least):
                return all(map(can_end, (*prefix, rest)[:least]))
            case ir.JsonObject(properties, least):
                needed = [p for p in properties if p.required or least]
                usable = [p for p in needed if can_end(p.value)]
                has_region = any(not (isinstance(p.key, str) or p.required) for p in usable)
                has_required = sum(p.required for p in usable) == sum(p.required for p in needed)
                return has_required and (len(usable) >= least or has_region)
            case ir.Repeat(item, least):
                return not least or can_end(item)
            case ir.Lexeme() | ir.Unit():
                return True
        return all(map(can_end, ir.children(node)))

    progress = True
    while progress:
        progress = False
        for name, body in reversed(unit.rules):
            if name in endless and can_end(body):
                endless.remove(name)
                stuck.clear()
                progress = True
    return endless
