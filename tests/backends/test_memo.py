"""What is remembered from one grammar must never change another."""

from tests.engines import Judge
from tests.turns import FIND, STRING, call, members, tool_request, turn
from xtml_grammar import compile_request
from xtml_grammar.backends.rules import memo as written
from xtml_grammar.backends.xgrammar.emitter import ebnf


def test_a_grammar_is_the_same_with_a_full_and_an_empty_memo(monkeypatch):
    grammar = compile_request(tool_request(members(a=FIND, b=STRING | {"maxLength": 90})))
    compile_request(tool_request(members(b=STRING | {"maxLength": 70}, c=FIND))).emit("ebnf")
    remembered = ebnf(grammar.root, grammar.context)
    monkeypatch.setattr(written, "_MEMO_BYTES", 0)
    assert ebnf(grammar.root, grammar.context) == remembered


def test_a_string_that_one_schema_cannot_afford_holds_in_another(tokenizer):
    last = {"type": "array", "items": STRING | {"pattern": "^x+$"}}
    dear = {f"k{n}": STRING | {"maxLength": 2000 + n} for n in range(200)}
    crowded = compile_request(tool_request(members(**dear, last=last)), tokenizer=tokenizer)
    assert ("/properties/last/items", "pattern") in {r[1:3] for r in crowded.relaxations}
    alone = Judge(tool_request(members(last=last)))
    assert not alone.relaxations
    assert not alone.accepts(turn(call("f", {"last": ["y"]})))
