"""A dialect's own methods are used wherever it overrides the writer's."""

import pytest

from tests.turns import INTEGER, answer_request, members
from xtml_grammar import compile_request
from xtml_grammar.backends.rules.writer import RuleWriter

WIDE = answer_request(members(**dict.fromkeys("abcde", INTEGER), f={"type": "array"}))


class Plain(RuleWriter):
    def token(self, token):
        return f"#{token}"

    def literal(self, text):
        return repr(text)

    def chars(self, node):
        return str(list(node.ranges))


@pytest.mark.parametrize("method", ["sequence", "choice", "repeat", "machine", "unit"])
def test_an_overridden_step_of_the_walk_is_taken(method):
    dialect = type("Dialect", (Plain,), {method: lambda self, *given: ("OVERRIDDEN",)})
    assert "OVERRIDDEN" in compile_request(WIDE).emit(dialect.write)


def test_every_rule_has_the_dialects_alternatives():
    class Slashed(Plain):
        def body(self, options):
            return " / ".join(option or "()" for option in options)

    text = compile_request(WIDE).emit(Slashed.write)
    assert " / " in text and " | " not in text
