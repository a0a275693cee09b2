"""Works out whether llguidance's lexer can follow a custom tool's recursive grammar.

The lexer reads on for as long as some terminal could still match, and never goes back. It
*overruns* a terminal if that terminal and the next character are also the start of a terminal. In
`WORD "s"`, it takes the `s` of `cats` for more of `WORD`, so no input can end.

An overrun does no such harm if the grammar ignores a space that the lexer never overruns. `cat s`
then fits, and only `cats` is blocked.
"""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.compiler.custom_rules import Neighbours
from xtml_grammar.compiler.custom_syntax import IGNORED_RULE
from xtml_grammar.limits import MAX_SCHEMA_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import machine_of
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.regular.measure import first_characters
from xtml_grammar.relaxation import ADMITS, BLOCKS, Loss

UNFOLLOWED = Loss(
    "$ref", "llguidance's lexer can't tell where its terminals end", ADMITS, "unsupported"
)
_NEEDS_SPACES = Loss(
    "$ref", "llguidance's lexer needs a space between some of its terminals", BLOCKS, "unsupported"
)


def lexer_loss(grammar: ir.Unit) -> Loss | None:
    """None if the lexer follows every input of the grammar."""
    try:
        return _loss(grammar, Budget(MAX_SCHEMA_STEPS))
    except (TooComplex, RecursionError):
        return UNFOLLOWED


def _loss(grammar: ir.Unit, budget: Budget) -> Loss | None:
    followers = Neighbours(grammar, budget).followers()
    ignored = ir.NOTHING
    for node in ir.walk(grammar):
        match node:
            case ir.Rule(name, ir.Choice((ir.Lexeme(body), ir.EMPTY))) if name == IGNORED_RULE:
                ignored = body
    # Ignored text may swallow the ignored text after it: joined, they are still ignored text.
    followers.get(ignored, set()).discard(ignored)
    lexer = machine_of(ir.choice(*followers), budget)
    if not isinstance(lexer, ir.Machine):
        return None
    beginnings = ir.Machine(lexer.labels, tuple(s._replace(accepting=True) for s in lexer.states))

    def overruns(*texts: ir.Node) -> bool:
        return machine_of(ir.intersection(ir.choice(*texts), beginnings), budget) is not ir.NOTHING

    def start_of(*terminals: ir.Node) -> ir.Node:
        return ir.chars(charset.union(*map(first_characters, terminals)))

    if not overruns(*(ir.sequence(t, start_of(*after)) for t, after in followers.items())):
        return None
    others = [terminal for terminal in followers if terminal is not ignored]
    for space in filter(Stepper(ignored, budget).matches, " \n"):
        before = ir.sequence(ir.choice(*others), ir.literal(space))
        after = ir.sequence(ir.optional(ignored), ir.literal(space), start_of(*others))
        if not overruns(before, after):
            return _NEEDS_SPACES
    return UNFOLLOWED
