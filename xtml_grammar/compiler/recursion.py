"""Finds recursive rules that can never end, such as an object that requires itself.

All rules start as suspects. One is cleared when it has a way out through cleared rules alone, until
no more can be. So `a ::= "[" a "]" | "1"` is cleared, and `b ::= "[" b "]"` is not.
"""

from __future__ import annotations

from xtml_grammar import ir
from xtml_grammar.limits import Budget
from xtml_grammar.regular.automaton import distances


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
            case ir.Repeat(item, least):
                return not least or can_end(item)
            case ir.Machine(labels, states):
                open_labels = list(map(can_end, labels))
                rows = [(s.accepting, [e for e in s.edges if open_labels[e[0]]]) for s in states]
                return 0 in distances(rows)
            case ir.Members(members, _, least):
                needed = [member for member in members if member.required or least]
                usable = [member for member in needed if can_end(member.value)]
                enough = len(usable) >= least or any(member.repeats for member in usable)
                return enough and sum(m.required for m in usable) == sum(m.required for m in needed)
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
