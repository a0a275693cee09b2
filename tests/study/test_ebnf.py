import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests import data
from tests.turns import INTEGER, STRING, answer_request, chat, members, tool, tool_request
from xtml_grammar import compile_request, load_format

EXAMPLE = data.ROOT / "examples/request.json"


def printed(request, **settings):
    """The grammar's text, with each rule on one line."""
    text = str(compile_request(request, **settings))
    return re.sub(r"\(\n {4,}", "(", text).replace("\n    ", " ")


def rules(request, **settings):
    lines = (re.sub(r" +", " ", line).strip() for line in printed(request, **settings).splitlines())
    return dict(line.split(" = ", 1) for line in lines if " = " in line and line[0] != "(")


def test_the_example_is_short_and_in_its_authors_words():
    request = json.loads(EXAMPLE.read_text())
    lines = str(compile_request(request)).splitlines()
    assert len(lines) < 40 and max(map(len, lines)) <= 100
    found = rules(request)
    assert found["get_forecast"] == 'call("get_forecast", any_order(city, days, unit?))'
    assert found["days"] == 'argument("days", "number", <an integer from 1 to 14>)'
    assert found["date"] == 'argument("date", "string", <a date>)'
    assert "<|open|>tools<|sep|> any_call+ <|close|>tools<|sep|>" in found["turn"]
    assert "relaxed: uniqueItems at /properties/tags" in printed(request)


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (
            {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
            "<a number above 0 and of at most 0.5>",
        ),
        (
            {"type": "integer", "minimum": 0, "multipleOf": 5},
            "<an integer of at least 0, a multiple of 5>",
        ),
        ({"enum": [1, 2.5, None, "é"]}, """"1" | "2.5" | "null" | '"é"'"""),
        ({"type": "string", "format": "email"}, "<an email string>"),
        (
            {"type": "string", "pattern": r"^\d+$", "maxLength": 9},
            r"<a string matching /^\d+$/ of up to 9 characters>",
        ),
        ({"type": "string", "pattern": "^[a-z]{1,99}$"}, "<a string matching /^[a-z]{1,99}$/>"),
        ({"type": "string", "not": {"enum": ["a", "b"]}}, '<a string other than "a", "b">'),
        ({"type": "string", "pattern": r"(a)\1"}, "<a string>"),
        (
            {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 5},
            '"[" list(<an integer>{2,5}) "]"',
        ),
        (
            {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
            '"[" list(<an integer>, <a string>?) "]"',
        ),
        (
            {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True},
            '"[" list(("true" | "false")*) (* no item twice *) "]"',
        ),
        ({"type": "array", "maxItems": 0}, '"[" "]"'),
        (
            members(["a"], a=INTEGER, b={}),
            '"{" any_order("a": <an integer>, ("b": <any JSON>)?) "}"',
        ),
        ({"type": "object"}, "<any JSON object>"),
        (
            members(a=STRING) | {"additionalProperties": INTEGER},
            '"{" any_order(("a": <a string>)?, (<any other key>: <an integer>)*) "}"',
        ),
    ],
)
def test_values_read_the_same_in_an_answer_and_in_an_argument(schema, expected):
    def in_any_order(text):
        return sorted(text.split(" | ")) if "(" not in text else text

    assert in_any_order(rules(answer_request(schema))["answer"]) == in_any_order(expected)
    nested = rules(tool_request(members(x=members(["y"], y=schema))))
    assert all(part in " ".join(nested.values()) for part in expected.split(" | "))


def test_keys_that_keep_their_order_are_listed_in_it():
    schema = members(["why", "result"], why=STRING, note=STRING, result=INTEGER)
    found = rules(answer_request(schema), key_order="schema")["answer"]
    assert found == '"{" list("why": <a string>, ("note": <a string>)?, "result": <an integer>) "}"'


def test_an_argument_has_one_branch_for_each_type_unless_it_is_free():
    found = rules(tool_request(members(a={"type": ["string", "null"]}, b={})))
    assert found["a"] == 'argument("a", "string", <any text>) | argument("a", "null", "null")'
    assert found["b"] == 'argument("b", <any type>, <any value of that type>)'


def test_tools_that_share_a_node_keep_their_own_words():
    def taking(name, **keywords):
        return tool(name, members(**{f"{name}_id": STRING | keywords}))

    found = rules([taking("a", pattern=r"^\d+$"), taking("b", pattern="^[0-9]+$")])
    assert r"/^\d+$/" in found["a_id"] and "/^[0-9]+$/" in found["b_id"]


def test_the_turn_follows_the_request_and_the_definition():
    tools = [tool("f", members())]
    assert "any_call{1,64}" in rules(chat(tools=tools), exact_index=True)["turn"]
    assert " any_call <" in rules(chat(tools=tools, parallel_tool_calls=False))["turn"]
    assert "any_call" not in printed(chat(tools=tools, tool_choice="none"))
    assert "(* up to 50 tokens *)" in rules(chat(), thinking_budget=50)["turn"]


def test_an_edited_definition_is_printed(tmp_path):
    source = (
        load_format().source.replace("call+", "call~1..3").replace("CLOSE tag", 'CLOSE "/" tag')
    )
    source = source.replace("response tools?", "response mood tools?")
    source += 'mood: OPEN "mood" SEP ("[low]" | "so so") close{"mood"}\n'
    (path := tmp_path / "edited.lark").write_text(source)
    turn = rules(tool_request(members()), format=load_format(path))["turn"]
    assert "any_call{1,3}" in turn
    assert '<|open|>mood<|sep|> ("[low]" | "so so") <|close|>/mood<|sep|>' in turn


def test_a_continued_answer_says_that_its_beginning_is_written():
    begun = {"role": "assistant", "content": '{"a": 1, "b": "x', "partial": True}
    request = answer_request(members(["a", "b", "c"], a=INTEGER, b=STRING, c=INTEGER))
    text = printed(request | {"messages": [begun]})
    assert '"c": <an integer>' in text and "answer (* without the text that it continues *)" in text


def test_recursion_is_named_after_its_definition():
    node = members(
        ["name"], name=STRING, children={"type": "array", "items": {"$ref": "#/$defs/Node"}}
    )
    found = rules(
        answer_request({"$defs": {"Node": node}} | members(root={"$ref": "#/$defs/Node"}))
    )
    assert found["answer"] == '"{" any_order(("root": Node)?) "}"'
    assert '("children": "[" list(Node*) "]")?' in found["Node"]


def test_shared_definitions_are_written_once():
    def doubling(depth):
        links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(depth)}
        definitions = {name: members(left=link, right=link) for name, link in links.items()}
        schema = members(a={"$ref": "#/$defs/d0"}) | {"$defs": definitions | {f"d{depth}": STRING}}
        return len(str(compile_request(tool_request(schema))))

    assert doubling(80) < 2.2 * doubling(40)


def test_users_text_stays_text():
    hostile = "a\"'\x1b[2J\n*) b = \u202e"
    schema = {hostile: {"enum": [hostile]}, "p": STRING | {"pattern": "\x1b\n"}}
    schema[hostile + "2"] = {"type": "array", "uniqueItems": True}
    tools = [tool(hostile, members(**schema)), tool("turn", members()), tool("a_2J_b_", members())]
    text = str(compile_request(tools))
    assert text.replace("\n", "").isprintable()
    names = re.findall(r"^(\S+) = ", text, re.MULTILINE)
    assert len(names) == len(set(names)) == 6
    assert r'''"a\"'\x1b[2J\n*) b = \u202e"''' in text


def test_real_tools_have_a_rule_for_each_argument():
    for name, schema in list(data.real_tools().items())[::7]:
        text = str(compile_request([tool(name, schema)]))
        assert all(f'argument("{key}",' in text for key in schema.get("properties", ()))


def test_custom_tools_show_their_grammars():
    def custom(syntax, definition):
        grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
        return printed([{"type": "custom", "name": "f", "format": grammar}])

    assert r'input = argument("input", "string", <text matching /\d+/>)' in custom("regex", r"\d+")
    assert '(* lark: start: "(" start ")" | "x" *)' in custom("lark", 'start: "(" start ")" | "x"')


def test_compile_prints_ebnf_on_a_terminal_and_the_tag_in_a_pipe():
    command = [sys.executable, "-m", "xtml_grammar", "compile", EXAMPLE]
    grammar = compile_request(json.loads(EXAMPLE.read_text()))
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        subprocess.run(command, stdout=terminal, check=True)
        os.close(terminal)
        assert shown.read(10_000).decode().splitlines() == str(grammar).splitlines()
    piped = subprocess.run(command, capture_output=True, text=True)
    assert piped.stdout.strip() == grammar.emit("structural_tag")


def test_an_answer_shows_what_only_its_lowering_relaxes():
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    assert "only over a few constants" in str(compile_request(answer_request(schema)))
